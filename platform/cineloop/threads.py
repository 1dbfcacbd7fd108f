"""One video's work on several cores. OpenCV, NumPy and FFmpeg let go of Python's lock while they work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cineloop.cores import core_count

MOST_THREADS = 8  # more would wait for the lock between their calls

Work = TypeVar("Work")
Done = TypeVar("Done")


def thread_count() -> int:
    return min(core_count(), MOST_THREADS)


def map_in_threads(function: Callable[[Work], Done], items: Sequence[Work]) -> list[Done]:
    """In order. Each thread takes every nth item."""
    count = min(thread_count(), len(items))
    if count < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(count) as pool:
        parts = list(pool.map(lambda first: list(map(function, items[first::count])), range(count)))
    return [parts[index % count][index // count] for index in range(len(items))]
