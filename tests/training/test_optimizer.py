import copy

import pytest
import torch
from torch import nn

from cineloop.training.optimizer import Optimizer
from cineloop.training.schedule import Schedule

PYTORCHS = {
    "sgd": lambda groups: torch.optim.SGD(groups, 0.1, momentum=0.9, nesterov=True),
    "adam": lambda groups: torch.optim.Adam(groups, 0.1),
    "adamw": lambda groups: torch.optim.AdamW(groups, 0.1),
}


@pytest.mark.parametrize("kind", PYTORCHS)
def test_it_equals_pytorchs_optimiser_and_has_its_state(kind):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    twin = copy.deepcopy(layer)
    ours = Optimizer([layer.bias, layer.weight], Schedule(steps=3, optimizer=kind, weight_decay=0.3))
    theirs = PYTORCHS[kind]([{"params": twin.weight, "weight_decay": 0.3}, {"params": twin.bias, "weight_decay": 0}])
    for _ in range(3):
        for weight, its_twin in zip(layer.parameters(), twin.parameters(), strict=True):
            weight.grad = torch.randn_like(weight)
            its_twin.grad = weight.grad.clone()
        ours.step(0.1)
        theirs.step()
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())
    state = theirs.state_dict()["state"]
    torch.testing.assert_close(ours.slots, {f"{n}/{name}": slot for n in state for name, slot in state[n].items()})
