"""Supervised against FixMatch as the labelled set grows, and how many more studies a target accuracy needs."""

from collections import defaultdict
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from cineloop.analysis.intervals import Scores
from cineloop.analysis.learning_curve import FEWEST_SIZES, Forecast, PowerLaw
from cineloop.analysis.trials import Trial
from cineloop.cluster.session import connect
from cineloop.dataset.leaks import refuse_leaks
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.report.learning_curve import Curve, curve_tables, learning_curve_figure
from cineloop.report.sweep import history_figure, trial_table
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, scheme_in
from cineloop.tasks import task
from cineloop.tasks.catalog import RECIPES, settings_for
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.job import Job
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.search.training import TrainingTrials, has_gpus, room_for
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, planned
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.pooling import Decision
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run

METHODS = ("supervised", "fixmatch")
SIMPLE = "simple average"
LABELS = {"view": "view", "stenosis": "diagnosis"}
SIZES, SEEDS, SMALLEST, WIDEST_SPAN = 5, 3, 3, 64
TARGETS = {"view": (0.9, 0.95, 0.99), "stenosis": (0.7, 0.8, 0.9)}
RESAMPLES = 400


def plan(request: Request, selection: Selection) -> Request:
    request.takes_only("recipe", "sizes", "seeds", "folds", "targets", "split", "workers", "trials_per_gpu")
    request = request.changed(recipe=request.recipe or "fixmatch", split=request.split or "val")
    kind = settings_for(planned(request.recipe)).kind
    if kind not in LABELS:
        raise InputError(f"labeled-size compares view or diagnosis recipes, and {request.recipe} is neither.")
    if given := {"labeled_studies", "view_model", "view_recipe"} & set(request.settings):
        raise InputError(
            f"labeled-size sets {min(given)} itself, for each trial. Leave it out; --sizes gives the sizes."
        )
    if not all(0 < target < 1 for target in request.targets):
        raise InputError("--targets are accuracies between 0 and 1, such as 0.95.")
    folds = tuple(dict.fromkeys(request.folds)) or (SchemeFlags.of(selection.scheme).fold,)
    selections = [_on_fold(request, selection, fold) for fold in folds]
    for each in selections:
        refuse_leaks(each.dataset, each.scheme)
        _labelled(each, kind, Split(planned(request.split)))
    available = min(_labelled(each, kind, Split.TRAIN)[0] for each in selections)
    pairs = max(1, request.trials // (len(METHODS) * len(folds))) if request.trials else SIZES * SEEDS
    sizes = tuple(sorted(set(request.sizes))) or _sizes(available, min(SIZES, pairs))
    if not 1 <= sizes[0] <= sizes[-1] <= available:
        raise InputError(f"--sizes must lie between 1 and {available}, the training studies that have labels.")
    seeds = range(request.seed, request.seed + (-(-pairs // len(sizes)) if request.trials else SEEDS))
    request = request.changed(
        sizes=sizes,
        seeds=tuple(dict.fromkeys(request.seeds or seeds)),
        folds=folds,
        targets=request.targets or TARGETS[kind],
    )
    for method, seed in product(METHODS, request.seeds):
        _settings(request, method).changed({"seed": seed})
    for method in METHODS:
        task(kind, "train").plan(_settings(request, method), selections[0], False)
    return request.changed(trials=len(_design(request)))


def run(request: Request, selection: Selection, run: Run) -> Outcome:
    kind, design = settings_for(planned(request.recipe)).kind, _design(request)
    selection = _on_fold(request, selection, request.folds[0])
    space = {"method": METHODS, "labeled_studies": request.sizes, "seed": request.seeds, "fold": request.folds}
    study = request.study(run, space)
    with connect():
        gpu = has_gpus()
        # Planned once, on all the labels, so that every trial has the same network and budget.
        fixed = {method: task(kind, "train").plan(_settings(request, method), selection, gpu) for method in METHODS}

        def job_for(params: dict[str, Any]) -> Job:
            method = params["method"]
            settings = fixed[method].changed({name: value for name, value in params.items() if name != "method"})
            task(kind, "train").plan(settings, Selection(selection.dataset, settings.scheme), gpu)
            return Job.of(_recipe(request, method), settings, selection.dataset, kind, request.workers or 1)

        room = room_for(request, len(design), fixed["fixmatch"].network)
        train = partial(_train, Split(planned(request.split)))
        seconds = TrainingTrials(study, run, design, job_for).run(train, *room)

    trials, labelled = study.trials(), _labelled(selection, kind, Split.TRAIN)[0]
    curves = curves_of(trials)
    forecasts = {curve.name: _forecasts(curve, request.targets, labelled) for curve in curves if curve.name in METHODS}
    means = {curve.name: curve.mean for curve in curves if curve.name in METHODS}
    label = f"Balanced accuracy, {LABELS[kind]}"
    return Outcome(
        study,
        seconds,
        {"method": max(means, key=means.__getitem__)},
        _findings(request, selection, fixed["fixmatch"], forecasts),
        {"learning_curve": learning_curve_figure(curves, label), "history": history_figure(trials, label)},
        [*curve_tables(curves), trial_table(trials)],
        forecasts=forecasts,
    )


def curves_of(trials: list[Trial]) -> list[Curve]:
    points = defaultdict(list)
    for trial in trials:
        if trial.state == "complete":
            for name, scores in trial.notes["scores"].items():
                points[name].append([trial.params["labeled_studies"], *map(float, scores.split())])
    tables = {name: np.array(points[name]) for name in (*METHODS, SIMPLE) if name in points}
    return [
        Curve(name, table[:, 0], table[:, 1], PowerLaw.fit(table[:, 0], table[:, 1], table[:, 2:].T))
        for name, table in tables.items()
    ]


def _design(request: Request) -> list[dict[str, Any]]:
    """Whole curves come first, so that a sweep cut short by --trials still has some."""
    cells = product(request.seeds, request.folds, request.sizes, METHODS)
    design = [{"method": m, "labeled_studies": size, "seed": seed, "fold": fold} for seed, fold, size, m in cells]
    return design[: request.trials]


def _on_fold(request: Request, selection: Selection, fold: int) -> Selection:
    return Selection(selection.dataset, scheme_in(request.settings | {"fold": fold}))


def _sizes(available: int, count: int) -> tuple[int, ...]:
    smallest = min(available, max(SMALLEST, available / WIDEST_SPAN))
    return tuple(sorted({round(size) for size in np.geomspace(available, smallest, count).tolist()}))


def _recipe(request: Request, method: str) -> str:
    recipe = planned(request.recipe)
    return recipe if RECIPES[recipe].kind == "stenosis" else _twin(recipe, method)


def _twin(recipe: str, method: str) -> str:
    return f"{method}-paper" if recipe.endswith("-paper") else method


def _settings(request: Request, method: str) -> Settings:
    """For diagnosis, as in the paper, the method is that of the view model which weighs the images."""
    recipe = RECIPES[_recipe(request, method)]
    if recipe.kind == "stenosis":
        return recipe.changed(request.settings | {"view_recipe": _twin(planned(request.recipe), method)})
    only_fixmatch = set(type(RECIPES["fixmatch"]).model_fields) - set(type(recipe).model_fields)
    return recipe.changed({name: value for name, value in request.settings.items() if name not in only_fixmatch})


def _labelled(selection: Selection, kind: str, split: Split) -> tuple[int, int]:
    """Studies and images."""
    rows = selection.labelled(selection.stills(split), LABELS[kind], [split])
    return rows["study"].n_unique(), len(rows)


def _train(split: Split, job: Job, trainer: Trainer) -> tuple[float, dict[str, Any]]:
    model, selection = job.train(trainer), job.selection()
    method = job.planned.get("view_recipe", job.recipe).removesuffix("-paper")
    models = {method: model}
    if isinstance(model, StudyModel) and method == METHODS[0]:
        models[SIMPLE] = model.with_decision(Decision(pooling="simple"))
    scores = {name: _resampled(evaluate_model(each, selection, [split]).scores) for name, each in models.items()}
    written = {name: " ".join(f"{value:.4f}" for value in values) for name, values in scores.items()}
    return float(scores[method][0]), {"scores": written}


def _resampled(scores: Scores) -> np.ndarray:
    """The score, and then its value on resamples of the patients, which are the same for every trial of a fold."""
    count = len(scores.patients)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return scores.statistic(np.vstack([np.ones(count), draws]))["balanced_accuracy"]


def _forecasts(curve: Curve, targets: tuple[float, ...], labelled: int) -> list[Forecast]:
    if curve.law is None:
        return [Forecast(target, None, f"cannot tell from fewer than {FEWEST_SIZES} sizes") for target in targets]
    return [curve.law.forecast(target, labelled) for target in targets]


def _findings(request: Request, selection: Selection, settings: Any, forecasts: dict[str, list[Forecast]]) -> list[str]:
    studies, images = _labelled(selection, settings.kind, Split.VAL)
    scored = "The scores are of the same studies, so they are a little high; --split test gives final ones."
    return [
        f"Every trial trained the {settings.network or 'given'} network for {settings.steps:,} steps. Beside its "
        f"training labels, each used {studies:,} labelled validation studies ({images:,} images) to choose its "
        f"checkpoint. {scored if request.split == 'val' else 'The scores are of the test split.'}",
        f"Studies to label, beyond the {_labelled(selection, settings.kind, Split.TRAIN)[0]:,} that training has now:",
        *(f"{name}, for {each.target:g}: {each.in_words}." for name, some in forecasts.items() for each in some),
    ]
