"""Multiple-instance learning over a study's pairs of frames, with attention (Ilse et al. 2018).

loss = L(label, Σ a·g(x)) / 2 + L(label, g(x)) / 2 + γ · cross-entropy(view, f(x)),  a = softmax over the bag

L is cross-entropy for a class, and Huber's loss for a number or an ordered class's rank. Attention alone soon fits a
few hundred studies by heart, so each pair must also answer by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.batches.augment import Augmentation, random_affine, tone, unchanged, warp
from cineloop.batches.pool import Pool
from cineloop.batches.precision import IMAGES_AT_ONCE, mixed_precision
from cineloop.batches.worker import Worker
from cineloop.methods.method import Method
from cineloop.methods.supervised import super_class_loss
from cineloop.tasks.study.finding.network import PairNetwork
from cineloop.tasks.study.finding.pairs import ALONE

SHARE_ALONE = 0.08  # of pairs lose their partner, so that a lone still is not taken for a heart that stands still
VIEW_WEIGHT = 0.1
STUDY_WEIGHT = 0.5
FREE_WEIGHT = 0.3


def probe(images: Tensor, size: int) -> Tensor:
    """Another probe position and a little gain, the same for both frames. More gain would hide image quality."""
    # Shrunk afterwards, as in use: a warp that skips pixels leaves more speckle than the network will meet.
    moved = warp(images, random_affine(images, degrees=12, zoom=1.2, stretch=1.1, shift=0.07), images.shape[-1])
    return tone(unchanged(moved, size), gamma=1.15, gain=1.1, slope=0.1)


@dataclass(frozen=True)
class Bags:
    """The pairs of some studies, a study after another, with like pairs side by side."""

    read: Callable[[slice], np.ndarray]  # uint8 (pairs, planes, height, width): two frames, and any rhythm
    study: Tensor  # (pairs,) counting from 0
    seconds: Tensor  # (pairs,)
    views: Tensor  # bool (pairs, views): those that a pair may be, which are all if it has no label
    truth: Tensor  # (studies, 1) standardised numbers, or bool (studies, classes) that are allowed
    weights: Tensor  # (studies,) with which each class counts alike


def label_loss(answer: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    if truth.dtype == torch.bool:
        return super_class_loss(answer, truth, weights)
    return (weights * F.smooth_l1_loss(answer, truth, reduction="none", beta=0.5)[:, 0]).mean()


def pooled(answer: Tensor, attention: Tensor, study: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each of `count` studies' weighted mean of its rows' answers, and each row's weight."""
    top = attention.new_full((count,), -torch.inf).scatter_reduce(0, study, attention, "amax")
    odds = (attention - top[study]).exp()
    weights = odds / odds.new_zeros(count).index_add(0, study, odds)[study]
    return answer.new_zeros(count, answer.shape[1]).index_add(0, study, weights[:, None] * answer), weights


def run_pairs(network: nn.Module, pairs: Tensor, seconds: Tensor) -> tuple[Tensor, Tensor]:
    """The answers and attention for any number of uint8 pairs, on the network's device."""
    device = next(network.parameters()).device
    batches = zip(*(each.split(IMAGES_AT_ONCE[device.type]) for each in (pairs, seconds)), strict=True)
    with torch.no_grad():
        outputs = torch.cat([network(some.to(device) / 255, gaps.to(device)) for some, gaps in batches])
    return outputs[:, :-1], outputs[:, -1]


class Pairs(Method[tuple[Tensor, ...]]):
    """Each member sees `count` studies a step, and a bag of each one's pairs. `validation` is this worker's shard."""

    goal = "fit"
    network: PairNetwork

    def __init__(
        self,
        network: PairNetwork,
        worker: Worker,
        *,
        train: Bags,
        validation: Bags,
        capacity: int,
        count: int,
        bag_size: int,
        augment: Augmentation,
        gamma: float,
        attends: bool,
    ) -> None:
        super().__init__(network, worker)
        self.train, self.validation, self.augment, self.gamma, self.attends = train, validation, augment, gamma, attends
        self.count, self.bag_size = worker.share(count) * len(network.members), bag_size
        self.sizes = train.study.bincount()
        self.starts, self.chances = self.sizes.cumsum(0) - self.sizes, train.weights.clone()
        self.held_from = torch.zeros((), dtype=torch.long, device=worker.device)
        self.pool = Pool(self._hold, len(train.study), capacity, worker.device)
        self.validation_pairs = torch.from_numpy(validation.read(slice(None)))

    def advance(self, step: int, steps: int) -> None:
        self.pool.advance(step, steps)

    def draw(self) -> tuple[Tensor, ...]:
        train, device = self.train, self.worker.device
        edges = self.chances.cumsum(0)
        studies = torch.searchsorted(edges, torch.rand(self.count, device=device) * edges[-1])
        studies = studies.clamp(train.study[self.held_from[None]], None)
        # One pair from each equal part of the study, so that a bag has its different views.
        parts = torch.arange(self.bag_size, device=device) + torch.rand(self.count, self.bag_size, device=device)
        sizes = self.sizes[studies, None]
        rows = self.starts[studies, None] + (parts / self.bag_size * sizes).long().minimum(sizes - 1)
        held = (rows.flatten() - self.held_from).clamp(0, len(self.pool.pixels) - 1)
        pairs = self.augment(self.pool.pixels.index_select(0, held) / 255, self.network.input_size)
        alone, rows = torch.rand(len(held), device=device) < SHARE_ALONE, held + self.held_from
        lone = torch.cat([pairs[:, :1], pairs[:, :1], torch.zeros_like(pairs[:, 2:])], 1)
        pairs = torch.where(alone.view(-1, 1, 1, 1), lone, pairs)
        return pairs, train.seconds[rows].masked_fill(alone, ALONE), train.views[rows], train.truth[studies]

    def loss(self, batch: tuple[Tensor, ...], ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        pairs, seconds, views, truth = batch
        with mixed_precision(self.worker.device):
            answer, attention, view, free = self.network.by_member(pairs, seconds)
        weights, ones = (attention * self.attends).view(self.count, -1, 1).softmax(1), torch.ones_like(attention)
        by_study = label_loss((weights * answer.unflatten(0, weights.shape[:2])).sum(1), truth, ones[: self.count])
        by_pair = label_loss(answer, truth[:, None].expand(-1, self.bag_size, -1).flatten(0, 1), ones)
        by_view = super_class_loss(view, views, ones)
        loss = torch.lerp(by_pair, by_study, STUDY_WEIGHT) + VIEW_WEIGHT * self.gamma * by_view
        loss += FREE_WEIGHT * free.square().mean()
        return loss, {"study_loss": by_study, "pair_loss": by_pair, "view_loss": by_view}

    def validate(self, network: nn.Module) -> dict[str, float]:
        """`fit` is the mean probability of the right class, or 1 less the mean standardised error."""
        bags, sums = self.validation, torch.zeros(2, device=self.worker.device)
        if len(bags.study):
            answer, attention = run_pairs(network, self.validation_pairs, bags.seconds)
            answer, _ = pooled(answer, attention * self.attends, bags.study, len(bags.truth))
            is_class = bags.truth.dtype == torch.bool
            fits = (answer.softmax(1) * bags.truth if is_class else 1 - (answer - bags.truth).abs()).sum(1)
            sums += torch.stack([fits @ bags.weights, bags.weights.sum()])
        fit, count = self.worker.total(sums).tolist()
        return {"fit": fit / count}

    def _hold(self, rows: slice) -> np.ndarray:
        """Only studies whose pairs the pool holds are drawn. In place, because a CUDA graph holds the addresses."""
        studies = self.train.study[rows].unique()
        self.chances.zero_()[studies] = self.train.weights[studies]
        self.held_from.fill_(rows.start)
        return self.train.read(rows)
