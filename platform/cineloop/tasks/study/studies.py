"""A dataset's diagnosed studies, with every one of their stills, labelled or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from cineloop.labels import DIAGNOSIS, Split
from cineloop.tasks.selection import Selection, first_studies
from cineloop.tasks.stills import stored_means
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.pooling import Evidence

SEVERITY = pl.col("diagnosis").cast(pl.String).cast(pl.Enum(DIAGNOSIS.classes)).to_physical().cast(pl.Int64)


@dataclass(frozen=True)
class Diagnosed:
    selection: Selection
    stills: pl.DataFrame

    @classmethod
    def of(cls, selection: Selection, splits: Sequence[Split]) -> Self:
        """A picture that a study holds twice counts once, as it does in `predict`."""
        stills = selection.labelled(selection.stills(*splits), "diagnosis", splits)
        return cls(selection, stills.filter(pl.struct("study", "pixel_hash").is_first_distinct()))

    @cached_property
    def studies(self) -> pl.DataFrame:
        """One row a study, with the first value that it has in each column."""
        return self.stills.group_by("study", maintain_order=True).agg(pl.all().drop_nulls().first())

    @cached_property
    def study(self) -> np.ndarray:
        """(stills,) each one's row in `studies`."""
        return self.stills["study"].replace_strict(self.studies["study"], range(len(self.studies))).to_numpy()

    @property
    def truth(self) -> np.ndarray:
        return self.studies.select(SEVERITY).to_series().to_numpy()

    def evidence(self, model: StudyModel) -> Evidence:
        """The one network pass. Any thresholds, pooling and calibration can be tried on its result."""
        outputs = stored_means(model.outputs, self.selection.dataset, self.stills, model.spec.frames)
        return model.evidence(outputs, self.study)


@dataclass(frozen=True)
class FewerLabels(Selection):
    """A selection in which only `count` diagnosed training studies keep their labels, of views as well."""

    count: int | None = None
    seed: int = 0

    @cached_property
    def _stills(self) -> pl.DataFrame:
        rows, in_training = self.dataset.stills(self.scheme), pl.col("split") == Split.TRAIN.value
        if self.count is None:
            return rows
        kept = first_studies(rows.filter(in_training).drop_nulls("diagnosis"), "diagnosis", self.count, self.seed)
        keeps = ~in_training | pl.col("study").is_in(kept["study"].implode())
        return rows.with_columns(pl.when(keeps).then(pl.col("view", "diagnosis")))
