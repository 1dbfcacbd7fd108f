"""Batch norm with PyTorch's results, for the narrow layers of the default CPU network.

It stays because it saves over a tenth of that network's step: 33 against 39 ms of CPU time, on two threads.
"""

from typing import Any

import torch
from torch import Tensor, nn

NARROW = 16  # channels


class BatchNorm(nn.BatchNorm2d):
    """With few channels, last in memory, PyTorch's threads add into one cache line and are slower than one thread."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def forward(self, features: Tensor) -> Tensor:
        if not (features.is_cpu and self.training and self.num_features < NARROW and features.dtype == torch.float32):
            return super().forward(features)
        normalised, mean, variance = _NormaliseByRows.apply(features, self.weight, self.bias, self.eps)
        count = features.numel() // self.num_features
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * (count / (count - 1)), self.momentum)
        self.num_batches_tracked.add_(1)
        return normalised


class _NormaliseByRows(torch.autograd.Function):
    """Sums over whole rows of pixels, as if each column had its own channels, and then pools the columns."""

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
        width = features.shape[-1]
        by_column = torch.batch_norm_update_stats(_rows(features), None, None, 0.0)
        means, variances = (each.view(width, -1) for each in by_column)
        between, mean = torch.var_mean(means, 0, correction=0)
        variance = variances.mean(0) + between
        precision = (variance + eps).rsqrt()
        scale = weight * precision
        context.save_for_backward(features, scale, mean, precision)
        context.mark_non_differentiable(mean, variance)
        return torch.addcmul(_row(bias - mean * scale, width), features, _row(scale, width)), mean, variance

    @staticmethod
    def backward(context: Any, incoming: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        features, scale, mean, precision = context.saved_tensors
        width, count = features.shape[-1], features.numel() // len(mean)
        statistics = None, None, None, mean.repeat(width), precision.repeat(width)
        by_column = torch.ops.aten.native_batch_norm_backward(
            _rows(incoming), _rows(features), *statistics, True, 0.0, [False, True, True]
        )
        of_weight, of_bias = (each.view(width, -1).sum(0) for each in by_column[1:])
        slope = scale * precision * of_weight / -count
        outgoing = torch.addcmul(_row(scale * of_bias / -count - slope * mean, width), features, _row(slope, width))
        return outgoing.addcmul_(incoming, _row(scale, width)), of_weight, of_bias, None


def _rows(features: Tensor) -> Tensor:
    """(batch × height, width × channels)."""
    return features.permute(0, 2, 3, 1).flatten(0, 1).flatten(1)


def _row(by_channel: Tensor, width: int) -> Tensor:
    """(1, channels, 1, width), channels last, so that arithmetic runs along whole rows."""
    return by_channel.expand(1, 1, width, -1).contiguous().permute(0, 3, 1, 2)
