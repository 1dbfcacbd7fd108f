"""A number of each file, by Huber's loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.batches.augment import Augmentation
from cineloop.batches.pool import to_images
from cineloop.batches.precision import run_in_batches
from cineloop.batches.worker import Worker
from cineloop.methods.method import Method
from cineloop.methods.supervised import Labelled
from cineloop.networks.classifier import Classifier


@torch.no_grad()
def rescale(head: nn.Linear, mean: float, sd: float) -> None:
    """So that it gives `mean` plus `sd` times what it gave. A model then holds the label's own unit."""
    head.weight.mul_(sd)
    head.bias.mul_(sd).add_(mean)


class Regression(Method[tuple[Tensor, Tensor]]):
    """The labels are standardised numbers. `validation` is this worker's shard."""

    goal = "mae_skill"

    def __init__(
        self,
        network: Classifier,
        worker: Worker,
        *,
        train: Labelled,
        validation: Labelled,
        batch_size: int,
        augment: Augmentation,
    ) -> None:
        super().__init__(network, worker)
        self.train, self.validation = train, validation
        self.batch_size, self.augment, self.size = batch_size, augment, network.encoder.input_size

    def draw(self) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self.train.labels), (self.worker.share(self.batch_size),), device=self.worker.device)
        return self.augment(to_images(self.train.pixels.index_select(0, rows)), self.size), self.train.labels[rows]

    def loss(self, batch: tuple[Tensor, Tensor], ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        images, targets = batch
        return F.huber_loss(self.run(self.network, images)[:, 0], targets), {}

    def validate(self, network: nn.Module) -> dict[str, float]:
        """The share of the absolute error of always guessing the training mean that the network removes."""
        outputs = run_in_batches(lambda images: self.run(network, images), self.validation.pixels, self.worker.device)
        targets = self.validation.labels
        ours, guessed = self.worker.total(torch.stack([outputs[:, 0] - targets, targets]).abs().sum(1))
        return {self.goal: float(1 - ours / guessed.clamp_min(1e-9))}
