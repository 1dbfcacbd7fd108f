"""The tracking store: the user's, or an embedded one in CINELOOP_HOME."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from shutil import disk_usage
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from filelock import FileLock

from cineloop.dataset.storage import sync
from cineloop.errors import CineloopError, InputError, disk_full, is_disk_full, without_secrets
from cineloop.home import ARTIFACTS, STORE, home
from cineloop.tracking.relocation import follow_home

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "cineloop"
UI_PORT = 5000
LITTLE_ROOM = 2**20  # bytes
NOT_FOUND, INVALID, ALREADY_THERE = "RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "RESOURCE_ALREADY_EXISTS"


class TrackingError(CineloopError):
    pass


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _embedded_uri()


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://"))


def is_embedded() -> bool:
    """Also when MLFLOW_TRACKING_URI names the home's own store, as it must for MLflow's commands."""
    uri = tracking_uri()
    return uri.startswith("sqlite:///") and Path(uri.removeprefix("sqlite:///")).resolve() == _embedded_file().resolve()


def has_store() -> bool:
    """Making the embedded one takes seconds, and it would then hold nothing."""
    return not is_embedded() or _embedded_file().exists()


@contextmanager
def tracking() -> Iterator["MlflowClient"]:
    """A client. Whatever MLflow raises inside becomes a TrackingError."""
    try:
        yield _client(tracking_uri())
    except Exception as error:
        if not type(error).__module__.startswith(("mlflow", "requests", "sqlalchemy", "sqlite", "alembic", "boto")):
            raise
        # With no room for its journal, SQLite says only "disk I/O error" or "unable to open database file".
        if not is_server() and (is_disk_full(error) or (is_embedded() and disk_usage(home()).free < LITTLE_ROOM)):
            raise disk_full(home() if is_embedded() else without_secrets(tracking_uri())) from None
        raise TrackingError(without_secrets(f"MLflow at {tracking_uri()} {_what_went_wrong(error)}")) from None


@contextmanager
def passing_over(*codes: str) -> Iterator[None]:
    """Like `suppress`, for MLflow's errors with these codes."""
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) not in codes:
            raise


def every_page(search: Callable[..., Any], *arguments: object) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def check_store() -> None:
    with tracking() as client:
        client.search_experiments(max_results=1)


def experiment_id(client: "MlflowClient") -> str:
    if experiment := client.get_experiment_by_name(EXPERIMENT):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id
    with passing_over(ALREADY_THERE):
        return create_experiment(client, EXPERIMENT)
    return experiment_id(client)


def create_experiment(client: "MlflowClient", name: str, **tags: str) -> str:
    # With no server to hold them, artifacts would go under the working directory.
    location = None if is_server() else home(ARTIFACTS).as_uri()
    return client.create_experiment(name, location, tags | {"mlflow.experimentKind": "custom_model_development"})


def ui_link(page: str) -> str:
    base = without_secrets(tracking_uri()).rstrip("/") if is_server() else f"http://127.0.0.1:{UI_PORT}"
    return f"{base}/#/{quote(page)}"


def _what_went_wrong(error: Exception) -> str:
    from mlflow.exceptions import MlflowException

    if isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
        return "refused this user.\nCheck MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and the user's rights."
    if is_disk_full(error):
        return "has a full disk.\nFree some space there."
    if is_embedded():
        return f"failed: {error}\nCheck that the file can be written. If it is damaged, restore it from a backup."
    return f"failed: {error}\nCheck MLFLOW_TRACKING_URI, and that the store is up."


def _embedded_file() -> Path:
    return home() / STORE


def _embedded_uri() -> str:
    return f"sqlite:///{_embedded_file()}"


@cache
def _client(uri: str) -> "MlflowClient":
    with FileLock(home("locks") / "mlflow.lock"):  # two processes that create a SQLite store at once break it for good
        if is_embedded() and not _embedded_file().exists():
            if "?" in uri or unquote(uri) != uri:  # SQLite would open another file
                raise InputError(f"MLflow cannot keep its store in {home()}. Choose a CINELOOP_HOME without ? or %.")
            # A kill halfway through would break it too, so it gets its name once it is whole.
            with TemporaryDirectory(dir=home(), prefix="new-store-") as folder:
                _opened(f"sqlite:///{folder}/mlflow.db")
                Path(folder, "mlflow.db").replace(_embedded_file())
            sync(_embedded_file())
        client = _opened(uri)
        if is_embedded():
            follow_home()
        return client


def _opened(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    client = MlflowClient(uri, uri)
    if not is_server():
        client.search_registered_models(max_results=1)
    return client
