"""Running the installed programs as a user would."""

import json
import socket
import subprocess
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from cineloop.cli import main

SCRIPTS = Path(sysconfig.get_path("scripts"))
CHECKOUT = Path(__file__).resolve().parents[1]


def cineloop_json(*words, **options):
    done = subprocess.run([SCRIPTS / "cineloop", *map(str, words), "--json"], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def as_a_guest():
    """Lets `main` run in pytest's process, whose signals it must leave alone."""
    with mock.patch("signal.signal"):
        yield


def run_here(capsys, *words):
    """The program in this process: its exit status, standard output and standard error."""
    with as_a_guest(), pytest.raises(SystemExit) as stopped:
        main([str(word) for word in words])
    return stopped.value.code, *capsys.readouterr()


def wait_until(condition, seconds=240):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
