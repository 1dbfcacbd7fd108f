"""`cineloop up`."""

import time
from contextlib import suppress
from pathlib import Path

from cineloop.cluster.head import local_head, wait_for_jobs
from cineloop.cluster.servers import LOOPBACK, Server, serving
from cineloop.cluster.study import DASHBOARD_PORT, dashboard
from cineloop.console import say
from cineloop.errors import InputError
from cineloop.tracking.store import UI_PORT, experiment_id, is_server, tracking, tracking_uri, ui_link
from cineloop.workflows.result import Result

MAIN_JOB, RAY_DASHBOARD_PORT = "jobs/fixmatch.py", 8265


class Served(Result, frozen=True):
    addresses: dict[str, str]

    def summary(self) -> str:
        return "Stopped."


def up(
    *,
    mlflow_port: int = UI_PORT,
    optuna_port: int = DASHBOARD_PORT,
    ray_port: int = 6379,
    ray_dashboard_port: int = RAY_DASHBOARD_PORT,
) -> Served:
    """Serve a Ray head and the dashboards on loopback, until Ctrl-C. Jobs are found from the folder that it runs in.

    Args:
        mlflow_port: Of the MLflow UI, which is not started if MLFLOW_TRACKING_URI names a server.
        optuna_port: Of the Optuna dashboard, which shows sweeps.
        ray_port: Of the Ray head.
        ray_dashboard_port: Of Ray's dashboard, which takes `ray job submit`.
    """
    ports = (mlflow_port, optuna_port, ray_port, ray_dashboard_port)
    if len({port for port in ports if 0 < port < 2**16}) < len(ports):
        raise InputError(f"The ports are {', '.join(map(str, ports))}. Give four different ones, from 1 to 65535.")
    with tracking() as client:  # the store is made once, here, before anything races to
        runs_page = f"experiments/{experiment_id(client)}/runs"
    with local_head(ray_port, ray_dashboard_port) as head:
        servers = [head, optuna := dashboard(optuna_port)]
        addresses = {"MLflow": ui_link(runs_page), "Optuna": optuna.address, "Ray": head.address}
        if not is_server():
            servers.append(_mlflow_ui(mlflow_port))
            addresses["MLflow"] = f"{servers[-1].address}/#/{runs_page}"
        say("Starting...")
        with serving(servers) as running:
            wait_for_jobs(ray_port, running)
            for name, address in addresses.items():
                say(f"{name:<8}{address}")
            say("Ray's page asks for the token that `ray get-auth-token` prints.")
            job = MAIN_JOB if Path(MAIN_JOB).exists() else "-- cineloop train fixmatch --data /PATH/TO/DATASET"
            address = f"--address {head.address} " * (ray_dashboard_port != RAY_DASHBOARD_PORT)
            say(f"Ready. In another terminal: ray job submit {address}{job}\nCtrl-C stops everything.")
            with suppress(KeyboardInterrupt):
                while True:
                    running.check()
                    time.sleep(1)
    return Served(addresses=addresses)


def _mlflow_ui(port: int) -> Server:
    """With one worker and no job runner it starts several times sooner, in a fraction of the memory."""
    command = ["mlflow", "server", "--host", LOOPBACK, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    variables = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Server("MLflow", command, port, variables)
