"""A recipe's score as the labelled set grows, and how many more studies a target needs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from cineloop.analysis.intervals import Scores
from cineloop.analysis.learning_curve import FEWEST_SIZES, Forecast, PowerLaw
from cineloop.analysis.trials import Trial
from cineloop.cluster.session import connect
from cineloop.cluster.tune import Progress, Report
from cineloop.dataset.leaks import refuse_leaks
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.report.learning_curve import Curve, curve_tables, learning_curve_figure
from cineloop.report.sweep import history_figure, metric_label, trial_table
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, scheme_in
from cineloop.tasks.catalog import recipes, task_of
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.job import Job, plan_settings
from cineloop.tasks.model import Model
from cineloop.tasks.search.request import DEFAULT_RECIPE, Outcome, Request
from cineloop.tasks.search.training import Trainings, has_gpus, room_for
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, planned
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run

SIZES, SEEDS, SMALLEST, WIDEST_SPAN = 5, 3, 3, 64
OF_THE_ERROR = (0.9, 0.75, 0.5)  # a number's targets, as shares of the error at the largest size
RESAMPLES = 400

Methods = dict[str, tuple[str, Mapping[str, Any]]]  # by name: a recipe, and the changes to it


def only_the_recipe(request: Request, settings: Settings) -> Methods:
    return {planned(request.recipe): (planned(request.recipe), request.settings)}


@dataclass(frozen=True)
class LabeledSize:
    """A task lists one of its own to compare methods."""

    methods: Callable[[Request, Settings], Methods] = only_the_recipe  # a curve each, given the planned settings
    beside: Callable[[str, Any], Mapping[str, Model]] = lambda method, model: {}  # more curves, from a method's model
    targets: tuple[float, ...] = (0.9, 0.95, 0.99)

    def flags(self, recipe: str | None) -> Settings:
        return recipes().get(recipe or "") or recipes()[DEFAULT_RECIPE]

    def plan(self, request: Request, selection: Selection) -> Request:
        request.takes_only("recipe", "sizes", "seeds", "folds", "targets", "split", "workers", "trials_per_gpu")
        request = request.changed(recipe=request.recipe or DEFAULT_RECIPE, split=request.split or "val")
        if "labeled_studies" in request.settings:
            raise InputError("labeled-size sets labeled_studies itself. Leave it out; --sizes gives the sizes.")
        asked, methods = self._compared(request, selection)
        is_number = _is_number(asked, selection)
        if not all(0 < target < (np.inf if is_number else 1) for target in request.targets):
            raise InputError("--targets are scores between 0 and 1, such as 0.95, or for a number errors above 0.")
        folds = tuple(dict.fromkeys(request.folds)) or (SchemeFlags.of(selection.scheme).fold,)
        selections = [_on_fold(request, selection, fold) for fold in folds]
        for each in selections:
            refuse_leaks(each.dataset, each.scheme)
            _labelled(asked, each, Split(planned(request.split)))
        available = min(_labelled(asked, each, Split.TRAIN)["study"].n_unique() for each in selections)
        points = max(1, request.trials // (len(methods) * len(folds))) if request.trials else SIZES * SEEDS
        sizes = tuple(sorted(set(request.sizes))) or _sizes(available, min(SIZES, points))
        if not 1 <= sizes[0] <= sizes[-1] <= available:
            raise InputError(f"--sizes must lie between 1 and {available}, the training studies that have labels.")
        seeds = range(request.seed, request.seed + (-(-points // len(sizes)) if request.trials else SEEDS))
        seeds_given, targets = tuple(dict.fromkeys(request.seeds or seeds)), () if is_number else self.targets
        request = request.changed(sizes=sizes, seeds=seeds_given, folds=folds, targets=request.targets or targets)
        for seed in request.seeds:
            asked.changed({"seed": seed})
        _planned(methods, selections[0], gpu=False)
        return request.changed(trials=len(_design(request, methods)))

    def run(self, request: Request, selection: Selection, run: Run) -> Outcome:
        methods = self._compared(request, selection)[1]
        selection = _on_fold(request, selection, request.folds[0])
        space = {"method": [*methods], "labeled_studies": request.sizes, "seed": request.seeds, "fold": request.folds}
        study, design = request.study(run, space), _design(request, methods)
        with connect(dashboard=(request.workers or 1) > 1):
            gpu = has_gpus()
            fixed = _planned(methods, selection, gpu)  # on all the labels, so every trial has one network and budget

            def job_for(params: dict[str, Any]) -> Job:
                method = params["method"]
                settings = fixed[method].changed({name: value for name, value in params.items() if name != "method"})
                task_of(settings).plan(settings, Selection(selection.dataset, settings.scheme), gpu)
                return Job.of(methods[method][0], settings, selection.dataset, settings.kind, request.workers or 1)

            settings = fixed[[*methods][-1]]
            room = room_for(len(design), request.workers, request.trials_per_gpu, settings)
            train = partial(_train, Split(planned(request.split)), self.beside)
            seconds = Trainings(study, run, job_for, len(design), design).run(train, *room)

        trials, labelled = study.trials(), _labelled(settings, selection, Split.TRAIN)["study"].n_unique()
        notes = [trial for trial in trials if trial.state == "complete"][-1].notes
        label, sign = metric_label(notes.get("metric", "balanced_accuracy")), notes.get("sign", 1)
        curves = curves_of(trials, sign)
        own = {curve.name: curve for curve in curves if curve.name in methods}
        least_error = min(curve.by_size()[int(curve.sizes.max())].mean() for curve in own.values())
        targets = request.targets or tuple(float(f"{share * least_error:.2g}") for share in OF_THE_ERROR)
        forecasts = {name: _forecasts(curve, targets, labelled) for name, curve in own.items()}
        scored = label if sign > 0 else f"{label}, negated"
        return Outcome(
            study,
            seconds,
            {"method": max(own, key=lambda name: sign * own[name].mean)},
            _findings(request, selection, settings, label, labelled, forecasts),
            {
                "learning_curve": learning_curve_figure(curves, f"{label}, {settings.kind}"),
                "history": history_figure(trials, scored),
            },
            [*curve_tables(curves, label), trial_table(trials, scored)],
            forecasts=forecasts,
        )

    def _compared(self, request: Request, selection: Selection) -> tuple[Settings, Methods]:
        settings = plan_settings(planned(request.recipe), request.settings, selection, gpu=False)
        methods = only_the_recipe if _is_number(settings, selection) else self.methods  # it has no pseudo-labels
        return settings, methods(request, settings)


def curves_of(trials: list[Trial], sign: int) -> list[Curve]:
    points = defaultdict(list)
    for trial in trials:
        if trial.state == "complete":
            for name, scores in trial.notes["scores"].items():
                points[name].append([trial.params["labeled_studies"], *map(float, scores.split())])
    return [
        Curve(name, table[:, 0], table[:, 1], PowerLaw.fit(table[:, 0], table[:, 1], table[:, 2:].T, sign))
        for name, table in zip(points, map(np.array, points.values()), strict=True)
    ]


def _is_number(settings: Settings, selection: Selection) -> bool:
    return hasattr(settings, "label") and selection.label(settings.label).kind == "number"


def _planned(methods: Methods, selection: Selection, gpu: bool) -> dict[str, Settings]:
    return {name: plan_settings(recipe, changes, selection, gpu) for name, (recipe, changes) in methods.items()}


def _design(request: Request, methods: Methods) -> list[dict[str, Any]]:
    """Whole curves come first, so that a sweep cut short by --trials still has some."""
    cells = product(request.seeds, request.folds, request.sizes, methods)
    design = [{"method": m, "labeled_studies": size, "seed": seed, "fold": fold} for seed, fold, size, m in cells]
    return design[: request.trials]


def _on_fold(request: Request, selection: Selection, fold: int) -> Selection:
    return Selection(selection.dataset, scheme_in(request.settings | {"fold": fold}))


def _sizes(available: int, count: int) -> tuple[int, ...]:
    smallest = min(available, max(SMALLEST, available / WIDEST_SPAN))
    return tuple(sorted({round(size) for size in np.geomspace(available, smallest, count).tolist()}))


def _labelled(settings: Settings, selection: Selection, split: Split) -> pl.DataFrame:
    return task_of(settings).labelled(settings, selection, split)


def _train(
    split: Split, beside: Callable[[str, Any], Mapping[str, Model]], job: Job, trainer: Trainer, trial: Trial, _: Report
) -> Progress:
    model, selection, method = job.train(trainer), job.selection(), trial.params["method"]
    models = {method: model, **beside(method, model)}
    scores = {name: evaluate_model(each, selection, [split]).scores for name, each in models.items()}
    metric, value = next(iter(scores[method].values().items()))
    written = {name: " ".join(f"{each:.5g}" for each in _resampled(scores[name], metric)) for name in scores}
    sign = scores[method].metric(metric).sign
    return Progress(sign * value, notes={"scores": written, "metric": metric, "sign": sign})


def _resampled(scores: Scores, metric: str) -> np.ndarray:
    """The score, and then its value on resamples of the patients, which are the same for every trial of a fold."""
    count = len(scores.patients)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    values = scores.statistic(np.vstack([np.ones(count), draws]))[metric]
    return np.nan_to_num(values, nan=values[0])


def _forecasts(curve: Curve, targets: tuple[float, ...], labelled: int) -> list[Forecast]:
    if curve.law is None:
        return [Forecast(target, None, f"cannot tell from fewer than {FEWEST_SIZES} sizes") for target in targets]
    return [curve.law.forecast(target, labelled) for target in targets]


def _findings(
    request: Request,
    selection: Selection,
    settings: Any,
    label: str,
    labelled: int,
    forecasts: dict[str, list[Forecast]],
) -> list[str]:
    rows = _labelled(settings, selection, Split.VAL)
    scored = "The scores are of the same studies, so they are a little high; --split test gives final ones."
    return [
        f"Every trial trained the {settings.network or 'given'} network for {settings.steps:,} steps. Beside its "
        f"training labels, each used {rows['study'].n_unique():,} labelled validation studies ({len(rows):,} images) "
        f"to choose its checkpoint. {scored if request.split == 'val' else 'The scores are of the test split.'}",
        f"{label}: studies to label, beyond the {labelled:,} that training has now:",
        *(f"{name}, for {each.target:g}: {each.in_words}." for name, some in forecasts.items() for each in some),
    ]
