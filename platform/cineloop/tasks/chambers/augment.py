"""Augmentation of frames together with their coverage. Nothing is mirrored: that would exchange the heart's sides.

Images are (batch, 1, side, side) and coverage (batch, structures, mask side, mask side), both in 0-1.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from cineloop.batches.augment import coordinates, random_affine, tone, uniform, warp
from cineloop.labels import Structure

# From images, their coverage and the structures' names, to new images and coverage.
MaskAugmentation = Callable[[Tensor, Tensor, Sequence[str]], tuple[Tensor, Tensor]]

LEFT_HEART, RIGHT_HEART = (Structure.LV, Structure.LA), (Structure.RA, Structure.RV)
SEPTUM, RIGHT_HEART_WIDTH = 0.05, 0.22  # shares of the frame's width
# Shares of the images.
RIGHT_FILLED, LEFT_FILLED, WITH_BUBBLES, WITH_EFFUSION, DARKENED = 0.3, 0.1, 0.2, 0.15, 0.4
GRAIN = 48  # of contrast, in cells across the frame


def noise(images: Tensor, coverage: Tensor, classes: Sequence[str]) -> tuple[Tensor, Tensor]:
    """EchoCP's. The paper gives no strength, so this is the default of MONAI's RandGaussianNoise."""
    return images + torch.randn_like(images) * uniform(images, 0, 0.1) * _chance(images, 0.1), coverage


def strong(images: Tensor, coverage: Tensor, classes: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Contrast in the chambers, then another probe position and depth, then another maker's grey map."""
    images, in_fluid = fill_with_contrast(images, coverage, classes), _chance(images, WITH_EFFUSION)
    matrices = random_placing(images, in_fluid)
    images, coverage = warp(images, matrices, images.shape[-1]), warp(coverage, matrices, coverage.shape[-1])
    if Structure.MYO in classes:  # without it, where the heart ends is unknown
        images = torch.where(in_fluid, with_effusion(images, coverage, classes), images)
    return darken(tone(images, gamma=1.6, gain=1.3)), coverage


def random_placing(images: Tensor, deep: Tensor) -> Tensor:
    """Mostly near the frame as it is, and now and then far from it. A `deep` heart is smaller, and lies lower."""
    far = random_affine(images, degrees=25, zoom=1.6, stretch=1.2, shift=0.12)
    matrices = torch.eye(2, 3, device=images.device).lerp(far, uniform(images, 0.2, 1)[..., 0])
    depth = (uniform(images, 0, 1) * deep)[..., 0]
    matrices[:, 1:, 2:] -= 0.15 * depth
    return matrices * (1 + 0.45 * depth)


def with_effusion(images: Tensor, coverage: Tensor, classes: Sequence[str]) -> Tensor:
    """Dark fluid around a bright wall, which a network that has never seen any takes for the LV."""
    wall, heart = _covered(coverage, classes, [Structure.MYO]), coverage.sum(1, keepdim=True)
    ventricle = F.adaptive_avg_pool2d(wall + _covered(coverage, classes, [Structure.LV]), 12)
    nearness = _resized(F.avg_pool2d(ventricle, 5, stride=1, padding=2), coverage) * _patches(coverage, 4)
    around = (1 - heart) * (1 - _beside(heart) * _chance(images, 0.7))
    fluid = (3 * nearness / uniform(images, 0.02, 0.14) - 2).clamp_(0, 1) * around
    level = _echo_level(images)
    beyond = (nearness > 0) * (1 - heart) * (2 * _patches(coverage, 5) - 0.7).clamp_(0, 1)
    images = images + _resized(wall * _patches(coverage, 6) + beyond, images) * level * uniform(images, 0, 2)
    murk = _resized(_patches(coverage, 4), images) * level * uniform(images, 0, 1.2)
    return images.lerp(murk, _resized(fluid, images)).clamp_max_(1)


def darken(images: Tensor) -> Tensor:
    """Many scanners show blood, and any weak echo, as black. Then the sector's edge cannot be seen either."""
    sides = 1 + uniform(images, 0, 2) * coordinates(images.shape[-1], images.device).square()
    floor = _echo_level(images) * sides * uniform(images, 0.2, 0.9) * _chance(images, DARKENED)
    return (images - floor).clamp_min_(0)


def fill_with_contrast(images: Tensor, coverage: Tensor, classes: Sequence[str]) -> Tensor:
    """A patchy bright cloud in the right heart, sometimes one in the left, and single bubbles there."""
    left, right = (_covered(coverage, classes, side) for side in (LEFT_HEART, RIGHT_HEART))
    if not set(RIGHT_HEART) & set(classes):
        in_sector = _resized(images, coverage) > 0
        right = _beside(left) * (1 - coverage.sum(1, keepdim=True)) * in_sector
    patches, grain = _patches(coverage, 6), _patches(coverage, GRAIN)
    right_filled = uniform(images, 0, 1)
    cloud = right * (right_filled < RIGHT_FILLED) + left * (right_filled < LEFT_FILLED) * uniform(images, 0.3, 1)
    cloud = cloud * (2 * patches + uniform(images, -0.5, 1)).clamp_(0, 1) * (0.6 + 0.6 * grain)
    bubbles = left * (grain > uniform(images, 0.85, 1)) * _chance(images, WITH_BUBBLES)
    brightness = images.amax((2, 3), keepdim=True) * uniform(images, 0.4, 1)
    return torch.maximum(images, _resized(torch.maximum(cloud, bubbles) * brightness, images)).clamp_max_(1)


def _covered(coverage: Tensor, classes: Sequence[str], wanted: Sequence[str]) -> Tensor:
    parts = (coverage[:, index, None] for index, name in enumerate(classes) if name in wanted)
    return sum(parts, torch.zeros_like(coverage[:, :1]))


def _beside(left_heart: Tensor) -> Tensor:
    """Where the right heart lies in an apical view: across the septum, on the picture's left."""
    side = left_heart.shape[-1]
    near, far = round(SEPTUM * side), round((SEPTUM + RIGHT_HEART_WIDTH) * side)
    reached = F.pad(left_heart, (0, far)).cumsum(-1).clamp_max_(1)
    return reached[..., far:] - reached[..., near : near + side]


def _echo_level(images: Tensor) -> Tensor:
    """A typical grey level, to which the black around the sector adds nothing."""
    return images.square().sum((2, 3), keepdim=True) / images.sum((2, 3), keepdim=True).clamp_min(1e-6)


def _patches(like: Tensor, cells: int) -> Tensor:
    """Smooth noise in 0-1, one channel."""
    return _resized(torch.rand(len(like), 1, cells, cells, device=like.device), like)


def _resized(pictures: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(pictures, like.shape[-2:], mode="bilinear")


def _chance(images: Tensor, share: float) -> Tensor:
    return uniform(images, 0, 1) < share
