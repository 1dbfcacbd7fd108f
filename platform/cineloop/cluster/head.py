"""A Ray head on loopback, for `ray job submit`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ray._common.utils import reset_ray_address
from ray._private.utils import read_ray_address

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
            if read_ray_address() == f"{LOOPBACK}:{port}":  # or the user's next `ray.init()` would wait for it
                reset_ray_address()


def wait_for_jobs(port: int, running: Running) -> None:
    """The dashboard listens before the node has joined. `ray start` records its address once it has."""
    while read_ray_address() != f"{LOOPBACK}:{port}":
        running.check()
        time.sleep(0.2)
