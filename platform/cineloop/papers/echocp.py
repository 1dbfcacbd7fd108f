"""EchoCP (Wang et al. 2021): outlines, and shunt grades at rest and under Valsalva."""

from typing import Any

import numpy as np

from cineloop.analysis.shunt_scores import NO_GRADE
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Grade, Split
from cineloop.papers.experiment import COLUMNS, HEADINGS, MISSING, SUFFIXES, Cell, Described, Finished, Results
from cineloop.recipes.catalog import settings_for
from cineloop.report.figures import confusion_figure
from cineloop.report.findings import Table
from cineloop.tasks.chambers import train as chambers
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.selection import Selection
from cineloop.tasks.trainer import Trainer

TITLE = "EchoCP"
QUICK = "the small network, 150 steps, and batches of 8 frames, all with masks"
QUICK_SETTINGS = {"network": "small", "steps": 150, "validations": 2, "batch_size": 8, "unlabeled_batch_size": 0}
PATIENTS = 30

MANEUVERS = {"valsalva": "Valsalva", "rest": "Rest"}
PUBLISHED = {
    "dice": 0.89,
    "grade_accuracy/valsalva": 0.60,
    "grade_accuracy/rest": 0.67,
    # Not printed in the paper: they follow from its recalls and its counts of mistakes.
    "commonest_grade_accuracy/valsalva": 10 / 15,
    "commonest_grade_accuracy/rest": 11 / 15,
}
BY_GRADE = {  # 0 to 3
    ("precision", "valsalva"): (0.40, 0.0, 0.0, 0.88),
    ("recall", "valsalva"): (0.50, 0.0, 0.0, 0.70),
    ("precision", "rest"): (0.80, 0.50, 0.0, 0.33),
    ("recall", "rest"): (0.73, 1.0, 0.0, 0.50),
}
PUBLISHED |= {
    f"grade_{measure}/{grade}/{maneuver}": value
    for (measure, maneuver), values in BY_GRADE.items()
    for grade, value in enumerate(values)
}


def is_the_papers(dataset: Dataset) -> bool:
    return dataset.layouts == ("echocp",) and Selection(dataset).videos(*Split)["patient"].n_unique() == PATIENTS


def plan(dataset: Dataset, outside: Dataset | None, quick: bool, gpu: bool) -> list[Cell]:
    if outside:
        raise InputError("EchoCP has no outside test. Leave out --outside.")
    selection, cells = Selection(dataset), []
    selection.labelled(selection.videos(Split.TEST), "grade", [Split.TEST])
    for column in reversed(HEADINGS):
        asked: Any = settings_for(f"segmentation{SUFFIXES[column]}", changes=QUICK_SETTINGS if quick else {})
        cells.append(Cell(column, selection, {"segmentation": chambers.plan(asked, selection, gpu)}))
    return cells


def carry_out(cell: Cell, trainer: Trainer, outside: None) -> Results:
    settings: Any = cell.networks["segmentation"]
    evaluation = evaluate_model(chambers.train(settings, cell.selection, trainer), cell.selection, [Split.TEST])
    confusions = {group: counts.tolist() for group, counts in evaluation.details().values["confusions"].items()}
    return Results(metrics=evaluation.scores.estimates(), confusions=confusions)


def describe(finished: Finished) -> Described:
    by_column = {cell.column: results for cell, results in finished}

    def row(name: str, metric: str) -> tuple[object, ...]:
        published = f"{PUBLISHED[metric]:.2f}" if metric in PUBLISHED else MISSING
        return name, published, *(by_column[column].metrics.get(metric, MISSING) for column in HEADINGS)

    structures = [name for name in by_column["default"].metrics if name.startswith("dice/")]
    outlines = [row("Mean", "dice"), *(row(name.removeprefix("dice/"), name) for name in structures)]
    tables, figures = [Table("Outlines: Dice", ("Structure", *COLUMNS), outlines)], {}
    groups = {key: name for key, name in MANEUVERS.items() if key in by_column["default"].confusions}
    for group, name in (groups or {"all": "All videos"}).items():
        suffix = f"/{group}" if groups else ""
        rows = [
            row("Accuracy", f"grade_accuracy{suffix}"),
            row("Always guessing the commonest grade", f"commonest_grade_accuracy{suffix}"),
            row("Videos that got a grade", f"diagnostic_share{suffix}"),
        ]
        for grade in range(len(Grade)):
            rows += [row(f"Grade {grade} {what}", f"grade_{what}/{grade}{suffix}") for what in ("precision", "recall")]
        note = "A non-diagnostic study counts as wrong. A dash means that no video had, or was given, that grade."
        tables.append(Table(f"Shunt grades: {name}", ("Measure", *COLUMNS), rows, note))
        grades = [str(grade) for grade in range(NO_GRADE)]
        for column in HEADINGS:
            counts, title = np.array(by_column[column].confusions[group]), f"{name}: {HEADINGS[column].lower()}"
            figures[f"{group}_{column}"] = confusion_figure(counts, grades, [*grades, "none"], title)
            figures[f"{group}_{column}"].set_figwidth(4.7)
    findings = [
        "Scores are of the test split, with 95% intervals. The paper does not say which 15 patients it tested on.",
        "The published confusion matrices are the paper's Figure 3. Their precisions and recalls are in the tables.",
    ]
    return Described(findings, figures, tables)
