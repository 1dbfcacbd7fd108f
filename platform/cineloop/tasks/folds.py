"""Cross-validation's folds of patients, and the dataset as one fold sees it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy  # which loads a part only once it is used

from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import VIEW, Label, Split


@dataclass(frozen=True)
class FoldDataset(Dataset):
    """Its test split is the held-out patients, with all their files. The dataset's own test split is not in it."""

    held_out: tuple[str, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.manifest, self.held_out)

    def used(self, scheme: str | None = None, **flags: int) -> pl.DataFrame:
        rows = super().used(scheme, **flags).filter(pl.col("split") != Split.TEST.value)
        split = pl.when(pl.col("patient").is_in(self.held_out)).then(pl.lit(Split.TEST.value)).otherwise("split")
        return rows.with_columns(split=split.cast(rows["split"].dtype))


def draw_folds(
    stills: pl.DataFrame, labelled: pl.DataFrame, label: Label | None, count: int, seed: int
) -> list[list[str]]:
    """The patients of each fold, from the train and validation splits' stills and their labelled rows.

    Each split's patients are dealt in turn, ordered by their rarest class or by their number, so that folds are alike.
    Patients who share a picture stay together. One without whom training would lack a class, or validation any label,
    is in no fold.
    """
    groups = _groups(stills)
    rows = labelled.join(groups, on="patient", maintain_order="left")
    stratum = pl.lit(0)
    if label:
        rows = rows.with_columns(_rows=pl.len().over(label.name))
        value = pl.col(label.name)
        stratum = value.mean() if label.kind == "number" else value.sort_by("_rows", label.name).first()
    dealt = rows.group_by("_group", maintain_order=True).agg(pl.col("split").first(), _stratum=stratum)
    dealt = dealt[np.random.default_rng(seed).permutation(len(dealt))].sort("split", "_stratum", maintain_order=True)
    fold = {group: place % count for place, group in enumerate(dealt["_group"])}

    training = stills.join(groups, on="patient", maintain_order="left").filter(split=Split.TRAIN.value)
    needed = [rows.group_by("split", maintain_order=True).agg("_group")]
    for name in dict.fromkeys(each.name for each in (label, VIEW) if label and each and each.kind != "number"):
        needed.append(training.drop_nulls(name).group_by(name, maintain_order=True).agg("_group"))
    for holders in pl.concat(table["_group"] for table in needed).to_list():
        if len({fold.get(group) for group in holders}) == 1:
            fold.pop(holders[0], None)

    folds = [[patient for patient, group in groups.rows() if fold.get(group) == each] for each in range(count)]
    if not all(folds):
        raise InputError(
            f"--cross-validate {count} leaves a fold empty: only {len(fold)} labelled training and validation "
            "patients can be held out. Ask for fewer folds, or label more patients."
        )
    return folds


def _groups(stills: pl.DataFrame) -> pl.DataFrame:
    """A number for each patient, which those that pictures link have in common."""
    patients = stills.select("patient").unique(maintain_order=True).with_row_index("number")
    links = stills.join(patients, on="patient").select("number", first=pl.col("number").first().over("pixel_hash"))
    graph = scipy.sparse.coo_array((np.ones(len(links)), tuple(links.to_numpy().T)), shape=(len(patients),) * 2)
    return patients.select("patient", _group=pl.Series(scipy.sparse.csgraph.connected_components(graph)[1]))
