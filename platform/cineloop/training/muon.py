"""Muon (Jordan et al. 2024): momentum whose singular values are evened out, so that rare directions learn as well.

PyTorch's own takes no convolutions, and works in bf16, which most CPUs only emulate.
"""

import math

import torch
from torch import Tensor

ROUNDS = 3
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315  # each round takes a singular value through this polynomial
AS_ADAMW = 0.2  # the typical size of AdamW's update, so that a learning rate means the same for both


def muon(weight: Tensor, gradient: Tensor, velocity: Tensor, rate: float, decay: float, momentum: float) -> None:
    """Update `weight` and `velocity` in place. A kernel counts as a matrix with one row an output channel."""
    ahead = gradient.lerp(velocity.lerp_(gradient, 1 - momentum), momentum).movedim(1, -1)  # as it lies in memory
    direction = _evened(ahead.flatten(1))
    size = rate * AS_ADAMW * math.sqrt(max(direction.shape))
    weight.mul_(1 - rate * decay).sub_(direction.reshape(ahead.shape).movedim(-1, 1), alpha=size)


def _evened(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _evened(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(ROUNDS):
        square = matrix @ matrix.T
        higher = torch.addmm(square, square, square, beta=CUBIC, alpha=QUINTIC)
        matrix = torch.addmm(matrix, higher, matrix, beta=LINEAR)
    return matrix
