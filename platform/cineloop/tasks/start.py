"""What a run starts from: a network of ours or of the user's, another model's weights, or a pretrained encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from cineloop.errors import InputError
from cineloop.labels import Split, letters
from cineloop.networks.classifier import Classifier
from cineloop.networks.ensemble import members_of
from cineloop.networks.own import OwnShape
from cineloop.networks.pretrained import read_pretrained
from cineloop.networks.shapes import SHAPES, PretrainedShape
from cineloop.own_code import named
from cineloop.sources.spelling import class_key
from cineloop.sources.stills import STILL_SIZE
from cineloop.tasks.catalog import recipes, task_of
from cineloop.tasks.classifier_settings import ClassifierSettings
from cineloop.tasks.loading import load_model, pinned
from cineloop.tasks.model import DESCRIPTION, Model, Seen, last_layer
from cineloop.tasks.seen import doubt_about, patients_seen
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, planned
from cineloop.tasks.trainer import Build

# The rate that suits random weights would wipe out trained ones.
FINE_TUNING_RATE, TRANSFORMER_RATE = 1e-3, 1e-4
START_AS_PATIENTS = 10

S = TypeVar("S", bound=Settings)
Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Start:
    shape: Any  # of the task's kind of network
    weights: dict[str, Tensor] = field(default_factory=dict)  # none: as the network is made
    outputs: Sequence[str] = ()  # of its last layer, where that answers the same question
    seen: Seen = field(default_factory=Seen)
    synthetic: bool = False
    classes: Sequence[str] = ()  # that it knows. An order's are not among its outputs

    def given_to(self, network: Network, outputs: Sequence[str] = ()) -> Network:
        """Its last layer keeps what it learnt of those `outputs` that it had."""
        head = tuple(f"{name}." for name, layer in network.named_children() if layer is last_layer(network))
        had = {class_key(name): place for place, name in enumerate(self.outputs)}
        kept = {place: had[key] for place, key in enumerate(map(class_key, outputs)) if key in had}
        for name, ours in network.state_dict().items():
            if (theirs := self.weights.get(name)) is None:
                continue
            if not name.startswith(head):
                ours.copy_(theirs)
            elif kept:
                rows = theirs.unflatten(0, (len(self.outputs), -1))[[*kept.values()]]
                ours.unflatten(0, (len(outputs), -1))[[*kept]] = rows
        return network


def load_start(settings: Settings, shapes: Mapping[str, Any] = SHAPES, own_size: int = STILL_SIZE) -> Start:
    """`shapes` are those that the recipe's `network` chooses from."""
    if settings.own_network:
        return Start(OwnShape.of(named(settings.own_network), own_size))
    if not settings.start_from:
        return Start(shapes[dict(settings)["network"]])
    learns_a_label = isinstance(settings, ClassifierSettings)
    if learns_a_label and not _is_ours(settings.start_from):
        shape, encoder = read_pretrained(settings.start_from, STILL_SIZE)
        return Start(shape, encoder.state_dict(prefix="encoder."))
    model = load_model(settings.start_from).cpu()
    if model.task != settings.task and not (learns_a_label and isinstance(members_of(model.network)[0], Classifier)):
        raise InputError(
            f"{settings.start_from} is a {model.kind} model, whose network cannot learn {settings.kind} by this "
            "recipe. Start from another model, or use the recipe that trained it."
        )
    is_same = model.task == settings.task and letters(model.kind) == letters(settings.kind)
    outputs = model.outputs_named if is_same else ()
    weights = members_of(model.network)[0].state_dict()
    return Start(model.spec.network, weights, outputs, model.seen, model.origin.synthetic, model.classes)


def plan_start(settings: S, selection: Selection) -> S:
    """With `start_from` checked and pinned. Those weights bring their own network, and so does the user's code."""
    if settings.own_method:
        named(settings.own_method)
    if settings.own_network:
        if settings.start_from:
            raise InputError("--start-from brings its own network. Leave out either it or your own.")
        named(settings.own_network)
        return settings.changed({"network": None})
    if not settings.start_from:
        return settings
    settings = settings.changed({"start_from": pinned(settings.start_from), "network": None})
    start = load_start(settings)
    settings = settings.filled(start_share=_start_share(settings, selection, start))
    refuse_seen_validation(start.seen, planned(settings.start_from), selection)
    rates = [
        (each.optimizer or settings.optimizer, each.learning_rate)
        for each in recipes().values()
        if type(each) is type(settings)
    ]
    is_default = (settings.optimizer, settings.learning_rate) in rates and settings.optimizer in ("adamw", "muon")
    if is_default and (start.outputs or not _is_ours(planned(settings.start_from))):
        attends = isinstance(start.shape, PretrainedShape) and "num_attention_heads" in start.shape.config
        return settings.changed({"learning_rate": TRANSFORMER_RATE if attends else FINE_TUNING_RATE})
    return settings


def _start_share(settings: Settings, selection: Selection, start: Start) -> float | None:
    """None unless the start can answer already. It then weighs as much as some labelled patients."""
    if not start.outputs:
        return None
    rows, needed = task_of(settings).labelled(settings, selection, Split.TRAIN), selection.dataset.mask_classes
    if isinstance(settings, ClassifierSettings):
        label = selection.label(settings.label)
        needed = label.classes_of(rows[label.name].drop_nulls().cast(str).unique())
    patients = min(rows["patient"].n_unique(), settings.labeled_studies or len(rows))
    knows = {*map(class_key, needed)} <= {*map(class_key, start.classes)}
    return round(START_AS_PATIENTS / (START_AS_PATIENTS + patients), 3) if knows else None


def with_own_method(build: Build, settings: Settings) -> Build:
    if not settings.own_method:
        return build
    wrap = named(settings.own_method)
    return lambda worker: wrap(build(worker))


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
