"""A Ray head on loopback, for `ray job submit`."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cineloop.cluster.servers import LOOPBACK, Running, Server, require_free
from cineloop.cluster.session import head_environment


@contextmanager
def local_head(port: int, dashboard_port: int) -> Iterator[Server]:
    require_free(port, "Ray")
    command = ["ray", "start", "--head", "--block", f"--port={port}", f"--dashboard-port={dashboard_port}"]
    command += [f"--node-ip-address={LOOPBACK}", f"--dashboard-host={LOOPBACK}", "--disable-usage-stats"]
    with head_environment() as variables:
        try:
            yield Server("Ray", command, dashboard_port, variables | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
        finally:
            if _is_recorded(port):  # or the user's next `ray.init()` would wait for it
                _address_file().unlink(missing_ok=True)


def wait_for_jobs(port: int, running: Running) -> None:
    """The dashboard listens before the node has joined. `ray start` records its address once it has."""
    while not _is_recorded(port):
        running.check()
        time.sleep(0.2)


def _is_recorded(port: int) -> bool:
    with suppress(FileNotFoundError):
        return _address_file().read_text().strip() == f"{LOOPBACK}:{port}"
    return False


def _address_file() -> Path:
    folder = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    return Path(folder, "ray", "ray_current_cluster")
