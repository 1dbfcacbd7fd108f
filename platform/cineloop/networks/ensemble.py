"""Several networks of one shape, as one."""

import torch
from torch import Tensor, nn


class Ensemble(nn.ModuleList):
    """Its output is the mean of theirs: logits, or numbers."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.stack([member(*inputs) for member in self]).mean(0)


def members_of(network: nn.Module) -> list[nn.Module]:
    return list(network) if isinstance(network, Ensemble) else [network]
