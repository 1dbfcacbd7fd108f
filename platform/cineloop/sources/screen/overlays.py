"""Text, callipers and ECG traces that are drawn over the scan itself, where cropping cannot reach them."""

from dataclasses import dataclass

import cv2
import numpy as np

from cineloop.sources.screen.echoes import chosen, morph, patches, scaled

_STROKE = 7  # wider than any pen


@dataclass(frozen=True)
class Overlays:
    """Where a cropped frame is mended: `covered` pixels copy their `donors`; `trace_rows` lose thin bright lines."""

    covered: np.ndarray
    donors: np.ndarray
    trace_rows: slice
    stroke: int

    def erase(self, frame: np.ndarray) -> None:
        """Mend a contiguous uint8 frame in place."""
        flat = frame.reshape(-1)
        flat[self.covered] = flat[self.donors]
        band = frame[self.trace_rows]
        if band.size:
            under = morph(band, cv2.MORPH_OPEN, self.stroke)
            np.copyto(band, under, where=morph(band - under > 60, cv2.MORPH_DILATE, 5))


def overlays_in(marks: np.ndarray, trace: np.ndarray, sector: np.ndarray, stroke: int) -> Overlays | None:
    """Plan the mending from cropped boolean masks. Marks stay put; a trace sweeps, so all its rows are watched."""
    covered = marks & sector
    rows = np.flatnonzero((trace.any(axis=1)) & sector.any(axis=1))
    if covered.all() or not (covered.any() or len(rows)):
        return None
    # Copying the nearest clear pixel leaves no outline to read, and no black hole to mistake for a cavity.
    _, nearest = cv2.distanceTransformWithLabels(covered.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    donors = np.flatnonzero(~covered)[nearest[covered] - 1]
    return Overlays(np.flatnonzero(covered), donors, slice(rows[0], rows[-1] + 1) if len(rows) else slice(0), stroke)


def stroke_width(shape: tuple[int, ...]) -> int:
    return max(5, scaled(_STROKE, shape))


def find_overlays(grey: np.ndarray, colour: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boolean masks of the fixed marks and of the ECG trace, anywhere on the screen."""
    ink = _ink(grey, colour, tissue)
    numbers, boxes = patches(morph(ink, cv2.MORPH_CLOSE, 3, scaled(9, grey.shape)))
    _, top, width, height, area = boxes.T
    long = (width > 0.12 * grey.shape[1]) & (height < 0.25 * len(grey)) & (area < scaled(7, grey.shape) * width)
    # A trace runs along the bottom, or along the top of a screen that is stored upside down.
    is_trace = long & ((top > 0.6 * len(grey)) | (top + height < 0.3 * len(grey)))
    margin = max(5, scaled(5, grey.shape))
    words = morph(chosen(numbers, ~is_trace), cv2.MORPH_CLOSE, scaled(9, grey.shape))
    trace = chosen(numbers, is_trace)
    return morph(words | trace, cv2.MORPH_DILATE, margin), morph(trace, cv2.MORPH_DILATE, margin)


def _ink(grey: np.ndarray, colour: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Strokes: thin, with edges far sharper than this scan's speckle, and larger than a bubble."""
    stroke = stroke_width(grey.shape)
    raised = morph(grey, cv2.MORPH_TOPHAT, stroke)
    step = cv2.subtract(grey, morph(grey, cv2.MORPH_ERODE, 3))
    speckle = float(np.percentile(step[tissue][::3], 90))
    threshold = max(70, 3 * speckle)
    coloured = (colour > 24) & (raised > 30)
    crisp = (step > threshold) & (raised > threshold)
    numbers, boxes = patches((raised > 0.75 * threshold) | coloured)
    _, _, width, height, area = boxes.T
    crisp_area = np.bincount(numbers[crisp | coloured], minlength=len(area) + 1)[1:]
    size = np.maximum(width, height)
    # A bubble is a filled dot. Letters are open shapes, or long and thin.
    is_dot = (size < 2 * np.minimum(width, height)) & (area > 0.6 * width * height) & (size <= stroke + 2)
    letters = chosen(numbers, (crisp_area > 0.5 * area) & (size >= max(6, stroke)) & ~is_dot)
    # Dots and accents count only beside a letter.
    return letters | (crisp & morph(letters, cv2.MORPH_DILATE, stroke, 3 * stroke))
