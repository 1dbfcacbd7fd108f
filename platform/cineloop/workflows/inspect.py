"""`cineloop inspect`."""

from os import PathLike
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from cineloop.dataset import cohort, ledger
from cineloop.dataset.leaks import HOW_TO_MEND, Repeat, find_duplicates, find_leaks
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import local_folder
from cineloop.home import home
from cineloop.report.cohort import Picture, legend, outlined
from cineloop.report.page import data_uri, picture_uri, write_page
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, as_flags, chosen_scheme
from cineloop.workflows.result import Result

STILLS_A_SHEET, MASKS_SHOWN, REPEATS_SHOWN = 18, 10, 50


class Inspected(Result, frozen=True):
    """The totals are the whole dataset's; `splits`, `leaks` and `duplicates` are the chosen scheme's."""

    patients: int
    studies: int
    images: int
    videos: int
    masks: int
    splits: dict[str, dict[str, int]]
    leaks: list[Repeat]
    duplicates: list[Repeat]
    version: int
    fingerprint: str
    report: Path

    def summary(self) -> str:
        patients = {split: counts["patients"] for split, counts in self.splits.items()}
        return (
            f"Dataset: {cohort.totals_in_words(**dict(self))}\n"
            f"Patients: {cohort.counts_in_words(patients)}\n"
            f"Leaks between splits: {len(self.leaks):,}. Duplicates within a split: {len(self.duplicates):,}\n"
            f"Report: {self.report}"
        )


def inspect(
    dataset: str | PathLike[str], /, *, out: str | Path | None = None, **scheme: Annotated[int, SchemeFlags]
) -> Inspected:
    """Count a dataset, look for leaks and duplicates, and write a page with pictures of what was kept and set aside.

    Args:
        dataset: A local path or an s3:// URI.
        out: The HTML file to write. By default it goes under CINELOOP_HOME.
        scheme: `dev_size` and `fold`, for TMED-2.
    """
    opened, chosen = Dataset.open(dataset), chosen_scheme(scheme)
    used = opened.used(chosen)
    name = f"inspect-{opened.fingerprint[:12]}-{chosen}.html"
    result = Inspected(
        **cohort.totals(opened.images),
        splits=cohort.by_split(used),
        leaks=find_leaks(used),
        duplicates=find_duplicates(used),
        version=opened.version,
        fingerprint=opened.fingerprint,
        report=local_folder(out) if out else home("reports") / name,
    )
    masks = _sample(opened.masks(chosen), MASKS_SHOWN)
    classes = {
        f"{name} ({cohort.UNITS[label.level][1]})": cohort.by_class(used, label)
        for name, label in opened.labels.items()
    }
    set_aside = ledger.previews(opened.location)
    write_page(
        result.report,
        "inspect.html",
        title=f"Dataset {Path(opened.location).name}, version {opened.version}",
        result=result,
        synthetic=opened.synthetic,
        scheme=as_flags(chosen) if opened.manifest.schemes else None,
        left_out=len(opened.images) - len(used),
        nameless=opened.images["given_patient"].null_count(),
        reserve=cohort.reserve(used),
        gaps=list(cohort.gaps(used, opened.labels.values())),
        classes={title: table for title, table in classes.items() if table},
        sheets={
            view or "No view label": (len(rows), _stills(opened, _sample(rows, STILLS_A_SHEET)))
            for (view,), rows in used.select("image", "view")
            .sort("view", nulls_last=True, maintain_order=True)
            .group_by("view", maintain_order=True)
        },
        masks=[
            Picture(picture_uri(outlined(frame, mask)), image)
            for image, (frame, mask) in zip(masks["image"], opened.annotated(masks), strict=True)
        ],
        legend=legend(opened.mask_classes),
        skipped=ledger.latest_skipped(opened.location),
        set_aside={reason: [data_uri(jpeg, "image/jpeg") for jpeg in jpegs] for reason, jpegs in set_aside.items()},
        leaks=_with_pictures(opened, result.leaks),
        duplicates=_with_pictures(opened, result.duplicates),
        how_to_mend=HOW_TO_MEND,
    )
    return result


def _sample(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """Evenly spread, and so over many patients."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def _stills(dataset: Dataset, rows: pl.DataFrame) -> list[Picture]:
    images = rows["image"]
    return [Picture(picture_uri(pixels), image) for image, pixels in zip(images, dataset.pixels(images), strict=True)]


def _with_pictures(dataset: Dataset, repeats: list[Repeat]) -> list[tuple[Repeat, str]]:
    shown = repeats[:REPEATS_SHOWN]
    stills = dataset.pixels([repeat.images[0] for repeat in shown])
    return list(zip(shown, map(picture_uri, stills), strict=True))
