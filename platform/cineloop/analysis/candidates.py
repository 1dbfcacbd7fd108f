"""Choosing among candidate thresholds, and scoring that choice on patients who had no say in it."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import scipy  # which loads a part only once it is used

from cineloop.analysis.trials import Range

NEIGHBOURS = 9  # as in a grid's three by three
CANDIDATES_A_NEIGHBOUR = 8  # so that a few candidates are not all each other's neighbours
FOLDS = 10

T = TypeVar("T")


def spread(space: Mapping[str, Range], count: int) -> list[dict[str, float]]:
    """The first points of a Sobol sequence. They cover the space evenly, and depend on no score."""
    shares = scipy.stats.qmc.Sobol(len(space), scramble=False).random_base2((count - 1).bit_length())[:count]
    columns = [
        r.low * (r.high / r.low) ** share if r.log else r.low + (r.high - r.low) * share
        for r, share in zip(space.values(), shares.T, strict=True)
    ]
    return [dict(zip(space, point, strict=True)) for point in np.transpose(columns).tolist()]


class Landscape:
    """Candidates, on a grid or scattered, placed by their rank on each setting so that no scale outweighs another."""

    def __init__(self, settings: np.ndarray) -> None:
        """`settings` is (candidates, settings)."""
        ranks = [np.unique(column, return_inverse=True)[1] for column in settings.T]
        self.places = np.column_stack([(rank + 0.5) / (rank.max() + 1) for rank in ranks])
        count = min(NEIGHBOURS, 1 + len(settings) // CANDIDATES_A_NEIGHBOUR)
        self.neighbours = scipy.spatial.KDTree(self.places).query(self.places, range(1, count + 1))[1]

    def middle(self, scores: np.ndarray) -> int:
        """The candidate that lies deepest inside the best region.

        Each score is first averaged with its neighbours', so that a spike which one patient made does not win.
        """
        smooth = scores[self.neighbours].mean(axis=1)
        best = np.isclose(smooth, smooth.max())
        best &= np.isclose(scores, scores[best].max())
        inside = self.places[best]
        depth = np.minimum(inside, 1 - inside).min(axis=1)
        if len(worse := self.places[scores < scores[best].max() - 1e-9]):
            depth = np.minimum(depth, scipy.spatial.KDTree(worse).query(inside)[0])
        deepest = np.flatnonzero(best)[np.isclose(depth, depth.max())]  # on a grid, a whole ridge may be
        return int(deepest[np.square(self.places[deepest] - self.places[deepest].mean(axis=0)).sum(axis=1).argmin()])


def held_out_choices(choose: Callable[[np.ndarray], T], patient: np.ndarray, seed: int) -> list[T]:
    """For each study, what `choose` makes of other patients' studies, which it is given as a bool mask."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(patient))}
    folds = np.random.default_rng(seed).permutation(len(numbers))[[numbers[name] for name in patient]] % FOLDS
    chosen = {fold: choose(folds != fold) for fold in np.unique(folds)}
    return [chosen[fold] for fold in folds]
