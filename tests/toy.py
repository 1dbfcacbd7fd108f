"""A tiny learnable task for the loop's tests: a bright bar lies or stands."""

import torch

from cineloop.batches import augment
from cineloop.batches.pool import Pool
from cineloop.methods.fixmatch import FixMatch
from cineloop.methods.supervised import Labelled, LabelScheme, Supervised
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import ResNetShape

SHAPE = ResNetShape(input_size=14, stem_width=8, stem_stride=1, widths=(8, 16), blocks=1)


def labelled(count, seed, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 2
    pixels = torch.randint(20, 60, (count, 14, 14), dtype=torch.uint8, generator=generator)
    pixels[labels == 0, 5:9, 2:12] += 150
    pixels[labels == 1, 2:12, 5:9] += 150
    return Labelled(pixels.to(device), labels.to(device))


def supervised(worker):
    validation, mine = labelled(20, 1, worker.device), worker.shard(20)
    return Supervised(
        Classifier(SHAPE, 2),
        worker,
        train=labelled(8, 0, worker.device),
        validation=Labelled(validation.pixels[mine], validation.labels[mine]),
        scheme=LabelScheme(
            torch.eye(2, device=worker.device).bool(), torch.ones(2), torch.ones(2, device=worker.device)
        ),
        batch_size=8,
        augment=augment.shift,
    )


def fixmatch(worker, threshold=0.6, teacher="average", quotas=None):
    pixels = labelled(40, 2).pixels.numpy()
    return FixMatch(
        supervised(worker),
        Pool(lambda rows: pixels[rows].copy(), 40, 16, worker.device),
        classes=("lying", "standing"),
        batch_size=8,
        weak=augment.shift,
        strong=augment.strong,
        threshold=threshold,
        weight=0.7,
        teacher=teacher,
        quotas=quotas,
    )
