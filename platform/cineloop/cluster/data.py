"""Ray Data pipelines. Their rows pass through this process, so they hold names and results, and never pixels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from logging import getLogger
from typing import Any

import pyarrow as pa
import ray.data

from cineloop.cluster.session import connect, quieten_ray
from cineloop.console import say
from cineloop.errors import CineloopError

RETRIES = 3  # by default Ray Data tries for ever, and a file may crash each worker that opens it
ACTORS_A_GPU = 4  # one core decodes too slowly to fill a GPU

log = getLogger(__name__)

Transform = Callable[[pa.Table], pa.Table]


def map_blocks(transform: Transform, blocks: Sequence[pa.Table]) -> Iterator[pa.Table]:
    """One task a block, in any order."""
    with _cluster() as (cores, _):
        say(f"Ray Data works in {min(cores, len(blocks))} Ray worker(s), on CPU cores.")
        each: dict[str, Any] = {"batch_size": None, "num_cpus": 1, "max_retries": RETRIES}
        yield from _results(ray.data.from_arrow(list(blocks)).map_batches(transform, batch_format="pyarrow", **each))


class ModelActor:
    def __init__(self, model: Transform) -> None:
        self._model = model

    def __call__(self, batch: pa.Table) -> pa.Table:
        return self._model(batch)


def map_in_actors(model: Transform, rows: pa.Table) -> Iterator[pa.Table]:
    """A row at a time, in any order. Each actor of the pool loads the model once, and has a GPU if there are any."""
    with _cluster() as (cores, gpus):
        actors = min(len(rows), cores, gpus * ACTORS_A_GPU or cores)
        say(f"Ray Data works in {actors} Ray worker(s), on {'GPUs' if gpus else 'CPU cores'}.")
        dataset = ray.data.from_items(rows.to_pylist(), override_num_blocks=len(rows)).map_batches(
            ModelActor,
            fn_constructor_args=(model,),
            # It starts with those actors that other jobs leave room for.
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=actors, max_size=actors),
            batch_size=1,
            batch_format="pyarrow",
            num_cpus=1,
            num_gpus=1 / ACTORS_A_GPU if gpus else 0,
            max_task_retries=RETRIES,
        )
        yield from _results(dataset)


@contextmanager
def _cluster() -> Iterator[tuple[int, int]]:
    """Its cores and GPUs."""
    with connect():
        quieten_ray()
        cores, gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
        if not cores:  # Ray would wait for ever
            raise CineloopError("The Ray cluster has no CPU core to work on. Add a node, or run this without Ray.")
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.raise_original_map_exception = True
        # Until Ray 2.64, these arguments are the only way to limit retries.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        yield cores, gpus


def _results(dataset: ray.data.Dataset) -> Iterator[pa.Table]:
    try:
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), CineloopError):
            cause.__notes__ = []  # Ray's advice on its own settings
            raise cause from None
        raise CineloopError(f"A Ray worker failed: {error}\nRun this again.") from None
    log.debug("%s", dataset.stats())
