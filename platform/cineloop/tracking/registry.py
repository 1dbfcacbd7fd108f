"""Registered models."""

import re
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.artifacts
import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cineloop.errors import InputError
from cineloop.inference.model import Model, read_model
from cineloop.tracking.store import ALREADY_THERE, tracking, tracking_uri, without_secrets

NAME = r"\w[\w .-]{0,99}"
URI = re.compile(rf"models:/(?P<name>{NAME})(?:/(?P<version>\d{{1,9}}|latest)|@(?P<alias>[\w-]+))")
OUR_FILES = "data/cineloop"  # where MLflow puts them in its own model folder


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError(f"{name!r} cannot name a model. Use up to 100 letters, digits, spaces and . _ -")


def uri_of(found: ModelVersion) -> str:
    return f"models:/{found.name}/{found.version}"


def register(model: Model, name: str, run_id: str) -> str:
    """Returns the version's URI. A run registers once, however often it is resumed."""
    with tracking() as client, TemporaryDirectory() as folder:
        if earlier := client.search_model_versions(f"run_id = '{run_id}'"):
            return uri_of(earlier[0])
        model.save(Path(folder, "cineloop"))
        mlflow.pyfunc.save_model(
            f"{folder}/model",
            loader_module="cineloop.tracking.served",
            data_path=f"{folder}/cineloop",
            pip_requirements=[f"cineloop=={version('cineloop')}"],
        )
        client.log_artifacts(run_id, f"{folder}/model", "model")
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != ALREADY_THERE:
                raise
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        tags = {"kind": model.kind, "recipe": model.origin.recipe, "synthetic": str(model.origin.synthetic).lower()}
        return uri_of(client.create_model_version(name, source, run_id, tags))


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
    raise InputError(f"{without_secrets(tracking_uri())} has no model {uri}. `cineloop models` lists those it has.")


def fetch_model(uri: str) -> Model:
    with tracking() as client, TemporaryDirectory() as folder:
        source = find_version(client, uri).source
        local = mlflow.artifacts.download_artifacts(source, dst_path=folder, tracking_uri=tracking_uri())
        return read_model(Path(local, OUR_FILES))
