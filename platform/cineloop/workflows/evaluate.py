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
from cineloop.dataset.storage import filling, local_folder
from cineloop.errors import InputError, no_such
from cineloop.home import home
from cineloop.labels import Split, letters
from cineloop.report.page import figure_pdf
from cineloop.report.scores import Group, Scored, Seeds, all_notes, over_seeds, score_tables, scores_workbook
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, chosen_scheme
from cineloop.tasks.chambers.outside import evaluate_outside
from cineloop.tasks.evaluation import Details, Evaluation, described, evaluate_model, refuse_trained_on
from cineloop.tasks.loading import ModelLike, is_registered, load_model
from cineloop.tasks.model import Model
from cineloop.tasks.outputs import PREDICTIONS, REPORT, answers_csv
from cineloop.tasks.outside import MASK, Outside
from cineloop.tasks.scorecard import Scorecard, report_files
from cineloop.tasks.selection import Selection
from cineloop.workflows.result import Result

TABLE = "results.xlsx"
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
    *models: ModelLike,
    data: str | PathLike[str],
    split: Literal["train", "val", "test", "all"] = "test",
    by: Sequence[str] = (),
    out: str | Path | None = None,
    predictions: str | Path | None = None,
    label: str | None = None,
    source: str | Path | None = None,
    **scheme: Annotated[int, SchemeFlags],
) -> Evaluated:
    """Score models on patients that they never trained on, with intervals, a report and a spreadsheet.

    Args:
        models: models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder. Several of one kind stand side by side,
            each with its paired difference from the first.
        data: A dataset that `cineloop ingest` made.
        split: Which patients. `all` suits a dataset from elsewhere.
        by: Labels, or columns kept at ingest, such as maker or age, to give results by. Numbers go in quartiles.
        out: A new or empty folder for the report, the spreadsheet and PDF figures. By default under CINELOOP_HOME.
        predictions: A sheet of another tool's answers or masks, with columns as in predictions.csv, to score too.
        label: Which of that sheet's answers, if it has several.
        source: The folder that was ingested, to crop that sheet's masks as their scans were. By default the sheet's.
        scheme: `dev_size` and `fold`, for TMED-2.
    """
    if split not in SPLITS:
        raise no_such("split", split, SPLITS)
    if not models and not predictions:
        raise InputError("Write `cineloop evaluate MODEL --data DATASET`, or give --predictions FILE.")
    if (label or source) and not predictions:
        raise InputError("--label and --source describe --predictions. A model knows its own label.")
    selection, by = Selection(Dataset.open(data), chosen_scheme(scheme)), [by] if isinstance(by, str) else by
    splits = SPLITS[split]
    by = _columns(selection.dataset, by)
    outside = Outside.read(Path(predictions).expanduser(), selection.dataset) if predictions else None
    loaded = _comparable(models)
    names = [str(each if is_registered(given) else given) for given, each in zip(models, loaded, strict=True)]
    for name, each in zip(names, loaded, strict=True):
        refuse_trained_on(each, selection, splits, name)
    names += [outside.path.name] if outside else []
    whom = "all patients" if split == "all" else f"the {split} split"
    title = f"{f'{len(names)} models' if names[1:] else names[0]} on {whom}"
    folder = (
        local_folder(out) if out else home("reports") / f"evaluation-{time.strftime('%Y%m%d-%H%M%S')}-{token_hex(2)}"
    )

    with filling(folder) as draft:
        evaluations = [evaluate_model(each, selection, splits) for each in loaded]
        if outside:
            evaluations.append(_evaluate_outside(outside, evaluations, selection, splits, label, source))
        first, cards = evaluations[0], list(zip(names, (Scorecard(each, by) for each in evaluations), strict=True))
        scored = [card.scored(name, None if card.evaluation is first else first) for name, card in cards]
        answers = pl.concat([card.table(name) for name, card in cards], how="diagonal_relaxed")
        (draft / PREDICTIONS).write_bytes(answers_csv(answers))
        details = Details() if names[1:] else first.details()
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


def _columns(dataset: Dataset, asked: Sequence[str]) -> list[str]:
    """As the dataset writes them: `--by "MR grade"` finds MR_grade, as `--label` does."""
    held = (*dataset.kept_columns, *dataset.labels)
    names = {letters(name): name for name in held}
    columns = [column if column in held else names.get(letters(column), column) for column in asked]
    if missing := [column for column in columns if column not in held]:
        raise InputError(
            f"{dataset.location} has no column {missing[0]}: it kept {', '.join(dataset.kept_columns) or 'none'}. "
            f"To add it, ingest again with --keep-columns {shlex.join([*dataset.kept_columns, *missing])}."
        )
    return columns


def _comparable(given: Sequence[ModelLike]) -> list[Model]:
    models = [load_model(each) for each in given]
    for each, model in zip(given, models, strict=True):
        if letters(model.kind) != letters(models[0].kind):
            raise InputError(f"{each} is a {model.kind} model, and this needs a {models[0].kind} model.")
        if cause := model.why_incomparable(models[0]):
            raise InputError(f"The scores of {each} and {given[0]} do not compare: {cause}. Evaluate them apart.")
    return models


def _evaluate_outside(
    outside: Outside,
    ours: Sequence[Evaluation],
    selection: Selection,
    splits: Sequence[Split],
    label: str | None,
    source: str | Path | None,
) -> Evaluation:
    """Beside models, it answers their question about the same files or studies."""
    subject = outside.subject((ours[0].label or MASK) if ours else label)
    if subject == MASK:
        folder = Path(source).expanduser() if source else outside.path.parent
        return described(evaluate_outside(outside, selection, splits, folder), selection)
    unit = next(iter(ours[0].headers)) if ours else None
    return described(outside.evaluate(subject, selection, splits, unit), selection)
