"""Where a training run's workers go, worked out from the machine or the cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from cineloop.cluster import cluster_is_configured
from cineloop.errors import InputError


@dataclass(frozen=True)
class Placement:
    """`cpus` and `gpus` are each worker's. Off Ray, the one worker is this process."""

    workers: int
    cpus: int
    gpus: float
    on_ray: bool

    def __str__(self) -> str:
        each = "a GPU" if self.gpus else f"{self.cpus} CPU thread(s)"
        return f"{self.workers} Ray Train worker(s), each with {each}" if self.on_ray else f"this process, with {each}"

    def room_on(self, nodes: list[dict[str, float]]) -> int:
        """How many of these workers those nodes can hold."""
        asked = {kind: amount for kind, amount in {"CPU": self.cpus, "GPU": self.gpus}.items() if amount}
        room = sum(int(min(node.get(kind, 0) / amount for kind, amount in asked.items())) for node in nodes)
        return min(room, self.workers)


def in_this_process() -> Placement:
    return Placement(1, torch.get_num_threads(), float(torch.cuda.is_available()), on_ray=False)


@contextmanager
def placed(workers: int) -> Iterator[Placement]:
    """Holds the connection to Ray, if one is needed. One worker with no cluster named would only wait for its start."""
    if workers < 1:
        raise InputError(f"--workers is {workers}. Give 1 or more.")
    if workers == 1 and not cluster_is_configured():
        yield in_this_process()
        return
    from cineloop.cluster.nodes import Node
    from cineloop.cluster.session import connect

    with connect(dashboard=True):
        yield place_on([node.resources for node in Node.live()], workers)


def place_on(nodes: list[dict[str, float]], workers: int) -> Placement:
    """On GPUs if the cluster has any, with as many cores each as still lets all workers fit."""
    use_gpus = any(node.get("GPU") for node in nodes)

    def room(cpus: int) -> int:
        return Placement(workers, cpus, use_gpus, on_ray=True).room_on(nodes)

    if room(1) < workers:  # Ray would wait for ever
        raise InputError(
            f"--workers {workers} needs as many {'GPUs' if use_gpus else 'CPU cores'}, and Ray has {room(1)}. "
            "Ask for fewer workers, or add nodes."
        )
    # A GPU worker's cores only feed it, and the rest are left to other jobs.
    most = 4 if use_gpus else int(max(node.get("CPU", 0) for node in nodes))
    return Placement(workers, next(cpus for cpus in range(most, 0, -1) if room(cpus) >= workers), use_gpus, on_ray=True)
