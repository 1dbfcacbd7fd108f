"""Starting a network's encoder from other weights: another model's, or a pretrained encoder's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.networks.classifier import Classifier
from cineloop.networks.pretrained import read_pretrained
from cineloop.networks.shapes import SHAPES, EncoderShape, PretrainedShape
from cineloop.sources.stills import STILL_SIZE
from cineloop.tasks.catalog import task_of
from cineloop.tasks.classifier_settings import ClassifierSettings
from cineloop.tasks.loading import load_model, pinned
from cineloop.tasks.model import DESCRIPTION, Model, Seen
from cineloop.tasks.seen import doubt_about, patients_seen
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import planned

# The rate that suits random weights would wipe out pretrained ones.
CONVOLUTION_RATE, TRANSFORMER_RATE = 1e-3, 1e-4

S = TypeVar("S", bound=ClassifierSettings)
Network = TypeVar("Network", bound=Classifier)


@dataclass(frozen=True)
class Start:
    shape: EncoderShape
    weights: dict[str, Tensor] = field(default_factory=dict)  # none: random
    seen: Seen = field(default_factory=Seen)
    synthetic: bool = False

    def given_to(self, network: Network) -> Network:
        if self.weights:
            network.encoder.load_state_dict(self.weights)
        return network


def load_start(settings: ClassifierSettings) -> Start:
    if not settings.start_from:
        return Start(SHAPES[planned(settings.network)])
    if not _is_ours(settings.start_from):
        shape, encoder = read_pretrained(settings.start_from, STILL_SIZE)
        return Start(shape, encoder.state_dict())
    model = load_model(settings.start_from).cpu()
    if not isinstance(model.network, Classifier):
        raise InputError(
            f"{settings.start_from} is a {model.kind} model. Start from a model of a label, such as the view."
        )
    return Start(model.spec.network, model.network.encoder.state_dict(), model.seen, model.origin.synthetic)


def plan_start(settings: S, selection: Selection) -> S:
    """With `start_from` checked and pinned. Those weights bring their own network, whatever the settings name."""
    if not settings.start_from:
        return settings
    settings = settings.changed({"start_from": pinned(settings.start_from), "network": None})
    start = load_start(settings)
    refuse_seen_validation(start.seen, planned(settings.start_from), selection)
    defaults = [recipe.learning_rate for recipe in task_of(settings).recipes.values() if recipe.optimizer == "adamw"]
    rate_is_default = settings.optimizer == "adamw" and settings.learning_rate in defaults
    if rate_is_default and not _is_ours(planned(settings.start_from)):
        attends = isinstance(start.shape, PretrainedShape) and "num_attention_heads" in start.shape.config
        return settings.changed({"learning_rate": TRANSFORMER_RATE if attends else CONVOLUTION_RATE})
    return settings


def inherit(model: Model, seen: Seen, synthetic: bool) -> None:
    """A model has seen all that the models it is built on have."""
    model.seen |= seen
    model.origin = model.origin.model_copy(update={"synthetic": synthetic or model.origin.synthetic})


def refuse_seen_validation(seen: Seen, name: str, selection: Selection) -> None:
    if patients := patients_seen(seen.trained, selection, [Split.VAL]):
        raise InputError(
            f"{name} was trained on {len(patients):,} of this run's validation patients, so nothing could be chosen "
            "or scored fairly on them. Use the --dev-size and --fold that it trained with, or another model."
            + doubt_about(patients, seen.trained, selection)
        )


def _is_ours(name: str) -> bool:
    return name.startswith("models:") or Path(name, DESCRIPTION).is_file()
