"""A second process that deals with MLflow, so that its seconds of importing pass while this one imports PyTorch.

A `@delegated` function runs there while `clerk()` is open, and in the caller's process at any other time. It takes
and returns plain values, and its module imports MLflow only inside functions.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial, wraps
from importlib import import_module
from operator import call
from typing import Any, ParamSpec, TypeVar

from cineloop.helper import Helper
from cineloop.start_up import importing

P = ParamSpec("P")
T = TypeVar("T")

_open: list[Callable[[Callable[[], Any]], Any]] = []


@contextmanager
def clerk() -> Iterator[None]:
    """The environment must stay as it is meanwhile: the clerk keeps the one that it started with."""
    if "mlflow" in sys.modules:
        yield
        return
    helper = Helper({}, "It dealt with MLflow.")
    # In a thread, so that Ctrl-C cannot come between a question and its answer.
    with suppress(BrokenPipeError), helper.process, ThreadPoolExecutor(1) as line:
        for question in (call, _get_ready):
            line.submit(helper.ask, question)
        _open.append(lambda errand: line.submit(helper.ask, errand).result())
        try:
            yield
        finally:
            _open.pop()
            helper.process.kill()


def delegated(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def wherever(*arguments: P.args, **options: P.kwargs) -> T:
        return _open[-1](partial(wherever, *arguments, **options)) if _open else function(*arguments, **options)

    return wherever


def _get_ready() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it outlives a stopped job's signal, to record how the run ended
    with importing():
        import_module("cineloop.tracking.store").warm_up()
