"""Choosing among scattered candidate settings, and scoring that choice on patients who had no say in it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata

NEIGHBOURS = 9  # as in a grid's three by three
CANDIDATES_A_NEIGHBOUR = 8  # so that a few candidates are not all each other's neighbours
FOLDS = 10

T = TypeVar("T")


class Landscape:
    """Candidates placed by their rank on each setting, so that no setting's scale outweighs another's."""

    def __init__(self, settings: np.ndarray) -> None:
        """`settings` is (candidates, settings)."""
        self.places = (rankdata(settings, axis=0) - 0.5) / len(settings)
        count = min(NEIGHBOURS, 1 + len(settings) // CANDIDATES_A_NEIGHBOUR)
        self.neighbours = KDTree(self.places).query(self.places, range(1, count + 1))[1]

    def middle(self, scores: np.ndarray) -> int:
        """The candidate that lies deepest inside the best region: `plateau_middle`, for points off a grid."""
        smooth = scores[self.neighbours].mean(axis=1)
        best = np.isclose(smooth, smooth.max())
        best &= np.isclose(scores, scores[best].max())
        inside = self.places[best]
        depth = np.minimum(inside, 1 - inside).min(axis=1)
        if len(worse := self.places[scores < scores[best].max() - 1e-9]):
            depth = np.minimum(depth, KDTree(worse).query(inside)[0])
        return int(np.flatnonzero(best)[depth.argmax()])


def held_out_choices(choose: Callable[[np.ndarray], T], patient: np.ndarray, seed: int) -> list[T]:
    """For each study, what `choose` makes of other patients' studies, which it is given as a bool mask."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(patient))}
    folds = np.random.default_rng(seed).permutation(len(numbers))[[numbers[name] for name in patient]] % FOLDS
    chosen = {fold: choose(folds != fold) for fold in np.unique(folds)}
    return [chosen[fold] for fold in folds]
