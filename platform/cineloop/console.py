"""Messages and progress, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 15

# Without markup, a user's "[a]" or ":b:" in a file name is printed as typed.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
say: Callable[[str], None] = console.print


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
