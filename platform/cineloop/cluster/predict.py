"""Batch inference on Ray Data: a pool of actors that each build the model once, on a GPU each if there are any."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import ray.data
import torch

from cineloop.cluster.placement import place_on
from cineloop.cluster.session import connect
from cineloop.console import say
from cineloop.errors import CineloopError

Work, Done = TypeVar("Work"), TypeVar("Done")


def map_on_ray(build: Callable[[], Callable[[Work], Done]], chunks: Sequence[Work]) -> Iterator[Done]:
    """In any order. Only file names go to the workers, which read the pixels themselves."""
    with connect():
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus, cores = (sum(int(node.get(kind, 0)) for node in nodes) for kind in ("GPU", "CPU"))
        placement = place_on(nodes, max(1, min(len(chunks), gpus or cores, cores)))
        say(f"Predicting in {placement.workers} Ray worker(s), on {'GPUs' if placement.gpus else 'CPU cores'}.")
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        work = ray.data.range(len(chunks), override_num_blocks=len(chunks)).materialize()
        results = work.map_batches(
            _Actor,
            fn_constructor_args=(ray.put((build, chunks)), placement.cpus),
            batch_size=None,
            # A cluster that is partly busy starts with the workers that fit.
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=placement.workers, initial_size=placement.workers),
            num_cpus=placement.cpus,
            num_gpus=float(placement.gpus),
        )
        try:
            for row in results.iter_rows():
                if isinstance(row["result"].value, CineloopError):
                    raise row["result"].value
                yield row["result"].value
        except ray.exceptions.RayError as error:
            raise CineloopError(f"A Ray worker failed: {error}\nRun this again, or run it without Ray.") from None


class _Actor:
    def __init__(self, shared: ray.ObjectRef, threads: int) -> None:
        torch.set_num_threads(threads)
        build, self._chunks = ray.get(shared)
        self._run = build()

    def __call__(self, batch: dict[str, Any]) -> dict[str, np.ndarray]:
        return {"result": np.array([self._attempt(self._chunks[index]) for index in batch["id"]], dtype=object)}

    def _attempt(self, chunk: Any) -> "_Outcome":
        """An error of ours comes back as a result, since Ray would bury its message in a traceback."""
        try:
            return _Outcome(self._run(chunk))
        except CineloopError as error:
            return _Outcome(error)


@dataclass(frozen=True)
class _Outcome:
    """Keeps Ray from taking a result apart into columns."""

    value: Any
