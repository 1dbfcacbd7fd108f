"""Choosing a setting from a grid of noisy scores."""

import numpy as np
import scipy  # which loads a part only once it is used


def plateau_middle(scores: np.ndarray) -> tuple[int, ...]:
    """The index, in a grid of any shape, that lies deepest inside the best region.

    Each score is first averaged with its neighbours', so that a spike which one patient made does not win.
    """
    smooth = scipy.ndimage.uniform_filter(scores.astype(float), 3, mode="nearest")
    best = np.isclose(smooth, smooth.max())
    best &= np.isclose(scores, scores[best].max())
    inside = tuple(slice(1, -1) for _ in scores.shape)
    deepest = np.argwhere((depth := scipy.ndimage.distance_transform_edt(np.pad(best, 1))[inside]) == depth.max())
    return tuple(deepest[np.square(deepest - deepest.mean(axis=0)).sum(axis=1).argmin()].tolist())
