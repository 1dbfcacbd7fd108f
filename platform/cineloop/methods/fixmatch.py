"""FixMatch (Sohn et al. 2020): a confident prediction on a weak view is the pseudo-label for a strong view.

loss = labelled loss + λ · mean( [max q ≥ threshold] · cross-entropy(argmax q, p(strong view)) ),  q = p(weak view)
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.batches.augment import Augmentation
from cineloop.batches.pool import Pool
from cineloop.methods.method import Wrapper
from cineloop.methods.supervised import Supervised

Teacher = Literal["average", "same-pass"]  # the EMA weights, or the student itself


def within_quota(logits: Tensor, quotas: Tensor) -> Tensor:
    """Which pseudo-labels are among their class's surest, given the share of the batch that each class may take.

    Left alone, one class's pseudo-labels creep over its neighbours', or over an uncurated pool's look-alikes, and
    each mistake is then learned. A quota only withholds pseudo-labels: it never changes one.
    """
    top, classes = logits.topk(2)
    margin, pseudo_labels = top[:, 0] - top[:, 1], classes[:, 0]
    surer = ((pseudo_labels[:, None] == pseudo_labels) & (margin[:, None] < margin)).sum(1)
    return surer < quotas[pseudo_labels] * len(pseudo_labels)


def pseudo_label_loss(
    weak_logits: Tensor, strong_logits: Tensor, threshold: float, admitted: Tensor | bool = True
) -> tuple[Tensor, Tensor]:
    """The loss, and the share of the batch that was given each class, (classes,)."""
    confidence, pseudo_labels = weak_logits.detach().softmax(1).max(1)
    confident = ((confidence >= threshold) & admitted).float()
    loss = (confident * F.cross_entropy(strong_logits, pseudo_labels, reduction="none")).mean()
    return loss, weak_logits.new_zeros(weak_logits.shape[1]).index_add_(0, pseudo_labels, confident) / len(
        pseudo_labels
    )


class FixMatch(Wrapper):
    def __init__(
        self,
        supervised: Supervised,
        pool: Pool,
        *,
        classes: Sequence[str],
        batch_size: int,
        weak: Augmentation,
        strong: Augmentation,
        threshold: float,
        weight: float,
        teacher: Teacher,
        quotas: Tensor | None = None,
    ) -> None:
        super().__init__(supervised)
        self.supervised, self.pool, self.classes, self.batch_size = supervised, pool, classes, batch_size
        self.weak, self.strong, self.threshold, self.weight, self.teacher = weak, strong, threshold, weight, teacher
        self.quotas = quotas
        self.static_shapes = quotas is None or self.worker.count == 1  # ranking over workers sends a message mid-step

    def advance(self, step: int, steps: int) -> None:
        self.pool.advance(step, steps)

    def draw(self) -> tuple[Tensor, ...]:
        images, size = self.pool.draw(self.worker.share(self.batch_size)), self.supervised.size
        return *self.supervised.draw(), self.weak(images, size), self.strong(images, size)

    def loss(self, batch: tuple[Tensor, ...], ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        images, labels, weak, strong = batch
        # Labelled and unlabelled images share one pass, so that batch norm treats them alike.
        if self.teacher == "same-pass":
            logits = self.run(self.network, torch.cat([images, strong, weak]))
            logits, weak_logits = logits[: -len(weak)], logits[-len(weak) :]
        else:
            with torch.no_grad():
                weak_logits = self.run(ema, weak)
            logits = self.run(self.network, torch.cat([images, strong]))
        labelled = self.supervised.labelled_loss(logits[: len(images)], labels)
        head = slice(len(self.classes))  # a multi-task network's other heads follow these columns
        teacher, student = weak_logits[:, head].detach(), logits[len(images) :, head]
        unlabelled, rates = pseudo_label_loss(teacher, student, self.threshold, self._admitted(teacher))
        return labelled + self.weight * unlabelled, {
            "labelled_loss": labelled,
            "unlabelled_loss": unlabelled,
            "pseudo_label_rate": rates.sum(),
            **{f"pseudo_label_rate/{name}": rate for name, rate in zip(self.classes, rates, strict=True)},
        }

    def _admitted(self, weak_logits: Tensor) -> Tensor | bool:
        if self.quotas is None:
            return True
        whole_batch = self.worker.gathered(weak_logits, self.batch_size)
        return within_quota(whole_batch, self.quotas)[self.worker.shard(self.batch_size)]
