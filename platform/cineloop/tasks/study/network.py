"""The multi-task network: one encoder under heads for the diagnosis, the view and attention."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cineloop.labels import DIAGNOSIS
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import EncoderShape

SEVERITIES = len(DIAGNOSIS.classes)
ATTENTION_WIDTH = 64

Outputs = TypeVar("Outputs", Tensor, np.ndarray)


class StudyNetwork(Classifier):
    """Grey images to one row each, which `heads` takes apart."""

    def __init__(self, shape: EncoderShape, views: int) -> None:
        super().__init__(shape, SEVERITIES + views)
        self.attention = nn.Sequential(
            nn.Linear(self.encoder.channels, ATTENTION_WIDTH), nn.Tanh(), nn.Linear(ATTENTION_WIDTH, 2, bias=False)
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images).mean((2, 3))
        return torch.cat([self.head(features), self.attention(features)], dim=1).float()


def heads(outputs: Outputs) -> tuple[Outputs, Outputs, Outputs]:
    """Diagnosis logits (..., 3), view logits (..., views), and the guided and free attention scores (..., 2)."""
    return outputs[..., :SEVERITIES], outputs[..., SEVERITIES:-2], outputs[..., -2:]
