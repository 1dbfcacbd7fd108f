"""EchoCP: `NNN_{r,v}_{image,label}.nii.gz`, and a workbook of shunt grades."""

from pathlib import Path

import polars as pl

from cineloop.errors import InputError
from cineloop.labels import GRADE, MANEUVER, VIEW, Maneuver, Structure
from cineloop.sources.layouts import Layout, mask_if_present
from cineloop.sources.layouts.folder import with_other_files
from cineloop.sources.problems import Problem, agree, unmatched
from cineloop.sources.sheet import read_sheet
from cineloop.sources.spelling import plain_id

NAME = r"(?:^|/)(?<patient>\d+)_(?<maneuver>[rv])_image\.nii(?:\.gz)?$"
WORKBOOK = r"(?i)(^|/)echoCP_diagnosis_label\.xlsx$"
COLUMNS = {"patient": ("idx",), "maneuver": ("action",), "grade": ("pfolevel",)}
MASK_CLASSES = (Structure.LV, Structure.LA, Structure.RA, Structure.RV)


def read(root: Path, files: pl.DataFrame) -> Layout | None:
    scans = files.select("file", pl.col("file").str.extract_groups(NAME).struct.unnest()).drop_nulls()
    if scans.is_empty():
        _refuse_archive(root, files["file"])
        return None
    scans = scans.with_columns(
        pl.col("maneuver").replace_strict({"r": Maneuver.REST.value, "v": Maneuver.VALSALVA.value}),
        mask_if_present(pl.col("file").str.replace(r"_image(\.nii(\.gz)?)$", "_label$1"), files),
        view=pl.lit("A4C"),
    )
    inside = [root / file for file in files["file"].filter(files["file"].str.contains(WORKBOOK))]
    if workbooks := inside or list(root.parent.glob("echoCP_diagnosis_label.xlsx")):
        scans, problems = _with_grades(scans, workbooks[0])
    else:
        message = "echoCP_diagnosis_label.xlsx is neither in the source nor beside it, so no video has a grade."
        problems = [Problem(kind="note", message=message)]
    labels = tuple(label for label in (VIEW, GRADE, MANEUVER) if label.name in scans.columns)
    return Layout(
        "echocp",
        with_other_files(scans, root, files),
        problems,
        MASK_CLASSES,
        own_ids=True,
        whole_cines=True,
        labels=labels,
    )


def _with_grades(scans: pl.DataFrame, workbook: Path) -> tuple[pl.DataFrame, list[Problem]]:
    sheet = read_sheet(workbook, names=COLUMNS)
    if not set(COLUMNS) <= set(sheet.rows.columns):
        raise InputError(f"{workbook} should have the columns Idx, Action and PFO level. Download it again.")
    video = pl.format("{}/{}", pl.col("patient").map_elements(plain_id, pl.String), "maneuver").alias("video")
    # Where a patient's two rows share a merged cell, only the first has the number.
    rows = sheet.rows.with_columns(pl.col("patient").forward_fill(limit=1)).with_columns(video)
    scans = scans.with_columns(video)
    grades, conflicts = agree(rows, "grade", "video", sheet.name)
    problems = [*sheet.problems, *conflicts, *unmatched(sheet.name, rows, scans, rows.join(scans, on="video"))]
    return scans.join(grades, on="video", how="left").drop("video"), problems


def _refuse_archive(root: Path, files: pl.Series) -> None:
    if files.str.contains(r"(?i)EchoCP[^/]*\.(change2zip|z01)$").any():
        raise InputError(
            f"{root} holds EchoCP's split archive, still packed. In its folder, run\n"
            "  mv EchoCP_dataset.change2zip EchoCP_dataset.zip && 7z x EchoCP_dataset.zip\n"
            "with 7-Zip, which reads EchoCP_dataset.z01 too. Then ingest again."
        )
