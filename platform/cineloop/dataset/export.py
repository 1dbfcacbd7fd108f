"""Stored stills as pictures, with a sheet that ingest reads back."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

import polars as pl

from cineloop.console import progress
from cineloop.dataset.reader import Dataset
from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import filling
from cineloop.labels import DIAGNOSIS, VIEW, Split
from cineloop.parallel import core_count
from cineloop.sources import PHANTOM_MARK
from cineloop.sources.cells import KEPT
from cineloop.sources.spelling import EXPORTED_FROM, as_text
from cineloop.sources.stills import as_png

STILLS_AT_A_TIME = 1024


def export_stills(
    dataset: Dataset, images: Sequence[str] | pl.Series, out: Path, notes: Mapping[str, Sequence[object]] | None = None
) -> Path:
    """Write `images/ID.png` and `labels.csv`, whose path it returns, with rows in the order given.

    `notes` are more columns, one value an image, for the person who labels. Ingest passes over them, so their
    names should not be those of labels: `predicted_view`, not `view`.
    """
    asked = pl.Series("image", images, dtype=pl.String).to_frame()
    rows = asked.join(dataset.images, on="image", how="left", maintain_order="left")
    with filling(out) as draft:
        _write_pictures(dataset, rows, draft / "images")
        _write_sheet(dataset, rows, notes or {}, draft / "labels.csv")
        if dataset.synthetic:
            (draft / PHANTOM_MARK).write_text('{"layout": "export"}\n')
    return out / "labels.csv"


def _write_pictures(dataset: Dataset, rows: pl.DataFrame, folder: Path) -> None:
    def write(some: pl.DataFrame) -> int:
        for image, pixels in zip(some["image"], dataset.pixels(some["image"]), strict=True):
            (folder / f"{image}.png").write_bytes(as_png(pixels))
        return len(some)

    folder.mkdir()
    as_stored = rows.select("image", "still_part", "still_row").sort("still_part", "still_row")
    with progress("Writing", len(rows)) as show, ThreadPoolExecutor(core_count()) as threads:
        for done in accumulate(threads.map(write, as_stored.iter_slices(STILLS_AT_A_TIME))):
            show(done)


def _write_sheet(dataset: Dataset, rows: pl.DataFrame, notes: Mapping[str, Sequence[object]], path: Path) -> None:
    always = (VIEW.name, DIAGNOSIS.name, *(label.name for label in dataset.manifest.labels))
    # The stored labels, not a scheme's: read back, a hidden label would be taken as removed.
    sheet = rows.select(
        pl.format("images/{}.png", "image").alias("file"),
        pl.when(pl.col("given_patient").is_not_null()).then("patient"),
        pl.when(pl.coalesce("given_patient", "given_study").is_not_null()).then("study"),
        *(name for name in dataset.labels if name in always or dataset.images[name].count()),
        *(["split"] if (dataset.images["split"] != Split.TRAIN).any() else []),
    )
    kept = {name: rows[KEPT + name] for name in dataset.kept_columns if name not in sheet.columns}
    columns = sheet.to_dict() | kept | dict(notes) | {EXPORTED_FROM: [dataset.marks[0]] * len(rows)}
    table = pl.DataFrame(
        {
            as_text(name): [as_text(cell) if isinstance(cell, str) else cell for cell in cells]
            for name, cells in columns.items()
        }
    )
    path.write_bytes(csv_bytes(table))
