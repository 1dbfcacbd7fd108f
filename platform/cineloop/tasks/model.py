"""A trained model with all that using it takes, and the folder that holds it. Nothing in that folder is a pickle."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import nn

from cineloop.batches.precision import best_device, place
from cineloop.errors import InputError
from cineloop.sources.scan import Scan, Skipped, scan_from_array
from cineloop.sources.stills import Preprocessing
from cineloop.tasks import FOLDERS

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS, SEEN = "model.json", "weights.safetensors", "seen.safetensors"
CARD = "model_card.md"  # beside them, once the model is registered
KINDS = {"view": "ImageModel", "stenosis": "StudyModel", "chambers": "ChambersModel"}  # in inference/KIND.py

Spec = TypeVar("Spec", bound=BaseModel)


class Origin(BaseModel, frozen=True):
    """What a model was trained on, and how."""

    recipe: str = ""
    settings: dict[str, Any] = {}
    dataset_fingerprint: str = ""
    cohort: dict[str, int] = {}
    synthetic: bool = False
    preprocessing: Preprocessing = Preprocessing()

    def in_brief(self) -> dict[str, str | int]:
        """What tells one version from another, in a list or a table."""
        facts = {
            "recipe": self.recipe,
            **{name: self.settings.get(name) for name in ("network", "start_from", "steps", "seed")},
            "labeled_studies": self.settings.get("labeled_studies") or "all",
            "patients_in_train_split": self.cohort.get("train patients"),
            "dataset_fingerprint": self.dataset_fingerprint[:12],
        }
        return {name: value for name, value in facts.items() if value is not None and value != ""}


def short_hashes(digests: Iterable[str]) -> np.ndarray:
    return np.fromiter((int(digest[:16], 16) for digest in digests), np.uint64)


@dataclass(frozen=True)
class Seen:
    """Hashes of what trained a model, and of what only chose its checkpoint or thresholds: images, and patients."""

    trained: np.ndarray = field(default_factory=lambda: short_hashes([]))
    tuned: np.ndarray = field(default_factory=lambda: short_hashes([]))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(np.union1d(self.trained, other.trained), np.union1d(self.tuned, other.tuned))


class Model(nn.Module, ABC, Generic[Spec]):
    """A kind of model builds its networks from its spec alone, so that saving and loading are the same for all."""

    kind: ClassVar[str]
    spec_type: ClassVar[type[BaseModel]]

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec, self.origin, self.seen = spec, Origin(), Seen()

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]: ...

    @abstractmethod
    def predict_scans(self, scans: Sequence[Scan]) -> list[dict[str, Any]]:
        """Rows of plain values."""

    def predict(self, pixels: Iterable[np.ndarray]) -> list[dict[str, Any]]:
        """For a batch or list of raw stills or clips, each framed exactly as a file's pixels would be."""
        scans = []
        for index, array in enumerate(pixels):
            try:
                scans.append(scan_from_array(array))
            except Skipped as skipped:
                raise InputError(f"Item {index} of the batch cannot be used ({skipped}).") from None
        if not scans:
            raise InputError("The batch is empty. Give at least one still or clip.")
        return self.predict_scans(scans)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def ready(self) -> "Model[Spec]":
        """In eval mode on the best device. It runs in fp32 there, so that every way of calling it agrees."""
        place(self, best_device())
        return self.eval()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        weights = {name: value.cpu().contiguous().clone() for name, value in self.state_dict().items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
        (folder / SEEN).write_bytes(safetensors.numpy.save(vars(self.seen)))
        description = {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "spec": self.spec.model_dump(mode="json"),
            "origin": self.origin.model_dump(mode="json"),
        }
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=2), encoding="utf-8")


def read_model(folder: Path) -> Model:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{folder} is not a model. Give models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{folder} has model format {description['format_version']}, and this cineloop reads format "
                f"{FORMAT_VERSION}. Upgrade cineloop."
            )
        class_name = KINDS[description["kind"]]
        kind = getattr(import_module(f"cineloop.tasks.{FOLDERS[description['kind']]}.model"), class_name)
        model = kind(kind.spec_type.model_validate(description["spec"]))
        model.origin = Origin.model_validate(description["origin"])
        model.seen = Seen(**safetensors.numpy.load_file(folder / SEEN))
        model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged ({error}). Package it again.") from None
    if model.origin.preprocessing != Preprocessing():
        raise InputError(f"{folder} prepares images in a way that this cineloop does not know. Upgrade cineloop.")
    return model.ready()
