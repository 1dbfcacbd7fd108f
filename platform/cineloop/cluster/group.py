"""One attempt at the same work on several Ray Train workers, bringing the first one's records back."""

import os
import pickle
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import ray
import ray.train
import torch
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from cineloop.batches.worker import Worker
from cineloop.cluster import cluster_is_configured
from cineloop.cluster.attempt import AttemptFailed, NoRoom, Record
from cineloop.cluster.placement import Placement
from cineloop.cluster.relay import Relay
from cineloop.errors import CineloopError

POLL_SECONDS, SECONDS_TO_STOP = 0.2, 10


class _Backend(Backend):
    share_cuda_visible_devices = True  # NCCL talks directly only to GPUs that it can see


class _BackendConfig(BackendConfig):
    backend_cls = _Backend


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        unwanted = ["DatasetsCallback"]  # workers read their own shards, and it starts a process for Ray Data
        if not cluster_is_configured():
            # The cleaner stalls for 12 s without a dashboard, and a private Ray ends with the command anyway.
            unwanted.append("PlacementGroupCleanerCallback")
        return [each for each in super()._create_default_callbacks() if type(each).__name__ not in unwanted]


def attempt_together(work: Callable[[Worker], Iterator[Record]], placement: Placement) -> Iterator[Record]:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    relay = Relay.options(label_selector=here).remote()  # type: ignore[attr-defined]
    failures: list[Exception] = []

    def fit() -> None:
        try:
            with TemporaryDirectory() as folder:  # for Ray Train's own notes: checkpoints are the work's
                _trainer(work, placement, relay, folder).fit()
        except Exception as error:
            failures.append(error)

    fitting = threading.Thread(target=fit, daemon=True)
    fitting.start()
    try:
        running = True
        while running:
            fitting.join(POLL_SECONDS)
            running = fitting.is_alive()
            for record in map(pickle.loads, ray.get(relay.collect.remote())):
                if isinstance(record, CineloopError):
                    raise record
                yield record
    finally:
        with suppress(ray.exceptions.RayError):
            ray.get(relay.close.remote(), timeout=SECONDS_TO_STOP)
            fitting.join(SECONDS_TO_STOP)
    if failures:
        waited = isinstance(getattr(failures[0], "controller_failure", None), WorkerGroupStartupTimeoutError)
        raise NoRoom if waited else AttemptFailed(failures[0])


def _trainer(work: Callable[[Worker], Iterator[Any]], placement: Placement, relay: Any, folder: str) -> _Trainer:
    return _Trainer(
        lambda: _serve(work, placement, relay),
        backend_config=_BackendConfig() if placement.gpus else None,
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker={"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {}),
        ),
        run_config=ray.train.RunConfig(
            name=f"cineloop-{uuid.uuid4().hex[:8]}",
            storage_path=folder,
            failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
        ),
    )


def _serve(work: Callable[[Worker], Iterator[Any]], placement: Placement, relay: Any) -> None:
    context = ray.train.get_context()
    torch.set_num_threads(placement.cpus)  # Ray gives a worker one
    worker = Worker(context.get_world_rank(), context.get_world_size(), _device(placement))
    try:
        with _process_group(worker):
            for record in work(worker):
                if worker.rank == 0 and not ray.get(relay.post.remote(pickle.dumps(record))):
                    return
    except CineloopError as error:  # a restart would only meet it again
        ray.get(relay.post.remote(pickle.dumps(error)))
    except Exception:
        if ray.get(relay.post.remote()):  # otherwise the first worker left on purpose
            raise


def _device(placement: Placement) -> torch.device:
    if not placement.gpus:
        return torch.device("cpu")
    from ray.train.torch import get_device

    torch.cuda.set_device(device := get_device())
    return device


@contextmanager
def _process_group(worker: Worker) -> Iterator[None]:
    """PyTorch's own set-up listens on every interface. This one keeps to Ray's, which is loopback on a laptop."""
    host = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    backend = "nccl" if worker.device.type == "cuda" else "gloo"
    with TemporaryDirectory() as folder:
        store = _meeting_place(worker, host, folder)
        torch.distributed.init_process_group(backend, store=store, rank=worker.rank, world_size=worker.count)
        try:
            yield
        finally:
            torch.distributed.destroy_process_group()


def _meeting_place(worker: Worker, host: str, folder: str) -> torch.distributed.Store:
    """A file where the workers share a node, because PyTorch's TCP store asks the name server even about loopback."""
    if ray.train.get_context().get_local_world_size() == worker.count:
        return torch.distributed.FileStore(broadcast_from_rank_zero(f"{folder}/store"), worker.count)
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        first_host, port = broadcast_from_rank_zero(listener.getsockname()[:2])
        descriptor = listener.detach() if worker.rank == 0 else None
    return torch.distributed.TCPStore(first_host, port, worker.count, worker.rank == 0, master_listen_fd=descriptor)
