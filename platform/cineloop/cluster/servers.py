"""Servers on loopback that end, with all that they started, when their command does."""

import os
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from cineloop.errors import CineloopError
from cineloop.home import home

LOOPBACK = "127.0.0.1"
SECONDS_TO_START, SECONDS_TO_END = 180, 5


@dataclass(frozen=True)
class Server:
    name: str
    command: Sequence[str]  # starts with a program of this Python environment
    port: int
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def log(self) -> Path:
        return home("logs") / f"{self.command[0]}.log"


@dataclass(frozen=True)
class Running:
    processes: list[tuple[Server, psutil.Popen]]

    def check(self) -> None:
        for server, process in self.processes:
            if process.poll() is not None:
                last_lines = "\n".join(server.log.read_text(errors="replace").strip().splitlines()[-3:])
                raise CineloopError(f"{server.name} has stopped. The end of {server.log}:\n{last_lines}")


@contextmanager
def serving(servers: Sequence[Server]) -> Iterator[Running]:
    """Enters once all of them listen."""
    for server in servers:
        require_free(server.port, server.name)
    running = Running([])
    try:
        for server in servers:
            running.processes.append((server, _start(server)))
        give_up = time.monotonic() + SECONDS_TO_START
        while waiting := [server for server in servers if not is_listening(server.port)]:
            running.check()
            if time.monotonic() > give_up:
                raise CineloopError(f"{waiting[0].name} did not start in {SECONDS_TO_START} s. See {waiting[0].log}.")
            time.sleep(0.2)
        yield running
    finally:
        _stop([process for _, process in running.processes])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def require_free(port: int, name: str) -> None:
    if is_listening(port):
        raise CineloopError(
            f"Port {port}, which {name} needs, is in use. Is `cineloop up` running already? "
            "If not, `cineloop up --help` shows how to choose other ports."
        )


def end_processes(processes: Sequence[psutil.Process], grace_seconds: float = 0.5) -> None:
    _, alive = psutil.wait_procs(processes, timeout=grace_seconds)
    for process in alive:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(alive, timeout=2)


def _start(server: Server) -> psutil.Popen:
    # A job's `#!/usr/bin/env python` is looked up on the head's PATH, and the user may not have activated ours.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    with server.log.open("wb") as log:
        return psutil.Popen(
            server.command,
            env=os.environ | server.variables | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches only us, so that we still find their children
        )


def _stop(parents: Sequence[psutil.Process]) -> None:
    family: list[psutil.Process] = []
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            family += [parent, *parent.children(recursive=True)]
            parent.terminate()
    psutil.wait_procs(parents, timeout=SECONDS_TO_END)
    end_processes(family)
