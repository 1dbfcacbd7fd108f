"""The one loop. It yields records, and leaves it to the caller where they go."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from cineloop.batches.worker import Worker
from cineloop.errors import InputError
from cineloop.methods.method import Method
from cineloop.training.schedule import Schedule
from cineloop.training.state import Checkpoint, State
from cineloop.training.step import Step

REPORTS = 100  # in a run: each is a point on the curves, a check for NaN and one wait for the device
MOST_STEPS_BETWEEN_REPORTS = 250


@dataclass(frozen=True)
class Report:
    step: int
    metrics: dict[str, float]


def fit(
    build: Callable[[Worker], Method], schedule: Schedule, worker: Worker, start: Checkpoint | None = None
) -> Iterator[Report | Checkpoint]:
    """Train to the schedule's end. Each validation is followed by a checkpoint; the last holds the result."""
    _keep_freed_memory()
    _seed(schedule.seed)  # the same first weights on every worker
    method = build(worker)
    state = State(method.network, schedule, worker)
    if start:
        state.restore(start)
    elif schedule.start_share is not None:
        state.keep_if_best(state.ema, method.validate(state.ema)[method.goal])
    step = Step(method, state, schedule)
    stretch = min(MOST_STEPS_BETWEEN_REPORTS, -(-schedule.steps // REPORTS))
    while state.step < schedule.steps:
        # Seeding each stretch lets a resumed run draw what an uninterrupted one would.
        _seed(schedule.seed, state.step, state.worker.rank + 1)
        first, started = state.step, time.perf_counter()
        step()
        while state.step % stretch and not schedule.validates_at(state.step):
            step()
        metrics = {f"train/{name}": value for name, value in step.statistics().items()}
        metrics["train/steps_per_second"] = (state.step - first) / (time.perf_counter() - started)
        metrics["train/learning_rate"] = schedule.learning_rate_at(state.step - 1)
        validates = schedule.validates_at(state.step)
        if validates:
            state.agree_on_buffers()
        if not math.isfinite(metrics["train/loss"]) or (validates and not state.is_finite()):
            raise InputError(
                f"Training diverged: the loss or a weight became NaN or infinite by step {state.step}. "
                f"Train again with a --learning-rate below {schedule.learning_rate:g}."
            )
        if validates:
            scores = method.validate(candidate := state.candidate())
            state.keep_if_best(candidate, scores[method.goal])
            metrics |= {f"val/{name}": value for name, value in scores.items()}
            metrics[f"best/{method.goal}"] = state.best_score  # of the weights that are kept
        state.history.append((state.step, metrics))
        yield Report(state.step, metrics)
        if validates:
            yield state.checkpoint()


def _keep_freed_memory() -> None:
    """Once a block this large is freed, glibc keeps smaller ones (mallopt(3)). It saves a tenth of a stenosis run."""
    np.empty(31 * 2**20, np.uint8)


def _seed(*parts: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(parts).generate_state(1)[0]))
