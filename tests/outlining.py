"""A chambers model whose answers are known without training."""

import torch
from torch import nn

from cineloop.tasks.chambers.model import ChambersModel, ChambersSpec
from cineloop.tasks.chambers.unet import UNETS


def bright_is_first(classes=("LV",), level=0.5, steady=True):
    """It calls every pixel above `level` its first structure, and never finds another."""
    model = ChambersModel(ChambersSpec(classes=classes, network=UNETS["small"], steady=steady))
    model.network = nn.Conv2d(1, 1 + len(classes), 1).requires_grad_(False)
    model.network.weight.zero_()[1] = 12
    model.network.bias.copy_(torch.tensor([0, -12 * level] + [-99] * (len(classes) - 1)))
    return model.ready()
