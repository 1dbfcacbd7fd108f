"""Messages and progress, on standard error. A module logs details with `logging.getLogger(__name__).debug`."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 15
VERBOSE_VARIABLE = "CINELOOP_VERBOSE"

# Without markup, a user's "[a]" or ":b:" in a file name is printed as typed.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
logger = logging.getLogger("cineloop")
say: Callable[[str], None] = logger.info


class _ConsoleHandler(logging.Handler):
    """Through rich, so that a line does not break a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        source = f"{time.strftime('%H:%M:%S')} {record.name}: " if record.levelno < logging.INFO else ""
        console.print(source + self.format(record))


def be_verbose() -> None:
    """In this process and those that it starts."""
    os.environ[VERBOSE_VARIABLE] = "1"
    logger.setLevel(logging.DEBUG)


def is_verbose() -> bool:
    return os.environ.get(VERBOSE_VARIABLE) == "1"


logger.addHandler(_ConsoleHandler())
logger.propagate = False
if not logger.level:
    logger.setLevel(logging.DEBUG if is_verbose() else logging.INFO)


class ShowProgress(Protocol):
    def __call__(self, done: int, note: str = "") -> None: ...


@contextmanager
def progress(title: str, total: int) -> Iterator[ShowProgress]:
    """A bar on a terminal, and a line now and then in a log, such as a Ray job's."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, note="")
    logged_at = time.monotonic()

    def show(done: int, note: str = "") -> None:
        nonlocal logged_at
        bar.update(task, completed=done, note=note)
        if not console.is_terminal and time.monotonic() - logged_at > LOG_EVERY_SECONDS:
            logged_at = time.monotonic()
            say(f"{title} {done:,}/{total:,} {note}".rstrip())

    with bar:
        yield show
