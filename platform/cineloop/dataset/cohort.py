"""Counts of a dataset, by split and class."""

from collections.abc import Mapping

import polars as pl

from cineloop.labels import Split
from cineloop.sources.problems import counted

CLASS_UNITS = {"view": ("image", "images"), "diagnosis": ("study", "studies"), "grade": ("image", "cines")}


def totals(images: pl.DataFrame) -> dict[str, int]:
    """Of rows of the images table."""
    return images.select(
        patients=pl.n_unique("patient"),
        studies=pl.n_unique("study"),
        images=pl.len(),
        videos=pl.count("video_part"),
        masks=pl.col("mask_frames").list.len().sum(),
    ).row(0, named=True)


def totals_in_words(*, patients: int, studies: int, images: int, videos: int, masks: int, **_: object) -> str:
    counts = (counted(patients, "patient"), counted(studies, "study", "studies"), counted(images, "still"))
    return ", ".join((*counts, counted(videos, "whole cine"), counted(masks, "mask")))


def counts_in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def by_split(images: pl.DataFrame) -> dict[str, dict[str, int]]:
    counted = images.select("patient", "study", "video_part", "mask_frames", "split")
    return {split.value: totals(counted.filter(split=split.value)) for split in Split}


def by_class(images: pl.DataFrame, column: str) -> dict[str, dict[str, int]]:
    """For each label in a column of CLASS_UNITS, its count in each split."""
    labelled = images.select(CLASS_UNITS[column][0], "split", column).drop_nulls().unique()
    return {
        str(label): {split.value: (rows["split"] == split.value).sum() for split in Split}  # type: ignore[misc]
        for (label,), rows in labelled.sort(column).group_by(column, maintain_order=True)
    }
