"""PyTorch's fused updates, through its functional interface: its optimiser classes spend a second on imports."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from cineloop.training.muon import muon
from cineloop.training.schedule import Optimizer as Kind
from cineloop.training.schedule import Schedule

MOMENTUM = 0.9


class Optimizer:
    """Norms and biases do not decay. `slots` is each weight's state, under the names that PyTorch gives it."""

    def __init__(self, weights: list[nn.Parameter], schedule: Schedule) -> None:
        kind = schedule.optimizer
        self._groups: list[tuple[Kind, list[Tensor], float]] = [
            (kind, [weight for weight in weights if weight.ndim > 1], schedule.weight_decay),
            ("adamw" if kind == "muon" else kind, [weight for weight in weights if weight.ndim <= 1], 0.0),
        ]
        self._slots = {weight: _empty_slots(kind, weight) for kind, group, _ in self._groups for weight in group}

    @property
    def slots(self) -> dict[str, Tensor]:
        numbered = enumerate(self._slots.values())
        return {f"{number}/{name}": value for number, slots in numbered for name, value in slots.items()}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for kind, weights, decay in self._groups:
            self._update(kind, weights, learning_rate, decay)

    def _update(self, kind: Kind, weights: list[Tensor], rate: float, decay: float) -> None:
        def slot(name: str) -> list[Any]:
            return [self._slots[weight][name] for weight in weights]

        gradients: list[Any] = [weight.grad for weight in weights]
        options: dict[str, Any] = {"lr": rate, "weight_decay": decay, "fused": True, "maximize": False}
        if kind == "muon":
            muon(weights, gradients, slot("momentum_buffer"), rate, decay, MOMENTUM)
        elif kind == "sgd":
            sgd(weights, gradients, slot("momentum_buffer"), momentum=MOMENTUM, dampening=0, nesterov=True, **options)
        else:
            options |= {"decoupled_weight_decay": kind == "adamw", "amsgrad": False, "eps": 1e-8}
            moments = slot("exp_avg"), slot("exp_avg_sq")
            adam(weights, gradients, *moments, [], slot("step"), beta1=MOMENTUM, beta2=0.999, **options)


def _empty_slots(kind: Kind, weight: Tensor) -> dict[str, Tensor]:
    """A fused update walks memory in order, so they are laid out as the channels-last weight is."""
    if kind in ("sgd", "muon"):
        return {"momentum_buffer": torch.zeros_like(weight)}
    return {"step": weight.new_zeros(()), "exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
