"""A ROC curve whose area can be resampled by patient."""

import numpy as np
from scipy.sparse import csr_array

from cineloop.analysis.intervals import ratio


class Roc:
    def __init__(self, patient: np.ndarray, score: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> None:
        """All are (rows,), and a row may be neither positive nor negative. No score (NaN) is wrong at every cut-off."""
        patients, owner = np.unique(patient, return_inverse=True)
        _, rank = np.unique(-np.where(np.isnan(score), np.where(positive, -np.inf, np.inf), score), return_inverse=True)
        # Neighbours of one side make one straight step of the curve, so a resample need not visit every row.
        sides = (np.bincount(rank, positive) > 0) + 2 * (np.bincount(rank, negative) > 0)
        step = np.cumsum(np.append(False, (np.diff(sides) != 0) | (sides[1:] == 3)))[rank]
        shape = len(patients), step.max() + 1
        self._steps = [csr_array((side.astype(float), (owner, step)), shape) for side in (positive, negative)]
        # So many pairs across the two sides share no patient.
        self.patients = min(len(np.unique(owner[side])) for side in (positive, negative))

    def area(self, draws: np.ndarray) -> np.ndarray:
        """(resamples,), from how often each patient was drawn."""
        positive, negative = (draws @ side for side in self._steps)
        return ratio((negative * (positive.cumsum(1) - positive / 2)).sum(1), positive.sum(1) * negative.sum(1))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates."""
        true, false = (np.append(0, side.sum(0).cumsum()) for side in self._steps)
        return ratio(false, false[-1]), ratio(true, true[-1])
