"""A model's results on some patients, and the guard that keeps them honest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from cineloop.analysis.intervals import Scores
from cineloop.errors import InputError
from cineloop.inference.model import Model, short_hashes
from cineloop.labels import Split
from cineloop.tasks import task
from cineloop.tasks.selection import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Details:
    """A task's own part of a report."""

    figures: dict[str, "Figure"] = field(default_factory=dict)  # by file stem, such as "confusion_matrix"
    template: str | None = None  # included below them, with `values`
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """`rows` are what was scored (images, studies or frames), with `patient` and the dataset's kept columns."""

    rows: pl.DataFrame
    unit: str  # what a row is, in the plural
    score: Callable[[pl.DataFrame], Scores]  # of any subset of the rows
    details: Callable[[], Details]  # drawn only if a report is wanted
    notes: list[str] = field(default_factory=list)

    @property
    def scores(self) -> Scores:
        return self.score(self.rows)


def patients_seen(hashes: np.ndarray, stills: pl.DataFrame) -> set[str]:
    """Patients with any image among a model's `seen` hashes, whatever dataset it met them in."""
    return set(stills["patient"].filter(np.isin(short_hashes(stills["pixel_hash"]), hashes)))


def evaluate_model(model: Model, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    stills = selection.stills(*splits)
    if trained_on := patients_seen(model.seen.trained, stills):
        raise InputError(
            f"The model was trained on {len(trained_on):,} of the {stills['patient'].n_unique():,} patients in the "
            f"{' and '.join(splits)} split of {selection.dataset.location}, so its score there would be too high. "
            "Choose others: another --split or dataset, or the --dev-size and --fold that it trained with."
        )
    evaluation: Evaluation = task(model.kind, "evaluate").evaluate(model, selection, splits)
    if tuned_on := patients_seen(model.seen.tuned, stills) & set(evaluation.rows["patient"]):
        evaluation.notes.append(
            f"{len(tuned_on):,} of these patients chose the model's checkpoint or thresholds, so the scores are "
            "somewhat too high. Report the test split."
        )
    if selection.dataset.synthetic or model.origin.synthetic:
        which = "data is" if selection.dataset.synthetic else "model's training data was"
        evaluation.notes.append(f"The {which} synthetic: these figures say nothing about real patients.")
    return evaluation
