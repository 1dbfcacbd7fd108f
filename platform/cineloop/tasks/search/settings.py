"""Any settings of any recipe, by Optuna's TPE, with ASHA stopping weak trials."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from cineloop.analysis.trials import Range, Space, Trial, in_words
from cineloop.cluster.placement import in_this_process
from cineloop.cluster.session import connect
from cineloop.cluster.study import importances
from cineloop.cluster.tune import Progress, Report
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.report import sweep as figures
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.tasks.catalog import recipes, settings_for
from cineloop.tasks.description import run_store
from cineloop.tasks.job import Job, plan_settings
from cineloop.tasks.loading import pinned
from cineloop.tasks.search.request import DEFAULT_RECIPE, Outcome, Request
from cineloop.tasks.search.space import HOW, grid_of, holds, space_of
from cineloop.tasks.search.training import Trainings, has_gpus, room_for
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, planned
from cineloop.tasks.trainer import Build, Trainer
from cineloop.tracking.run import Run
from cineloop.training.schedule import Schedule

TRIALS = 12
WHAT_IS_SCORED = ("label", *SchemeFlags.model_fields)


@dataclass(frozen=True)
class SettingsSearch:
    """A task lists one of its own to say more of its settings, or as a preset."""

    recipe: str | None = None
    vary: Mapping[str, str] = field(default_factory=dict)  # unless the user gives these another range
    held: tuple[str, ...] = ()  # the same in every trial
    after_training: tuple[str, ...] = ()  # which no validation sees
    earlier_stages: tuple[str, ...] = ()  # all that the stages before the main one read. Unvaried, trials share those
    model_is: str | None = None  # the setting that --model gives
    common_metric: str | None = None  # compares trials whose methods, and so their goals, differ

    def flags(self, recipe: str | None) -> Settings:
        return recipes().get(recipe or "") or recipes()[self.recipe or DEFAULT_RECIPE]

    def plan(self, request: Request, selection: Selection) -> Request:
        request.takes_only("recipe", "name", "vary", "workers", "trials_per_gpu", *["model"] * bool(self.model_is))
        request = request.changed(recipe=request.recipe or self.recipe, vary={**self.vary, **request.vary})
        if not request.recipe or not request.vary:
            raise InputError(f"Write `cineloop sweep {request.sweep} --recipe RECIPE --vary NAME=RANGE`. {HOW}")
        if self.model_is and (model := request.model or request.settings.get(self.model_is)):
            request = request.changed(model=None, settings=request.settings | {self.model_is: pinned(model)})
        settings = settings_for(planned(request.recipe), changes=request.settings)
        self._check(request, settings)
        space, base = (
            space_of(request.vary, settings),
            plan_settings(planned(request.recipe), request.settings, selection, False),
        )
        for name, values in space.items():
            if (
                not isinstance(values, Range)
                and len({base.changed({name: each}).kind for each in values} | {base.kind}) > 1
            ):
                raise InputError(
                    f"--vary {name} would train another kind of model than {base.kind}. Sweep each by itself."
                )
        trials = request.trials or len(grid_of(space, TRIALS)) or TRIALS
        return request.changed(trials=trials).registering(base.kind, base.kind)

    def run(self, request: Request, selection: Selection, run: Run) -> Outcome:
        recipe, count = planned(request.recipe), planned(request.trials)
        space = space_of(request.vary, settings_for(recipe, changes=request.settings))
        shared = run_store(run.id) if self.earlier_stages and not {*self.earlier_stages} & {*space} else None
        with connect(dashboard=(request.workers or 1) > 1):
            gpu = has_gpus()
            base = plan_settings(recipe, request.settings, selection, gpu)
            same = request.settings | base.model_dump(include={*self.held, *(self.earlier_stages if shared else ())})

            def job_for(params: dict[str, Any]) -> Job:
                settings = plan_settings(recipe, same | params, selection, gpu)
                return Job.of(recipe, settings, selection.dataset, planned(request.name), workers)

            workers, study = request.workers or 1, request.study(run, space)
            room = partial(room_for, workers=workers, per_gpu=request.trials_per_gpu)
            if shared:
                alone = room(1, settings=None)[1] if gpu else in_this_process()
                with suppress(_Enough):
                    job_for({}).train(_EarlierStages(alone, shared, run.log_metrics))
            own = {name: getattr(base, name) for name, values in space.items() if holds(values, getattr(base, name))}
            fixed = sorted(grid_of(space, count), key=own.__ne__) or [own]
            sized = None if {"network", "start_from", "own_network"} & {*space} else base
            # Trials of the first release name no metric, and were scored by the common one.
            unnamed = any(trial.score is not None and "metric" not in trial.notes for trial in study.trials())
            common = self.common_metric if unnamed or {"method", "own_method"} & {*space} else None
            trainings = Trainings(study, run, job_for, count, fixed, request.seed)
            seconds = trainings.run(partial(_train, shared, common), *room(count, settings=sized))

        trials = study.trials()
        winner = _winner(trials, space)
        job = job_for(winner.params)
        # Its networks are finished, so this only reads them and does what follows training.
        model = job.train(_Sharing(in_this_process(), run_store(winner.notes["run_id"]), lambda *_: None, shared))
        run.log_settings("best.yaml", job.planned)
        label = figures.metric_label(winner.notes.get("metric", "score"))
        drawn = {
            "history": figures.history_figure(trials, label),
            "curves": figures.curves_figure(trials, next(iter(space))),
            "settings": figures.slices_figure(trials, space, winner, label),
        }
        drawn |= {"importance": figures.importance_figure(importances(trials, space))} if len(space) > 1 else {}
        steps = sum(trial.params.get("steps", planned(base.steps)) for trial in trials)
        findings = [
            f"Trial {winner.number} won, with {in_words(winner.params)}. {label} on validation: {winner.score:.3f}.",
            f"ASHA stopped {sum(trial.state == 'stopped' for trial in trials)} of {len(trials)} trials early: "
            f"{sum(max(trial.curve, default=0) for trial in trials):,} steps of {steps:,}.",
            "The validation studies chose the winner, so its score on them is too high. `cineloop evaluate` scores the "
            "test split, which this sweep has not read.",
        ]
        return Outcome(
            study, seconds, winner.params, findings, drawn, [figures.trial_table(trials, label)], model=model
        )

    def _check(self, request: Request, settings: Settings) -> None:
        if lacking := [name for name in self.vary if name not in type(settings).model_fields]:
            name = lacking[0].replace("gamma", "γ")
            raise InputError(f"{request.recipe} has no {name}. Give --recipe {self.recipe} or {self.recipe}-paper.")
        for name, text in request.vary.items():
            if name in (*WHAT_IS_SCORED, *self.held):
                raise InputError(
                    f"{name} cannot be varied, since trials are compared with it held the same. Give it once."
                )
            if name in self.after_training:
                raise InputError(f"{name} cannot be varied, since it acts after the validation that ranks the trials.")
            if name in ("start_from", self.model_is) and any(
                word.strip() and Path(word.strip()).expanduser().is_dir() for word in text.split(",")
            ):
                raise InputError(
                    f"--vary {name.replace('_', '-')} cannot name a folder, since its path would be logged. "
                    "Use models:/ or hub names."
                )


class _Enough(Exception):
    """Leaves a task's training part of the way through."""


class _EarlierStages(Trainer):
    def fit(self, build: Build, schedule: Schedule, stage: str = "") -> dict[str, Tensor]:
        if not stage:
            raise _Enough
        return super().fit(build, schedule, stage)


@dataclass(frozen=True)
class _Sharing(Trainer):
    shared: Store | None  # where the earlier stages lie finished
    main_is_enough: bool = False

    def fit(self, build: Build, schedule: Schedule, stage: str = "") -> dict[str, Tensor]:
        if stage and self.shared:
            return Trainer(self.placement, self.shared, lambda *_: None).fit(build, schedule, stage)
        weights = super().fit(build, schedule, stage)
        if self.main_is_enough and not stage:
            raise _Enough
        return weights


def _train(shared: Store | None, common: str | None, job: Job, trainer: Trainer, _: Trial, report: Report) -> Progress:
    """A trial's score is that of the checkpoint which it keeps: its goal, or else the `common` metric."""
    steps, last = planned(job.settings.steps), Progress()
    curve: list[tuple[int, float]] = []

    def log(metrics: Mapping[str, float], step: int) -> None:
        nonlocal last
        goal = next((name.removeprefix("best/") for name in metrics if name.startswith("best/")), None)
        if goal is None:
            trainer.log(metrics, step)
            return
        metric, score = goal, metrics[f"best/{goal}"]
        if common and f"val/{common}" in metrics:
            is_kept = metrics[f"val/{goal}"] == score or not curve
            metric, score = common, metrics[f"val/{common}"] if is_kept else last.score
        curve.extend([] if math.isnan(score) else [(step, score)])
        percent = 100 * step / steps if step < steps else None  # it is too late to stop a trial at its end
        report(last := Progress(score, percent, {"metric": metric, "curve": curve}, metrics, step))

    with suppress(_Enough):  # only the winner needs what follows training, such as its thresholds
        job.train(_Sharing(trainer.placement, trainer.store, log, shared, main_is_enough=True))
    return Progress(last.score)


def _winner(trials: list[Trial], space: Space) -> Trial:
    """Few validation studies often tie, and then the middle of the ranges wins."""
    complete = [trial for trial in trials if trial.state == "complete"]
    top, ranges = max(planned(t.score) for t in complete), [n for n in space if isinstance(space[n], Range)]
    tied = sorted((trial for trial in complete if trial.score == top), key=lambda t: [t.params[n] for n in ranges])
    return tied[len(tied) // 2 if ranges else 0]
