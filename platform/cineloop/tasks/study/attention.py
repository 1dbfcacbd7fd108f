"""Attention over a study, guided by view relevance (SAMIL, Huang et al. 2023), on top of the multi-task loss.

loss = equation 1 + cross-entropy(diagnosis, Σ a·g(x)) + λ · KL(softmax(relevance / T) ‖ guided),  a ∝ guided · free
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cineloop.batches.pool import to_images
from cineloop.batches.sampler import LabelSampler
from cineloop.methods.method import Method
from cineloop.tasks.study.multitask import MultiTask
from cineloop.tasks.study.network import SEVERITIES, heads

GUIDANCE_TEMPERATURE = 0.1
LEAST_CHANCE = 0.01  # of an irrelevant image joining a bag, against a relevant one's 1: attention must meet some


def attention_losses(outputs: Tensor, relevance: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The studies' cross-entropy and the guidance's KL, from outputs (studies, images, ...) and their relevance."""
    diagnosis, _, scores = heads(outputs)
    attention = scores.sum(2).softmax(1)  # the product of the two branches' softmaxes, normalised
    guide = (relevance / GUIDANCE_TEMPERATURE).softmax(1)
    guidance = F.kl_div(scores[..., 0].log_softmax(1), guide, reduction="batchmean")
    return F.cross_entropy((attention[..., None] * diagnosis).sum(1), truth), guidance


@dataclass(frozen=True)
class Studies:
    rows: Tensor  # (studies, most images) into the multi-task method's pixels, padded with -1
    truth: Tensor  # (studies,)
    relevance: Tensor  # (pixel rows,)

    def bags(self, chosen: Tensor, size: int) -> Tensor:
        """Rows (chosen, size), drawn by relevance without replacement. A shorter study repeats its images."""
        rows = self.rows[chosen]
        present = rows >= 0
        chance = (self.relevance[rows] + LEAST_CHANCE) * present
        order = (chance / torch.empty_like(chance).exponential_()).argsort(1, descending=True)
        places = torch.arange(size, device=rows.device) % present.sum(1, keepdim=True)
        return rows.gather(1, order.gather(1, places))


class Attention(Method[tuple[Tensor, ...]]):
    """A step sees a fixed-size bag of each study's images, so that its cost and shapes do not vary with the study."""

    # On a few dozen studies, the plain score often keeps an early checkpoint for one lucky grade.
    goal = "soft_balanced_accuracy"

    def __init__(self, multitask: MultiTask, studies: Studies, *, count: int, bag_size: int, guidance: float) -> None:
        super().__init__(multitask.network, multitask.worker)
        self.multitask, self.studies = multitask, studies
        self.count, self.bag_size, self.guidance = count, bag_size, guidance
        self.sampler = LabelSampler(studies.truth, torch.ones(SEVERITIES))

    def draw(self) -> tuple[Tensor, ...]:
        chosen, multitask = self.sampler.draw(self.count, self.worker), self.multitask
        rows = self.studies.bags(chosen, self.bag_size)
        bags = multitask.augment(to_images(multitask.train.pixels.index_select(0, rows.flatten())), multitask.size)
        return *multitask.draw(), bags, self.studies.relevance[rows], self.studies.truth[chosen]

    def loss(self, batch: tuple[Tensor, ...], ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        images, labels, bags, relevance, truth = batch
        outputs = self.run(self.network, torch.cat([images, bags]))
        by_image = self.multitask.labelled_loss(outputs[: len(images)], labels)
        by_study, guidance = attention_losses(outputs[len(images) :].unflatten(0, relevance.shape), relevance, truth)
        statistics = {"image_loss": by_image, "study_loss": by_study, "guidance_loss": guidance}
        return by_image + by_study + self.guidance * guidance, statistics

    def validate(self, network: nn.Module) -> dict[str, float]:
        return self.multitask.validate(network)
