import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from cineloop.tasks.chambers.overlap import dice, hd95, overlap_scores


def box(top, left, side=10):
    mask = np.zeros((30, 40), bool)
    mask[top : top + side, left : left + side] = True
    return mask


def test_a_shifted_box():
    assert dice(box(5, 5), box(5, 8)) == pytest.approx(0.7)
    assert hd95(box(5, 5), box(5, 8), (2.0, 0.5)) == pytest.approx(1.5)


def test_a_miss_is_the_worst_score_and_an_undrawn_structure_has_none():
    nothing = box(0, 0, side=0)
    assert (dice(nothing, box(5, 5)), hd95(nothing, box(5, 5))) == (0, 50)
    assert np.isnan([dice(box(5, 5), nothing), hd95(box(5, 5), nothing)]).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_ragged_masks_that_touch_the_border_score_as_in_monai():
    from monai.metrics import compute_dice, compute_hausdorff_distance

    rng = np.random.default_rng(0)
    for _ in range(20):
        guess, truth = gaussian_filter(rng.normal(size=(2, 37, 52)), (0, 3, 3)) > 0.02
        spacing = tuple(rng.uniform(0.2, 2, 2).tolist())
        pair = [torch.from_numpy(mask)[None, None] for mask in (guess, truth)]
        distance = compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing)
        assert dice(guess, truth) == pytest.approx(compute_dice(*pair).item(), rel=1e-5)
        assert hd95(guess, truth, spacing) == pytest.approx(distance.item(), rel=1e-5)


def test_structures_weigh_the_same_however_often_they_were_drawn():
    values = np.array([[0.9, 0.5], [0.7, np.nan], [0.8, np.nan]])
    scores = overlap_scores(np.array(["a", "a", "b"]), {"dice": values}, ["LV", "LA"])
    assert scores.values() == pytest.approx({"dice": 0.65, "dice/LV": 0.8, "dice/LA": 0.5})
    assert scores.patients.tolist() == ["a", "b"]
