"""EchoNet-Dynamic: `Videos/*.avi`, one A4C cine a patient, and `FileList.csv` with their splits."""

from pathlib import Path

import polars as pl

from cineloop.errors import InputError
from cineloop.labels import View
from cineloop.sources.layouts import Layout
from cineloop.sources.problems import agree, unmatched
from cineloop.sources.sheet import read_sheet


def read(root: Path, files: pl.DataFrame) -> Layout | None:
    lists = files["file"].filter(files["file"].str.contains(r"(^|/)FileList\.csv$"))
    if lists.is_empty():
        return None
    folder = lists[0].removesuffix("FileList.csv") + "Videos/"
    name = pl.col("file").str.strip_prefix(folder).str.extract(r"^([^./][^/]*)\.avi$")
    scans = files.filter(pl.col("file").str.starts_with(folder)).select("file", patient=name).drop_nulls()
    if scans.is_empty():
        return None
    sheet = read_sheet(root / lists[0], names={"file": ("filename",), "split": ("split",)})
    rows = sheet.rows.select("row", "split", patient=pl.col("file").str.strip_suffix(".avi"))
    splits, conflicts = agree(rows, "split", "patient", sheet.name)
    if conflicts:
        raise InputError(conflicts[0].message)
    problems = unmatched(sheet.name, rows, scans, rows.join(scans, on="patient"))
    scans = scans.join(splits, on="patient", how="left").with_columns(view=pl.lit(View.A4C.value))
    return Layout("echonet", scans, problems, own_ids=True)
