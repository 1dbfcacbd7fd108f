"""Models into and out of the registry. A version's folder is a cineloop model and an MLflow model at once."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from cineloop.analysis.intervals import Estimate
from cineloop.tasks.model import CARD, DESCRIPTION, SEEN, WEIGHTS, Model, read_model
from cineloop.tracking.registry import add_version, download
from cineloop.tracking.wheel import make_servable


def register(model: Model, name: str, run_id: str, card: str, metrics: Mapping[str, Estimate]) -> str:
    """Returns the version's URI."""
    tags = {
        "kind": model.kind,
        "recipe": model.origin.recipe,
        "training": json.dumps(model.origin.in_brief()),
        "synthetic": str(model.origin.synthetic).lower(),
        "validation": json.dumps({metric: asdict(estimate) for metric, estimate in metrics.items()}),
    }
    with TemporaryDirectory() as scratch:
        make_servable(folder := Path(scratch))
        model.save(folder)
        (folder / CARD).write_text(card, encoding="utf-8")
        return add_version(name, run_id, folder, tags, card)


def fetch_model(uri: str) -> Model:
    with TemporaryDirectory() as folder:
        return read_model(download(uri, Path(folder), (DESCRIPTION, WEIGHTS, SEEN)))
