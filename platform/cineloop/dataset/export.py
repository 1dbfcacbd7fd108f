"""Stored stills as pictures, with a sheet that ingest reads back."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl
from PIL import Image

from cineloop.console import progress
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.sources.listing import PHANTOM_MARK
from cineloop.sources.sheet import KEPT
from cineloop.sources.spelling import as_text

STILLS_AT_A_TIME = 8192


def export_stills(
    dataset: Dataset, images: Sequence[str] | pl.Series, out: Path, notes: Mapping[str, Sequence[object]] | None = None
) -> Path:
    """Write `images/ID.png` and `labels.csv`, whose path it returns, with rows in the order given.

    `notes` are more columns, one value an image, for the person who labels. Ingest passes over them, so their
    names should not be those of labels: `predicted_view`, not `view`.
    """
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and may hold someone's labelling. Give a new folder.")
    asked = pl.Series("image", images, dtype=pl.String)
    rows = asked.to_frame().join(dataset.images, on="image", how="left", maintain_order="left")
    (out / "images").mkdir(parents=True)
    with progress("Writing", len(rows)) as show:
        for start in range(0, len(asked), STILLS_AT_A_TIME):
            some = asked.slice(start, STILLS_AT_A_TIME)
            for image, pixels in zip(some, dataset.pixels(some), strict=True):
                Image.fromarray(pixels).save(out / "images" / f"{image}.png", compress_level=1)
            show(start + len(some))
    if dataset.synthetic:
        (out / PHANTOM_MARK).write_text('{"layout": "export"}\n')

    # The stored labels, not a scheme's: read back, a hidden label would be taken as removed.
    sheet = rows.select(
        pl.format("images/{}.png", "image").alias("file"),
        pl.when(pl.col("given_patient").is_not_null()).then("patient"),
        pl.when(pl.coalesce("given_patient", "given_study").is_not_null()).then("study"),
        "view",
        "diagnosis",
        *(column for column in ("grade", "maneuver") if dataset.images[column].is_not_null().any()),
        *(["split"] if (dataset.images["split"] != Split.TRAIN).any() else []),
    )
    columns = sheet.to_dict() | {name: rows[KEPT + name] for name in dataset.kept_columns} | dict(notes or {})
    with (out / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, columns))
        for line in zip(*columns.values(), strict=True):
            writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in line)
    return out / "labels.csv"
