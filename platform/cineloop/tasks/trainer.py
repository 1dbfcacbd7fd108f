"""The loop as a task sees it: on the run's workers, from its checkpoints, with its curves logged."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cineloop.batches.precision import best_device
from cineloop.batches.worker import Worker
from cineloop.cluster.placement import Placement
from cineloop.console import progress, say
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.methods.method import Method
from cineloop.tasks.checkpoints import Checkpoints
from cineloop.training.loop import Report, fit
from cineloop.training.schedule import Schedule
from cineloop.training.state import Checkpoint

if TYPE_CHECKING:
    from cineloop.cluster.train import TrainFunction

Build = Callable[[Worker], Method]


@dataclass(frozen=True)
class Trainer:
    """`log` is called in the caller's thread, on Ray too. An error that it raises ends the training."""

    placement: Placement
    store: Store  # the run's own folder
    log: Callable[[Mapping[str, float], int], None]

    def fit(self, build: Build, schedule: Schedule, stage: str = "") -> dict[str, Tensor]:
        """The EMA weights at their best validation. A stage that has finished is not trained again.

        Args:
            build: Called on each worker, so it should hold settings and a Selection rather than pixels.
            stage: Names the checkpoints and curves of each network but the main one, where a task trains several.
        """
        checkpoints, prefix = Checkpoints(self.store, stage or "main"), f"{stage}/" if stage else ""
        done = checkpoints.latest()
        for step, metrics in done.notes()["history"] if done else []:
            self.log({prefix + name: value for name, value in metrics.items()}, step)
        if not done or done.step < schedule.steps:
            run = self._on_ray if self.placement.on_ray else _here
            reports = run(partial(_train, build, schedule, self.store), checkpoints)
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
        if schedule.start_share is not None and not done.notes()["best_step"]:
            say("No later weights validated better than the first, so those are kept. More labelled patients may help.")
        return done.best_weights()

    def _on_ray(self, train: "TrainFunction", checkpoints: Checkpoints) -> Generator[Report, None, None]:
        from cineloop.cluster.train import train_on_ray

        name = f"{Path(self.store.location).name}-{checkpoints.folder}".replace("/", "-")  # for Ray's dashboard
        return train_on_ray(train, checkpoints, self.placement, name)


def _here(train: "TrainFunction", checkpoints: Checkpoints) -> Generator[Report, None, None]:
    for report, checkpoint in train(Worker(device=best_device()), checkpoints.latest()):
        if checkpoint:
            checkpoints.save(checkpoint)
        yield report


def _train(
    build: Build, schedule: Schedule, store: Store, worker: Worker, start: Checkpoint | None
) -> Iterator[tuple[Report, Checkpoint | None]]:
    """The one function, with or without Ray. A validation's report comes with its checkpoint."""
    if store.is_local and not Path(store.location).is_dir():
        raise InputError(_not_shared(store))
    try:
        records: Iterator[Any] = fit(build, schedule, worker, start)
        for report in records:
            yield report, next(records) if schedule.validates_at(report.step) else None
    except torch.OutOfMemoryError:
        raise InputError(
            "A batch does not fit the GPU. Use more --workers, which divide the same batch among them, or train "
            "again with a smaller --batch-size, which changes the recipe."
        ) from None


def _not_shared(store: Store) -> str:
    return f"Not every Ray worker can see {store.location}. Set CINELOOP_STORAGE to a shared folder or an s3:// URI."
