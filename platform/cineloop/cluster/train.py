"""One network's training as a Ray Train run. Ray places the workers, restarts them and keeps their checkpoints."""

import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, Protocol, Self

import ray.train
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train import CheckpointConfig, CheckpointUploadMode, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device
from ray.util.placement_group import PlacementGroup, remove_placement_group
from ray.util.queue import Empty, Queue

from cineloop.batches.worker import Worker
from cineloop.cluster.backend import OneInterfaceConfig
from cineloop.cluster.nodes import Node
from cineloop.cluster.placement import Placement
from cineloop.cluster.session import quieten_ray
from cineloop.console import say
from cineloop.dataset.storage import S3, Store
from cineloop.errors import CineloopError, without_secrets
from cineloop.training.loop import Report
from cineloop.training.state import Checkpoint

RESTARTS, KEPT = 3, 2
SECONDS_FOR_A_NODE, SECONDS_FOR_ROOM, SECONDS_TO_STOP = 600, 90, 3

TrainFunction = Callable[[Worker, Checkpoint | None], Iterator[tuple[Report, Checkpoint | None]]]


class Checkpoints(Protocol):
    @property
    def location(self) -> str: ...
    def under(self, folder: str) -> Self: ...
    def save(self, checkpoint: Checkpoint) -> None: ...
    def latest(self) -> Checkpoint | None: ...


def train_on_ray(
    train: TrainFunction, checkpoints: Checkpoints, placement: Placement, name: str
) -> Generator[Report, None, None]:
    """The first worker's reports. Closing this ends the run."""
    quieten_ray()
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    events = Queue(actor_options={"num_cpus": 0, "label_selector": here})
    # Always a new name: Ray could not go on from an old run whose checkpoints a local one has since replaced.
    name = f"{name}-{uuid.uuid4().hex[:6]}"
    trainer = TorchTrainer(
        lambda: _on_each_worker(train, checkpoints, placement.cpus),
        torch_config=OneInterfaceConfig(),
        scaling_config=ScalingConfig(
            num_workers=(1, placement.workers) if placement.workers > 1 else 1,  # type: ignore[arg-type]
            use_gpu=placement.gpus > 0,
            resources_per_worker={"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {}),
        ),
        run_config=RunConfig(
            name=name,
            storage_path=checkpoints.location.removeprefix(S3),
            storage_filesystem=PyFileSystem(_NodesOwnKeys(checkpoints.location)),
            checkpoint_config=CheckpointConfig(num_to_keep=KEPT),
            failure_config=FailureConfig(max_failures=RESTARTS),
            callbacks=[_Events(events)],  # type: ignore[list-item]  # mypy sees Ray Train's first version
        ),
    )
    run, groups = _in_background(trainer.fit), list[str]()
    try:
        yield from _follow(run, events, placement, groups.append)
        run.result()
    except ray.train.WorkerGroupError as error:
        raise CineloopError(without_secrets(f"Training failed again after {RESTARTS} restarts: {error}")) from None
    except ray.train.ControllerError as error:
        with Store(checkpoints.location).errors():  # it is ours, or Ray could not store its list of checkpoints
            raise error.controller_failure from None
    except ray.exceptions.RayError as error:
        raise CineloopError(without_secrets(f"Ray Train failed: {error}")) from None
    finally:
        # Ray has no call that ends a run. Without its workers and its queue, the callback fails, which does.
        events.shutdown(force=True)
        if groups and not run.done():
            remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(groups[-1])))
        wait([run], SECONDS_TO_STOP)


def _on_each_worker(train: TrainFunction, checkpoints: Checkpoints, threads: int) -> None:
    context, last = ray.train.get_context(), ray.train.get_checkpoint()
    worker = Worker(context.get_world_rank(), context.get_world_size(), get_device())
    torch.set_num_threads(threads)  # Ray gives a worker one
    this_run, storage = checkpoints.under(context.get_experiment_name()), context.get_storage()
    start = (last and this_run.under(PurePosixPath(last.path).name).latest()) or checkpoints.latest()
    group, history = ray.get_runtime_context().get_placement_group_id(), start.notes()["history"] if start else []
    ray.train.report({"placement_group": group, "history": history})  # they have started
    for report, checkpoint in train(worker, start):
        saved = None
        if checkpoint and worker.rank == 0:
            # Written in place by us, since Ray's upload is neither atomic nor safe from a power cut.
            folder = this_run.under(f"checkpoint_{checkpoint.step}_{uuid.uuid4().hex[:6]}")
            folder.save(checkpoint)
            saved = ray.train.Checkpoint(folder.location.removeprefix(S3), storage.storage_filesystem)
        metrics = report.metrics | {"step": report.step}
        ray.train.report(metrics, saved, checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD)


class _Events(ray.train.UserCallback):
    """Ray calls this in its controller's process. Like Ray's TuneReportCallback, it queues what the caller needs."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self._queue.put((len(metrics), metrics[0]))

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, CineloopError):  # a restart would only meet it again
                raise error  # which ends the run
        self._queue.put((0, {}))


def _follow(
    run: Future[Any], events: Queue, placement: Placement, started_in: Callable[[str], None]
) -> Iterator[Report]:
    """Also the watchdog, since Ray would wait for ever for a node that is gone."""
    workers, failures, told = 0, 0, False
    reported: int | None = None  # the newest step that the caller has
    had_workers = had_a_node = time.monotonic()
    while not (run.done() and events.empty()):
        with suppress(Empty):
            workers, metrics = events.get(timeout=0.5)
            if "step" in metrics:
                reported = max(reported or 0, step := metrics.pop("step"))
                yield Report(step, metrics)
            elif workers:
                started_in(metrics["placement_group"])
                if reported is not None:  # a worker can die between saving a checkpoint and reporting it
                    yield from (Report(*point) for point in metrics["history"] if point[0] > reported)
                reported = max([reported or 0, *(step for step, _ in metrics["history"])])
                if workers < placement.workers:
                    say(f"Ray has room for {workers} of {placement.workers} workers, which share the same batch.")
            elif (failures := failures + 1) <= RESTARTS:
                say(f"A worker failed. Going on from the last checkpoint (restart {failures} of {RESTARTS}).")
        now = time.monotonic()
        had_workers = now if workers else had_workers
        if workers or placement.room_on([node.resources for node in Node.live()]):
            had_a_node = now
        elif now - had_a_node > SECONDS_FOR_A_NODE:
            raise CineloopError(f"For {SECONDS_FOR_A_NODE} s, Ray has had no node that can hold a worker. Add one.")
        if now - had_workers > SECONDS_FOR_ROOM and not told:
            told = True
            say("The workers have not started yet. Ray may be waiting for a node, or for other jobs to leave room.")


def _in_background(call: Callable[[], Any]) -> Future[Any]:
    """So that reports and Ctrl-C reach the caller. Python would wait at exit for an executor's thread."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class _NodesOwnKeys(FSSpecHandler):
    """The storage as Ray sees it. Each process reaches it by its own AWS_* variables, and none makes a bucket."""

    def __init__(self, location: str) -> None:
        self._store = Store(location)
        super().__init__(self._store.fs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _NodesOwnKeys, (self._store.location,)

    def create_dir(self, path: str, recursive: bool) -> None:
        if self._store.is_local:
            Store(path).make()
