"""Work on all of this machine's cores, in processes or in threads."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

from cineloop.errors import CineloopError

MOST_PROCESSES = 32
MOST_THREADS = 8  # more would wait for Python's lock between their calls
SECONDS_TO_CLEAN_UP = 2
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "POLARS_MAX_THREADS")

Item = TypeVar("Item")
Result = TypeVar("Result")

_function: Callable[[Any], Any]  # in a worker process


def core_count() -> int:
    """The cores that this process may use, within a container's quota, or OMP_NUM_THREADS if that is fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(_usable_cores(), int(limit) if limit.isdecimal() else sys.maxsize))


@cache
def _usable_cores() -> int:
    import joblib

    return joblib.cpu_count()


def thread_count() -> int:
    return min(core_count(), MOST_THREADS)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For OpenCV, NumPy and FFmpeg, which let go of Python's lock while they work."""
    if thread_count() == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))


def map_in_processes(
    function: Callable[[Item], Result], items: Sequence[Item], most: int = MOST_PROCESSES
) -> Iterator[Result]:
    """`map(function, items)` in up to `most` processes. As in joblib, a pool of one is the caller itself.

    joblib's executor, unlike the standard library's, does not run the user's script again in each worker.
    """
    count = min(core_count(), most, MOST_PROCESSES, len(items))
    if count < 2:
        yield from map(function, items)
        return
    from joblib.externals.loky import ProcessPoolExecutor

    theirs, ours = Pipe(duplex=False)
    limits = dict.fromkeys(THREAD_LIMITS, str(core_count() // count))
    with ProcessPoolExecutor(count, initializer=_start, initargs=(function, theirs), env=limits) as pool, theirs, ours:
        try:
            futures = deque(pool.submit(_call, item) for item in items)
            while futures:
                yield futures.popleft().result()
        except BrokenExecutor:
            raise CineloopError(
                "A worker process died, perhaps for lack of memory. Run this again with fewer: OMP_NUM_THREADS=2."
            ) from None
        pool.shutdown()


def _start(function: Callable[[Any], Any], caller: Connection) -> None:
    global _function
    _function = function
    os.dup2(2, 1)  # what a library prints must not spoil --json
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to answer
    threading.Thread(target=_end_with, args=[caller], daemon=True).start()


def _end_with(caller: Connection) -> None:
    """The pipe closes when the caller gives up or is killed."""
    wait([caller])
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_CLEAN_UP)
    os._exit(1)


def _call(item: Any) -> Any:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts and copies of files are removed
    try:
        return _function(item)
    except KeyboardInterrupt:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
