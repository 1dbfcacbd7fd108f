"""From heart ultrasound files and a few labels to a trained, honestly scored, registered model.

Each command of the `cineloop` program is a function here, with the same name and arguments. `open_dataset`,
`load_model` and `TorchDataset` are for notebooks.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cineloop.dataset.for_torch import TorchDataset as TorchDataset
    from cineloop.dataset.reader import open_dataset as open_dataset
    from cineloop.tasks.loading import load_model as load_model
    from cineloop.workflows.demo import demo as demo
    from cineloop.workflows.doctor import doctor as doctor
    from cineloop.workflows.evaluate import evaluate as evaluate
    from cineloop.workflows.export import export as export
    from cineloop.workflows.forget import forget as forget
    from cineloop.workflows.ingest import ingest as ingest
    from cineloop.workflows.inspect import inspect as inspect
    from cineloop.workflows.models import models as models
    from cineloop.workflows.package import package as package
    from cineloop.workflows.phantom import phantom as phantom
    from cineloop.workflows.predict import predict as predict
    from cineloop.workflows.promote import promote as promote
    from cineloop.workflows.register import register as register
    from cineloop.workflows.reproduce import reproduce as reproduce
    from cineloop.workflows.rollback import rollback as rollback
    from cineloop.workflows.suggest import suggest as suggest
    from cineloop.workflows.sweep import sweep as sweep
    from cineloop.workflows.train import train as train
    from cineloop.workflows.up import up as up

# Listed here so that `cineloop --help` imports none of them.
COMMANDS = {
    "demo": "Run the whole pipeline on phantom data, offline",
    "up": "Serve a local Ray head and the dashboards until Ctrl-C",
    "doctor": "Check the cluster, storage and tracking",
    "phantom": "Write synthetic data in a public data set's layout",
    "ingest": "Turn a folder of echo files and labels into a dataset",
    "inspect": "Show a dataset's counts, pictures and leaks",
    "export": "Write a dataset's stills with a sheet for labelling",
    "forget": "Erase patients from a dataset, its ledgers and its reports",
    "train": "Train, log and register a model",
    "evaluate": "Score a model, with intervals and a report",
    "predict": "Run a model on raw files",
    "sweep": "Search labelled-set sizes, γ or thresholds with Ray Tune",
    "reproduce": "Run a paper's whole experiment, beside its published figures",
    "suggest": "Choose the unlabelled images most worth labelling next",
    "promote": "Make a version the champion, if it earns that",
    "rollback": "Go back to the previous champion",
    "models": "List versions, scores and the history of promotions",
    "package": "Write a model as one self-contained folder",
    "register": "Bring a packaged model into this registry",
}
_FOR_NOTEBOOKS = {"open_dataset": "dataset.reader", "load_model": "tasks.loading", "TorchDataset": "dataset.for_torch"}


def __getattr__(name: str) -> Any:
    if name not in __dir__():
        raise AttributeError(f"module 'cineloop' has no attribute {name!r}")
    return getattr(import_module(f"cineloop.{_FOR_NOTEBOOKS.get(name, f'workflows.{name}')}"), name)


def __dir__() -> list[str]:
    return sorted(COMMANDS | _FOR_NOTEBOOKS)
