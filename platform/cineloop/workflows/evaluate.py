"""`cineloop evaluate`."""

import shlex
import time
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Literal

import polars as pl

from cineloop.analysis.intervals import Estimate
from cineloop.dataset.reader import Dataset
from cineloop.dataset.spreadsheet import csv_bytes
from cineloop.dataset.storage import filling, local_folder
from cineloop.errors import InputError, no_such
from cineloop.home import home
from cineloop.labels import Split
from cineloop.report.page import figure_pdf
from cineloop.report.scores import Group, Scored, Seeds, all_notes, over_seeds, score_tables, scores_workbook
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, chosen_scheme
from cineloop.tasks.evaluation import Details, evaluate_model, refuse_trained_on
from cineloop.tasks.loading import ModelLike, is_registered, load_model, pinned
from cineloop.tasks.model import Model
from cineloop.tasks.scorecard import Scorecard, report_files
from cineloop.tasks.selection import Selection
from cineloop.workflows.result import Result

REPORT, TABLE, PREDICTIONS = "report.html", "results.xlsx", "predictions.csv"
SPLITS = {split.value: [split] for split in Split} | {"all": list(Split)}


class Evaluated(Result, frozen=True):
    """`metrics` and `by` are the first model's."""

    metrics: dict[str, Estimate]
    by: dict[str, list[Group]]
    models: list[Scored]
    seeds: list[Seeds]
    patients: int
    notes: list[str]
    report: Path
    table: Path
    predictions: Path

    def summary(self) -> str:
        heading = f"On {self.patients:,} patients, with 95% intervals."
        tables = map(str, score_tables(self.models, brief=True))
        files = [f"Report: {self.report}", f"Table: {self.table}", f"Each answer: {self.predictions}"]
        return "\n".join([heading, *tables, *self.notes, *files])


def evaluate(
    model: ModelLike,
    /,
    *others: ModelLike,
    data: str | PathLike[str],
    split: Literal["train", "val", "test", "all"] = "test",
    by: Sequence[str] = (),
    out: str | Path | None = None,
    **scheme: Annotated[int, SchemeFlags],
) -> Evaluated:
    """Score models on patients that they never trained on, with intervals, a report and a spreadsheet.

    Args:
        model: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder.
        others: More models of its kind, to set beside it, each with its paired difference from the first.
        data: A dataset that `cineloop ingest` made.
        split: Which patients. `all` suits a dataset from elsewhere.
        by: Labels, or columns kept at ingest, such as maker or age, to give results by. Numbers go in quartiles.
        out: A new or empty folder for the report, the spreadsheet and PDF figures. By default under CINELOOP_HOME.
        scheme: `dev_size` and `fold`, for TMED-2.
    """
    if split not in SPLITS:
        raise no_such("split", split, SPLITS)
    selection, by = Selection(Dataset.open(data), chosen_scheme(scheme)), [by] if isinstance(by, str) else by
    _check_columns(selection.dataset, by)
    names = [pinned(str(each)) if is_registered(each) else str(each) for each in (model, *others)]
    models = _comparable(
        names, [each if isinstance(each, Model) else name for each, name in zip((model, *others), names, strict=True)]
    )
    whom = "all patients" if split == "all" else f"the {split} split"
    title = f"{f'{len(names)} models' if others else names[0]} on {whom}"
    folder = (
        local_folder(out) if out else home("reports") / f"evaluation-{time.strftime('%Y%m%d-%H%M%S')}-{token_hex(2)}"
    )
    for name, each in zip(names, models, strict=True):
        refuse_trained_on(each, selection, SPLITS[split], name)

    with filling(folder) as draft:
        cards = [Scorecard(evaluate_model(each, selection, SPLITS[split]), by) for each in models]
        first, named = cards[0].evaluation, list(zip(names, cards, strict=True))
        scored = [card.scored(name, None if card is cards[0] else first) for name, card in named]
        answers = pl.concat([card.table(name) for name, card in named], how="diagonal_relaxed")
        (draft / PREDICTIONS).write_bytes(csv_bytes(answers, float_precision=6))
        details = Details() if others else first.details()
        (draft / REPORT).write_bytes(report_files(title, first.subject, scored, details)[REPORT])
        (draft / TABLE).write_bytes(scores_workbook(title, first.subject, scored))
        for name, figure in details.figures.items() if out else ():
            (draft / f"{name}.pdf").write_bytes(figure_pdf(figure))
    return Evaluated(
        metrics=scored[0].metrics,
        by=scored[0].by,
        models=scored,
        seeds=over_seeds(scored),
        patients=len(first.scores.patients),
        notes=all_notes(scored),
        report=folder / REPORT,
        table=folder / TABLE,
        predictions=folder / PREDICTIONS,
    )


def _check_columns(dataset: Dataset, columns: Sequence[str]) -> None:
    if missing := [column for column in columns if column not in (*dataset.kept_columns, *dataset.labels)]:
        raise InputError(
            f"{dataset.location} has no column {missing[0]}: it kept {', '.join(dataset.kept_columns) or 'none'}. "
            f"To add it, ingest again with --keep-columns {shlex.join([*dataset.kept_columns, *missing])}."
        )


def _comparable(names: Sequence[str], given: Sequence[ModelLike]) -> list[Model]:
    first = load_model(given[0])
    models = [first, *(load_model(each, first.kind) for each in given[1:])]
    for name, model in zip(names, models, strict=True):
        if cause := model.why_incomparable(first):
            raise InputError(
                f"The scores of {name} and {names[0]} do not compare: {cause}. Evaluate them one at a time."
            )
    return models
