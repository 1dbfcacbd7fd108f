"""FixMatch as a good engineer would write it: ResNet-18, and Pillow RandAugment on every core.

It follows USB's FixMatch, which itself runs only on a GPU: one pass over all three views, a shifted weak view, three
operations and a cutout in the strong one. docs/speed.md says how its settings were chosen.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader

from benchmarks.peers.pillow import PillowBatches, cut_out, operated
from benchmarks.peers.resnet18 import ResNet18
from benchmarks.peers.training import CORES, DEVICE, ON_A_GPU, Learner, camus_rows

VIEWS = ("A2C", "A4C")


@dataclass(frozen=True)
class Settings:
    side: int = 112 if ON_A_GPU else 64
    steps: int = 1_500 if ON_A_GPU else 400
    labelled: int = 16
    unlabelled: int = 48 if ON_A_GPU else 16
    learning_rate: float = 3e-3
    imagenet: bool = True


def weak(picture: Image.Image) -> Image.Image:
    left, top = (round(random.uniform(-1, 1) * side / 16) for side in picture.size)
    return picture.crop((left, top, left + picture.width, top + picture.height))


def strong(picture: Image.Image) -> Image.Image:
    return cut_out(operated(weak(picture), 3), round(random.uniform(0, 0.5) * picture.width))


def fixmatch_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """From the logits of labelled images, weak views and strong views, in that order."""
    on_weak, on_strong = logits[len(truth) :].chunk(2)
    confidence, guess = on_weak.detach().softmax(1).max(1)
    unlabelled = F.cross_entropy(on_strong, guess, reduction="none") * (confidence >= 0.95)
    return F.cross_entropy(logits[: len(truth)], truth) + unlabelled.mean()


def peer_step(
    learner: Learner, pictures: list[Image.Image], labels: np.ndarray, labelled: int, unlabelled: int
) -> Callable[[], None]:
    made = PillowBatches(pictures, labels, labelled, unlabelled, strong, weak, strong)
    batches = iter(DataLoader(made, None, num_workers=CORES, pin_memory=ON_A_GPU, multiprocessing_context="fork"))

    def step() -> None:
        images, truth = (part.to(DEVICE, non_blocking=True) for part in next(batches))
        learner.update(images / 255, partial(fixmatch_loss, truth=truth))

    return step


def main(camus: Path, /, patients: list[str], seed: int = 0, settings: Settings = Settings()) -> None:
    """Train on the labels of `patients`, printing the balanced accuracy on the validation split."""
    torch.manual_seed(seed)

    def read(rows: list[dict[str, str]]) -> tuple[list[Image.Image], np.ndarray]:
        pictures = [Image.open(camus / row["file"]).resize((settings.side,) * 2, Image.Resampling.BOX) for row in rows]
        return pictures, np.array([VIEWS.index(row["view"]) for row in rows])

    rows = sorted(camus_rows(camus, "train"), key=lambda row: row["patient"] not in patients)
    (pictures, labels), (others, truth) = read(rows), read(camus_rows(camus, "val"))
    labels, validation = labels[: sum(row["patient"] in patients for row in rows)], torch.tensor(np.stack(others))
    network = ResNet18(len(VIEWS))
    if settings.imagenet:
        network.load_imagenet()
    learner = Learner(network, settings.steps, settings.learning_rate)  # too short a run to repay compiling

    def validate() -> float:
        guesses = torch.cat([learner.predict(part[:, None] / 255) for part in validation.split(50)]).argmax(1)
        return float(np.mean([np.mean(guesses.cpu().numpy()[truth == view] == view) for view in range(len(VIEWS))]))

    learner.train(peer_step(learner, pictures, labels, settings.labelled, settings.unlabelled), validate)


if __name__ == "__main__":
    import tyro

    tyro.cli(main, config=(tyro.conf.OmitArgPrefixes,))
