"""Counts of a dataset, by split and class."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

import polars as pl

from cineloop.labels import MANEUVER, Label, Split
from cineloop.sources.problems import counted, some

UNITS = {"file": ("image", "images"), "study": ("study", "studies"), "patient": ("patient", "patients")}
NUMBER_BINS = 4
HOW_TO_GROW = "Label more patients, give splits in the sheet, or ingest with --redraw-splits."


def learnable(labels: Iterable[Label]) -> list[Label]:
    """A manoeuvre says how a cine was taken, and nothing of the patient."""
    return [label for label in labels if label.name != MANEUVER.name]


def is_labelled(labels: Iterable[Label]) -> pl.Expr:
    return pl.any_horizontal(pl.col("mask_part", *(label.name for label in learnable(labels))).is_not_null())


def classes_of(label: Label) -> pl.Expr:
    """As text. For a number that is its quarter of the values, such as `20.0 to 41.5`."""
    value = pl.col(label.name)
    if label.kind != "number":
        return value.cast(pl.String)
    quarter = (value.rank("min") - 1) * NUMBER_BINS // value.count()
    return pl.format("{} to {}", value.min().over(quarter), value.max().over(quarter))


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


def by_class(images: pl.DataFrame, label: Label) -> dict[str, dict[str, int]]:
    """For each class that occurs, how many images, studies or patients each split has."""
    rows = images.select(UNITS[label.level][0], "split", label.name).drop_nulls().unique()
    rows = rows.sort(label.name).select("split", value=classes_of(label))
    found = rows["value"].unique(maintain_order=True)
    counts = Counter(rows.iter_rows())
    return {
        value: {split.value: counts[split.value, value] for split in Split}
        for value in (found if label.kind == "number" else label.in_order(found))
    }


def reserve(images: pl.DataFrame) -> int:
    """How many unlabelled patients are held out of the pool."""
    return images.filter("reserved")["patient"].n_unique()


def gaps(images: pl.DataFrame, labels: Collection[Label]) -> Iterator[str]:
    """A sentence for each label that has a class in one split and not in another."""
    labelled = set(images.select("split").filter(images.select(is_labelled(labels)).to_series())["split"].unique())
    splits = [split for split in Split if split in labelled]
    for label in learnable(labels):
        table = {value: counts for value, counts in by_class(images, label).items() if value not in label.super_classes}
        lacks = {split: [value for value, counts in table.items() if not counts[split]] for split in splits}
        if label.kind == "number":
            lacks = {split: ["value"] for split, values in lacks.items() if values and len(values) == len(table)}
        if found := [f"{split} has no {some(values)}" for split, values in lacks.items() if values]:
            yield f"Of the label {label.name}, {'; '.join(found)}. {HOW_TO_GROW}"
