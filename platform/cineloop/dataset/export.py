"""Stored stills as pictures with a sheet, and reading that sheet back."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

import polars as pl

from cineloop.console import progress
from cineloop.dataset.reader import Dataset, versions
from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import Store, filling
from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, VIEW, Label, Split
from cineloop.parallel import core_count
from cineloop.schemas.tables import Images
from cineloop.sources import PHANTOM_MARK
from cineloop.sources.cells import KEPT
from cineloop.sources.problems import counted
from cineloop.sources.sheet import Sheet
from cineloop.sources.spelling import EXPORTED_FROM, as_text
from cineloop.sources.stills import as_png

STILLS_AT_A_TIME = 1024
EXPORTED_ID = pl.col("file").str.extract(r"(?:^|/)(i[0-9a-f]{19})\.png$")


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


def as_exported(sheet: Sheet, store: Store) -> pl.DataFrame | None:
    """The images table that the sheet was exported from, if it says so. It is empty for another dataset's."""
    if EXPORTED_FROM not in sheet.rows.columns:
        return None
    marks = set(sheet.rows[EXPORTED_FROM])
    earlier = (Dataset.open(store.location, version) for version in versions(store))
    shown = [dataset for dataset in earlier if marks.intersection(dataset.marks)]
    if len(shown) > 1:
        raise InputError(
            f"{sheet.name} joins exports of versions {shown[0].version} and {shown[1].version} of the dataset, so "
            f"its edits cannot be told from what changed in between. Ingest the rows of each {EXPORTED_FROM} apart."
        )
    return shown[0].images if shown else Images.create_empty()


def spare_later_labels(
    scans: pl.DataFrame, exported: pl.DataFrame, now: pl.DataFrame, labels: Sequence[Label]
) -> tuple[pl.DataFrame, list[str]]:
    """A cell that is as it was exported says nothing. Someone else may have changed that label meanwhile."""
    then, now = (
        scans.select("image").join(table, on="image", how="left", maintain_order="left") for table in (exported, now)
    )
    spared, names = pl.Series([False] * len(scans)), ["split", *(label.name for label in labels)]
    for column in scans.columns:
        if (column in names or column.startswith(KEPT)) and column in now.columns:
            cell, later = scans[column], now[column].cast(scans[column].dtype)
            untouched = cell.eq_missing(then[column].cast(cell.dtype)) if column in then.columns else cell.is_null()
            is_spared = scans["_exported"] & scans["has_row"] & untouched & cell.ne_missing(later)
            scans = scans.with_columns(later.zip_with(is_spared, cell))
            spared |= is_spared
    remark = (
        f"The sheet left the labels of {counted(int(spared.sum()), 'image')} alone, since those changed after this "
        "export and their cells did not. To change one back, export again."
    )
    return scans, [remark] if spared.any() else []
