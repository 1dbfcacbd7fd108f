"""A grade for each study in a folder."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.model import Row
from cineloop.tasks.prediction import NON_DIAGNOSTIC, OK, Inputs, Predictions
from cineloop.tasks.study.model import NO_USABLE_VIEW, StudyModel
from cineloop.tasks.study.report import MOST_CARDS, Card, deciding, study_card


def infer(model: StudyModel, scans: Sequence[Scan]) -> list[Row]:
    return model.read(scans)


def conclude(model: StudyModel, inputs: Inputs, out: Path) -> Predictions:
    files = with_studies(inputs.files)
    graded = model.grade([inputs.outputs[file] for file in files["file"]], files["patient", "study"].rows())
    chances = [f"p_{name}" for name in model.classes]
    types = {"diagnosis": pl.String} | dict.fromkeys(chances, pl.Float64)
    has_grade = pl.col("diagnosis").is_not_null()
    rows = files.hstack(pl.DataFrame(graded, schema_overrides=types)).select(
        "file",
        pl.when(has_grade).then(pl.lit(OK)).otherwise(pl.lit(NON_DIAGNOSTIC)).alias("status"),
        pl.when(has_grade).then(pl.lit("")).otherwise(pl.lit(NO_USABLE_VIEW)).alias("reason"),
        pl.exclude("file"),
    )
    studies = study_rows(rows, ["diagnosis", *chances])
    shown = studies.sort(chances[0], nulls_last=False, maintain_order=True).head(MOST_CARDS)
    members = rows.join(
        shown.select("patient", "study"), ["patient", "study"], nulls_equal=True, maintain_order="right"
    )
    cards = [_card(model, inputs, some, chances) for some in members.partition_by("patient", "study")]
    counts = Counter(studies["diagnosis"].fill_null(NON_DIAGNOSTIC))
    summary = ", ".join(f"{counts[name]:,} {name}" for name in (*model.classes, NON_DIAGNOSTIC))
    order = "Non-diagnostic studies come first, then the likeliest to have stenosis. studies.csv has a row for each."
    values = {"cards": cards, "study_count": len(studies), "order": order, "decision": model.spec.decision}
    return Predictions(rows, "study/templates/stenosis.html", values, {"studies.csv": studies}, f"Studies: {summary}.")


def study_rows(rows: pl.DataFrame, answers: Sequence[str], weight: str = "weight") -> pl.DataFrame:
    """studies.csv, from the rows of predictions.csv."""
    counts = pl.col(weight) > 0
    return rows.group_by("patient", "study", maintain_order=True).agg(
        pl.col("status", "reason", *answers).first(),
        images=pl.len(),
        images_used=counts.sum(),
        deciding_file=pl.col("file").filter(counts, pl.col(weight) == pl.max(weight)).first(),
    )


def study_title(study: pl.DataFrame) -> str:
    names = ", ".join(f"{kind} {study[kind][0]}" for kind in ("patient", "study") if study[kind][0])
    return f"{names[0].upper()}{names[1:]}: {len(study)} image(s)"


def with_studies(files: pl.DataFrame) -> pl.DataFrame:
    """Files that neither tags, layout nor sheet give a patient or a study are one study a folder."""
    folders = pl.Series([str(PurePosixPath(file).parent) for file in files["file"]])
    unknown = pl.col("patient").is_null() & pl.col("study").is_null()
    return files.select("file", "patient", study=pl.when(unknown).then(folders).otherwise("study"))


def _card(model: StudyModel, inputs: Inputs, study: pl.DataFrame, chances: Sequence[str]) -> Card:
    shown = study[deciding(study["weight"].to_numpy())]
    stills = np.stack([to_still(inputs.open(file).first_frame) for file in shown["file"]])
    captions = [f"{view}, weight {weight:.2f}: {file}" for view, weight, file in shown["view", "weight", "file"].rows()]
    return study_card(model, study_title(study), study.select(chances).to_numpy()[0], stills, captions)
