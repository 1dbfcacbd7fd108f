"""TMED-2's FixMatch step as it was published: the baseline that `fixmatch_step.py` times.

fp32, three channels, one pass of 250 images, Pillow augmentation in four loader processes, EMA tensor by tensor.
"""

import copy
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import SHAPES

LABELLED, UNLABELLED, LOADERS = 50, 100, 4


def _enhancing(kind: type) -> Callable[[Image.Image, float], Image.Image]:
    return lambda picture, level: kind(picture).enhance(0.05 + 0.9 * abs(level))


def _moved(picture: Image.Image, *matrix: float) -> Image.Image:
    return picture.transform(picture.size, Image.Transform.AFFINE, matrix)


OPERATIONS = [
    *map(_enhancing, (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Sharpness, ImageEnhance.Color)),
    lambda picture, level: ImageOps.posterize(picture, 4 + int(4 * abs(level))),
    lambda picture, level: ImageOps.solarize(picture, 256 - int(256 * abs(level))),
    lambda picture, level: picture.rotate(30 * level),
    lambda picture, level: _moved(picture, 1, 0.3 * level, 0, 0, 1, 0),
    lambda picture, level: _moved(picture, 1, 0, 0, 0.3 * level, 1, 0),
    lambda picture, level: _moved(picture, 1, 0, 0.3 * level * picture.width, 0, 1, 0),
    lambda picture, level: _moved(picture, 1, 0, 0, 0, 1, 0.3 * level * picture.height),
    lambda picture, level: ImageOps.autocontrast(picture),
    lambda picture, level: ImageOps.equalize(picture),
    lambda picture, level: picture,
]


def weak(picture: Image.Image) -> Image.Image:
    return ImageOps.mirror(picture) if random.random() < 0.5 else picture.copy()


def strong(picture: Image.Image) -> Image.Image:
    picture = weak(picture)
    for operation in random.choices(OPERATIONS, k=2):
        if random.random() < 0.5:
            picture = operation(picture, random.choice((-1, 1)) * random.randint(1, 9) / 10)
    left, top = random.randrange(picture.width) - 8, random.randrange(picture.height) - 8
    picture.paste((127, 127, 127), (left, top, left + 16, top + 16))
    return picture


class PillowBatches(IterableDataset):
    """Labelled, weak and strong images in one (batch, 3, 112, 112) tensor, and the labels."""

    def __init__(self, stills: np.ndarray, labels: np.ndarray, labelled: int, unlabelled: int) -> None:
        self.stills, self.labels, self.labelled, self.unlabelled = stills, labels, labelled, unlabelled

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            rows = random.choices(range(len(self.labels)), k=self.labelled)
            rows += random.choices(range(len(self.stills)), k=self.unlabelled)
            pictures = [Image.fromarray(self.stills[row]).convert("RGB") for row in rows]
            views = np.stack([*map(weak, pictures), *map(strong, pictures[self.labelled :])])
            images = torch.from_numpy(views).permute(0, 3, 1, 2).contiguous() / 255
            yield images, torch.from_numpy(self.labels[rows[: self.labelled]])


def published_step(stills: np.ndarray, labels: np.ndarray, share: float, device: torch.device) -> Callable[[], None]:
    """A function that makes one step, on this share of the published batch."""
    labelled, unlabelled = round(LABELLED * share), round(UNLABELLED * share)
    network = Classifier(SHAPES["published"], int(labels.max()) + 1)
    network.encoder.stem = nn.Conv2d(3, 16, 3, padding=1, bias=False)
    network.to(device)
    average = copy.deepcopy(network)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-3, nesterov=True)
    batches = iter(DataLoader(PillowBatches(stills, labels, labelled, unlabelled), None, num_workers=LOADERS))

    def step() -> None:
        images, truth = (part.to(device) for part in next(batches))
        on_labelled, on_weak, on_strong = network(images).split([labelled, unlabelled, unlabelled])
        confidence, guess = on_weak.detach().softmax(1).max(1)
        unlabelled_loss = (F.cross_entropy(on_strong, guess, reduction="none") * (confidence >= 0.95)).mean()
        loss = F.cross_entropy(on_labelled, truth) + unlabelled_loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for averaged, live in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
            averaged.copy_(0.999 * averaged + 0.001 * live)
        loss.item()

    return step
