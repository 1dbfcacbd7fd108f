"""Trials that train. Each is a child run with checkpoints of its own, from which an interrupted one goes on."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from cineloop.analysis.trials import State, Trial, in_words
from cineloop.cluster.placement import Placement
from cineloop.cluster.sharing import live_nodes, share
from cineloop.cluster.study import Study
from cineloop.cluster.tune import Report, Slots, run_trials
from cineloop.console import say
from cineloop.dataset.storage import Store
from cineloop.errors import CineloopError, InputError
from cineloop.tasks.description import run_store
from cineloop.tasks.job import Job
from cineloop.tasks.search.request import Request
from cineloop.tasks.trainer import Trainer
from cineloop.tracking.run import Run, patiently
from cineloop.tracking.store import TrackingError

SCORE = "val/balanced_accuracy"
LARGE_NETWORKS = ("wide", "published", None)  # None is a pretrained one, or one that varies
SMALL_TRIALS_A_GPU = 4

# From a job and its trainer to a score and notes for the journal. With no score, the best validation counts.
Train = Callable[[Job, Trainer], tuple[float | None, dict[str, Any]]]


def has_gpus() -> bool:
    return any(node.get("GPU") for node in live_nodes())


def room_for(request: Request, trials: int, network: str | None) -> tuple[int, Placement]:
    per_gpu = request.trials_per_gpu or (1 if network in LARGE_NETWORKS else SMALL_TRIALS_A_GPU)
    return share(live_nodes(), trials, request.workers or 1, per_gpu)


@dataclass(frozen=True)
class Ticket:
    trial: Trial
    job: Job
    run_id: str
    store: Store


@dataclass
class TrainingTrials:
    """`fixed` holds, for each trial in turn, the settings that are not left to the sampler."""

    study: Study
    parent: Run
    fixed: Sequence[Mapping[str, Any]]
    job_for: Callable[[dict[str, Any]], Job]
    _runs: dict[str, Run] = field(default_factory=dict)
    _best: dict[str, float] = field(default_factory=dict)

    def run(self, train: Train, at_once: int, placement: Placement) -> float:
        """Returns the seconds taken. A trial with one worker trains inside Tune's actor, which is reused."""
        started, placement = time.perf_counter(), replace(placement, on_ray=placement.workers > 1)
        slots = Slots(at_once) if placement.on_ray else Slots(at_once, placement.cpus, placement.gpus)
        each = f"{placement.gpus:.2g} GPU" if placement.gpus else f"{placement.cpus} core(s)"
        say(f"{len(self.fixed)} trials, {at_once} at a time, each on {placement.workers} worker(s) with {each}.")
        try:
            run_trials(partial(_work, train, placement), self, slots)
        finally:
            with suppress(TrackingError):
                for run in self._runs.values():
                    run.end("KILLED")
        if not any(trial.state == "complete" for trial in self.study.trials()):
            raise CineloopError(f"No trial finished. The first said: {self._first_failure()}")
        return time.perf_counter() - started

    def tickets(self) -> Iterator[Ticket]:
        for trial in self._unfinished():
            try:
                job = self.job_for(trial.params)
            except InputError as error:
                self._record(trial, "failed", None, reason=str(error))
                continue
            run = Run.open(trial.notes["run_id"]) if "run_id" in trial.notes else job.start(self.parent.id)
            self.study.note(trial.number, run_id=run.id)
            self._runs[run.id] = run
            yield Ticket(trial, job, run.id, run_store(run.id))

    def goes_on(self, ticket: Ticket, metrics: Mapping[str, float], step: int) -> bool:
        self._runs[ticket.run_id].log_metrics(metrics, step)
        with suppress(TrackingError):  # they are sent again with the next
            self._runs[ticket.run_id].send()
        if SCORE not in metrics:  # a stage before the main one
            return True
        # A model keeps its best checkpoint, so that is what trials are compared by.
        best = self._best[ticket.run_id] = max(metrics[SCORE], self._best.get(ticket.run_id, 0))
        if self.study.is_promising(ticket.trial.number, step, best) or step == ticket.job.settings.steps:
            return True
        self._end(ticket, "stopped", best)
        return False

    def finished(self, ticket: Ticket, result: tuple[float | None, dict[str, Any]]) -> None:
        score, notes = result
        self._end(ticket, "complete", self._best[ticket.run_id] if score is None else score, **notes)

    def failed(self, ticket: Ticket, reason: str) -> None:
        self._end(ticket, "failed", None, reason=reason)

    def _unfinished(self) -> Iterator[Trial]:
        begun = self.study.trials()
        yield from (self.study.taken_up(trial) for trial in begun if trial.state == "running")
        yield from (self.study.ask(fixed) for fixed in self.fixed[len(begun) :])

    def _end(self, ticket: Ticket, state: State, score: float | None, **notes: Any) -> None:
        run = self._runs.pop(ticket.run_id)
        if score is not None:
            run.log_metrics({"score": score, "stopped_early": float(state == "stopped")})
        patiently(lambda: run.end("FAILED" if score is None else "FINISHED"))
        self._record(ticket.trial, state, score, **notes)

    def _record(self, trial: Trial, state: State, score: float | None, **notes: Any) -> None:
        self.study.note(trial.number, **notes)
        self.study.finish(trial.number, state, score if state == "complete" else None)
        ended = {"complete": "scored", "stopped": "was stopped early at", "failed": "failed:"}[state]
        say(f"Trial {trial.number} ({in_words(trial.params)}) {ended} {notes.get('reason') or f'{score:.3f}'}")

    def _first_failure(self) -> str:
        return next(trial.notes["reason"] for trial in self.study.trials() if trial.state == "failed")


def _work(train: Train, placement: Placement, ticket: Ticket, report: Report) -> tuple[float | None, dict[str, Any]]:
    def log(metrics: Mapping[str, float], step: int) -> None:
        if any(name.endswith(SCORE) for name in metrics):  # training waits for each answer
            report(metrics, step)

    torch.set_num_threads(1 if placement.on_ray else placement.cpus)
    return train(ticket.job, Trainer(placement, ticket.store, log))
