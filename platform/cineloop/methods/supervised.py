"""Classification from labelled stills alone."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cineloop.analysis.metrics import balanced_accuracy
from cineloop.batches.augment import Augmentation
from cineloop.batches.pool import to_images
from cineloop.batches.precision import run_in_batches
from cineloop.batches.sampler import LabelSampler
from cineloop.batches.worker import Worker
from cineloop.methods.method import Method
from cineloop.networks.classifier import Classifier


@dataclass(frozen=True)
class Labelled:
    pixels: Tensor  # uint8 (images, height, width)
    labels: Tensor  # (images,) rows of `LabelScheme.allowed`


@dataclass(frozen=True)
class LabelScheme:
    allowed: Tensor  # bool (labels, classes): a super-class label allows several classes
    shares: Tensor  # (labels,) of each batch
    weights: Tensor  # (labels,) in the loss


def super_class_loss(logits: Tensor, allowed: Tensor, weights: Tensor) -> Tensor:
    """The mean of -weight * log(the summed probability of the allowed classes). With one class, cross-entropy."""
    log_probability = logits.log_softmax(1).masked_fill(~allowed, -torch.inf).logsumexp(1)
    return -(weights * log_probability).mean()


class Supervised(Method[tuple[Tensor, ...]]):
    def __init__(
        self,
        network: Classifier,
        worker: Worker,
        *,
        train: Labelled,
        validation: Labelled,
        scheme: LabelScheme,
        batch_size: int,
        augment: Augmentation,
    ) -> None:
        """`train` is the whole labelled set, and `validation` this worker's shard."""
        super().__init__(network, worker)
        self.train, self.validation, self.scheme = train, validation, scheme
        self.batch_size, self.augment, self.size = batch_size, augment, network.encoder.input_size
        self.sampler = LabelSampler(train.labels, scheme.shares)

    def draw(self) -> tuple[Tensor, ...]:
        rows = self.sampler.draw(self.batch_size, self.worker)
        return self.augment(to_images(self.train.pixels.index_select(0, rows)), self.size), self.train.labels[rows]

    def loss(self, batch: tuple[Tensor, ...], ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        images, labels = batch
        return self.labelled_loss(self.run(self.network, images), labels), {}

    def labelled_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return super_class_loss(logits, self.scheme.allowed[labels], self.scheme.weights[labels])

    def validate(self, network: nn.Module) -> dict[str, float]:
        labels, kinds = self.validation.labels, len(self.scheme.allowed)
        logits = run_in_batches(lambda images: self.run(network, images), self.validation.pixels, self.worker.device)
        correct = self.scheme.allowed[labels, logits.argmax(1)]
        counts = torch.stack([labels[correct].bincount(minlength=kinds), labels.bincount(minlength=kinds)])
        right, total = self.worker.total(counts).cpu().numpy()
        return {"balanced_accuracy": float(balanced_accuracy(right, total))}
