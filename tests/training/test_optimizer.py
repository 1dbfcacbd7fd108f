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


@pytest.mark.parametrize("rank_one", [False, True])
def test_muon_equals_pytorchs_on_flattened_kernels_and_leaves_a_bias_to_adamw(rank_one, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", lambda tensor: tensor.clone())  # which would keep three digits
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.Conv2d(8, 12, 1, bias=False),
        nn.Linear(9, 5, bias=False),
        nn.Linear(9, 8, bias=False),
    )
    weights = list(nn.Sequential(*layers).to(memory_format=torch.channels_last).parameters())
    twins = [nn.Parameter(weight.reshape(len(weight), -1).squeeze(1).clone()) for weight in weights]
    ours = Optimizer(weights, Schedule(steps=3, optimizer="muon", weight_decay=0.3))
    matrices = [twin for twin in twins if twin.ndim == 2]
    theirs = (
        torch.optim.Muon(matrices, 0.1, weight_decay=0.3, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([layer for layer in twins if layer.ndim == 1], 0.1, weight_decay=0),
    )
    for scale in (0, 1e-3, 1, 50):
        for weight, twin in zip(weights, twins, strict=True):
            twin.grad = scale * (
                torch.randn_like(twin[:1]).expand_as(twin).clone() if rank_one else torch.randn_like(twin)
            )
            weight.grad = torch.empty_like(weight).copy_(twin.grad.view(weight.shape))
        for each in theirs:
            each.step()
        ours.step(0.1)
    for weight, twin in zip(weights, twins, strict=True):
        torch.testing.assert_close(weight.reshape(twin.shape), twin, atol=1e-4, rtol=0)
