"""The sector's geometry: two straight sides and an arc, fitted to what is lit and continued through what is dark."""

from dataclasses import dataclass

import cv2
import numpy as np

from cineloop.sources.screen.echoes import hull_of, morph

_SLOPES = np.tan(np.radians(np.arange(-60, 60.1, 0.5)))
_SLANTED = np.tan(np.radians(8))
_SURE = 0.3  # of the scan's rows: anatomy does not run straight for so long


@dataclass(frozen=True)
class Side:
    """The line x = start + slope * y, and the share of the scan's rows that end on it."""

    start: float
    slope: float
    support: float

    def at(self, rows: np.ndarray) -> np.ndarray:
        return self.start + self.slope * rows


@dataclass(frozen=True)
class Fan:
    left: Side
    right: Side

    @property
    def opens_down(self) -> bool:
        return self.right.slope - self.left.slope > 2 * _SLANTED

    @property
    def is_sector(self) -> bool:
        """Whether both sides are certain and slant apart, downwards or upwards."""
        slopes = sorted((self.left.slope, self.right.slope))
        return self.support > _SURE and slopes[0] < -_SLANTED and slopes[1] > _SLANTED and abs(sum(slopes)) < 0.5

    @property
    def is_rectangle(self) -> bool:
        return self.support > 0.5 and abs(self.left.slope) + abs(self.right.slope) < 0.05

    @property
    def support(self) -> float:
        return min(self.left.support, self.right.support)

    @property
    def apex(self) -> tuple[float, float]:
        """(row, column) where the sides meet."""
        row = (self.left.start - self.right.start) / (self.right.slope - self.left.slope)
        return row, self.left.start + self.left.slope * row

    def wedge(self, shape: tuple[int, ...], margin: float = 1) -> np.ndarray:
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        return (columns >= self.left.at(rows) - margin) & (columns <= self.right.at(rows) + margin)

    def depths(self, shape: tuple[int, ...]) -> np.ndarray:
        """Each pixel's distance from the apex."""
        rows, columns = (np.arange(size, dtype=np.float32) - at for size, at in zip(shape, self.apex, strict=True))
        return np.sqrt(rows[:, None] ** 2 + columns**2)

    def arc(self, mask: np.ndarray) -> tuple[float, float]:
        """The depth at which most beams end, and the share of beams that do. Few may go on past it."""
        columns = np.flatnonzero(mask.any(axis=0))
        rows = len(mask) - 1 - mask[::-1].argmax(axis=0)[columns]
        depths = np.hypot(rows - self.apex[0], columns - self.apex[1])
        tolerance, ordered = max(1.5, 0.006 * depths.max()), np.sort(depths)
        shorter, within = ordered.searchsorted(depths - tolerance), ordered.searchsorted(depths + tolerance, "right")
        ending, passing = (within - shorter) / len(depths), (len(depths) - within) / len(depths)
        best = (ending - 2 * passing).argmax()
        return float(depths[best] + tolerance), float(ending[best])


def fit_fan(tissue: np.ndarray, reach: np.ndarray) -> Fan:
    mirrored = _left_side(tissue[:, ::-1], reach[:, ::-1])
    right = Side(tissue.shape[1] - 1 - mirrored.start, -mirrored.slope, mirrored.support)
    return Fan(_left_side(tissue, reach), right)


def is_apex_down(fan: Fan, reach: np.ndarray) -> bool:
    """True only when the sides close downwards and the outline agrees, so that a doubtful scan is left as it is."""
    closing = fan.left.slope * fan.left.support - fan.right.slope * fan.right.support
    if closing < 2 * _SLANTED * (fan.left.support + fan.right.support) / 2:
        return False
    if fan.support > _SURE and fan.left.slope > _SLANTED and fan.right.slope < -_SLANTED:
        return True
    widths = hull_of(reach).sum(axis=1)
    widths = widths[widths > 0]
    end = max(1, len(widths) // 6)
    return bool(widths[:end].sum() > 1.8 * widths[-end:].sum())


def sector_of(fan: Fan, tissue: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The mask of an upright scan, with the dark parts that only its geometry reveals."""
    shape = tissue.shape
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    whole = _completed(fan, tissue)
    fan = whole or fan
    # A side that is certain cuts off whatever touches it from outside.
    allowed = np.ones(shape, bool)
    if fan.left.support > _SURE:
        allowed &= columns >= fan.left.at(rows) - 1
    if fan.right.support > _SURE:
        allowed &= columns <= fan.right.at(rows) + 1
    tissue, reach = tissue & allowed, reach & allowed
    lit_rows = np.flatnonzero(reach.any(axis=1))
    if whole is None:
        return morph(hull_of(reach), cv2.MORPH_DILATE, 3) & allowed
    depths = whole.depths(shape)
    depth, support = max(whole.arc(tissue), whole.arc(reach), key=lambda arc: arc[1])
    if support < _SURE or (reach & (depths > depth + 8)).sum() > 0.05 * reach.sum():
        depth = float(depths[reach].max()) + 1
    # The tip is too thin to count as tissue, so it is taken from the geometry.
    top = whole.apex[0] if 0 < lit_rows[0] - whole.apex[0] < 0.05 * depth else lit_rows[0] - 1
    return (hull_of(reach) | whole.wedge(shape) & (rows >= top) & (rows <= lit_rows[-1] + 1)) & (depths <= depth)


def _completed(fan: Fan, tissue: np.ndarray) -> Fan | None:
    """The fan with both its sides, or None if the scan is not fan-shaped."""
    rows = np.flatnonzero(tissue.any(axis=1))
    if fan.support > _SURE and abs(fan.left.slope + fan.right.slope) < 2 * _SLANTED:
        return fan if fan.opens_down else None
    if max(fan.left.support, fan.right.support) <= _SURE:
        # Sides that fade with depth still show in the near field.
        near = tissue[: rows[len(rows) // 3] + 1]
        fan = fit_fan(near, near)
    # Where a shadow hides or narrows one side, the other's mirror image about the probe stands in for it.
    left_is_seen = (fan.left.support > _SURE, -fan.left.slope) > (fan.right.support > _SURE, fan.right.slope)
    seen = fan.left if left_is_seen else fan.right
    axis = float(np.nonzero(tissue[: rows[len(rows) // 12] + 1])[1].mean())
    hidden = Side(2 * axis - seen.start, -seen.slope, 0)
    fan = Fan(seen, hidden) if left_is_seen else Fan(hidden, seen)
    return fan if seen.support > _SURE and fan.opens_down else None


def _left_side(tissue: np.ndarray, reach: np.ndarray) -> Side:
    """The line on which most rows begin, with few beginning left of it: a Hough transform with a penalty."""
    rows = np.flatnonzero(reach.any(axis=1))
    rows = rows[:: len(rows) // 160 + 1]
    firm = rows[tissue[rows].any(axis=1)]
    step = max(1.0, max(tissue.shape) / 640)
    # A line is a slope and a distance from the middle of the edge points, which keeps the table small.
    middle_row, middle_column = rows.mean(), reach[rows].argmax(axis=1).mean()
    edges = [(at - middle_row, mask[at].argmax(axis=1) - middle_column) for mask, at in ((tissue, firm), (reach, rows))]
    span = max(np.hypot(*edge).max(initial=0) for edge in edges) + 3 * step
    bins = int(2 * span / step) + 2
    cosines = 1 / np.hypot(1, _SLOPES)[:, None]

    def votes(down: np.ndarray, across: np.ndarray) -> np.ndarray:
        distances = (across - _SLOPES[:, None] * down) * cosines
        cells = np.rint((distances + span) / step).astype(int) + bins * np.arange(len(_SLOPES))[:, None]
        return np.bincount(cells.ravel(), minlength=bins * len(_SLOPES)).reshape(-1, bins).astype(np.float32)

    def near(counts: np.ndarray) -> np.ndarray:
        return cv2.boxFilter(counts, -1, (3, 1), normalize=False)

    firm_votes = votes(*edges[0])
    on_line = np.maximum(near(firm_votes), near(votes(*edges[1])))
    outside = np.roll(firm_votes.cumsum(axis=1), 3, axis=1)
    outside[:, :3] = 0
    slope, cell = np.unravel_index((on_line + 0.1 * firm_votes - 1.5 * outside).argmax(), on_line.shape)
    start = middle_column + (cell * step - span) / cosines[slope, 0] - _SLOPES[slope] * middle_row
    return Side(float(start), float(_SLOPES[slope]), float(on_line[slope, cell] / len(rows)))
