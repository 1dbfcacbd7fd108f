import numpy as np
import pytest
import torch
from torch.nn import functional as F

from cineloop.tasks.chambers import augment
from cineloop.tasks.chambers.augment import fill_with_contrast, strong
from cineloop.tasks.chambers.masked_frames import MaskedFrames

LEFT_ONLY, FOUR = ("LV", "MYO", "LA"), ("LV", "RV", "LA")


def hearts(count=64):
    """The first structure is bright and in the middle, the second on its left, and the third below."""
    torch.manual_seed(0)
    mask = np.zeros((96, 96), np.uint8)
    mask[24:52, 44:64], mask[24:52, 36:44], mask[52:68, 44:64] = 1, 2, 3
    frame = np.where(mask == 1, 200, 10).astype(np.uint8)
    return MaskedFrames.of([(frame, mask)], 3, 96, 48, torch.device("cpu")).take(torch.zeros(count, dtype=torch.long))


def centres(weights):
    """(batch, 2) across and down, as shares of the side."""
    line = (torch.arange(weights.shape[-1]) + 0.5) / weights.shape[-1]
    return torch.stack([weights.sum(1) @ line, weights.sum(2) @ line], 1) / weights.sum((1, 2))[:, None]


def test_coverage_keeps_an_edge_within_a_pixel():
    mask = np.zeros((8, 16), np.uint8)
    mask[:, :5] = 1
    _, coverage = MaskedFrames.of([(mask, mask)], 1, 8, 4, torch.device("cpu")).take(torch.tensor([0]))
    assert coverage[0, 0, 0].tolist() == pytest.approx([1, 0.25, 0, 0], abs=0.01)


def test_masks_move_with_their_frames(monkeypatch):
    for share in ("RIGHT_FILLED", "LEFT_FILLED", "WITH_BUBBLES", "WITH_EFFUSION"):
        monkeypatch.setattr(augment, share, 0)
    images, coverage = strong(*hearts(), LEFT_ONLY)
    bright = (images > 0.4 * images.amax((2, 3), keepdim=True)).float()
    assert centres(coverage[:, 0]).std(0).min() > 0.02
    assert (centres(bright[:, 0]) - centres(coverage[:, 0])).abs().median() < 0.003


@pytest.mark.parametrize("classes", [LEFT_ONLY, FOUR, ("class1", "class2", "class3")])
def test_nothing_is_mirrored_and_values_stay_in_range(classes):
    images, coverage = strong(*hearts(), classes)
    first, second, third = (centres(coverage[:, index]) for index in range(3))
    assert (second[:, 0] < first[:, 0]).all()
    assert (third[:, 1] > first[:, 1]).all()
    for values in (images, coverage.sum(1)):
        assert values.min() >= 0
        assert values.max() <= 1 + 1e-5


def test_an_unlabelled_right_heart_fills_across_the_septum():
    images, coverage = hearts()
    added = (fill_with_contrast(images, coverage, LEFT_ONLY) - images).amax(0)[0]
    assert added[28:48, 22:34].min() > 0.3
    assert added[28:48, 38:42].max() == added[:, 66:].max() == added[:20].max() == 0


def test_a_labelled_right_heart_fills_inside_its_outline():
    images, coverage = hearts()
    added = (fill_with_contrast(images, coverage, FOUR) - images).amax(0)[0]
    near_the_heart = F.interpolate(coverage.sum(1, keepdim=True), 96, mode="bilinear")[0, 0] > 0
    assert added[28:48, 38:42].min() > 0.3
    assert added[~near_the_heart].max() == 0
