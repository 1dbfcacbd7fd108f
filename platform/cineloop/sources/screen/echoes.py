"""Telling echoes from what the scanner draws around them. Sizes are in pixels of a screen 640 wide."""

from dataclasses import dataclass

import cv2
import numpy as np

_LIT = 6  # grey levels above the background
_BANNER_DEPTH = 0.2


@dataclass(frozen=True)
class Echoes:
    """A screen sorted into boolean (h, w) layers."""

    level: np.ndarray  # uint8 brightness above the background, banners at 0
    inside: np.ndarray  # not banner
    pieces: np.ndarray  # every patch that is neither text, symbol nor bar
    tissue: np.ndarray  # the largest piece, and those that belong with it
    reach: np.ndarray  # tissue, and the barely lit floor that many scanners give the whole sector
    lit: np.ndarray

    def pixels(self, size: float) -> int:
        return scaled(size, self.level.shape)


def scaled(size: float, shape: tuple[int, ...]) -> int:
    """An odd size, 3 or more, that is to this screen as `size` is to one 640 wide."""
    return max(3, int(size * max(shape[:2]) / 640) | 1)


def morph(image: np.ndarray, operation: int, height: int, width: int | None = None) -> np.ndarray:
    """OpenCV's morphology with a box, for boolean or uint8 images."""
    kernel = np.ones((height, width or height), np.uint8)
    return cv2.morphologyEx(image.view(np.uint8), operation, kernel).view(image.dtype)


def patches(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Connected patches: an (h, w) map of numbers from 1, and rows of left, top, width, height and area."""
    if not mask.any():
        return np.zeros(mask.shape, np.int32), np.empty((0, 5), np.int64)
    count, numbers = cv2.connectedComponents(mask.view(np.uint8))
    # OpenCV's own statistics visit every pixel. These visit each row's runs, which is several times faster.
    framed = cv2.copyMakeBorder(mask.view(np.uint8), 0, 0, 1, 1, cv2.BORDER_CONSTANT).reshape(-1)
    rows, columns = np.divmod(np.flatnonzero(framed[1:] != framed[:-1]), mask.shape[1] + 2)
    rows, starts, stops = rows[::2], columns[::2], columns[1::2]
    owners = numbers[rows, starts].astype(np.intp) - 1
    left, top, right, bottom = np.full((4, count - 1), [[max(mask.shape)]] * 2 + [[0]] * 2)
    np.minimum.at(left, owners, starts)
    np.minimum.at(top, owners, rows)
    np.maximum.at(right, owners, stops)
    np.maximum.at(bottom, owners, rows + 1)
    area = np.bincount(owners, stops - starts).astype(np.int64)
    return numbers, np.column_stack([left, top, right - left, bottom - top, area])


def chosen(numbers: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The mask of the patches for which `wanted` is true."""
    mask = numbers > 0
    mask[mask] = wanted[numbers[mask] - 1]
    return mask


def touched(numbers: np.ndarray, count: int, mask: np.ndarray) -> np.ndarray:
    """For each of `count` patches, whether the mask covers any of it."""
    return np.bincount(numbers[mask], minlength=count + 1)[1:] > 0


def hull_of(mask: np.ndarray) -> np.ndarray:
    filled = np.zeros(mask.shape, np.uint8)
    outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if outlines:
        cv2.fillConvexPoly(filled, cv2.convexHull(np.concatenate(outlines)), 1)
    return filled.view(bool)


def flatness(level: np.ndarray, mask: np.ndarray) -> float:
    """How much faster brightness changes down than across: high for M-mode's lines, low for a spectrum's streaks."""
    inner = morph(mask, cv2.MORPH_ERODE, 5)[2:, 2:].view(np.uint8)
    down, across = (cv2.mean(cv2.absdiff(level[2:, 2:], other), inner)[0] for other in (level[:-2, 2:], level[2:, :-2]))
    return (down + 0.1) / (across + 0.1)


def find_echoes(grey: np.ndarray) -> Echoes:
    # A median wipes out strokes and noise, and keeps the sector's straight edges where they are.
    smooth = cv2.medianBlur(grey, scaled(5, grey.shape))
    background = np.full_like(grey, _background(smooth))
    level, smooth = cv2.subtract(grey, background), cv2.subtract(smooth, background)
    inside = _inside_banners(level)
    level[~inside] = smooth[~inside] = 0
    ringing = morph(level, cv2.MORPH_DILATE, 9) // 10  # what compression leaves beside a bright edge
    solid = morph((smooth > _LIT) & (smooth > ringing), cv2.MORPH_OPEN, max(5, scaled(7, grey.shape)))
    pieces, tissue = _sort_patches(level, solid)
    return Echoes(level, inside, pieces, tissue, _with_floor(level, smooth, tissue), level > _LIT)


def cut_out_echoes(grey: np.ndarray) -> Echoes | None:
    """A short cut for a sector that is cut out already, as in CAMUS: convex, upright, on pure black, edge to edge."""
    outlines, _ = cv2.findContours(grey, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if len(outlines) != 1:
        return None
    sector = hull_of(grey > 0)
    _, _, width, height = cv2.boundingRect(outlines[0])
    widths, end = sector.sum(axis=1), len(grey) // 6
    dents = sector & ~cv2.drawContours(np.zeros_like(grey), outlines, 0, 1, cv2.FILLED).view(bool)
    upright = widths[:end].sum() < 0.4 * widths[-end:].sum()
    if width * height < 0.97 * grey.size or not upright or morph(dents, cv2.MORPH_ERODE, 3).any():
        return None
    return Echoes(grey, np.ones_like(sector), sector, sector, sector, sector)


def _background(grey: np.ndarray) -> int:
    """The commonest dark, even grey near the screen's edge."""
    even = (morph(grey, cv2.MORPH_GRADIENT, 3) <= 3) & (grey < 64)
    rows, columns = (max(1, size // 10) for size in grey.shape)
    even[rows:-rows, columns:-columns] = False
    counts = np.bincount(grey[even], minlength=1)
    return int(counts.argmax()) if counts.max() > 0.02 * grey.size else 0


def _inside_banners(level: np.ndarray) -> np.ndarray:
    """All but the bands of even colour along the four edges."""
    inside = np.ones(level.shape, bool)
    for turns in range(4):
        band = np.rot90(level, turns)[: int(_BANNER_DEPTH * level.shape[turns % 2]) + 3]
        if len(band) < 8:
            continue
        shade = np.median(band[:-3, ::4], axis=1)[:, None]
        share, further_in = (
            (np.abs(rows[:, ::2] - shade) <= np.minimum(12, shade / 3)).mean(axis=1) for rows in (band[:-3], band[3:])
        )
        # Tissue can saturate over much of a row, but never over all of it.
        even = (shade[:, 0] > _LIT) & (share > np.where(shade[:, 0] < 235, 0.55, 0.95))
        ends = np.flatnonzero(even & (further_in < share - 0.45) & (further_in < 0.35))
        # A level trace or a zero line is as even, but thin.
        alike = even & (np.abs(shade[ends] - shade[:, 0]) < 0.3 * shade[ends])
        ends = ends[alike.sum(axis=1) > 4]
        if len(ends):
            np.rot90(inside, turns)[: ends[-1] + 3] = False
    return inside


def _sort_patches(level: np.ndarray, solid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, boxes = patches(solid)
    if not len(boxes):
        return solid, solid
    left, _, width, height, area = boxes.T
    edges = morph(level, cv2.MORPH_GRADIENT, 3)
    where, levels = numbers[solid].astype(np.intp), level[solid]
    sharpness = np.bincount(where, edges[solid])[1:] / area
    bar = (area > 0.85 * width * height) & (np.minimum(width, height) < 0.08 * max(level.shape))
    largest = (area * ~bar).argmax()
    # Text is all edges. A symbol is small, and ends abruptly where an echo fades.
    rim = solid & ~morph(solid, cv2.MORPH_ERODE, 3)
    rim_step, on_rim = morph(level, cv2.MORPH_GRADIENT, 5)[rim], numbers[rim]
    rim_sharpness = np.bincount(on_rim, rim_step, len(area) + 1)[1:]
    abruptness = rim_sharpness / np.maximum(np.bincount(on_rim, minlength=len(area) + 1)[1:], 1)
    brightness = np.bincount(where, levels)[1:] / area
    small = area < 0.004 * level.size
    gaps = np.bincount(where, levels < (0.3 * brightness)[where - 1])[1:] / area
    text = (sharpness > max(45, 2 * sharpness[largest])) & (small | (gaps > 0.22))
    symbol = small & (abruptness > np.maximum(30, 0.85 * brightness))
    echo = ~(text | symbol | bar)
    echo[largest] = not (small | bar)[largest]
    middle = left + width / 2
    in_line = np.abs(middle - middle[largest]) < 0.65 * width[largest]
    belongs = echo & echo[largest] & (in_line | (area > 0.1 * area[largest]))
    return chosen(numbers, echo), chosen(numbers, belongs)


def _with_floor(level: np.ndarray, smooth: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    size = scaled(13, level.shape)
    # Compression leaves a faint halo around text, which would join it to the sector.
    drawn = (level > 60) & ~morph(hull_of(tissue), cv2.MORPH_DILATE, 5)
    floor = (smooth > 0) & ~morph(drawn, cv2.MORPH_DILATE, size)
    numbers, boxes = patches(morph(floor, cv2.MORPH_OPEN, size) | tissue)
    return chosen(numbers, touched(numbers, len(boxes), tissue))
