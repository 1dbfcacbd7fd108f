"""Segmentation as a good engineer would write it with MONAI: DynUNet, a cached dataset, its transforms and its loss.

docs/speed.md says how its settings were chosen.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, set_track_meta
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.data import RandomSampler

from benchmarks.peers.training import CORES, DEVICE, ON_A_GPU, Learner, camus_rows
from cineloop.batches.precision import mixed_precision, place

CLASSES = 4
KEYS = ("file", "mask")


@dataclass(frozen=True)
class Settings:
    side: int = 224 if ON_A_GPU else 96
    steps: int = 2_000
    batch: int = 16 if ON_A_GPU else 8
    learning_rate: float = 1e-2
    widths: tuple[int, ...] = (16, 32, 64, 96, 128)


def dynunet(widths: tuple[int, ...]) -> nn.Module:
    strides = [1] + [2] * (len(widths) - 1)
    return DynUNet(2, 1, CLASSES, [3] * len(widths), strides, strides[1:], filters=widths, norm_name="batch")


def for_inference(network: nn.Module) -> nn.Module:
    """With each batch norm folded into its convolution."""
    for block in [block for block in network.eval().modules() if hasattr(block, "norm2")]:
        block.conv1, block.norm1 = fuse_conv_bn_eval(block.conv1.conv, block.norm1), nn.Identity()
        block.conv2, block.norm2 = fuse_conv_bn_eval(block.conv2.conv, block.norm2), nn.Identity()
    place(network, DEVICE)
    return network


@torch.inference_mode()
def segment(network: nn.Module, frames: Iterable[np.ndarray], side: int) -> Iterator[np.ndarray]:
    """Masks (batch, side, side) of every frame."""
    small = (cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA) for frame in frames)
    while batch := list(islice(small, 64 if ON_A_GPU else 8)):
        with mixed_precision(DEVICE):
            logits = network(torch.from_numpy(np.stack(batch)).to(DEVICE)[:, None] / 255)
        yield logits.max(1).indices.to(torch.uint8).cpu().numpy()


def main(camus: Path, /, seed: int = 0, settings: Settings = Settings()) -> None:
    """Train on every training patient, printing the validation split's Dice at its masks' own size."""
    torch.manual_seed(seed)
    set_track_meta(False)

    def read(split: str) -> list[dict[str, Tensor]]:
        return [
            {key: torch.from_numpy(cv2.imread(str(camus / row[key]), cv2.IMREAD_GRAYSCALE))[None] for key in KEYS}
            for row in camus_rows(camus, split)
        ]

    prepare = [
        transforms.Lambdad("file", lambda pixels: pixels / 255),
        transforms.Resized(KEYS, (settings.side,) * 2, mode=("area", "nearest-exact")),
    ]
    augment = [
        transforms.RandAffined(
            KEYS,
            (settings.side,) * 2,
            prob=0.8,
            rotate_range=0.25,
            translate_range=(settings.side / 16,) * 2,
            scale_range=(0.15,) * 2,
            mode=("bilinear", "nearest"),
            padding_mode="zeros",
            cache_grid=True,
        ),
        transforms.RandAdjustContrastd("file", prob=0.5, gamma=(0.7, 1.5)),
        transforms.RandScaleIntensityd("file", 0.25, prob=0.5),
    ]
    cached = CacheDataset(read("train"), transforms.Compose(prepare + augment).set_random_state(seed), progress=False)
    sampler = RandomSampler(cached, num_samples=settings.steps * settings.batch)
    batches = iter(DataLoader(cached, CORES, batch_size=settings.batch, sampler=sampler, pin_memory=ON_A_GPU))
    validation = read("val")
    frames = torch.stack([transforms.Compose(prepare)(each)["file"] for each in validation])
    masks = torch.stack([each["mask"] for each in validation]).to(DEVICE)
    learner = Learner(dynunet(settings.widths), settings.steps, settings.learning_rate)
    loss = DiceCELoss(to_onehot_y=True, softmax=True)

    def step() -> None:
        batch = next(batches)
        images, truth = (batch[key].to(DEVICE, non_blocking=True) for key in KEYS)
        learner.update(images, partial(loss, target=truth))

    def validate() -> float:
        shares = (learner.predict(part).softmax(1) for part in frames.split(8))
        found = torch.cat(
            [F.interpolate(part, masks.shape[2:], mode="bilinear").max(1, True).indices for part in shares]
        )
        guess, truth = (each == torch.arange(1, CLASSES, device=DEVICE).view(-1, 1, 1) for each in (found, masks))
        return (2 * (guess & truth).sum((2, 3)) / (guess.sum((2, 3)) + truth.sum((2, 3)))).mean().item()

    learner.train(step, validate)


if __name__ == "__main__":
    import tyro

    tyro.cli(main, config=(tyro.conf.OmitArgPrefixes,))
