"""A second process that deals with MLflow, so that its seconds of importing pass while this one imports PyTorch.

A `@delegated` function runs there while `clerk()` is open, and in the caller's process at any other time. It takes
and returns plain values, and its module imports MLflow only inside functions.
"""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

from cineloop.errors import CineloopError
from cineloop.start_up import importing

PROGRAM = f"from {__name__} import serve; serve()"

P = ParamSpec("P")
T = TypeVar("T")


class _Clerk:
    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([sys.executable, "-Pc", PROGRAM], stdin=pipe, stdout=pipe, process_group=0)
        self._line = ThreadPoolExecutor(1)  # Ctrl-C cannot then come between a question and its answer

    def call(self, *question: Any) -> Any:
        answer, error = self._line.submit(self._exchange, pickle.dumps(question)).result()
        if error:
            raise error
        return answer

    def _exchange(self, question: bytes) -> tuple[Any, Exception | None]:
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        try:
            self._process.stdin.write(question)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            return None, CineloopError("The process that talks to MLflow has died, perhaps for lack of memory.")

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
            self._line.shutdown()


_open: list[_Clerk] = []


@contextmanager
def clerk() -> Iterator[None]:
    """The environment must stay as it is meanwhile: the clerk keeps the one that it started with."""
    if "mlflow" in sys.modules:
        yield
        return
    _open.append(_Clerk())
    try:
        yield
    finally:
        _open.pop().close()


def delegated(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def wherever(*arguments: P.args, **options: P.kwargs) -> T:
        return _open[-1].call(wherever, arguments, options) if _open else function(*arguments, **options)

    return wherever


def serve() -> None:
    """Until its input ends. It outlives the signal that stops a job, to record how the run ended."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not spoil an answer
    with importing():
        import_module("cineloop.tracking.store").warm_up()
    with suppress(EOFError, BrokenPipeError), answers:
        while True:
            answers.write(pickle.dumps(_answer(*pickle.load(sys.stdin.buffer))))
            answers.flush()


def _answer(function: Callable[..., Any], arguments: tuple, options: dict) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments, **options), None
    except (CineloopError, OSError) as error:
        return None, error
    except Exception:
        return None, RuntimeError(f"In the process that talks to MLflow:\n{traceback.format_exc()}")
