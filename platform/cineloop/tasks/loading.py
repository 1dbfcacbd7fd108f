"""A model by the name that a user gives it."""

from pathlib import Path

from cineloop.errors import InputError
from cineloop.own_code import Code, name_for
from cineloop.tasks.model import BUILT_IN, Model, read_model

ModelLike = str | Path | Model  # a loaded one stands for what it was loaded from


def is_registered(model: ModelLike) -> bool:
    return str(model).startswith("models:")


def pinned(model: str) -> str:
    """A name that goes on meaning the same, though an alias moves or the working directory changes."""
    if is_registered(model):
        from cineloop.tracking.registry import pin

        return pin(model).model
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


def load_model(model: ModelLike, kind: str | None = None, *, network: Code | None = None) -> Model:
    """From `models:/NAME/VERSION`, `models:/NAME@ALIAS` or a packaged folder, which needs no MLflow.

    A model that was trained on a user's own `network` needs it again.
    """
    if network is not None:
        name_for(network)
    if not isinstance(model, Model):
        source = pinned(str(model))
        if is_registered(source):
            from cineloop.tasks.registration import fetch_model

            model = fetch_model(source)
        else:
            model = read_model(Path(source))
        model.source = source
    if kind and model.kind != kind:
        raise InputError(f"{model} is a {model.kind} model, and this needs a {kind} model.")
    if kind in BUILT_IN and model.task != BUILT_IN[kind]:
        raise InputError(
            f"{model} learnt a label named {kind} by another recipe. This needs the built-in {kind} model."
        )
    return model
