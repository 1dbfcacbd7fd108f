"""A connection to Ray: the user's cluster, or a private one that contacts nothing and ends with the command."""

import logging
import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import psutil
import ray

from cineloop.cluster import cluster_is_configured
from cineloop.cluster.servers import LOOPBACK, end_processes, free_port
from cineloop.console import VERBOSE_VARIABLE, is_verbose
from cineloop.errors import CineloopError
from cineloop.home import home

QUIET_LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune")


@contextmanager
def connect(dashboard: bool = False) -> Iterator[None]:
    """Re-entrant, and leaves a connection of the caller's own as it is.

    Ray Train needs a private Ray's `dashboard`: it frees a dead run's workers through it, and else stalls for 12 s.
    """
    if ray.is_initialized():
        yield
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    with _joined() if cluster_is_configured() else _private(dashboard):
        if callable(on_terminate) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # under Ray's own, a stopped job would not say how to resume
        quieten_ray()
        yield


def quieten_ray() -> None:
    """Again after importing one of Ray's libraries, which sets up its own logger."""
    for name in QUIET_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO if is_verbose() else logging.CRITICAL)


def _logging() -> dict[str, Any]:
    if is_verbose():
        return {"runtime_env": {"env_vars": {VERBOSE_VARIABLE: "1"}}}
    return {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def _joined() -> Iterator[None]:
    try:
        ray.init(**_logging())
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise CineloopError(
            f"Cannot reach Ray at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error}\n"
            "Start it with `cineloop up`, or unset RAY_ADDRESS to run on this machine."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private(dashboard: bool) -> Iterator[None]:
    earlier = set(psutil.Process().children(recursive=True))
    with head_environment() as variables:
        try:
            _start(variables, dashboard)
            yield
        finally:
            started = [process for process in psutil.Process().children(recursive=True) if process not in earlier]
            ray.shutdown()
            end_processes(started)


def _start(variables: dict[str, str], dashboard: bool) -> None:
    try:
        with patch.dict(os.environ, variables):
            where: dict[str, Any] = {"dashboard_host": LOOPBACK, "dashboard_port": free_port()}
            ray.init("local", include_dashboard=dashboard, **where, **_logging())
    except Exception as error:  # Ray raises no narrower kind when its start times out
        raise CineloopError(f"Ray did not start: {error}\nIf the machine is busy, run this again.") from None


@contextmanager
def head_environment() -> Iterator[dict[str, str]]:
    """Variables for a head of our own.

    A head probes the clouds' metadata addresses unless its HOME holds `ray_bootstrap_config.yaml`. So it gets a
    passing home, with links to all that is in the user's, where its workers still find `~/.aws` and the like.
    """
    token = {} if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ) else _users_token()
    with TemporaryDirectory(prefix="cineloop-head-") as head_home:
        Path(head_home, "ray_bootstrap_config.yaml").write_text("{}\n")
        for entry in Path.home().iterdir():
            if entry.name != "ray_bootstrap_config.yaml":
                Path(head_home, entry.name).symlink_to(entry)
        yield {"HOME": head_home, "CINELOOP_HOME": str(home()), **token}


def _users_token() -> dict[str, str]:
    """The file where the user's own `ray job submit` looks for the token, made if it is missing."""
    path = Path.home() / ".ray" / "auth_token"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(path)}
