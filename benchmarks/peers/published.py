"""TMED-2's FixMatch step as it was published.

fp32, three channels, one pass of 250 images, Pillow augmentation in four loader processes, EMA tensor by tensor.
"""

import copy
import random
import warnings
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.peers.fixmatch import fixmatch_loss
from benchmarks.peers.pillow import PillowBatches, cut_out, operated
from benchmarks.peers.training import with_stock_layers
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import SHAPES

LABELLED, UNLABELLED, LOADERS = 50, 100, 4


def weak(picture: Image.Image) -> Image.Image:
    return ImageOps.mirror(picture) if random.random() < 0.5 else picture.copy()


def strong(picture: Image.Image) -> Image.Image:
    return cut_out(operated(weak(picture), 2, chance=0.5), 16)


def published_step(
    stills: np.ndarray, labels: np.ndarray, labelled: int, unlabelled: int, device: torch.device
) -> Callable[[], None]:
    network = with_stock_layers(Classifier(SHAPES["published"], int(labels.max()) + 1))
    network.encoder.stem = nn.Conv2d(3, 16, 3, padding=1, bias=False)
    network.to(device)
    average = copy.deepcopy(network)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-3, nesterov=True)
    pictures = [Image.fromarray(still).convert("RGB") for still in stills]
    made = PillowBatches(pictures, labels, labelled, unlabelled, weak, weak, strong)
    with warnings.catch_warnings(action="ignore"):  # of more loaders than cores
        batches = iter(DataLoader(made, None, num_workers=LOADERS, multiprocessing_context="fork"))

    def step() -> None:
        images, truth = (part.to(device) for part in next(batches))
        loss = fixmatch_loss(network(images / 255), truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for averaged, live in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
            averaged.copy_(0.999 * averaged + 0.001 * live)
        loss.item()

    return step
