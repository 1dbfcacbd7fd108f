"""Another Python process that answers questions. It runs none of the user's script, and ends when its input closes."""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from cineloop.errors import CineloopError
from cineloop.start_up import importing


class Helper:
    """The first question is a function, which it imports. Each later one is an argument for that function."""

    def __init__(self, variables: Mapping[str, str], advice: str) -> None:
        """`advice` is for the user, should the process die."""
        self._advice = advice
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # Ctrl-C is for the caller to answer
        )

    def ask(self, question: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        try:
            _send(self.process.stdin, question)
            answer, error = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise CineloopError(f"A worker process died, perhaps for lack of memory. {self._advice}") from None
        if error:
            raise error
        return answer


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not spoil the answers
    with suppress(EOFError, BrokenPipeError):
        with importing():
            function = pickle.load(sys.stdin.buffer)
        _send(answers, (None, None))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # from here on there may be files to clean up
        while True:
            question = pickle.load(sys.stdin.buffer)
            answer: tuple[Any, Exception | None]
            try:
                answer = function(question), None
            except Exception as error:
                if not isinstance(error, CineloopError):
                    error.add_note(traceback.format_exc())
                answer = None, error
            _send(answers, answer)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os._exit(0)  # the caller is waiting, and unloading the libraries takes long
