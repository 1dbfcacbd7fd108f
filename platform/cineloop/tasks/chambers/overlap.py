"""How closely predicted masks match drawn ones: Dice, and the 95th percentile of the Hausdorff distance."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from cineloop.analysis.intervals import Scores, mean_of_defined, ratio

_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def dice(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Of bool masks. NaN if the structure was not drawn."""
    drawn = np.count_nonzero(truth)
    return 2 * np.count_nonzero(predicted & truth) / (np.count_nonzero(predicted) + drawn) if drawn else np.nan


def hd95(predicted: np.ndarray, truth: np.ndarray, spacing: tuple[float, float] = (1, 1)) -> float:
    """In the unit of `spacing`, (row, column). NaN if the structure was not drawn.

    One that was missed gets the frame's diagonal, so that a miss can never improve a mean.
    """
    if not truth.any():
        return np.nan
    if not predicted.any():
        return float(np.hypot(*np.multiply(truth.shape, spacing)))
    ours, theirs = _edge(predicted) * spacing, _edge(truth) * spacing
    there, back = KDTree(theirs).query(ours)[0], KDTree(ours).query(theirs)[0]
    return float(max(np.percentile(there, 95), np.percentile(back, 95)))


def overlap_scores(patient: np.ndarray, measures: dict[str, np.ndarray], structures: Sequence[str]) -> Scores:
    """Each measure is (frames, structures). `NAME/STRUCTURE` is a mean over frames, and `NAME` the mean of those."""
    values = np.stack(list(measures.values()), axis=1)

    def metrics(sums: np.ndarray) -> dict[str, np.ndarray]:
        found = {}
        for name, means in zip(measures, ratio(sums[:, 0], sums[:, 1]).swapaxes(0, 1), strict=True):
            found[name] = mean_of_defined(means)
            found |= {f"{name}/{structure}": mean for structure, mean in zip(structures, means.T, strict=True)}
        return found

    scores = Scores.of_tallies(patient, np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1), metrics)
    return replace(scores, shares=lambda: {name: n for name, n in scores.shares().items() if name.startswith("dice")})


def _edge(mask: np.ndarray) -> np.ndarray:
    """(points, 2) rows and columns of the pixels that touch the outside."""
    left, top, width, height = cv2.boundingRect(pixels := mask.astype(np.uint8))
    box = pixels[top : top + height, left : left + width]
    inside = cv2.erode(box, _NEIGHBOURS, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    return cv2.findNonZero(box - inside).reshape(-1, 2)[:, ::-1] + np.array([top, left])
