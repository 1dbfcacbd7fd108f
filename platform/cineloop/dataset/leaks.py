"""Patients and pixels that lie in more than one split, and pixels that repeat within one."""

from typing import Literal

import polars as pl
from pydantic import BaseModel

from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.sources.layouts.tmed2_schemes import DEFAULT_SCHEME

HOW_TO_MEND = (
    "`cineloop inspect` shows them all, and the ledger names their files. To mend it, ingest again with a sheet that "
    "gives them one patient or one split, or gives a copy the split `exclude`; or ingest again with --drop-leaks, "
    "which leaves out the patients on the training side."
)


class Repeat(BaseModel, frozen=True):
    """Images that share a patient or their pixels."""

    kind: Literal["patient", "pixels"]
    splits: list[str]
    patients: list[str]
    images: list[str]


def find_leaks(stills: pl.DataFrame) -> list[Repeat]:
    """Among rows with `image`, `patient`, `pixel_hash` and `split`. The unlabelled pool counts as train."""
    in_two_splits = pl.col("split").n_unique() > 1
    return [
        *_repeats("patient", stills.filter(in_two_splits.over("patient")), "patient"),
        *_repeats(
            "pixels",
            stills.filter(pl.col("pixel_hash").is_duplicated()).filter(in_two_splits.over("pixel_hash")),
            "pixel_hash",
        ),
    ]


def find_duplicates(stills: pl.DataFrame) -> list[Repeat]:
    return _repeats("pixels", stills.filter(pl.len().over("pixel_hash", "split") > 1), "pixel_hash", "split")


def refuse_leaks(dataset: Dataset, scheme: str = DEFAULT_SCHEME) -> None:
    if leaks := find_leaks(dataset.stills(scheme)):
        first = leaks[0]
        shared = "one patient's" if first.kind == "patient" else "the same pixels"
        raise InputError(
            f"{dataset.location} has {len(leaks):,} leak(s) between its splits, so scores would be too high. "
            f"Images {', '.join(first.images[:4])} are {shared}, yet lie in {' and '.join(first.splits)}.\n"
            f"{HOW_TO_MEND}"
        )


def _repeats(kind: Literal["patient", "pixels"], rows: pl.DataFrame, *shared: str) -> list[Repeat]:
    groups = rows.group_by(*shared, maintain_order=True).agg(
        splits=pl.col("split").unique().sort(), patients=pl.col("patient").unique(maintain_order=True), images="image"
    )
    return [Repeat(kind=kind, **group) for group in groups.drop(shared).iter_rows(named=True)]
