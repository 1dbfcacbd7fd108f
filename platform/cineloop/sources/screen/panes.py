"""Recognising a screen with several scans on it: dual and quad screens, biplane and stress echo."""

from dataclasses import dataclass

import cv2
import numpy as np

from cineloop.sources.screen.echoes import Echoes, chosen, hull_of, patches

_STUDIED = 160  # pixels across: outlines need no more


@dataclass(frozen=True)
class _Outline:
    """The convex hull of what may be a pane."""

    left: int
    top: int
    width: int
    height: int
    area: int
    probe: float  # the column in the middle of its top
    is_fan: bool  # narrow at the top, and about as wide on either side of that
    is_box: bool


def has_panes(echoes: Echoes) -> bool:
    """Whether a valley parts pictures that each have a probe of their own. The parts of one scan share theirs."""
    step = -(-max(echoes.pieces.shape) // _STUDIED)
    lit = _large(echoes.pieces[::step, ::step] | echoes.reach[::step, ::step])
    outlines, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    lit = cv2.drawContours(lit.view(np.uint8), outlines, -1, 1, cv2.FILLED).view(bool)  # a cavity is no valley
    return any(_side_by_side(way) or _stacked(way) for way in (lit, lit[::-1].copy())) or _has_seam(echoes)


def _side_by_side(lit: np.ndarray) -> bool:
    if not (halves := _halves(lit, axis=0, depth=0.6)):
        return False
    left, right, cut = halves
    height, width = max(left.height, right.height), (left.width + right.width) / 2
    gap = right.left - left.left - left.width
    if abs(left.top - right.top) > 0.3 * height or min(left.height, right.height) < 0.62 * height:
        return False
    if gap > 0.5 * width and min(left.height, right.height) > 0.8 * height:  # wider than any shadow
        return True
    if left.is_box and right.is_box:
        return gap > 0 and min(left.width, right.width) > 0.4 * height
    notch = int(lit[:, cut].argmax()) - max(left.top, right.top) if lit[:, cut].any() else height
    is_whole = [half.is_fan or half.is_box for half in (left, right)]
    is_twin = gap > 0 and min(left.height, right.height) > 0.85 * height and min(left.width, right.width) > 0.9 * width
    whole = (any if is_twin else all)(is_whole) and all(half.width > 0.45 * half.height for half in (left, right))
    return whole and right.probe - left.probe > 0.8 * width and notch > 0.3 * height


def _stacked(lit: np.ndarray) -> bool:
    if not (halves := _halves(lit, axis=1, depth=0.35)):
        return False
    upper, lower, cut = halves
    if not 0.6 < upper.height / lower.height < 1.67:
        return False
    # A row of panes has a wide top, so it is judged by itself.
    above = np.arange(len(lit))[:, None] < cut
    if _side_by_side(lit & above) or _side_by_side(lit & ~above):
        return True
    if upper.is_box and lower.is_box:
        return not lit[cut].any() and min(upper.height, lower.height) > 0.55 * upper.width
    is_tall = [half.height > 0.45 * half.width for half in (upper, lower)]
    is_whole = [half.is_fan or half.is_box for half in (upper, lower)]
    # A dim scan may have lost its corners, but one scan does not end in a point and begin again.
    is_apart = not lit[cut].any() and lower.height > 0.7 * lower.width and upper.width > 0.8 * lower.width
    return all(is_tall) and (all(is_whole) or (is_whole[0] and is_apart))


def _has_seam(echoes: Echoes) -> bool:
    """A linear probe's panes touch, and show only as a straight break down the middle."""
    left, top, width, height = cv2.boundingRect(echoes.tissue.view(np.uint8))
    if width < max(48, height) or np.count_nonzero(echoes.tissue) < 0.8 * width * height:
        return False
    middle = echoes.level[top : top + height, left + width * 2 // 5 : left + width * 3 // 5]
    steps = np.median(cv2.absdiff(middle[:, 1:], middle[:, :-1]), axis=0)
    return bool(steps.max() > 3 * np.percentile(steps, 75) + 3)


def _halves(lit: np.ndarray, axis: int, depth: float) -> tuple[_Outline, _Outline, int] | None:
    """Either side of a column (axis 0) or row (axis 1) near the middle that has under `depth` of its banks' echoes."""
    counts = lit.sum(axis=axis)
    filled = np.flatnonzero(counts)
    if len(filled) < 12 or filled[-1] - filled[0] < 0.45 * len(counts):
        return None
    banks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    off_middle = np.abs((np.arange(len(counts)) - filled[0]) / (filled[-1] - filled[0]) - 0.5)
    valley = counts / banks.clip(1) + 0.3 * off_middle + (off_middle > 0.25)
    cut = int(valley.argmin())
    if valley[cut] > depth:
        return None
    before = np.expand_dims(np.arange(len(counts)) < cut, axis)
    one, other = _outline(lit & before), _outline(lit & ~before)
    smaller, larger = sorted((one.area, other.area))
    is_large = smaller > max(0.25 * larger, 0.02 * lit.size) and min(one.height, other.height) > 0.18 * len(lit)
    return (one, other, cut) if is_large else None


def _outline(lit: np.ndarray) -> _Outline:
    hull = hull_of(_large(lit))
    left, top, width, height = cv2.boundingRect(hull.view(np.uint8))
    area = int(hull.sum())
    probe = float(np.flatnonzero(hull[top : top + height // 8 + 1].any(axis=0)).mean()) if area else 0
    is_centred = abs(probe - left - width / 2) < 0.22 * width
    is_fan = is_centred and hull[top : top + height // 3].sum() < 0.275 * area  # an oval's top third holds 0.29
    return _Outline(left, top, width, height, area, probe, is_fan, area > 0.9 * width * height)


def _large(mask: np.ndarray) -> np.ndarray:
    """Without specks, and without the banner that each pane may have."""
    numbers, boxes = patches(mask)
    _, _, width, height, area = boxes.T
    return chosen(numbers, (area > 0.03 * area.max(initial=0)) & (width < 8 * height))
