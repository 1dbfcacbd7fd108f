"""From heart ultrasound files and a few labels to a trained, honestly scored, registered model.

Each command of the `cineloop` program is a function here, with the same name and arguments.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cineloop.workflows.demo import demo as demo
    from cineloop.workflows.evaluate import evaluate as evaluate
    from cineloop.workflows.export import export as export
    from cineloop.workflows.ingest import ingest as ingest
    from cineloop.workflows.inspect import inspect as inspect
    from cineloop.workflows.phantom import phantom as phantom
    from cineloop.workflows.predict import predict as predict
    from cineloop.workflows.train import train as train
    from cineloop.workflows.up import up as up

# Listed here so that `cineloop --help` imports none of them.
COMMANDS = {
    "demo": "Run the whole pipeline on phantom data, offline",
    "up": "Serve a local Ray head and the dashboards until Ctrl-C",
    "phantom": "Write synthetic data in a public data set's layout",
    "ingest": "Turn a folder of echo files and labels into a dataset",
    "inspect": "Show a dataset's counts, pictures and leaks",
    "export": "Write a dataset's stills with a sheet for labelling",
    "train": "Train, log and register a model",
    "evaluate": "Score a model, with intervals and a report",
    "predict": "Run a model on raw files",
}


def __getattr__(name: str) -> Any:
    if name not in COMMANDS:
        raise AttributeError(f"module 'cineloop' has no attribute {name!r}")
    return getattr(import_module(f"cineloop.workflows.{name}"), name)


def __dir__() -> list[str]:
    return sorted(COMMANDS)
