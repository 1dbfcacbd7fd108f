"""The shunt grade of each video, and each patient's result."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from cineloop.analysis.shunt import Finding
from cineloop.labels import Grade
from cineloop.report.outlines import outlined
from cineloop.report.page import picture_uri, write_page
from cineloop.sources.scan import Scan, Skipped
from cineloop.tasks.chambers.evidence import draw_evidence
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.patient_result import decide
from cineloop.tasks.model import Row
from cineloop.tasks.prediction import OK, Inputs, Predictions

VIDEOS_IN_ONE_PAGE = 2  # a rest and a Valsalva study; past that, each has a page of its own
STILLS_SHOWN, STILL_HEIGHT = 24, 224


def infer(model: ChambersModel, scans: Sequence[Scan]) -> list[Row | Skipped]:
    """A still, or a video under a model that cannot grade, gives only areas. Columns from `_` are for the pages."""
    return [
        _grade(model, scan) if scan.frame_count > 1 and model.can_grade else _outline(model, scan) for scan in scans
    ]


def conclude(model: ChambersModel, inputs: Inputs, out: Path) -> Predictions:
    videos = {file: each for file, each in inputs.outputs.items() if each.get("_picture")}
    stills = {file: each for file, each in inputs.outputs.items() if file not in videos}
    rows = [{"file": file} | {k: v for k, v in row.items() if k[0] != "_"} for file, row in (videos | stills).items()]

    pages = {}
    if len(videos) > VIDEOS_IN_ONE_PAGE:
        for number, (file, row) in enumerate(videos.items(), 1):
            pages[file] = f"studies/{number}.html"
            write_page(
                out / pages[file],
                "chambers/templates/bubble_study_page.html",
                title="Bubble study",
                file=file,
                row=row,
            )
    pictures = []
    for file in islice(stills, STILLS_SHOWN):
        frame = inputs.open(file).first_frame
        pictures.append((picture_uri(outlined(frame, model.outline([frame])[0], model.classes, STILL_HEIGHT)), file))
    patients = _patient_results(inputs.files, videos)
    values = {
        "patients": patients.to_dicts(),
        "videos": videos,
        "pages": pages,
        "galleries": {f"Outlined, not graded: {len(stills):,} file(s)": pictures},
    }
    table = pl.DataFrame(rows, infer_schema_length=None)
    return Predictions(
        table,
        "chambers/templates/bubble_studies.html",
        values,
        {"patients.csv": patients},
        _summary(videos, len(stills)),
    )


def _grade(model: ChambersModel, scan: Scan) -> Row | Skipped:
    """The pictures are drawn at once, so that only one video's frames are ever held."""
    try:
        study = model.grade(scan.frames())
    except Skipped as skipped:
        return Skipped(skipped.reason, skipped.detail)
    return study.row() | draw_evidence(study, scan.fps)


def _outline(model: ChambersModel, scan: Scan) -> Row:
    reason = "a still is outlined, not graded" if model.can_grade else "this model has no named LV, so it cannot grade"
    areas = model.areas(model.outline([scan.first_frame])[0])
    return {"status": OK, "reason": reason, "grade": None, "bubbles": None, **areas}


def _patient_results(files: pl.DataFrame, videos: dict[str, Row]) -> pl.DataFrame:
    """One row for each visit of each patient who can be named."""
    named = files.filter(pl.col("file").is_in(list(videos))).drop_nulls("patient")
    rows = []
    for (patient, study), visit in named.group_by("patient", "study", maintain_order=True):
        studies = [
            (maneuver, _finding(videos[file])) for file, maneuver in visit.select("file", "maneuver").iter_rows()
        ]
        result, note = decide(studies), videos[visit["file"][0]]["note"]
        rows.append((patient, study, result.outcome.value, result.grade, result.reason, note))
    schema = dict.fromkeys(("patient", "study", "result", "grade", "reason", "note"), pl.String) | {"grade": pl.Int8}
    return pl.DataFrame(rows, schema, orient="row")


def _finding(row: Row) -> Finding:
    return Finding(None if row["grade"] is None else Grade(row["grade"]), arrival_cycle=row["arrival_cycle"])


def _summary(videos: dict[str, Row], stills: int) -> str:
    rows = list(videos.values())
    if len(rows) == 1:
        parts = [
            f"{key}: {rows[0][key]}"
            for key in ("result", "grade", "bubbles", "reason")
            if rows[0][key] not in (None, "")
        ]
    else:
        parts = [f"{result}: {count:,}" for result, count in Counter(row["result"] for row in rows).items()]
    parts += [f"outlined, not graded: {stills:,}"] * bool(stills)
    cautions = {f"Caution: {row['note']}." for row in rows if row["note"]}
    return "\n".join([*(part[0].upper() + part[1:] for part in parts), *cautions])
