"""The tracking store: the user's, or an embedded one in CINELOOP_HOME."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from cineloop.errors import CineloopError, without_secrets
from cineloop.home import home

EXPERIMENT = "cineloop"
UI_PORT = 5000
NOT_FOUND = "RESOURCE_DOES_NOT_EXIST"
ALREADY_THERE = "RESOURCE_ALREADY_EXISTS"


class TrackingError(CineloopError):
    pass


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://"))


@contextmanager
def tracking() -> Iterator[MlflowClient]:
    """A client. Whatever MLflow raises inside becomes a TrackingError."""
    try:
        yield _client(tracking_uri())
    except Exception as error:
        if not type(error).__module__.startswith(("mlflow", "requests", "sqlalchemy", "boto")):
            raise
        raise TrackingError(without_secrets(f"MLflow at {tracking_uri()} {_what_went_wrong(error)}")) from None


def _what_went_wrong(error: Exception) -> str:
    if isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
        return "refused this user.\nCheck MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and the user's rights."
    return f"failed: {error}\nCheck MLFLOW_TRACKING_URI, and that the store is up."


@cache
def _client(uri: str) -> MlflowClient:
    with FileLock(home("locks") / "mlflow.lock"):  # two processes that create a SQLite store at once break it for good
        client = MlflowClient(uri, uri)
        if not is_server():
            client.search_registered_models(max_results=1)
        return client


def experiment_id(client: MlflowClient) -> str:
    if experiment := client.get_experiment_by_name(EXPERIMENT):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id
    try:
        # With no server to hold them, artifacts would go under the working directory.
        location = None if is_server() else home("artifacts").as_uri()
        return client.create_experiment(EXPERIMENT, location, {"mlflow.experimentKind": "custom_model_development"})
    except MlflowException as error:
        if error.error_code != ALREADY_THERE:
            raise
        return experiment_id(client)


def ui_link(page: str) -> str:
    base = without_secrets(tracking_uri()).rstrip("/") if is_server() else f"http://127.0.0.1:{UI_PORT}"
    return f"{base}/#/{page}"
