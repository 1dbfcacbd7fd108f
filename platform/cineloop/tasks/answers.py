"""Scoring answers about a label, whoever gave them: a model of files or of studies, or another tool."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from cineloop.analysis.class_scores import ClassAnswers
from cineloop.analysis.intervals import Scores
from cineloop.analysis.metrics import NO_ANSWER, confusion
from cineloop.analysis.number_scores import NumberAnswers
from cineloop.errors import InputError
from cineloop.labels import Label
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.selection import respelt

ANSWER, LOW, HIGH, CHANCE = "_answer", "_low", "_high", "_p_"  # columns of an evaluation's rows
UNITS = {"image": "images", "study": "studies"}


def answer_columns(label: Label, classes: Sequence[str], values: np.ndarray) -> pl.DataFrame:
    """As `predictions.csv` has them, from probabilities (rows, classes) or (rows, 3) numbers with their intervals.

    A row of NaN is no answer.
    """
    if label.kind == "number":
        return pl.DataFrame(values, [label.name, f"{label.name}_low", f"{label.name}_high"], orient="row").fill_nan(
            None
        )
    chances = pl.DataFrame(values, [f"p_{name}" for name in classes], orient="row").fill_nan(None)
    answers = pl.Series(label.name, classes, pl.String)[values.argmax(1)]
    return chances.insert_column(0, answers.set(chances.to_series().is_null(), None))


def evaluate_answers(label: Label, rows: pl.DataFrame, answers: pl.DataFrame, unit: str) -> Evaluation:
    """`rows` have the label, and `answers` a row for each, as `answer_columns` gives them or with the answer alone.

    `unit` is `image` or `study`: the column that names a row.
    """
    name, notes = label.name, []
    if name not in answers.columns:  # one lab's EF is another's ef
        answers = answers.rename({answers.columns[0] + end: name + end for end in ("", "_low", "_high")}, strict=False)
    if classes := [column[2:] for column in answers.columns if column.startswith("p_")]:
        ours = dict(zip(classes, respelt(classes, label), strict=True))
        answers = answers.with_columns(pl.col(name).cast(pl.String).replace(ours))
        answers = answers.rename({f"p_{theirs}": f"p_{each}" for theirs, each in ours.items()})
    inner = {name: ANSWER, f"{name}_low": LOW, f"{name}_high": HIGH}
    headers = {inner.get(column, f"_{column}"): column for column in answers.columns}
    rows = rows.hstack(answers.rename({outer: column for column, outer in headers.items()}))
    if known := [column.removeprefix(CHANCE) for column in headers if column.startswith(CHANCE)]:
        values = label.in_order(rows[name].cast(pl.String).unique())
        unknown = [value for value in values if not set(label.members(value)) & set(known)]
        if len(unknown) == len(values):
            raise InputError(
                f"The model knows {', '.join(known)}, and these {UNITS[unit]} are {', '.join(values)}. Score it on "
                "the classes that it was trained for."
            )
        notes = [f"The model does not know {value}, so every such {unit} counts as wrong." for value in unknown]
    ids = {column: column for column in (unit, "study", "patient")}
    score: Callable[[pl.DataFrame], Scores] = partial(_score, label)
    return Evaluation(
        rows, UNITS[unit], score, ids | {name: f"true_{name}"} | headers, partial(_details, label, rows), notes, name
    )


def class_answers(label: Label, rows: pl.DataFrame) -> ClassAnswers:
    truth, answer = rows[label.name].cast(pl.String), rows[ANSWER].cast(pl.String)
    values = label.in_order(truth.unique())
    known = [column.removeprefix(CHANCE) for column in rows.columns if column.startswith(CHANCE)]
    classes = tuple(dict.fromkeys([*label.classes_of([*values, *known]), *known, *answer.drop_nulls().unique().sort()]))
    chances = (pl.when(answer.is_not_null()).then(rows.get_column(CHANCE + c, default=0.0)).alias(c) for c in classes)
    return ClassAnswers(
        label,
        values,
        classes,
        rows["patient"].to_numpy(),
        truth.cast(pl.Enum(values)).to_physical().to_numpy().astype(int),
        answer.cast(pl.Enum(classes)).to_physical().cast(pl.Int64).fill_null(NO_ANSWER).to_numpy(),
        pl.select(chances).to_numpy().astype(float) if known else None,
    )


def _number_answers(label: Label, rows: pl.DataFrame) -> NumberAnswers:
    none = pl.Series([None] * len(rows))
    numbers = (rows.get_column(column, default=none) for column in (label.name, ANSWER, LOW, HIGH))
    return NumberAnswers(rows["patient"].to_numpy(), *(column.cast(pl.Float64).to_numpy() for column in numbers))


def _score(label: Label, rows: pl.DataFrame) -> Scores:
    return (_number_answers(label, rows) if label.kind == "number" else class_answers(label, rows)).scores()


def _details(label: Label, rows: pl.DataFrame) -> Details:
    from cineloop.report import figures  # `predict` starts sooner without Matplotlib

    if label.kind == "number":
        numbers = _number_answers(label, rows.drop_nulls(ANSWER))
        return Details(figures.agreement_figures(numbers.truth, numbers.predicted, label.name))
    answers = class_answers(label, rows)
    silent = answers.predicted == NO_ANSWER
    columns = [*answers.classes, *["no answer"] * bool(silent.any())]
    counts = confusion(answers.truth, answers.predicted % len(columns), len(answers.values), len(columns))
    drawn = {"confusion_matrix": figures.confusion_figure(counts, answers.values, columns)}
    if rocs := answers.rocs():
        drawn["roc"] = figures.roc_figure(rocs)
    if answers.probabilities is not None:
        used = answers.certain.any(1) & ~silent
        drawn["calibration"] = figures.calibration_figure(answers.probabilities[used], answers.certain[used].argmax(1))
    return Details(drawn)
