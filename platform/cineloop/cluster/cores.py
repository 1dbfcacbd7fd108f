"""Work on this machine's cores, without Ray. Threads would not do: decoding mostly holds Python's lock."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import TypeVar

import torch

from cineloop.errors import CineloopError

SECONDS_TO_START = 6
MOST_PROCESSES = 8  # each holds PyTorch, the model and a clip

Work = TypeVar("Work")
Done = TypeVar("Done")


def map_on_cores(build: Callable[[], Callable[[Work], Done]], chunks: Sequence[Work]) -> Iterator[Done]:
    """In any order: here while the work is small, and in more processes once it repays their start."""
    run, began = build(), 0.0
    for done, chunk in enumerate(chunks):
        if done == 1:  # the first chunk's time is mostly imports
            began = time.monotonic()
        elif done > 1:
            left = len(chunks) - done
            processes = min(torch.get_num_threads(), MOST_PROCESSES, left)
            if (time.monotonic() - began) / (done - 1) * left * (1 - 1 / processes) > SECONDS_TO_START:
                yield from _in_processes(build, chunks[done:], processes)
                return
        yield run(chunk)


def _in_processes(build: Callable[[], Callable[[Work], Done]], chunks: Sequence[Work], count: int) -> Iterator[Done]:
    from joblib import Parallel, delayed  # unlike multiprocessing, it does not run the user's script again

    parallel = Parallel(count, return_as="generator_unordered", max_nbytes=None)
    try:
        yield from parallel(delayed(_run)(build, chunk) for chunk in chunks)
    except BrokenExecutor:
        raise CineloopError(
            "A worker process died, perhaps for lack of memory. Run this again with fewer: OMP_NUM_THREADS=2."
        ) from None


def _run(build: Callable[[], Callable[[Work], Done]], chunk: Work) -> Done:
    return build()(chunk)
