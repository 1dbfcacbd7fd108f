"""γ, and any other setting of the diagnosis recipe, by Optuna's TPE, with ASHA stopping weak trials."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from torch import Tensor

from cineloop.analysis.trials import Space, Trial, in_words
from cineloop.cluster.placement import in_this_process
from cineloop.cluster.session import connect
from cineloop.cluster.study import importances
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.report import sweep as figures
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.tasks.catalog import settings_for
from cineloop.tasks.description import run_store
from cineloop.tasks.job import Job
from cineloop.tasks.loading import pinned
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.search.space import holds, space_of
from cineloop.tasks.search.training import TrainingTrials, has_gpus, room_for
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import planned
from cineloop.tasks.study import train as diagnosis
from cineloop.tasks.study.settings import DiagnosisSettings
from cineloop.tasks.trainer import Build, Trainer
from cineloop.tracking.run import Run
from cineloop.training.schedule import Schedule

GAMMA, TRIALS = "0.03:30:log", 12
FIRST_RUNG = 0.2  # of the steps
# All trials share their patients, their view model and their length, or their scores could not be compared.
SHARED = ("seed", *SchemeFlags.model_fields, "labeled_studies", "steps", "validations")
OF_THE_VIEW_MODEL = ("view_model", "view_recipe", "view_network", "view_steps")
AFTER_TRAINING = ("calibration",)


def plan(request: Request, selection: Selection) -> Request:
    request.takes_only("recipe", "model", "name", "vary", "workers", "trials_per_gpu")
    request = request.changed(
        recipe=request.recipe or "diagnosis",
        name=request.name or "stenosis",
        trials=request.trials or TRIALS,
        vary={"gamma": GAMMA} | request.vary,
    )
    if view_model := request.model or request.settings.get("view_model"):
        request = request.changed(model=None, settings=request.settings | {"view_model": pinned(view_model)})
    if fixed := [name for name in request.vary if name in (*SHARED, *OF_THE_VIEW_MODEL, *AFTER_TRAINING)]:
        raise InputError(f"{fixed[0]} cannot be varied, since trials are compared with it held the same. Give it once.")
    if any(word and Path(word.strip()).expanduser().is_dir() for word in request.vary.get("start_from", "").split(",")):
        raise InputError(
            "--vary start-from cannot name a folder, since its path would be logged. Use models:/ or hub names."
        )
    space_of(request.vary, _settings(request))
    diagnosis.plan(_settings(request), selection, gpu=False)
    return request


def run(request: Request, selection: Selection, run: Run) -> Outcome:
    asked, count, views = _settings(request), planned(request.trials), run_store(run.id)
    space = space_of(request.vary, asked)
    with connect():
        gpu = has_gpus()
        base = diagnosis.plan(asked, selection, gpu)
        asked = asked.changed(base.model_dump(include={*SHARED, *OF_THE_VIEW_MODEL}))

        def job_for(params: dict[str, Any]) -> Job:
            settings = diagnosis.plan(asked.changed(params), selection, gpu)
            return Job.of(planned(request.recipe), settings, selection.dataset, planned(request.name), workers)

        workers, steps = request.workers or 1, planned(base.steps)
        study = request.study(run, space, first_rung=max(1, int(FIRST_RUNG * steps)))
        if not base.view_model:
            alone = room_for(request, 1, None)[1] if gpu else in_this_process()
            with suppress(_Enough):
                job_for({}).train(_ViewsOnly(alone, views, run.log_metrics))
        own = {name: getattr(base, name) for name, values in space.items() if holds(values, getattr(base, name))}
        trials = TrainingTrials(study, run, [own, *[{}] * (count - 1)], job_for)
        network = None if "network" in space else base.network
        seconds = trials.run(partial(_train, views), *room_for(request, count, network))

    ended = study.trials()
    winner = _winner(ended)
    job = job_for(winner.params)
    # Its networks are finished, so this only reads them and chooses the thresholds.
    model = job.train(_SharedViews(in_this_process(), run_store(winner.notes["run_id"]), lambda *_: None, views))
    run.log_settings("best.yaml", job.planned)
    return Outcome(
        study,
        seconds,
        winner.params,
        _findings(ended, winner, steps),
        _figures(ended, space, winner),
        [figures.trial_table(ended)],
        model=model,
    )


def _settings(request: Request) -> DiagnosisSettings:
    settings = settings_for(planned(request.recipe), changes=request.settings)
    if not isinstance(settings, DiagnosisSettings):
        raise InputError(f"{request.recipe} has no γ. Give --recipe diagnosis or diagnosis-paper.")
    return settings


class _Enough(Exception):
    pass


class _ViewsOnly(Trainer):
    def fit(self, build: Build, schedule: Schedule, stage: str = "") -> dict[str, Tensor]:
        if not stage:
            raise _Enough
        return super().fit(build, schedule, stage)


@dataclass(frozen=True)
class _SharedViews(Trainer):
    """Finds the view model finished among the sweep's own checkpoints."""

    views: Store

    def fit(self, build: Build, schedule: Schedule, stage: str = "") -> dict[str, Tensor]:
        trainer = Trainer(self.placement, self.store, self.log)
        return (replace(trainer, store=self.views, log=lambda *_: None) if stage else trainer).fit(
            build, schedule, stage
        )


class _NetworkOnly(_SharedViews):
    """Thresholds take another pass over the validation studies, which only the winner needs."""

    def fit(self, build: Build, schedule: Schedule, stage: str = "") -> dict[str, Tensor]:
        weights = super().fit(build, schedule, stage)
        if not stage:
            raise _Enough
        return weights


def _train(views: Store, job: Job, trainer: Trainer) -> tuple[None, dict[str, Any]]:
    with suppress(_Enough):
        job.train(_NetworkOnly(trainer.placement, trainer.store, trainer.log, views))
    return None, {}


def _winner(trials: list[Trial]) -> Trial:
    """Few validation studies often tie, and then the middle γ wins."""
    complete = [trial for trial in trials if trial.state == "complete"]
    top = max(planned(trial.score) for trial in complete)
    tied = sorted((trial for trial in complete if trial.score == top), key=lambda trial: trial.params["gamma"])
    return tied[len(tied) // 2]


def _findings(trials: list[Trial], winner: Trial, steps: int) -> list[str]:
    trained = sum(max(trial.curve, default=0) for trial in trials)
    stopped = sum(trial.state == "stopped" for trial in trials)
    return [
        f"Trial {winner.number} won, with {in_words(winner.params)}.",
        f"ASHA stopped {stopped} of {len(trials)} trials early: {trained:,} steps of {steps * len(trials):,}.",
        "The validation studies chose the winner, so its score on them is too high. `cineloop evaluate` scores the "
        "test split, which this sweep has not read.",
    ]


def _figures(trials: list[Trial], space: Space, winner: Trial) -> dict[str, Figure]:
    drawn = {
        "history": figures.history_figure(trials, "Balanced accuracy"),
        "curves": figures.curves_figure(trials, "gamma"),
        "settings": figures.slices_figure(trials, space, winner, "Balanced accuracy"),
    }
    return drawn | ({"importance": figures.importance_figure(importances(trials, space))} if len(space) > 1 else {})
