"""The loop as a task sees it: on the run's workers, from its checkpoints, with its curves logged."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from cineloop.batches.precision import best_device
from cineloop.batches.worker import Worker
from cineloop.cluster.placement import Placement
from cineloop.console import progress
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.methods.method import Method
from cineloop.tasks.checkpoints import Checkpoints
from cineloop.training.loop import Report, fit
from cineloop.training.schedule import Schedule

Build = Callable[[Worker], Method]


@dataclass(frozen=True)
class Trainer:
    placement: Placement
    store: Store  # the run's own folder
    log: Callable[[Mapping[str, float], int], None]

    def fit(self, build: Build, schedule: Schedule, stage: str = "") -> dict[str, Tensor]:
        """The moving average's weights at their best validation. A stage that has finished is not trained again.

        Args:
            build: Called on each worker, so it should hold settings and a Selection rather than pixels.
            stage: Names the checkpoints and curves of each network but the main one, where a task trains several.
        """
        checkpoints, prefix = Checkpoints(self.store, stage or "main"), f"{stage}/" if stage else ""
        done = checkpoints.latest()
        for step, metrics in done.notes()["history"] if done else []:
            self.log({prefix + name: value for name, value in metrics.items()}, step)
        if not done or done.step < schedule.steps:
            reports = self._run(partial(_work, build, schedule, checkpoints))
            with closing(reports), progress(f"Training {stage}".strip(), schedule.steps) as show:
                validated = ""
                for report in reports:
                    self.log({prefix + name: value for name, value in report.metrics.items()}, report.step)
                    scores = [f"{name} {value:.3f}" for name, value in report.metrics.items() if name[:4] == "val/"]
                    validated = scores[0] if scores else validated
                    show(report.step, f"loss {report.metrics['train/loss']:.3f}  {validated}")
            done = checkpoints.latest()
        if not done or done.step < schedule.steps:
            raise InputError(_not_shared(self.store))
        return done.best_weights()

    def _run(self, work: Callable[[Worker], Iterator[Report]]) -> Generator[Report, None, None]:
        if self.placement.on_ray:
            from cineloop.cluster.train import run_workers

            yield from run_workers(work, self.placement)
        else:
            yield from work(Worker(device=best_device()))


def _work(build: Build, schedule: Schedule, checkpoints: Checkpoints, worker: Worker) -> Iterator[Report]:
    if checkpoints.store.is_local and not Path(checkpoints.store.location).is_dir():
        raise InputError(_not_shared(checkpoints.store))
    try:
        for record in fit(build, schedule, worker, checkpoints.latest()):
            if isinstance(record, Report):
                yield record
            elif worker.rank == 0:
                checkpoints.save(record)
    except torch.OutOfMemoryError:
        raise InputError(
            "A batch does not fit the GPU. Use more --workers, which divide the same batch among them, or train "
            "again with a smaller --batch-size, which changes the recipe."
        ) from None


def _not_shared(store: Store) -> str:
    return f"Not every Ray worker can see {store.location}. Set CINELOOP_STORAGE to a shared folder or an s3:// URI."
