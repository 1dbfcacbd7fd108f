"""Outlining chambers from a few annotated frames, and from the frames that nobody outlined.

loss = L(annotated frames, their masks) + λ · L(other frames, their pseudo-labels),  L = Dice + w · cross-entropy

The EMA teacher sees a frame as it is. Its masks are then augmented with the frame, exactly as a person's would
be, so the network must draw the same outline through another pose, grey map and filling.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.analysis.intervals import mean_of_defined, ratio
from cineloop.batches.pool import Pool
from cineloop.batches.worker import Worker
from cineloop.methods.method import Method, Wrapper
from cineloop.tasks.chambers.augment import MaskAugmentation
from cineloop.tasks.chambers.masked_frames import MaskedFrames, frames_at_once, with_background

SHARPENING = 2.0  # of the teacher's logits
RAMP = 0.3  # the share of the steps over which λ rises, since the first pseudo-labels are noise


def segmentation_losses(logits: Tensor, coverage: Tensor, cross_entropy_weight: float) -> Tensor:
    """One a frame. The Dice term is the usual soft Dice on hard masks, and is least at the truth on coverage."""
    log_predicted, truth = logits.float().contiguous().log_softmax(1), with_background(coverage)
    predicted = log_predicted.exp()
    dice = (predicted - truth).abs().sum((2, 3)) / ((predicted + truth).sum((2, 3)) + 1e-5)
    return dice.mean(1) - cross_entropy_weight * (truth * log_predicted).sum(1).mean((1, 2))


class Segmentation(Method[tuple[Tensor, Tensor]]):
    """From annotated frames alone. `train` is all of them, and `validation` this worker's shard."""

    goal = "dice"

    def __init__(
        self,
        network: nn.Module,
        worker: Worker,
        *,
        train: MaskedFrames,
        validation: MaskedFrames,
        classes: Sequence[str],
        batch_size: int,
        augment: MaskAugmentation,
        cross_entropy_weight: float,
    ) -> None:
        super().__init__(network, worker)
        self.train, self.validation, self.classes = train, validation, classes
        self.batch_size, self.augment, self.cross_entropy_weight = batch_size, augment, cross_entropy_weight

    def draw(self) -> tuple[Tensor, Tensor]:
        count = self.worker.share(self.batch_size)
        return self.train.take(torch.randint(len(self.train), (count,), device=self.worker.device))

    def loss(self, batch: tuple[Tensor, Tensor], ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        return self.frame_losses(*batch).mean(), {}

    def frame_losses(self, images: Tensor, coverage: Tensor) -> Tensor:
        images, coverage = self.augment(images, coverage, self.classes)
        return segmentation_losses(self.run(self.network, images), coverage, self.cross_entropy_weight)

    @torch.no_grad()
    def validate(self, network: nn.Module) -> dict[str, float]:
        """Dice at the input's size, which is close to that at the masks' own."""
        device, side = self.worker.device, self.validation.pixels.shape[-1]
        structures = torch.arange(1, len(self.classes) + 1, device=device).view(-1, 1, 1)
        tallies = torch.zeros(2, len(self.classes), device=device)
        for start in range(0, len(self.validation), at_once := frames_at_once(side, device)):
            rows = torch.arange(start, min(start + at_once, len(self.validation)), device=device)
            images, coverage = self.validation.take(rows)
            predicted, truth = (
                F.interpolate(shares, side, mode="bilinear").max(1, keepdim=True).indices == structures
                for shares in (self.run(network, images).float().softmax(1), with_background(coverage))
            )
            dice = 2 * (predicted & truth).sum((2, 3)) / (predicted.sum((2, 3)) + truth.sum((2, 3))).clamp_min(1)
            tallies += torch.stack([dice.sum(0), truth.any((2, 3)).sum(0)])
        means = ratio(*self.worker.total(tallies).cpu().numpy())
        by_structure = {f"dice/{name}": float(mean) for name, mean in zip(self.classes, means, strict=True)}
        return {"dice": float(mean_of_defined(means))} | by_structure


class Consistency(Wrapper):
    def __init__(self, supervised: Segmentation, pool: Pool, *, batch_size: int, weight: float) -> None:
        super().__init__(supervised)
        self.supervised, self.pool, self.batch_size, self.full_weight = supervised, pool, batch_size, weight
        self.weight = torch.zeros((), device=self.worker.device)

    def advance(self, step: int, steps: int) -> None:
        self.pool.advance(step, steps)
        self.weight.fill_(self.full_weight * min(1.0, step / (RAMP * steps)) ** 2)

    def draw(self) -> tuple[Tensor, Tensor, Tensor]:
        return *self.supervised.draw(), self.pool.draw(self.worker.share(self.batch_size))

    def loss(self, batch: tuple[Tensor, Tensor, Tensor], ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        images, coverage, others = batch
        with torch.no_grad():
            pseudo_labels = (SHARPENING * self.run(ema, others).float()).softmax(1)[:, 1:]
        # One pass for both kinds, so that batch norm treats them alike.
        losses = self.supervised.frame_losses(torch.cat([images, others]), torch.cat([coverage, pseudo_labels]))
        labelled, unlabelled = losses[: len(images)].mean(), losses[len(images) :].mean()
        return labelled + self.weight * unlabelled, {"labelled_loss": labelled, "unlabelled_loss": unlabelled}
