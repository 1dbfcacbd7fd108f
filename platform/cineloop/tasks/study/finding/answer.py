"""A model's answers for a dataset's studies and for a folder's, with the files that decided each."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from cineloop.labels import Split
from cineloop.report.page import picture_uri
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.answers import evaluate_answers
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.model import Row
from cineloop.tasks.prediction import OK, Inputs, Predictions
from cineloop.tasks.selection import Selection, respelt
from cineloop.tasks.study.finding.model import SEES, FindingModel
from cineloop.tasks.study.finding.studies import Studies
from cineloop.tasks.study.predict import study_rows, study_title, with_studies
from cineloop.tasks.study.report import IMAGES_A_CARD, MOST_CARDS, Card

TEMPLATE = "study/templates/finding.html"
WORST_STUDIES = 20


def evaluate(model: FindingModel, selection: Selection, splits: Sequence[Split]) -> Evaluation:
    studies = Studies.of(selection, label := selection.label_like(model.spec.label), splits)
    by_study = [model.answer(readings, [0] * len(readings)) for readings in studies.readings(model)]
    answers = pl.concat(each.head(1) for each in by_study).drop(model.weight_column)
    evaluation = evaluate_answers(label, studies.rows.drop("frames", "clip_frames"), answers, "study")

    def card(place: int) -> Card:
        study, files = studies.rows["study"][place], studies.only(studies.rows["study"][place : place + 1]).files
        shown = _deciding(model, by_study[place].with_columns(_file=files["image"]))
        title = f"Study {study}: labelled {_plain(studies.values[place])}, {len(files)} file(s)"
        return _card(model, title, shown, selection.dataset.pixels(shown["_file"]))

    def details() -> Details:
        if model.classes:
            misses = -(answers[:, 1:].to_numpy() * np.equal.outer(studies.values, respelt(model.classes, label))).sum(1)
        else:
            misses = abs(answers[:, 0].to_numpy() - studies.values)
        cards = [card(place) for place in np.argsort(-misses, kind="stable")[:WORST_STUDIES].tolist()]
        values = _values(model, cards, len(answers), "The worst answers come first.")
        return Details(evaluation.details().figures, TEMPLATE, values)

    return replace(evaluation, details=details)


def infer(model: FindingModel, scans: Sequence[Scan]) -> list[Row]:
    return model.read(scans)


def conclude(model: FindingModel, inputs: Inputs, out: Path) -> Predictions:
    files = with_studies(inputs.files)
    answers = model.answer([inputs.outputs[file] for file in files["file"]], files["patient", "study"].rows())
    rows = files.select("file", pl.lit(OK).alias("status"), pl.lit("").alias("reason"), "patient", "study").hstack(
        answers
    )
    studies, cards = study_rows(rows, answers.columns[:-1], model.weight_column), []
    for study in rows.partition_by("patient", "study")[:MOST_CARDS]:
        shown = _deciding(model, study.with_columns(_file="file"))
        stills = [to_still(inputs.open(file).first_frame) for file in shown["file"]]
        cards.append(_card(model, study_title(study), shown, stills))
    given = studies[model.kind]
    summary = f"{len(given):,}, with {model.kind} from {_plain(given.min())} to {_plain(given.max())}"
    if model.classes:
        summary = ", ".join(f"{(given == name).sum():,} {name}" for name in model.classes)
    values = _values(model, cards, len(studies), "studies.csv has a row for each study.")
    return Predictions(rows, TEMPLATE, values, {"studies.csv": studies}, f"Studies: {summary}.")


def _deciding(model: FindingModel, study: pl.DataFrame) -> pl.DataFrame:
    return study.sort(model.weight_column, descending=True, maintain_order=True).head(IMAGES_A_CARD)


def _card(model: FindingModel, title: str, shown: pl.DataFrame, stills: Sequence[np.ndarray] | np.ndarray) -> Card:
    row, name = shown.row(0, named=True), model.kind
    doubt = ", ".join(f"{each} {row[f'p_{each}']:.2f}" for each in model.classes)
    doubt = doubt or f"{_plain(row[f'{name}_low'])} to {_plain(row[f'{name}_high'])}"
    captions = [f"weight {weight:.2f}: {file}" for weight, file in shown[model.weight_column, "_file"].rows()]
    return Card(
        title, f"{name}: {_plain(row[name])} ({doubt}).", [*zip(map(picture_uri, stills), captions, strict=True)]
    )


def _values(model: FindingModel, cards: list[Card], count: int, order: str) -> dict[str, object]:
    return {"cards": cards, "study_count": count, "order": order, "sees": SEES[model.spec.cines]}


def _plain(value: object) -> str:
    if isinstance(value, float):
        return np.format_float_positional(value, 0 if abs(value) >= 100 else 3, fractional=abs(value) >= 100, trim="-")
    return str(value)
