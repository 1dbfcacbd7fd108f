"""Trials that train. Each is a child run with checkpoints of its own, from which an interrupted one goes on."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from cineloop.analysis.trials import State, Trial
from cineloop.cluster.placement import Placement
from cineloop.cluster.sharing import live_nodes, share
from cineloop.cluster.study import Study
from cineloop.cluster.tune import Progress, Report, Slots, run_trials
from cineloop.console import say
from cineloop.dataset.storage import Store
from cineloop.errors import CineloopError, InputError
from cineloop.tasks.description import run_store
from cineloop.tasks.job import Job
from cineloop.tasks.settings import Settings
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run, patiently
from cineloop.tracking.store import TrackingError

LARGE_NETWORKS = ("wide", "published", "large", None)  # None is a pretrained one, or one that varies
SMALL_TRIALS_A_GPU = 4

# To a trial's result. The trainer reports its validations, but with no score for ASHA to judge.
Train = Callable[[Job, Trainer, Trial, Report], Progress]


def has_gpus() -> bool:
    return any(node.get("GPU") for node in live_nodes())


def room_for(trials: int, workers: int | None, per_gpu: int | None, settings: Settings | None) -> tuple[int, Placement]:
    network = getattr(settings, "network", None)
    per_gpu = per_gpu or (1 if network in LARGE_NETWORKS else SMALL_TRIALS_A_GPU)
    return share(live_nodes(), trials, workers or 1, per_gpu)


@dataclass
class Trainings:
    """`count` trials of a study. The first have the settings in `fixed`, and Optuna proposes whatever else varies."""

    study: Study
    parent: Run
    job_for: Callable[[dict[str, Any]], Job]
    count: int
    fixed: Sequence[Mapping[str, Any]]
    seed: int = 0
    _runs: dict[int, Run] = field(default_factory=dict)

    def run(self, train: Train, at_once: int, placement: Placement) -> float:
        """Returns the seconds taken. A trial with one worker trains inside Tune's actor, which is reused."""
        started, placement = time.perf_counter(), replace(placement, on_ray=placement.workers > 1)
        slots = Slots(at_once) if placement.on_ray else Slots(at_once, placement.cpus, placement.gpus)
        each = f"{placement.gpus:.2g} GPU" if placement.gpus else f"{placement.cpus} core(s)"
        say(f"{self.count} trials, {at_once} at a time, each on {placement.workers} worker(s) with {each}.")
        work = partial(_work, train, placement)
        try:
            run_trials(self.study, work, self, slots, self.count, self.fixed, self.seed)
        finally:
            with suppress(TrackingError):
                for run in self._runs.values():
                    run.end("KILLED")
        if not any(trial.state == "complete" for trial in self.study.trials()):
            reason = next(trial.reason for trial in self.study.trials() if trial.state == "failed")
            raise CineloopError(f"No trial finished. The first said: {reason}")
        return time.perf_counter() - started

    def begin(self, trial: Trial) -> tuple[Job, Store, Trial] | InputError:
        try:
            job = self.job_for(trial.params)
        except InputError as error:
            return error
        earlier = trial.notes.get("run_id")
        run = self._runs[trial.number] = patiently(lambda: Run.open(earlier) if earlier else job.start(self.parent.id))
        self.study.note(trial.number, {"run_id": run.id})
        return job, run_store(run.id), trial

    def reported(self, trial: Trial, progress: Progress) -> None:
        if run := self._runs.get(trial.number):
            run.log_metrics(progress.metrics, progress.step)
            with suppress(TrackingError):  # they are sent again with the next
                run.send()

    def ending(self, trial: Trial, state: State, score: float | None) -> None:
        if run := self._runs.pop(trial.number, None):
            run.log_metrics({} if score is None else {"score": score, "stopped_early": float(state == "stopped")})
            patiently(lambda: run.end("FAILED" if score is None else "FINISHED"))


def _work(train: Train, placement: Placement, ticket: tuple[Job, Store, Trial], report: Report) -> Progress:
    def log(metrics: Mapping[str, float], step: int) -> None:
        if any("val/" in name for name in metrics):  # no others, since training waits for Tune to answer each
            report(Progress(metrics=metrics, step=step))

    torch.set_num_threads(1 if placement.on_ray else placement.cpus)
    job, store, trial = ticket
    return train(job, Trainer(placement, store, log), trial, report)
