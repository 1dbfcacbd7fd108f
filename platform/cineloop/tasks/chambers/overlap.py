"""How closely predicted masks match drawn ones: Dice, and the 95th percentile of the Hausdorff distance."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np
import scipy  # which loads a part only once it is used

from cineloop.analysis.intervals import Metric, Scores, mean_of_defined, ratio

DICE = Metric("the overlap with the drawn mask, averaged over frames and then over structures", gate="decides")
HD95 = Metric(
    "the 95th percentile of the distance between outlines; a missed structure counts as the frame's diagonal", -1
)
CONSTANT_SIDE = 96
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
    there, back = scipy.spatial.KDTree(theirs).query(ours)[0], scipy.spatial.KDTree(ours).query(theirs)[0]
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

    known = {"dice": DICE, "hd95_mm": HD95, "hd95_pixels": HD95}
    known |= {f"dice/{structure}": replace(DICE, gate="guards") for structure in structures}
    scores = Scores.of_tallies(patient, np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1), metrics, known)
    return replace(scores, shares=lambda: {name: n for name, n in scores.shares().items() if name.startswith("dice")})


def constant_dice(masks: Iterable[np.ndarray], values: Sequence[int]) -> np.ndarray:
    """(frames, values) of one mask for all: the pixels covered most often, as many as give the best pooled Dice."""
    size = CONSTANT_SIDE, CONSTANT_SIDE
    shrunk = np.stack([cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST) for mask in masks])
    dices = []
    for drawn in (shrunk == value for value in values):
        counts = drawn.sum(axis=0)
        ranked = np.sort(counts, axis=None)[::-1]
        pooled = ranked.cumsum() / (np.arange(1, ranked.size + 1) * drawn.any(axis=(1, 2)).sum() + ranked.sum() + 1)
        constant = counts >= ranked[pooled.argmax()]
        dices.append([dice(constant, truth) for truth in drawn])
    return np.transpose(dices)


def _edge(mask: np.ndarray) -> np.ndarray:
    """(points, 2) rows and columns of the pixels that touch the outside."""
    left, top, width, height = cv2.boundingRect(pixels := mask.astype(np.uint8))
    box = pixels[top : top + height, left : left + width]
    inside = cv2.erode(box, _NEIGHBOURS, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    return cv2.findNonZero(box - inside).reshape(-1, 2)[:, ::-1] + np.array([top, left])
