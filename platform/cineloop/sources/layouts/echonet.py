"""EchoNet-Dynamic: `Videos/*.avi`, one A4C cine a patient, and `FileList.csv` with their splits and EF."""

from pathlib import Path

import polars as pl

from cineloop.errors import InputError
from cineloop.labels import VIEW, Label
from cineloop.sources.layouts import Layout
from cineloop.sources.problems import agree, unmatched
from cineloop.sources.sheet import LabelRequest, read_sheet

EF = Label(name="ef", level="study", kind="number")


def read(root: Path, files: pl.DataFrame) -> Layout | None:
    lists = files["file"].filter(files["file"].str.contains(r"(^|/)FileList\.csv$"))
    if lists.is_empty():
        return None
    folder = lists[0].removesuffix("FileList.csv") + "Videos/"
    name = pl.col("file").str.strip_prefix(folder).str.extract(r"^([^./][^/]*)\.avi$")
    scans = files.filter(pl.col("file").str.starts_with(folder)).select("file", patient=name).drop_nulls()
    if scans.is_empty():
        return None
    sheet = read_sheet(
        root / lists[0], request=LabelRequest(known=[EF]), names={"file": ("filename",), "split": ("split",)}
    )
    rows = sheet.rows.with_columns(patient=pl.col("file").str.strip_suffix(".avi")).drop("file")
    problems = [*sheet.problems, *unmatched(sheet.name, rows, scans, rows.join(scans, on="patient"))]
    for column in rows.drop("row", "patient").columns:
        values, conflicts = agree(rows, column, "patient", sheet.name)
        if conflicts:
            raise InputError(conflicts[0].message)
        scans = scans.join(values, on="patient", how="left")
    scans = scans.with_columns(view=pl.lit("A4C"))
    return Layout("echonet", scans, problems, own_ids=True, labels=(VIEW, *sheet.labels))
