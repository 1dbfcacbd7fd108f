"""TMED-2 (Huang et al. 2022): views and stenosis, at three sizes of labelled set and on three folds."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cineloop.analysis.intervals import Estimate
from cineloop.analysis.learning_curve import PowerLaw
from cineloop.analysis.metrics import classification_scores
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, Split
from cineloop.papers.cohorts import tmed2_cohort
from cineloop.papers.experiment import (
    COLUMNS,
    HEADINGS,
    MISSING,
    SUFFIXES,
    Cell,
    Column,
    Described,
    Finished,
    Results,
    galleries_of,
)
from cineloop.report.learning_curve import Curve, draw_curves, mean_and_spread
from cineloop.report.table import Table
from cineloop.sources.layouts.tmed2_schemes import DEFAULT_SCHEME, SchemeFlags
from cineloop.tasks.catalog import settings_for
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.image import train as views
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.seen import patients_seen, traces
from cineloop.tasks.selection import Selection
from cineloop.tasks.study import train as diagnosis
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.pooling import Decision, diagnose, study_probabilities
from cineloop.tasks.study.studies import Diagnosed
from cineloop.tasks.trainer import Trainer

TITLE = "TMED-2"
QUICK = "fold 0 only, the tiny network, 60 steps, and batches of 16"
QUICK_SETTINGS = {"network": "tiny", "steps": 60, "validations": 2, "batch_size": 16}
GAMMAS = (3, 1, 1)  # as the authors chose on each fold
DIAGNOSED_STUDIES = 599

VIEW_MODELS = {"supervised": "Supervised", "fixmatch": "FixMatch"}
STRATEGIES = {
    "simple": "Simple average",
    "supervised/plain": "Supervised view model, no thresholds",
    "supervised/thresholds": "Supervised view model, thresholds",
    "fixmatch/plain": "FixMatch view model, no thresholds",
    "fixmatch/thresholds": "FixMatch view model, thresholds",
    "own": "The recipe's own choice of pooling",
}
# By metric and size, as means over the folds.
PUBLISHED = {
    "view/supervised": {56: 0.903, 165: 0.958, 479: 0.970},
    "outside/supervised": {56: 0.661, 165: 0.811, 479: 0.934},
    "stenosis/simple": {479: 0.349},
    "stenosis/supervised/thresholds": {479: 0.745},
    "stenosis/fixmatch/thresholds": {479: 0.708},
}
PUBLISHED_FOLD_0 = {
    "supervised/plain": 0.725,
    "supervised/thresholds": 0.746,
    "fixmatch/plain": 0.523,
    "fixmatch/thresholds": 0.730,
}
SECOND_HAND = "The paper only draws these, so the published figures are second-hand."

describe_data = tmed2_cohort


def is_the_papers(dataset: Dataset) -> bool:
    diagnosed = dataset.stills().drop_nulls("diagnosis")["study"].n_unique()
    return dataset.layouts == ("tmed2",) and diagnosed == DIAGNOSED_STUDIES


def plan(dataset: Dataset, outside: Dataset | None, quick: bool, gpu: bool) -> list[Cell]:
    if outside:
        stills = Selection(outside).stills(*Split)
        if not (stills["view"] == "A4C").any():
            raise InputError(f"{outside.location} has no image labelled A4C. Give EchoNet-Dynamic, or data like it.")
        inside = Selection(dataset)
        if patients_seen(traces(inside, inside.stills(*Split)), Selection(outside), list(Split)):
            raise InputError(f"{outside.location} shares patients with {dataset.location}, so it is no outside test.")
    schemes = [scheme for scheme in dataset.schemes if not quick or SchemeFlags.of(scheme).fold == 0]
    return [
        _cell(column, Selection(dataset, scheme), quick, gpu) for column in reversed(HEADINGS) for scheme in schemes
    ]


def _cell(column: Column, selection: Selection, quick: bool, gpu: bool) -> Cell:
    def settings(recipe: str, **changes: Any) -> Any:
        changes |= dict(SchemeFlags.of(selection.scheme))
        if quick:
            changes |= QUICK_SETTINGS | ({"unlabeled_batch_size": 16} if recipe == "fixmatch" else {})
        return settings_for(recipe + SUFFIXES[column], changes=changes)

    selection.labelled(selection.stills(Split.TEST), "view", [Split.TEST])
    networks: dict[str, Any] = {method: views.plan(settings(method), selection, gpu) for method in VIEW_MODELS}
    if selection.stills(Split.TRAIN)["diagnosis"].is_not_null().any():
        Diagnosed.of(selection, [Split.TEST])
        first = networks["supervised"]
        gamma = {"gamma": GAMMAS[first.fold]} if column == "paper" else {}
        asked = settings("diagnosis", view_network=first.network, view_steps=first.steps, **gamma)
        networks["diagnosis"] = diagnosis.plan(asked, selection, gpu)
    return Cell(column, selection, networks)


def carry_out(cell: Cell, trainer: Trainer, outside: Dataset | None) -> Results:
    selection, metrics, galleries = cell.selection, {}, {}
    settings: dict[str, Any] = cell.networks
    # The diagnosis recipe looks for its view model in the stage "view", and finds the supervised one finished there.
    stages = {"supervised": "view", "fixmatch": "fixmatch"}
    viewers = {method: views.train(settings[method], selection, trainer, stage) for method, stage in stages.items()}
    for method, viewer in viewers.items():
        evaluation = evaluate_model(viewer.ready(), selection, [Split.TEST])
        metrics[f"view/{method}"] = evaluation.scores.estimates()["balanced_accuracy"]
        if (method, selection.scheme) == ("fixmatch", DEFAULT_SCHEME):
            drawn = evaluation.details().values["galleries"]
            galleries = {f"{heading} of FixMatch, with Grad-CAM (Figure E.1)": each for heading, each in drawn.items()}
        if outside:
            scores = evaluate_model(viewer, Selection(outside), list(Split)).scores
            metrics[f"outside/{method}"] = scores.estimates()["recall/A4C"]
    if "diagnosis" in settings:
        model = diagnosis.train(settings["diagnosis"], selection, trainer)
        metrics |= {f"stenosis/{name}": score for name, score in _strategies(cell, model, viewers).items()}
    return Results(metrics=metrics, galleries=galleries)


def _strategies(cell: Cell, model: StudyModel, viewers: dict[str, ImageModel]) -> dict[str, Estimate]:
    """One diagnosis network serves them all, as in the paper. Thresholds are chosen on validation."""
    validation, test = (Diagnosed.of(cell.selection, [split]) for split in (Split.VAL, Split.TEST))
    weighted: Any = cell.networks["diagnosis"].changed({"pooling": "weighted"})
    scores = {}
    for method, viewer in viewers.items():
        paired = StudyModel(model.spec.model_copy(update={"view": viewer.spec}))
        paired.network, paired.view_network = model.network, viewer.network
        paired.ready()
        views = Decision() if weighted.calibration == "none" else diagnosis.calibrate_views(viewer, cell.selection)
        searched = diagnosis.decide(weighted, validation.evidence(paired), validation.truth, views)
        decisions = {f"{method}/plain": Decision(pooling="weighted"), f"{method}/thresholds": searched}
        if method == "supervised":
            decisions |= {"simple": Decision(pooling="simple"), "own": model.spec.decision}
        evidence = test.evidence(paired)
        for name, decision in decisions.items():
            right = diagnose(study_probabilities(evidence, decision)) == test.truth
            scored = classification_scores(test.studies["patient"].to_numpy(), test.truth, right, DIAGNOSIS.classes)
            scores[name] = scored.estimates()["balanced_accuracy"]
    return scores


def describe(finished: Finished) -> Described:
    measured = {name.partition("/")[0] for _, results in finished for name in results.metrics}
    parts = {
        "view": ("Views: balanced accuracy", "Figure B.1", VIEW_MODELS),
        "outside": ("Outside A4C images: accuracy", "Figure 1", VIEW_MODELS),
        "stenosis": ("Stenosis: balanced accuracy", "Figure 2", STRATEGIES),
    }
    figures, tables = {}, []
    for part, (title, number, rows) in parts.items():
        if part in measured:
            figures[part] = _figure(finished, part, rows, f"{title} ({number})")
            tables.append(_table(finished, part, rows, title))
    if "stenosis" in measured:
        tables.append(_thresholds_table(finished))
    findings = [
        "Scores are of the test split. A study with no usable image counts as wrong; the authors' code drops it."
    ]
    findings += ["The outside A4C test was left out: --outside gives its data."] if "outside" not in measured else []
    findings += ["Stenosis was left out, since the data has no diagnoses."] if "stenosis" not in measured else []
    return Described(findings, figures, tables, galleries_of(finished))


def _scores(finished: Finished, column: Column, metric: str) -> list[tuple[SchemeFlags, Estimate]]:
    return [(c.flags, r.metrics[metric]) for c, r in finished if c.column == column and metric in r.metrics]


def _table(finished: Finished, part: str, names: dict[str, str], title: str) -> Table:
    def ours(column: Column, metric: str, size: int) -> str:
        folds = [score for flags, score in _scores(finished, column, metric) if flags.dev_size == size]
        return str(folds[0]) if len(folds) == 1 else mean_and_spread([score.value for score in folds])

    rows = []
    for size in sorted({cell.flags.dev_size for cell, _ in finished}):
        for key, name in names.items():
            published = PUBLISHED.get(metric := f"{part}/{key}", {}).get(size)
            rows.append((size, name, _shown(published), *(ours(column, metric, size) for column in HEADINGS)))
    note = f"Mean ± standard deviation over folds, or one fold's 95% interval. {SECOND_HAND}"
    if part != "stenosis":
        note += " Their source does not name the method, which we take to be the supervised one."
    return Table(title, ("--dev-size", "Method", *COLUMNS), rows, note)


def _thresholds_table(finished: Finished) -> Table:
    def ours(column: Column, key: str) -> object:
        scores = _scores(finished, column, f"stenosis/{key}")
        return next((score for each, score in scores if each.scheme == DEFAULT_SCHEME), MISSING)

    rows = [(STRATEGIES[k], _shown(value), *(ours(c, k) for c in HEADINGS)) for k, value in PUBLISHED_FOLD_0.items()]
    return Table("Stenosis on fold 0, without and with thresholds (Appendix C.2)", ("Method", *COLUMNS), rows)


def _figure(finished: Finished, part: str, names: dict[str, str], title: str) -> Figure:
    figure = Figure(figsize=(9.4, 4), layout="constrained")
    drawn = {key: name for key, name in names.items() if key != "own" and not key.endswith("plain")}
    panels = figure.subplots(1, len(COLUMNS), sharey=True, sharex=True)
    for axes, column, heading in zip(panels, (None, *HEADINGS), COLUMNS, strict=True):
        curves = []
        for key, name in drawn.items():
            if column:
                points = [(each.dev_size, score.value) for each, score in _scores(finished, column, f"{part}/{key}")]
            else:
                points = list(PUBLISHED.get(f"{part}/{key}", {}).items())
            sizes, scores = np.reshape(points, (-1, 2)).T
            law = PowerLaw.fit(sizes, scores, np.tile(scores, (400, 1))) if column and part == "outside" else None
            curves.append(Curve(name, sizes, scores, law))
        draw_curves(axes, curves)
        axes.set_title(heading, fontsize="medium")
    figure.suptitle(title)
    panels[1].set_xlabel("Labelled studies, training and validation")
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _shown(published: float | None) -> str:
    return MISSING if published is None else f"{published:.3f}"
