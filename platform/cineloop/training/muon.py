"""Muon (Jordan et al. 2024): momentum whose singular values are evened out, so that rare directions learn as well.

PyTorch's own takes no convolutions, and works in bf16, which most CPUs only emulate.
"""

import math
from functools import reduce

import torch
from torch import Tensor

ROUNDS = 3
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315  # each round takes a singular value through this polynomial
AS_ADAMW = 0.2  # the typical size of AdamW's update, so that a learning rate means the same for both


def muon(
    weights: list[Tensor], gradients: list[Tensor], velocities: list[Tensor], rate: float, decay: float, momentum: float
) -> None:
    """Update `weights` and `velocities` in place. A kernel counts as a matrix with one row an output channel."""
    torch._foreach_lerp_(velocities, gradients, 1 - momentum)
    ahead = [each.movedim(1, -1) for each in torch._foreach_lerp(gradients, velocities, momentum)]  # as in memory
    torch._foreach_mul_(weights, 1 - rate * decay)
    for weight, update, direction in zip(weights, ahead, _evened([each.flatten(1) for each in ahead]), strict=True):
        size = rate * AS_ADAMW * math.sqrt(max(direction.shape))
        weight.sub_(direction.reshape(update.shape).movedim(-1, 1), alpha=size)


def _evened(matrices: list[Tensor]) -> list[Tensor]:
    """The rounds work on each matrix's small square alone, and on all squares of one size together."""
    squares = [each @ each.T if _is_wide(each) else each.T @ each for each in matrices]
    sizes = dict.fromkeys(map(len, squares))
    factors = {size: iter(_factors(torch.stack([each for each in squares if len(each) == size]))) for size in sizes}
    in_order = (next(factors[len(square)]) for square in squares)
    return [factor @ each if _is_wide(each) else each @ factor for each, factor in zip(matrices, in_order, strict=True)]


def _factors(squares: Tensor) -> Tensor:
    """From X Xᵀ, (matrices, size, size), to the F for which F X is X at unit norm, taken through every round."""
    scale = squares.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-14).rsqrt()[:, None, None]
    squares, steps = squares * scale.square(), list[Tensor]()
    for _ in range(ROUNDS):
        if steps:
            squares = steps[-1] @ squares @ steps[-1]
        steps.append(torch.baddbmm(squares, squares, squares, beta=CUBIC, alpha=QUINTIC))
        steps[-1].diagonal(dim1=1, dim2=2).add_(LINEAR)
    return reduce(torch.bmm, steps) * scale


def _is_wide(matrix: Tensor) -> bool:
    return matrix.shape[0] <= matrix.shape[1]
