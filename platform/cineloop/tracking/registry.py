"""Registered models, by name and version. Nothing here imports PyTorch."""

import json
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from cineloop.analysis.intervals import Estimate
from cineloop.errors import InputError, without_secrets
from cineloop.labels import letters
from cineloop.tracking.run import log_folder
from cineloop.tracking.store import ALREADY_THERE, INVALID, NOT_FOUND, every_page, passing_over, tracking, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

NAME = r"\w[\w .-]{0,99}"
URI = re.compile(rf"models:/(?P<name>{NAME})(?:/(?P<version>\d{{1,9}}|latest)|@(?P<alias>[\w-]+))")
CHAMPION = "champion"
OUR_TAGS = {"kind", "recipe", "synthetic", "validation"}  # a shared registry may hold other tools' models
LONGEST_DESCRIPTION, LONGEST_TAG = 5000, 100_000  # MLflow's limits


class Version(BaseModel, frozen=True):
    """`metrics` are from the validation split of the data that it trained on."""

    name: str
    version: int
    model: str
    run_id: str | None
    created: datetime
    kind: str
    recipe: str
    training: dict[str, Any]
    synthetic: bool
    metrics: dict[str, Estimate]

    @classmethod
    def of(cls, found: "ModelVersion") -> Self:
        return cls(
            name=found.name,
            version=int(found.version),
            model=uri_of(found),
            run_id=found.run_id,
            created=datetime.fromtimestamp(found.creation_timestamp // 1000, UTC),
            kind=found.tags.get("kind", ""),
            recipe=found.tags.get("recipe", ""),
            training=json.loads(found.tags.get("training", "{}")),
            synthetic=found.tags.get("synthetic") == "true",
            metrics=json.loads(found.tags.get("validation", "{}")),
        )


def check_name(name: str) -> None:
    if version := URI.fullmatch(name):
        raise InputError(f"{name} is one version. Give the model's name alone: {version['name']}")
    if not re.fullmatch(NAME, name):
        raise InputError(f"{name!r} cannot name a model. Use up to 100 letters, digits, spaces and . _ -")


def refuse_another_kind(name: str, kind: str) -> None:
    """Whoever loads NAME's latest version expects the kind that it has been."""
    kinds = {each.kind for each in versions(name) if each.kind}
    if kinds and letters(kind) not in map(letters, kinds):
        raise InputError(
            f"{name} is a {min(kinds)} model, and this would register a {kind} model. Give another --name."
        )


def uri_of(found: "ModelVersion") -> str:
    return f"models:/{found.name}/{found.version}"


def add_version(name: str, run_id: str, folder: Path, tags: dict[str, str], description: str) -> str:
    """Returns the version's URI. A run registers once, however often it is resumed."""
    if too_long := [tag for tag, value in tags.items() if len(value) > LONGEST_TAG]:  # cut short, it is no longer JSON
        raise InputError(f"The model's {too_long[0]} takes over {LONGEST_TAG:,} characters, which MLflow cannot hold.")
    with tracking() as client:
        if earlier := client.search_model_versions(f"run_id = '{run_id}'"):
            return uri_of(earlier[0])
        log_folder(client, run_id, folder, "model")
        with passing_over(ALREADY_THERE):
            client.create_registered_model(name)
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        description = description[:LONGEST_DESCRIPTION]
        return uri_of(client.create_model_version(name, source, run_id, tags, description=description))


def find_version(client: "MlflowClient", uri: str) -> "ModelVersion":
    parts = URI.fullmatch(uri)
    if not parts:
        raise InputError(f"{uri} is not a registered model. Write models:/NAME/VERSION or models:/NAME@ALIAS.")
    name = parts["name"]
    with passing_over(NOT_FOUND, INVALID):
        if parts["alias"]:
            return client.get_model_version_by_alias(name, parts["alias"])
        if parts["version"] != "latest":
            return client.get_model_version(name, parts["version"])
        if found := client.search_model_versions(f"name = '{name}'", 1, ["version_number DESC"]):
            return found[0]
    numbers = [each.version for each in versions(name)]
    if not numbers:
        raise not_registered(uri)
    has = f"Its newest version is {numbers[-1]}, and `cineloop models` lists them all."
    if parts["alias"] == CHAMPION:
        has = f"{name} has no champion yet: `cineloop promote` makes one, and models:/{name}/latest needs none."
    raise InputError(f"There is no {uri}. {has}")


def not_registered(name: str) -> InputError:
    store = f" at {without_secrets(tracking_uri())}" * bool(os.environ.get("MLFLOW_TRACKING_URI"))
    return InputError(f"There is no model {name}{store}. `cineloop models` lists those that are registered.")


def pin(uri: str) -> Version:
    """The version that an alias or `latest` stands for now."""
    with tracking() as client:
        return Version.of(find_version(client, uri))


def names() -> list[str]:
    with tracking() as client:
        return sorted({each.name for each in every_page(client.search_model_versions) if _is_ours(each)})


def versions(name: str) -> list[Version]:
    with tracking() as client:
        found = every_page(client.search_model_versions, f"name = '{name}'")
        return sorted(map(Version.of, found), key=lambda each: each.version)


def download(uri: str, into: Path, files: Sequence[str] = ("",)) -> Path:
    """Some files of a version, or by default all. Returns their folder, which is `into` or lies in it."""
    from mlflow.artifacts import download_artifacts

    with tracking() as client:
        found = find_version(client, uri)
        if not _is_ours(found):
            raise InputError(f"{uri} was not registered by cineloop. `cineloop models` lists those that were.")
        root = client.get_model_version_download_uri(found.name, found.version)
        with passing_over(NOT_FOUND):
            for name in files:
                path = download_artifacts(f"{root}/{name}".rstrip("/"), dst_path=str(into), tracking_uri=tracking_uri())
            return into if name else Path(path)
    raise InputError(f"The files of {uri_of(found)} are no longer in MLflow's artifact store.")


def _is_ours(found: "ModelVersion") -> bool:
    return set(found.tags) >= OUR_TAGS and bool(re.fullmatch(NAME, found.name))
