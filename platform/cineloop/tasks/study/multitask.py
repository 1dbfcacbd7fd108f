"""TMED-2's multi-task learning (its equation 1), where L is a class-weighted cross-entropy:

loss = L(diagnosis, g(x)) + γ · L(view, f(x))

A missing label allows every class, which makes its term zero. So an image with one label trains that head alone.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from cineloop.batches.augment import Augmentation
from cineloop.batches.precision import run_in_batches
from cineloop.batches.worker import Worker
from cineloop.methods.supervised import Labelled, LabelScheme, Supervised, super_class_loss
from cineloop.tasks.study.network import SEVERITIES, StudyNetwork, heads
from cineloop.tasks.study.pooling import Decision, Evidence, diagnose, study_probabilities
from cineloop.tasks.study.thresholds import hit_scores


def multitask_loss(diagnosis: Tensor, view: Tensor, allowed: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """From each head's logits. `allowed` is bool (batch, severities + views) and `weights` (batch, 2 heads)."""
    diagnosis_loss = super_class_loss(diagnosis, allowed[:, :SEVERITIES], weights[:, 0])
    return diagnosis_loss + gamma * super_class_loss(view, allowed[:, SEVERITIES:], weights[:, 1])


@dataclass(frozen=True)
class StudyValidation:
    evidence: Evidence  # of every validation image, with the view model's logits
    truth: np.ndarray  # (studies,)
    decision: Decision
    images: Labelled  # this worker's share of those that the decision gives weight, each labelled with its row above


class MultiTask(Supervised):
    """A label here is a pair of a diagnosis and a view label, either of which may be missing."""

    def __init__(
        self,
        network: StudyNetwork,
        worker: Worker,
        *,
        train: Labelled,
        validation: StudyValidation,
        scheme: LabelScheme,
        batch_size: int,
        augment: Augmentation,
        gamma: float,
    ) -> None:
        shard = validation.images
        super().__init__(
            network, worker, train=train, validation=shard, scheme=scheme, batch_size=batch_size, augment=augment
        )
        self.studies, self.gamma = validation, gamma

    def labelled_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        diagnosis, view, _ = heads(logits)
        return multitask_loss(diagnosis, view, self.scheme.allowed[labels], self.scheme.weights[labels], self.gamma)

    def validate(self, network: nn.Module) -> dict[str, float]:
        """By whole studies, as the model will be used. The soft score counts a study by its label's probability."""
        studies = self.studies
        mine = run_in_batches(lambda images: self.run(network, images), self.validation.pixels, self.worker.device)
        outputs = torch.zeros(len(studies.evidence.study), mine.shape[1], device=mine.device)
        outputs[self.validation.labels] = mine
        diagnosis, _, attention = heads(self.worker.total(outputs).cpu().numpy())
        evidence = replace(studies.evidence, diagnosis_logits=diagnosis, attention=attention.sum(1))
        probabilities, truth = study_probabilities(evidence, studies.decision), studies.truth
        of_label = np.nan_to_num(probabilities[np.arange(len(truth)), truth])
        return {
            "balanced_accuracy": float(hit_scores(diagnose(probabilities) == truth, truth)),
            "soft_balanced_accuracy": float(hit_scores(of_label, truth)),
        }
