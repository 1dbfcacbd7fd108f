"""Reading what format 1 stored as format 2. No file changes, so a version keeps its fingerprint."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from cineloop.schemas.manifest import Manifest
from cineloop.schemas.tables import Images, Receipts
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.sources.problems import counted


def manifest(fields: dict[str, Any]) -> Manifest:
    if fields["format_version"] == 1:
        fields = fields | {"schemes": [_scheme(*pair) for pair in fields["schemes"]]}
    return Manifest.model_validate(fields)


def images(table: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    if "latest_id" in table.columns:
        return table
    table = table.with_columns(
        latest_id="image",
        reserved=False,
        preprocessing=pl.lit(manifest.preprocessing["version"], pl.Int32),
        other_hashes=pl.lit([], pl.List(pl.String)),
    )
    return pl.concat([Images.create_empty(), table], how="diagonal")


def with_excluded(records: pl.DataFrame, earlier: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Format 1 dropped an excluded image: one that an `earlier` version had, newest first, and no file replaced."""
    later = records
    for table in earlier:
        replaced = pl.col("patient_tag").is_null() & pl.col("origin").is_in(later["origin"].implode())
        dropped = table.filter(~replaced).join(later, on="image", how="anti").join(records, on="image", how="anti")
        records = pl.concat([records, dropped.with_columns(excluded_by=pl.lit("unknown"))], how="diagonal")
        later = table
    return records


def without_misread(
    records: pl.DataFrame, label: str, images: pl.Series, sheet: str | None
) -> tuple[pl.DataFrame, list[str]]:
    """Format 1 read any severity or grade as ours. What it gave these images from that sheet goes, unless corrected."""
    of_sheet = (pl.col("preprocessing") == 1) & pl.col("image").is_in(images.implode()) & (pl.col("sheet") == sheet)
    misread = (of_sheet & (pl.col(label) == pl.col(f"source_{label}"))).fill_null(False)
    count = len(records.filter(misread))
    remark = f"The {label} of {counted(count, 'image')} came from a misread header, and was removed."
    return records.with_columns(pl.when(~misread).then(pl.col(label, f"source_{label}"))), [remark] * bool(count)


def folds(table: pl.DataFrame) -> pl.DataFrame:
    if "scheme" in table.columns:
        return table
    pairs = table.select("dev_size", "fold").unique()
    names = pairs.with_columns(scheme=pl.Series([_scheme(*pair) for pair in pairs.rows()], dtype=pl.String))
    return table.join(names, on=pairs.columns, maintain_order="left")


def receipts(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Those of format 1 have no `preprocessing`, so their files are decoded again, and gain their clips."""
    return pl.concat([Receipts.create_empty(), *tables], how="diagonal", rechunk=False)


def _scheme(dev_size: int, fold: int) -> str:
    return SchemeFlags(dev_size=dev_size, fold=fold).scheme
