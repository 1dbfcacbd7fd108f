"""A model by the name that a user gives it."""

from pathlib import Path

from cineloop.errors import InputError
from cineloop.tasks.model import Model, read_model


def is_registered(model: str | Path) -> bool:
    return str(model).startswith("models:")


def pinned(model: str) -> str:
    """A name that goes on meaning the same, though an alias moves or the working directory changes."""
    if is_registered(model):
        from cineloop.tracking.registry import pin

        return pin(model).model
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


def load_model(model: str | Path, kind: str | None = None) -> Model:
    """From `models:/NAME/VERSION`, `models:/NAME@ALIAS` or a packaged folder, which needs no MLflow."""
    if is_registered(model):
        from cineloop.tasks.registration import fetch_model

        loaded = fetch_model(str(model))
    else:
        loaded = read_model(Path(model).expanduser())
    if kind and loaded.kind != kind:
        raise InputError(f"{model} is a {loaded.kind} model, and this needs a {kind} model.")
    return loaded
