"""The settings that every recipe has. One definition gives flags, help, YAML and validation."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import Field, ValidationError
from torch import nn

from cineloop.errors import InputError, likely_meant
from cineloop.own_code import name_for
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.training.schedule import Decay, Optimizer, Schedule

T = TypeVar("T")
MOST_IMAGES = 16_384  # of one kind in a step
CHOSEN = "By default chosen from the data and the device."


class Settings(SchemeFlags, frozen=True, extra="forbid", allow_inf_nan=False):
    """A setting that is None is left to the task's `plan`."""

    task: ClassVar[str]

    seed: int = Field(0, ge=0, description="Fixes the first weights, every draw and the labelled subset.")
    labeled_studies: int | None = Field(
        None, ge=1, description="Keep the labels of this many training studies. The rest join the pool."
    )
    steps: int | None = Field(None, ge=1, description=f"Updates to make. {CHOSEN}")
    batch_size: int | None = Field(
        None, ge=1, le=MOST_IMAGES, description=f"Labelled images a step, over all workers. {CHOSEN}"
    )
    start_from: str | None = Field(
        None,
        description="Take the network and its first weights from a model or, for a label, from a pretrained "
        "encoder's Hugging Face name or folder.",
    )
    start_share: float | None = Field(
        None, ge=0, lt=1, description="Of a fine-tuned model's weights in the result. By default less with more labels."
    )
    own_network: str | None = Field(None, description="MODULE:NAME of what makes your own nn.Module, for --network.")
    own_method: str | None = Field(None, description="MODULE:NAME of what makes your own Method from the recipe's.")
    optimizer: Optimizer = Field(
        "adamw", description="sgd and muon have Nesterov momentum 0.9. muon leaves norms and biases to adamw."
    )
    learning_rate: float = Field(3e-3, gt=0, description="At its peak.")
    weight_decay: float = Field(0.1, ge=0, description="Not on norms or biases.")
    decay: Decay = Field("cosine", description="How the learning rate falls. fixmatch is cos(7πk/16K).")
    warmup: float = Field(0.03, ge=0, le=1, description="The share of the steps over which the learning rate rises.")
    ema: float = Field(0.999, ge=0, lt=1, description="Decay of the weights' EMA, which is the model.")
    validations: int = Field(10, ge=1, description="How many times to validate and write a checkpoint.")

    @property
    def kind(self) -> str:
        """What its model is for, which is that model's name unless another is given."""
        return self.task

    def changed(self, changes: dict[str, Any], source: str = "") -> Self:
        """A checked copy. `source` names the file that the changes came from, if they are not flags."""
        try:
            return self.model_validate(self.model_dump() | as_settings(changes))
        except ValidationError as error:
            raise InputError("\n".join(self._explained(each, source) for each in error.errors())) from None

    def filled(self, **choices: Any) -> Self:
        """With these values wherever the user and the recipe left a setting open."""
        return self.changed({name: value for name, value in choices.items() if getattr(self, name) is None})

    def schedule(self) -> Schedule:
        return Schedule(**self.model_dump(include={field.name for field in fields(Schedule)}))

    def _explained(self, problem: Any, source: str) -> str:
        name = str(problem["loc"][0]) if problem["loc"] else "settings"
        where = f"{source}: {name}" if source else f"--{name.replace('_', '-')}"
        if problem["type"] == "extra_forbidden":
            meant = likely_meant(name, type(self).model_fields)
            return f"{where} is not a setting of this recipe. {meant}`cineloop train RECIPE --help` lists them."
        return f"{where} is {problem['input']!r}. {problem['msg']}."


def as_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """With the objects that Python may give in their place, such as a loaded model or a network, as their names."""
    settings = {}
    for name, value in given.items():
        if name in ("network", "method", "own_network", "own_method") and callable(value):
            name, value = f"own_{name.removeprefix('own_')}", name_for(value)
        settings[name] = str(value) if isinstance(value, Path | nn.Module) else value
    return settings


def planned(value: T | None) -> T:
    """A setting that `plan` has filled."""
    if value is None:
        raise ValueError("This setting must be planned before it is used")
    return value
