"""Any other folder, such as a PACS export: every file may be a scan, and tags or a sheet say whose it is."""

from pathlib import Path

import polars as pl

from cineloop.sources.layouts import Layout

# Known by name, so that they cost no decoding and are not reported as damaged.
NEVER_SCANS = r"(?i)(^|/)(\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini|PHANTOM\.json)$|(^|/)(__MACOSX|\.git)/"


def with_other_files(scans: pl.DataFrame, root: Path, files: pl.DataFrame) -> pl.DataFrame:
    """A few files with a public data set's names must not hide the user's own beside them."""
    return read(root, files).scans.join(scans, on="file", how="left")


def read(root: Path, files: pl.DataFrame) -> Layout:
    return Layout("folder", files.select("file").filter(~pl.col("file").str.contains(NEVER_SCANS)))
