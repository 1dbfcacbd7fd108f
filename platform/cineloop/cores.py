"""Work on all of this machine's cores. Threads would not do: decoding mostly holds Python's lock.

A process pool would make a small job wait while its workers import, and leaves them behind when it is killed. Here the
caller starts on the work at once, and helper processes join in when they are ready and end when their input closes.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import TypeVar

from cineloop.helper import Helper

SECONDS_ALONE = 0.3
MOST_PROCESSES = 32
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "POLARS_MAX_THREADS"), "1"
)

Work = TypeVar("Work")
Done = TypeVar("Done")


def core_count() -> int:
    """The cores that this process may use, within a container's quota, or OMP_NUM_THREADS if that is fewer."""
    import cv2

    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cv2.getNumberOfCPUs(), int(limit) if limit.isdecimal() else sys.maxsize))


def map_on_cores(
    function: Callable[[Work], Done], chunks: Sequence[Work], most: int = MOST_PROCESSES
) -> Iterator[Done]:
    """`map(function, chunks)` in up to `most` processes. Helpers import `function`, so it cannot be a local one."""
    turns = iter(range(len(chunks)))  # whoever is free takes the next
    answers: SimpleQueue[tuple[int, Done] | BaseException] = SimpleQueue()

    def feed(helper: Helper) -> None:
        try:
            helper.ask(function)
            for turn in turns:
                answers.put((turn, helper.ask(chunks[turn])))
        except BaseException as error:
            answers.put(error)

    done: dict[int, Done] = {}
    with _helpers(min(core_count(), most, len(chunks)) - 1, feed):
        for wanted in range(len(chunks)):
            while wanted not in done:
                if answers.empty() and (turn := next(turns, None)) is not None:
                    done[turn] = function(chunks[turn])
                elif isinstance(answer := answers.get(), BaseException):
                    raise answer
                else:
                    done.update([answer])
            yield done.pop(wanted)


@contextmanager
def _helpers(count: int, feed: Callable[[Helper], None]) -> Iterator[None]:
    """If the block lasts, start that many processes, each fed by a thread."""
    started: list[tuple[Helper, threading.Thread]] = []
    over = threading.Event()

    def start() -> None:
        over.wait(SECONDS_ALONE)
        while len(started) < count and not over.is_set():
            helper = Helper(ONE_THREAD, "Run this again with fewer: OMP_NUM_THREADS=2.")
            started.append((helper, thread := threading.Thread(target=feed, args=[helper], daemon=True)))
            thread.start()

    starter = threading.Thread(target=start, daemon=True)
    starter.start()
    try:
        yield
    finally:
        over.set()
        starter.join()
        for helper, _ in started:
            helper.process.terminate()
        for helper, thread in started:
            with suppress(BrokenPipeError), helper.process:
                thread.join()
