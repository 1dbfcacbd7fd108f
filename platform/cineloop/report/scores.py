"""Models' scores on the same patients, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from cineloop.analysis.intervals import RESAMPLES, Estimate
from cineloop.report.table import Table, workbook

METHOD = (
    f"In brackets are 95% intervals, from {RESAMPLES:,} bootstrap resamples of the patients. "
    "A share of exactly 0 or 1 has an exact binomial interval instead. The trivial baseline is the best answer that "
    "ignores the images, chosen on these patients."
)


@dataclass(frozen=True)
class Group:
    value: str
    patients: int
    metrics: dict[str, Estimate]
    difference: dict[str, Estimate]  # this group less the largest, which has none


@dataclass(frozen=True)
class Scored:
    model: str
    training: dict[str, str | int]
    metrics: dict[str, Estimate]  # the first is the task's headline
    baseline: dict[str, Estimate]
    difference: dict[str, Estimate]  # paired: this model less the first of those compared
    class_patients: dict[str, int]  # by the name of a class's metric
    by: dict[str, list[Group]]
    notes: list[str]
    meanings: dict[str, str]  # by a metric's name, without its class


@dataclass(frozen=True)
class Seeds:
    """Models that differ only in their seed."""

    models: list[str]
    mean: dict[str, float]
    sd: dict[str, float]


def over_seeds(models: Sequence[Scored]) -> list[Seeds]:
    runs: dict[object, dict[object, Scored]] = {}
    for each in models:
        if "seed" in each.training:
            runs.setdefault(each.training["configuration"], {}).setdefault(each.training["seed"], each)
    found = []
    for same in (list(by_seed.values()) for by_seed in runs.values() if len(by_seed) > 1):
        names = [name for name in same[0].metrics if all(name in each.metrics for each in same)]
        values = {name: [each.metrics[name].value for each in same] for name in names}
        found.append(
            Seeds([each.model for each in same], *({k: of(v) for k, v in values.items()} for of in (mean, stdev)))
        )
    return found


def score_tables(models: Sequence[Scored], brief: bool = False) -> list[Table]:
    """The scores, their differences from the first model's, their spread over seeds, and the headline by group.

    Of each class's metrics, the `brief` ones have only that which the promotion gate reads.
    """
    first, names = models[0], [each.model for each in models]
    metrics = list(dict.fromkeys(metric for each in models for metric in each.metrics))
    metrics = [metric for metric in metrics if not brief or "/" not in metric or metric in first.class_patients]
    rows: list[tuple[object, ...]] = [
        (
            metric,
            *(each.metrics.get(metric, "") for each in models),
            f"{first.baseline[metric].value:z.3f}" if metric in first.baseline else "",
            *([first.class_patients.get(metric, "")] if first.class_patients else []),
        )
        for metric in metrics
    ]
    meanings = " ".join(f"{name}: {meaning}." for name, meaning in first.meanings.items())
    headings = ("Metric", *names, "Trivial baseline", *(["Patients"] if first.class_patients else []))
    tables = [Table("Scores", headings, rows, f"{METHOD} {meanings}")]
    if others := models[1:]:
        shared = [metric for metric in metrics if any(metric in each.difference for each in others)]
        rows = [(metric, *(each.difference.get(metric, "") for each in others)) for metric in shared]
        note = "Both are scored on each resample. No interval is widened for the number of comparisons."
        tables.append(Table(f"Paired difference from {first.model}", ("Metric", *names[1:]), rows, note))
    if seeds := over_seeds(models):
        rows = [(m, *(f"{s.mean[m]:.3f} ± {s.sd[m]:.3f}" if m in s.mean else "" for s in seeds)) for m in metrics]
        tables.append(Table("Mean ± SD over seeds", ("Metric", *(", ".join(each.models) for each in seeds)), rows))
    for column in first.by:
        rows = [
            (
                same[0].value,
                *(part.get(metrics[0], "") for group in same for part in (group.metrics, group.difference)),
                same[0].patients,
            )
            for same in zip(*(each.by[column] for each in models), strict=True)
        ]
        columns = (column, *(heading for name in names for heading in (name, "Less the largest group")), "Patients")
        note = "A small group's interval is too narrow."
        note += " A group's score is the mean over the classes that it has." if first.class_patients else ""
        tables.append(Table(f"{metrics[0]} by {column}", columns, rows, note))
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
        for column, groups in each.by.items():
            largest = next(group.value for group in groups if not group.difference)
            parts += [("", column, group.value, group.metrics) for group in groups]
            parts += [(largest, column, group.value, group.difference) for group in groups]
        for *place, metrics in parts:
            rows += [(each.model, *place, metric, e.value, e.low, e.high) for metric, e in metrics.items()]
    return Table("", ("model", "minus", "by", "group", "metric", "value", "low", "high"), rows)


def all_notes(models: Sequence[Scored]) -> list[str]:
    """One that holds for every model stands once. Any other names its model."""
    shared = [note for note in models[0].notes if all(note in each.notes for each in models)]
    return shared + [f"{each.model}: {note}" for each in models for note in each.notes if note not in shared]
