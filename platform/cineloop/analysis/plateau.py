"""Choosing a setting from a grid of noisy scores."""

import numpy as np
from scipy.ndimage import distance_transform_edt, uniform_filter


def plateau_middle(scores: np.ndarray) -> tuple[int, ...]:
    """The index, in a grid of any shape, that lies deepest inside the best region.

    Each score is first averaged with its neighbours', so that a spike which one patient made does not win.
    """
    smooth = uniform_filter(scores.astype(float), 3, mode="nearest")
    best = np.isclose(smooth, smooth.max())
    best &= np.isclose(scores, scores[best].max())
    inside = tuple(slice(1, -1) for _ in scores.shape)
    deepest = np.argwhere((depth := distance_transform_edt(np.pad(best, 1))[inside]) == depth.max())
    return tuple(deepest[np.square(deepest - deepest.mean(axis=0)).sum(axis=1).argmin()].tolist())
