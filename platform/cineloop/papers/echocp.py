"""EchoCP (Wang et al. 2021): outlines, and shunt grades at rest and under Valsalva."""

from itertools import chain
from typing import Any

import numpy as np

from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Grade, Split
from cineloop.papers.cohorts import echocp_cohort
from cineloop.papers.experiment import (
    COLUMNS,
    HEADINGS,
    MISSING,
    SUFFIXES,
    Cell,
    Described,
    Finished,
    Results,
    galleries_of,
)
from cineloop.report.figures import confusion_figure
from cineloop.report.page import Gallery, figure_uri
from cineloop.report.table import Table
from cineloop.tasks.catalog import settings_for
from cineloop.tasks.chambers import train as chambers
from cineloop.tasks.chambers.evidence import draw_curves
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.shunt_scores import NO_GRADE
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

describe_data = echocp_cohort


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
    model = chambers.train(settings, cell.selection, trainer)
    evaluation = evaluate_model(model, cell.selection, [Split.TEST])
    details = evaluation.details().values
    galleries = {f"{heading} (Figure 4)": pictures for heading, pictures in details["galleries"].items()}
    galleries["The curves behind a grade (Figures 2 and 4)"] = _curves(
        model, cell.selection, details["confusions"]["all"]
    )
    confusions = {group: counts.tolist() for group, counts in details["confusions"].items()}
    return Results(metrics=evaluation.scores.estimates(), confusions=confusions, galleries=galleries)


def _curves(model: ChambersModel, selection: Selection, confusion: np.ndarray) -> Gallery:
    """Of the first test video that is graded rightly, and the first that is not."""
    shown: dict[bool, tuple[str, str]] = {}
    wanted = 2 if 0 < confusion.trace() < confusion.sum() else 1
    for image, grade in selection.videos(Split.TEST).drop_nulls("grade").select("image", "grade").rows():
        study = model.grade(chain.from_iterable(selection.dataset.frames(image)))
        given = study.finding.window_grade
        if (right := given == grade) not in shown:
            called = "non-diagnostic" if given is None else f"grade {given:d}"
            shown[right] = figure_uri(draw_curves(study)), f"Labelled grade {grade}, called {called}"
        if len(shown) == wanted:
            break
    return list(shown.values())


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
    return Described(findings, figures, tables, galleries_of(finished))
