"""Models' scores on the same patients, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from cineloop.analysis.intervals import RESAMPLES, Estimate
from cineloop.report.meanings import explained
from cineloop.report.table import Table, workbook

METHOD = (
    f"In brackets are 95% intervals, from {RESAMPLES:,} bootstrap resamples of the patients. "
    "A share of exactly 0 or 1 has an exact binomial interval instead."
)


@dataclass(frozen=True)
class Group:
    value: str
    patients: int
    metrics: dict[str, Estimate]


@dataclass(frozen=True)
class Scored:
    model: str
    training: dict[str, str | int]
    metrics: dict[str, Estimate]  # the first is the task's headline
    difference: dict[str, Estimate]  # paired: this model less the first of those compared
    class_patients: dict[str, int]  # by the name of a class's metric
    by: dict[str, list[Group]]
    notes: list[str]


def score_tables(models: Sequence[Scored]) -> list[Table]:
    """The scores, their differences from the first model's, and the headline by group."""
    first, names = models[0], [each.model for each in models]
    metrics = list(dict.fromkeys(metric for each in models for metric in each.metrics))
    rows = [
        (metric, *(each.metrics.get(metric, "") for each in models), first.class_patients.get(metric, ""))
        for metric in metrics
    ]
    tables = [Table("Scores", ("Metric", *names, "Patients"), rows, f"{METHOD} {explained(metrics)}")]
    if others := models[1:]:
        rows = [(metric, *(each.difference.get(metric, "") for each in others)) for metric in metrics]
        note = "Both are scored on each resample. No interval is widened for the number of comparisons."
        tables.append(Table(f"Paired difference from {first.model}", ("Metric", *names[1:]), rows, note))
    for column in first.by:
        rows = [
            (same[0].value, *(group.metrics.get(metrics[0], "") for group in same), same[0].patients)
            for same in zip(*(each.by[column] for each in models), strict=True)
        ]
        note = "A group's score is the mean over the classes that it has. Its interval is too narrow if it is small."
        tables.append(Table(f"{metrics[0]} by {column}", (column, *names, "Patients"), rows, note))
    return tables


def training_table(models: Sequence[Scored]) -> Table:
    facts = dict.fromkeys(fact for each in models for fact in each.training)
    rows = [(fact.replace("_", " "), *(each.training.get(fact, "") for each in models)) for fact in facts]
    return Table("Training", ("", *(each.model for each in models)), rows)


def scores_workbook(title: str, subject: str, models: Sequence[Scored]) -> bytes:
    about = Table(title, [subject], [[note] for note in all_notes(models)])
    return workbook({"Tables": [*score_tables(models), training_table(models), about], "Numbers": [_numbers(models)]})


def _numbers(models: Sequence[Scored]) -> Table:
    """Every estimate as plain numbers, one a row, for plotting."""
    rows: list[tuple[object, ...]] = []
    for each in models:
        parts = [("", "", "", each.metrics), (models[0].model, "", "", each.difference)]
        parts += [("", column, group.value, group.metrics) for column, groups in each.by.items() for group in groups]
        for *place, metrics in parts:
            rows += [(each.model, *place, metric, e.value, e.low, e.high) for metric, e in metrics.items()]
    return Table("", ("model", "minus", "by", "group", "metric", "value", "low", "high"), rows)


def all_notes(models: Sequence[Scored]) -> list[str]:
    """One that holds for every model stands once. Any other names its model."""
    shared = [note for note in models[0].notes if all(note in each.notes for each in models)]
    return shared + [f"{each.model}: {note}" for each in models for note in each.notes if note not in shared]
