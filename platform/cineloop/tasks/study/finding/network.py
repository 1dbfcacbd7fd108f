"""An ensemble of networks that each look at a pair of frames, under linear heads."""

from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from cineloop.batches.augment import unchanged
from cineloop.networks.classifier import build_encoder
from cineloop.networks.contrast import LocalContrast
from cineloop.networks.shapes import EncoderShape
from cineloop.tasks.study.finding.pairs import ALONE

TWIN_WIDTH = 128
RHYTHM_SCALE = 12  # fainter, and a few dozen hearts are learnt by their shapes before their motion
VIEW_GAIN = 2  # so that a short run can take those few weights far enough


class PairShape(BaseModel, frozen=True):
    input_size: int
    width: int  # of the first layer, which later ones double three times


PAIR_SHAPES = {
    "tiny": PairShape(input_size=56, width=8),
    "slim": PairShape(input_size=56, width=12),
    "small": PairShape(input_size=56, width=16),
    "medium": PairShape(input_size=112, width=24),
    "wide": PairShape(input_size=112, width=48),
}


class Outputs(NamedTuple):
    answer: Tensor  # (..., outputs): logits, or one standardised number
    attention: Tensor  # (...): the logarithm of a pair's weight in its study
    view: Tensor  # (..., views): logits
    free: Tensor  # (...): the part of attention that the view does not explain


class PairNetwork(nn.Module):
    """From (batch, 2 + rhythms, size, size) in 0-1, two frames and their clip's rhythm, and the seconds between.

    The members' features stand side by side under each head, whose output is thus the mean of theirs. Our own shapes
    take both frames as channels. An encoder of single frames, such as a pretrained one, sees each in turn.
    """

    def __init__(
        self, shape: PairShape | EncoderShape, members: int, outputs: int, views: int, rhythms: int = 0
    ) -> None:
        super().__init__()
        self.input_size = shape.input_size
        if isinstance(shape, PairShape):
            self.encoder, self.contrast, self.width = None, LocalContrast(shape.input_size), 8 * shape.width
            self.members = nn.ModuleList(_stack(4 + rhythms, shape.width) for _ in range(members))
        else:
            self.encoder, self.width = build_encoder(shape), TWIN_WIDTH
            channels = 2 * self.encoder.channels + 1 + rhythms
            self.members = nn.ModuleList(_layer(channels, TWIN_WIDTH, 1, 1) for _ in range(members))
        self.view_attention = nn.Parameter(torch.zeros(max(views, 1) + 1))  # of each view, and of a lone frame
        self.attention, self.view_head, self.head = (
            nn.Linear(members * self.width, count) for count in (1, max(views, 1), outputs)
        )
        for head in (self.attention, self.view_head, self.head):
            head.weight.data *= 0.1  # or the features would have to fit a random direction

    def forward(self, pairs: Tensor, seconds: Tensor) -> Tensor:
        """(batch, outputs + 1): the answer, and then the attention."""
        planes = self._planes(pairs, seconds)
        features = torch.cat([member(planes).mean((2, 3)) for member in self.members], 1) / len(self.members)
        attention = self.attention(features)[:, 0] + self._by_view(self.view_head(features), seconds)
        return torch.column_stack([self.head(features), attention]).float()

    def by_member(self, pairs: Tensor, seconds: Tensor) -> Outputs:
        """Each member's own outputs, for its own equal run of the batch, so that they learn apart."""
        parts = self._planes(pairs, seconds).chunk(len(self.members))
        features = torch.stack([member(part).mean((2, 3)) for member, part in zip(self.members, parts, strict=True)])
        answer, free, view = (
            (features @ head.weight.T.unflatten(0, (-1, self.width)) + head.bias).flatten(0, 1).float()
            for head in (self.head, self.attention, self.view_head)
        )
        return Outputs(answer, free[:, 0] + self._by_view(view.detach(), seconds), view, free[:, 0])

    def _by_view(self, view: Tensor, seconds: Tensor) -> Tensor:
        kinds = torch.column_stack([view.softmax(1), seconds == ALONE])
        return VIEW_GAIN * (kinds * self.view_attention).sum(1)

    def _planes(self, pairs: Tensor, seconds: Tensor) -> Tensor:
        pairs = unchanged(pairs, self.input_size)
        frames = (self.encoder or self.contrast)(pairs[:, :2].flatten(0, 1)[:, None].contiguous())
        first, second = frames.unflatten(0, (-1, 2)).unbind(1)
        time = (seconds.sign() * seconds.abs().sqrt()).view(-1, 1, 1, 1).expand(-1, 1, *first.shape[2:])
        brightness = [] if self.encoder else [4 * pairs[:, :1] - 1]  # which local contrast leaves out
        rhythm = [RHYTHM_SCALE * unchanged(pairs[:, 2:], first.shape[-1])] if pairs.shape[1] > 2 else []
        planes = torch.cat([(first + second) / 2, first - second, time, *brightness, *rhythm], 1)
        return planes.contiguous(memory_format=torch.channels_last)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer = _layer(channels, channels, 3, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layer(features)


def _stack(inputs: int, width: int) -> nn.Sequential:
    layers = nn.Sequential(_layer(inputs, width, 4, 2))
    for channels in (2 * width, 4 * width, 8 * width):
        layers.extend(nn.Sequential(_layer(channels // 2, channels, 3, 2), _Residual(channels)))
    return layers


def _layer(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
