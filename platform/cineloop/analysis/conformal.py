"""A number's interval, from its errors on held-out patients (split conformal prediction)."""

import math

import numpy as np

COVERAGE = 0.9


def conformal_radius(errors: np.ndarray, patients: np.ndarray, coverage: float = COVERAGE) -> float:
    """The distance from a prediction within which a new patient's label lies, with that probability.

    A patient counts once, however many rows they have. Too few patients have no such rank (under 9, for 90%), and
    then the errors are taken to be normal, for Student's prediction interval.
    """
    _, owner, rows = np.unique(patients, return_inverse=True, return_counts=True)
    sizes, weights, count = np.abs(errors), 1 / rows[owner], len(rows)
    rank = math.ceil(round((count + 1) * coverage, 9))
    if rank > count:
        from scipy.stats import t

        spread = math.sqrt(np.average(sizes**2, weights=weights))
        return max(float(sizes.max()), float(t.ppf((1 + coverage) / 2, count)) * spread)
    order = sizes.argsort()
    return float(sizes[order][np.searchsorted(weights[order].cumsum(), rank - 1e-6)])
