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


@pytest.mark.parametrize("shape", [(8, 3, 3, 3), (12, 2, 1, 1), (5, 9)])
def test_muon_equals_pytorchs_on_the_flattened_kernel_and_leaves_a_bias_to_adamw(shape, monkeypatch):
    monkeypatch.setattr(
        torch.Tensor, "bfloat16", lambda tensor: tensor.clone()
    )  # PyTorch's would round to three digits
    torch.manual_seed(0)
    weight, bias = (
        nn.Parameter(torch.randn(shape).movedim(1, -1).contiguous().movedim(-1, 1)),
        nn.Parameter(torch.randn(4)),
    )
    matrix, its_bias = nn.Parameter(weight.flatten(1).clone()), nn.Parameter(bias.clone())
    ours = Optimizer([weight, bias], Schedule(steps=3, optimizer="muon", weight_decay=0.3))
    theirs = (
        torch.optim.Muon([matrix], 0.1, weight_decay=0.3, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([its_bias], 0.1, weight_decay=0),
    )
    for scale in (0, 1, 1e-3, 50):
        weight.grad, bias.grad = scale * torch.randn_like(weight), torch.randn(4)
        matrix.grad, its_bias.grad = weight.grad.flatten(1).clone(), bias.grad.clone()
        for each in theirs:
            each.step()
        ours.step(0.1)
    torch.testing.assert_close((weight.flatten(1), bias), (matrix, its_bias))
