"""Registered models. A version's folder is a cineloop model and an MLflow model at once."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from cineloop.analysis.intervals import Estimate
from cineloop.errors import InputError, without_secrets
from cineloop.inference.model import CARD, DESCRIPTION, KINDS, SEEN, WEIGHTS, Model, read_model
from cineloop.tracking.store import ALREADY_THERE, NOT_FOUND, tracking, tracking_uri

NAME = r"\w[\w .-]{0,99}"
URI = re.compile(rf"models:/(?P<name>{NAME})(?:/(?P<version>\d{{1,9}}|latest)|@(?P<alias>[\w-]+))")
LONGEST_DESCRIPTION = 5000  # MLflow's limit


class Version(BaseModel, frozen=True):
    """`metrics` are from the validation split of the data that it trained on."""

    name: str
    version: int
    model: str
    run_id: str | None
    created: datetime
    recipe: str
    synthetic: bool
    metrics: dict[str, Estimate]

    @classmethod
    def of(cls, found: ModelVersion) -> Self:
        return cls(
            name=found.name,
            version=int(found.version),
            model=uri_of(found),
            run_id=found.run_id,
            created=datetime.fromtimestamp(found.creation_timestamp // 1000, UTC),
            recipe=found.tags.get("recipe", ""),
            synthetic=found.tags.get("synthetic") == "true",
            metrics=json.loads(found.tags.get("validation", "{}")),
        )


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError(f"{name!r} cannot name a model. Use up to 100 letters, digits, spaces and . _ -")


def uri_of(found: ModelVersion) -> str:
    return f"models:/{found.name}/{found.version}"


def register(model: Model, name: str, run_id: str, card: str, metrics: Mapping[str, Estimate]) -> str:
    """Returns the version's URI. A run registers once, however often it is resumed."""
    from cineloop.tracking.served import save_servable

    with tracking() as client, TemporaryDirectory() as folder:
        if earlier := client.search_model_versions(f"run_id = '{run_id}'"):
            return uri_of(earlier[0])
        save_servable(model, Path(folder))
        Path(folder, CARD).write_text(card, encoding="utf-8")
        client.log_artifacts(run_id, folder, "model")
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != ALREADY_THERE:
                raise
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        tags = {
            "kind": model.kind,
            "recipe": model.origin.recipe,
            "synthetic": str(model.origin.synthetic).lower(),
            "validation": json.dumps({metric: asdict(estimate) for metric, estimate in metrics.items()}),
        }
        return uri_of(client.create_model_version(name, source, run_id, tags, description=card[:LONGEST_DESCRIPTION]))


def find_version(client: MlflowClient, uri: str) -> ModelVersion:
    parts = URI.fullmatch(uri)
    if not parts:
        raise InputError(f"{uri} is not a registered model. Write models:/NAME/VERSION or models:/NAME@ALIAS.")
    name = parts["name"]
    try:
        if parts["alias"]:
            return client.get_model_version_by_alias(name, parts["alias"])
        if parts["version"] != "latest":
            return client.get_model_version(name, parts["version"])
        if found := client.search_model_versions(f"name = '{name}'", 1, ["version_number DESC"]):
            return found[0]
    except MlflowException as error:
        if error.get_http_status_code() not in (400, 404):
            raise
    raise not_registered(uri)


def not_registered(name: str) -> InputError:
    return InputError(f"{without_secrets(tracking_uri())} has no model {name}. `cineloop models` lists those it has.")


def pin(uri: str) -> Version:
    """The version that an alias or `latest` stands for now."""
    with tracking() as client:
        return Version.of(find_version(client, uri))


def names() -> list[str]:
    """Of our models alone: a shared registry may hold other tools'."""
    with tracking() as client:
        found = _every_page(client.search_model_versions)
        return sorted({each.name for each in found if _is_ours(each)})


def versions(name: str) -> list[Version]:
    with tracking() as client:
        found = _every_page(client.search_model_versions, f"name = '{name}'")
        return sorted(map(Version.of, found), key=lambda each: each.version)


def fetch_model(uri: str) -> Model:
    with TemporaryDirectory() as folder:
        with tracking() as client:
            found = find_version(client, uri)
            if not _is_ours(found):
                raise InputError(f"{uri} was not registered by cineloop. `cineloop models` lists those that were.")
            for name in (DESCRIPTION, WEIGHTS, SEEN):
                _download(client, found, name, Path(folder))
        return read_model(Path(folder))


def fetch_folder(uri: str, into: Path) -> Path:
    """The version's whole folder, somewhere under `into`."""
    with tracking() as client:
        return _download(client, find_version(client, uri), "", into)


def _is_ours(found: ModelVersion) -> bool:
    return found.tags.get("kind") in KINDS and bool(re.fullmatch(NAME, found.name))


def _download(client: MlflowClient, found: ModelVersion, name: str, into: Path) -> Path:
    source = f"{client.get_model_version_download_uri(found.name, found.version)}/{name}".rstrip("/")
    try:
        return Path(mlflow.artifacts.download_artifacts(source, dst_path=str(into), tracking_uri=tracking_uri()))
    except MlflowException as error:
        if error.error_code != NOT_FOUND:
            raise
        raise InputError(f"The files of {uri_of(found)} are no longer in MLflow's artifact store.") from None


def _every_page(search: Callable[..., Any], *arguments: str) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page
