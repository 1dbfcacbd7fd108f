"""A dataset under one split scheme, and the labelled subsets of it that runs train on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError, likely_meant
from cineloop.labels import Label, Split, find_label
from cineloop.sources.layouts.tmed2_schemes import DEFAULT_SCHEME
from cineloop.sources.spelling import class_key


@dataclass(frozen=True)
class Selection:
    dataset: Dataset
    scheme: str = DEFAULT_SCHEME

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # without the cached table

    @cached_property
    def _stills(self) -> pl.DataFrame:
        return self.dataset.stills(self.scheme)

    def stills(self, *splits: Split) -> pl.DataFrame:
        return _within(self._stills, splits)

    def videos(self, *splits: Split) -> pl.DataFrame:
        return _within(self.dataset.videos(self.scheme), splits)

    def masks(self, *splits: Split) -> pl.DataFrame:
        return _within(self.dataset.masks(self.scheme), splits)

    def place(self, splits: Sequence[Split]) -> str:
        """For a message."""
        location = self.dataset.location
        return location if set(splits) == set(Split) else f"the {' and '.join(splits)} split of {location}"

    def label(self, name: str) -> Label:
        if not (label := find_label(self.dataset.labels.values(), name)):
            raise InputError(
                f"{self.dataset.location} has no label {name!r}. {likely_meant(name, self.dataset.labels)}It has "
                f"{', '.join(self.dataset.labels)}. To add one, ingest again with --label-columns."
            )
        return label

    def label_like(self, learnt: Label) -> Label:
        """The dataset's own definition of a model's label. It may have other classes, but must be of the same kind."""
        label = self.label(learnt.name)
        if (label.kind == "number") != (learnt.kind == "number"):
            raise InputError(
                f"The model's {label.name} is of the kind {learnt.kind}, and that of {self.dataset.location} is "
                f"{label.kind}. Ingest a new dataset with a --label-spec that sets its kind."
            )
        known = respelt(learnt.classes, label)
        if learnt.kind == "ordered" and set(label.classes) < set(known):  # this lab has not met them all
            return label.model_copy(update={"kind": "ordered", "classes": known})
        return label

    def labelled(self, rows: pl.DataFrame, column: str, splits: Sequence[Split]) -> pl.DataFrame:
        """Those of `rows`, from these splits, that have a label. It is an error if none has."""
        labelled = rows.drop_nulls(column)
        if labelled.is_empty():
            raise InputError(
                f"There is no {column} label in {self.place(splits)}. Ingest it again with a sheet that has a "
                f"`{column}` column, for more patients or with a `split` column that puts some there. "
                "`cineloop inspect` shows what it has."
            )
        return labelled

    def cohort(self) -> dict[str, int]:
        counts = (
            self.stills(*Split)
            .group_by("split")
            .agg(patients=pl.col("patient").n_unique(), studies=pl.col("study").n_unique(), images=pl.len())
        )
        by_split = counts.rows_by_key("split", named=True, unique=True)
        return {f"{split} {unit}": count for split in Split for unit, count in by_split.get(split, {}).items()}


def respelt(classes: Sequence[str], label: Label) -> tuple[str, ...]:
    """A model's classes as a dataset writes them, since one lab's Yes is another's yes."""
    theirs = {class_key(name): name for name in label.classes}
    return tuple(theirs.get(class_key(name), name) for name in classes)


def _within(rows: pl.DataFrame, splits: Sequence[Split]) -> pl.DataFrame:
    return rows.filter(pl.col("split").is_in([split.value for split in splits]))


def first_studies(labelled: pl.DataFrame, label: str | None, count: int | None, seed: int) -> pl.DataFrame:
    """The rows of the first `count` studies of a seeded order, so that subsets are nested as `count` grows.

    Studies are dealt in proportion to their rarest value of `label`, one of each first, so that a small subset has
    every class it can.
    """
    if count is None:
        return labelled
    stratum = pl.col(label).sort_by(pl.col("rows"), label).first() if label else pl.lit(0)
    studies = (
        labelled.with_columns(rows=pl.len().over(label) if label else 0)
        .group_by("study", maintain_order=True)
        .agg(stratum=stratum)
    )
    if count > len(studies):
        raise InputError(f"--labeled-studies is {count}, but only {len(studies)} training studies have labels.")
    shuffled = studies[np.random.default_rng(seed).permutation(len(studies))]
    order = shuffled.sort((pl.int_range(pl.len()) / pl.len()).over("stratum"), maintain_order=True)
    return labelled.filter(pl.col("study").is_in(order["study"].head(count).implode()))
