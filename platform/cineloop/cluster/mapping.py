"""One function over many chunks: in this process while the work is small, and on Ray Data once that pays."""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

from cineloop.console import say
from cineloop.errors import CineloopError

TRIAL_SECONDS = 1.0
TASKS_A_WORKER, MOST_CHUNKS_A_TASK = 8, 3
WORKERS_A_GPU = 4  # one core decodes too slowly to fill a GPU

Work = TypeVar("Work")
Done = TypeVar("Done")
Mapper = Callable[[Callable[[Work], Done], Sequence[Work]], Iterator[Done]]


def map_here_at_first(
    function: Callable[[Work], Done], chunks: Sequence[Work], others: Mapper[Work, Done], seconds_to_start: float
) -> Iterator[Done]:
    """Hands the rest to `others` once that repays their start. A busy machine does not inflate the CPU time used."""
    began = time.process_time()
    for done, chunk in enumerate(chunks, 1):
        yield function(chunk)
        spent = time.process_time() - began
        # Chunks weigh about the same, so a few time them all.
        if spent > TRIAL_SECONDS and spent / done * (len(chunks) - done - 1) >= seconds_to_start:
            yield from others(function, chunks[done:])
            return


def map_on_ray(function: Callable[[Work], Done], chunks: Sequence[Work], use_gpus: bool = False) -> Iterator[Done]:
    """In any order. Chunks and results pass through this process, so they should hold names and not pixels."""
    import ray.data  # first, since it sets up the loggers that `connect` quietens

    from cineloop.cluster.session import connect

    with connect():
        gpus, cores = (int(ray.cluster_resources().get(kind, 0)) for kind in ("GPU", "CPU"))
        if not cores:  # Ray would wait for ever
            raise CineloopError("The Ray cluster has no CPU core to work on. Add a node, or run this without Ray.")
        gpus *= use_gpus
        workers = min(len(chunks), cores, gpus * WORKERS_A_GPU or cores)
        say(f"Going on in {workers} Ray worker(s), on {'GPUs' if gpus else 'CPU cores'}.")
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        # Between tasks a core waits, so a long job gives each task several chunks.
        tasks = max(min(len(chunks), TASKS_A_WORKER * workers), len(chunks) // MOST_CHUNKS_A_TASK)
        work = ray.data.from_items([{"chunk": pickle.dumps(chunk)} for chunk in chunks], override_num_blocks=tasks)
        each: dict[str, Any] = {"num_gpus": 1 / WORKERS_A_GPU if gpus else 0, "num_cpus": 1, "batch_size": None}
        try:
            for row in work.map_batches(partial(_task, ray.put(function)), **each).iter_rows():
                if isinstance(results := pickle.loads(row["results"]), CineloopError):
                    raise results
                yield from results
        except ray.exceptions.RayError as error:
            raise CineloopError(f"A Ray worker failed: {error}\nRun this again.") from None


def _task(shared: Any, batch: dict[str, Any]) -> dict[str, list[bytes]]:
    """An error of ours comes back as a result, since Ray would bury its message in a traceback."""
    results: list[Any] | CineloopError
    try:
        results = [_fetched(shared)(pickle.loads(chunk)) for chunk in batch["chunk"]]
    except CineloopError as error:
        results = error
    return {"results": [pickle.dumps(results)]}


@lru_cache(1)
def _fetched(shared: Any) -> Callable[[Any], Any]:
    """Once a worker, since the function may hold a model."""
    import ray

    return ray.get(shared)
