"""A trained model with all that using it takes, and the folder that holds it. Nothing in that folder is a pickle."""

import copy
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor, nn

from cineloop.batches.precision import best_device, place, run_in_batches
from cineloop.dataset.storage import write_file
from cineloop.errors import InputError
from cineloop.networks.ensemble import Ensemble, members_of
from cineloop.sources.scan import Scan, Skipped, scan_from_array
from cineloop.sources.stills import Preprocessing, to_still
from cineloop.tasks.catalog import tasks

FORMAT_VERSION = 2
BUILT_IN = {"view": "image", "stenosis": "study", "chambers": "chambers"}  # tasks by `kind`, all that format 1 had
DESCRIPTION, WEIGHTS, SEEN = "model.json", "weights.safetensors", "seen.safetensors"
CARD = "model_card.md"  # beside them, once the model is registered

Spec = TypeVar("Spec", bound=BaseModel)
Row = dict[str, Any]  # plain values that fit a table's columns: text, numbers, None, bytes or a list of floats


class Origin(BaseModel, frozen=True):
    """What a model was trained on, and how."""

    recipe: str = ""
    settings: dict[str, Any] = {}
    dataset_fingerprint: str = ""
    cohort: dict[str, int] = {}
    labelled: dict[str, int] = {}  # the patients, studies and images whose labels trained it. Format 1 did not say
    synthetic: bool = False
    preprocessing: Preprocessing = Preprocessing()

    def in_brief(self) -> dict[str, str | int]:
        """What tells one version from another. Runs that differ only in seed share a `configuration`."""
        unseeded = [self.recipe, self.dataset_fingerprint, self.settings | {"seed": None}]
        facts = {
            "recipe": self.recipe,
            **{name: self.settings.get(name) for name in ("network", "start_from", "steps", "seed")},
            "labeled_patients": self.labelled.get("patients"),
            "labeled_studies": self.labelled.get("studies") or self.settings.get("labeled_studies") or "not recorded",
            "labeled_images": self.labelled.get("images"),
            "patients_in_train_split": self.cohort.get("train patients"),
            "dataset_fingerprint": self.dataset_fingerprint[:12],
            "configuration": hashlib.sha256(json.dumps(unseeded, sort_keys=True).encode()).hexdigest()[:8],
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

    task: ClassVar[str]
    spec_type: ClassVar[type[BaseModel]]
    network: nn.Module

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec, self.origin, self.seen = spec, Origin(), Seen()
        self.source = f"an unsaved {self.task} model"  # or what it was loaded from

    def __str__(self) -> str:
        return self.source

    @property
    def kind(self) -> str:
        """What it is for, as `Settings.kind` says it."""
        return self.task

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]: ...

    @property
    def outputs_named(self) -> tuple[str, ...]:
        """What the rows of the network's last layer stand for, if a fine-tune can keep them."""
        return ()

    @classmethod
    def ensemble(cls, models: Sequence[Self]) -> Self:
        """A model like the first, each of whose networks gives the mean of theirs. It has seen all that they have."""
        if len({str([weight.shape for weight in each.state_dict().values()]) for each in models}) > 1:
            raise InputError("The folds learnt different classes, so they make no ensemble. Give each more labels.")
        model = copy.deepcopy(models[0])
        for name, _ in models[0].named_children():
            setattr(model, name, Ensemble(copy.deepcopy(each.get_submodule(name)) for each in models))
        model.seen = reduce(Seen.__or__, (each.seen for each in models))
        return model

    def why_incomparable(self, other: "Model") -> str:
        """Why their scores, though they are of one kind, would not mean the same. Usually nothing."""
        return "they are of different recipes, such as one for each file and one for each study" * (
            self.task != other.task
        )

    @abstractmethod
    def card(self) -> tuple[str, list[str]]:
        """For the model card: what it does, and its own limits."""

    @abstractmethod
    def predict_scans(self, scans: Sequence[Scan]) -> list[Row]:
        """One row a scan."""

    def predict(self, pixels: Iterable[np.ndarray]) -> list[Row]:
        """For a batch or list of raw stills or clips, each framed exactly as a file's pixels would be."""
        return self.predict_scans(_scans_of(pixels))

    def embed(self, pixels: Iterable[np.ndarray]) -> np.ndarray:
        """Features (items, channels) of the same: the last layer's input for a first frame, averaged over space."""
        found: dict[nn.Module, list[Tensor]] = {last_layer(member): [] for member in members_of(self.network)}
        with ExitStack() as hooks:
            for layer in found:
                hooks.enter_context(layer.register_forward_pre_hook(lambda it, inputs: found[it].append(inputs[0])))
            self.look_at([scan.first_frame for scan in _scans_of(pixels)])
        each = [torch.cat([x.reshape(*x.shape[:2], -1).mean(2) for x in batches]) for batches in found.values()]
        return torch.cat(each, 1).cpu().numpy()  # an ensemble's members side by side

    def look_at(self, frames: Sequence[np.ndarray]) -> None:
        """Runs `network` on grey frames of any size."""
        run_in_batches(self.network, np.stack([to_still(frame) for frame in frames]), self.device)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def ready(self) -> Self:
        """In eval mode on the best device. It runs in fp32 there, so that every way of calling it agrees."""
        place(self, best_device())
        return self.eval()

    def save(self, folder: Path) -> None:
        weights = {name: value.cpu().contiguous().clone() for name, value in self.state_dict().items()}
        write_file(folder / WEIGHTS, safetensors.torch.save(weights))
        write_file(folder / SEEN, safetensors.numpy.save(vars(self.seen)))
        description = {
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "ensemble": len(members_of(self.network)),
            "spec": self.spec.model_dump(mode="json"),
            "origin": self.origin.model_dump(mode="json"),
        }
        write_file(folder / DESCRIPTION, json.dumps(description, indent=2).encode())  # last: it makes this a model


def last_layer(network: nn.Module) -> nn.Module:
    return getattr(network, "head", None) or [*network.children()][-1]


def _scans_of(pixels: Iterable[np.ndarray]) -> list[Scan]:
    scans = []
    for index, array in enumerate(pixels):
        try:
            scans.append(scan_from_array(array))
        except Skipped as skipped:
            raise InputError(f"Item {index} of the batch cannot be used ({skipped}).") from None
    if not scans:
        raise InputError("The batch is empty. Give at least one still or clip.")
    return scans


def read_model(folder: Path) -> Model:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{folder} is not a model. Give models:/NAME/VERSION, models:/NAME@ALIAS or a packaged folder."
        )
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has model format {description['format_version']}, and this cineloop reads up to "
                f"{FORMAT_VERSION}. Upgrade cineloop."
            )
        task = BUILT_IN[description["kind"]] if description["format_version"] == 1 else description["task"]
        model_type = tasks()[task].model
        model = model_type(model_type.spec_type.model_validate(description["spec"]))
        if (members := description.get("ensemble", 1)) > 1:
            model = model_type.ensemble([model] * members)
        model.origin = Origin.model_validate(description["origin"])
        model.seen = Seen(**safetensors.numpy.load_file(folder / SEEN))
        model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged ({error}). Package it again.") from None
    if model.origin.preprocessing.version > Preprocessing().version:
        raise InputError(f"{folder} prepares images in a way that this cineloop does not know. Upgrade cineloop.")
    return model.ready()
