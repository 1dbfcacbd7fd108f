"""Batch inference on Ray Data: a pool of actors that each load the model once, on GPUs if there are any."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import ray.data
import torch

from cineloop.cluster.session import connect
from cineloop.console import say
from cineloop.errors import CineloopError

WORKERS_A_GPU = 4  # one core decodes too slowly to fill a GPU

Work = TypeVar("Work")
Done = TypeVar("Done")


def map_on_ray(function: Callable[[Work], Done], chunks: Sequence[Work]) -> Iterator[Done]:
    """In any order. Only file names go to the workers, which read the pixels themselves."""
    with connect():
        gpus, cores = (int(ray.cluster_resources().get(kind, 0)) for kind in ("GPU", "CPU"))
        if not cores:  # Ray would wait for ever
            raise CineloopError("The Ray cluster has no CPU core to work on. Add a node, or run this without Ray.")
        workers = min(len(chunks), cores, gpus * WORKERS_A_GPU or cores)
        say(f"Predicting in {workers} Ray worker(s), on {'GPUs' if gpus else 'CPU cores'}.")
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        work = ray.data.range(len(chunks), override_num_blocks=len(chunks)).materialize()
        results = work.map_batches(
            _Actor,
            fn_constructor_args=(ray.put((function, chunks)),),
            batch_size=None,
            # A cluster that is partly busy starts with the workers that fit.
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
            num_cpus=1,
            num_gpus=1 / WORKERS_A_GPU if gpus else 0,
        )
        try:
            for row in results.iter_rows():
                if isinstance(row["result"].value, CineloopError):
                    raise row["result"].value
                yield row["result"].value
        except ray.exceptions.RayError as error:
            raise CineloopError(f"A Ray worker failed: {error}\nRun this again, or run it without Ray.") from None


class _Actor:
    def __init__(self, shared: ray.ObjectRef) -> None:
        torch.set_num_threads(1)
        self._run, self._chunks = ray.get(shared)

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
