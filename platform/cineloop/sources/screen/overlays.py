"""Text, callipers and ECG traces that are drawn over the scan itself, where cropping cannot reach them."""

from dataclasses import dataclass

import cv2
import numpy as np

from cineloop.sources.screen.echoes import Echoes, chosen, hull_of, morph, patches, scaled, touched

_STROKE = 7  # wider than any pen


@dataclass(frozen=True)
class Overlays:
    """Where a cropped frame is mended: `covered` pixels copy their `donors`; `trace_rows` lose long bright lines."""

    covered: np.ndarray
    donors: np.ndarray
    trace_rows: slice
    stroke: int

    def erase(self, frame: np.ndarray) -> None:
        """Mend a contiguous uint8 frame in place."""
        band = frame[self.trace_rows]
        if band.size:
            under = morph(band, cv2.MORPH_OPEN, self.stroke)
            numbers, boxes = patches(band - under > 60)
            lines = chosen(numbers, boxes[:, 2:4].max(axis=1) > 3 * self.stroke)  # never a dot: it may be a bubble
            np.copyto(band, under, where=morph(lines, cv2.MORPH_DILATE, 5))
        flat = frame.reshape(-1)
        flat[self.covered] = flat[self.donors]


def overlays_in(marks: np.ndarray, trace: np.ndarray, sector: np.ndarray, stroke: int) -> Overlays | None:
    """Plan the mending from cropped boolean masks. Marks stay put; a trace sweeps, so all its rows are watched."""
    covered = marks & sector
    rows = np.flatnonzero(trace.any(axis=1) & sector.any(axis=1))
    clear = sector & ~marks
    if not clear.any() or not (covered.any() or len(rows)):
        return None
    # Copying the nearest clear pixel leaves no outline to read, and no black hole to mistake for a cavity.
    _, nearest = cv2.distanceTransformWithLabels(
        (~clear).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    donors = np.flatnonzero(clear)[nearest[covered] - 1]
    return Overlays(np.flatnonzero(covered), donors, slice(rows[0], rows[-1] + 1) if len(rows) else slice(0), stroke)


def stroke_width(shape: tuple[int, ...]) -> int:
    return max(5, scaled(_STROKE, shape))


def find_overlays(grey: np.ndarray, colour: np.ndarray, echoes: Echoes) -> tuple[np.ndarray, np.ndarray]:
    """Boolean masks of all marks, and of those long and thin enough to be an ECG trace, anywhere on the screen."""
    ink, certain = _ink(grey, colour, echoes.tissue)
    numbers, boxes = patches(morph(ink, cv2.MORPH_CLOSE, 3, echoes.pixels(11)))
    _, _, width, height, area = boxes.T
    long = (width > 0.12 * grey.shape[1]) & (height < 0.25 * len(grey)) & (area < echoes.pixels(7) * width)
    # A bright reflector can be thin and crisp too, but beams are too wide to draw the upright stem of a letter.
    stems = _stems_in(numbers, height, grey, ink)
    around = morph(hull_of(echoes.tissue), cv2.MORPH_DILATE, echoes.pixels(15))
    annotated = (ink & ~around).sum() > 30 or not echoes.inside.all()
    is_sure = touched(numbers, len(boxes), certain | (ink & ~around)) & annotated
    is_word = is_sure | ((stems >= 1) if annotated else (stems >= 3) & (width > 2 * height))
    is_trace = long & is_sure
    margin = max(5, echoes.pixels(5))
    words = _continued(chosen(numbers, is_word & ~is_trace), grey, echoes) | plates_on(grey)
    words = morph(words, cv2.MORPH_CLOSE, echoes.pixels(9), echoes.pixels(25))
    if (words & echoes.tissue).sum() > 0.3 * echoes.tissue.sum():  # grain, not writing
        words &= ~around
    trace = chosen(numbers, is_trace)
    return morph(words | trace, cv2.MORPH_DILATE, margin), morph(trace, cv2.MORPH_DILATE, margin)


def _ink(grey: np.ndarray, colour: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin strokes with edges far sharper than this scan's speckle, and those of them that no echo resembles."""
    stroke = stroke_width(grey.shape)
    raised = morph(grey, cv2.MORPH_TOPHAT, stroke)
    step = grey - morph(grey, cv2.MORPH_ERODE, 3)
    threshold = np.clip(2 * np.percentile(step[tissue][::3], 90), 60, 150)
    coloured = (colour > 24) & (np.maximum(raised, morph(grey, cv2.MORPH_BLACKHAT, stroke)) > 30)
    crisp = (step > threshold) & (raised > threshold)
    # Callipers are white in a black outline.
    outline = (grey < 10) & (morph(grey, cv2.MORPH_BLACKHAT, 3) > 30)
    outlined = (step > 200) & morph(outline, cv2.MORPH_DILATE, 3) & morph(tissue, cv2.MORPH_ERODE, 5)
    outlined = morph(outlined, cv2.MORPH_OPEN, 1, 5) | morph(outlined, cv2.MORPH_OPEN, 5, 1)
    numbers, boxes = patches((raised > threshold) | coloured)
    _, _, width, height, area = boxes.T
    crisp_area = np.bincount(numbers[crisp | coloured], minlength=len(area) + 1)[1:]
    size = np.maximum(width, height)
    # A bubble is a filled dot. Letters are open shapes, or long and thin.
    is_dot = (size < 2 * np.minimum(width, height)) & (area > 0.6 * width * height) & (size <= stroke + 2)
    letters = chosen(numbers, (crisp_area > 0.5 * area) & (size >= max(6, stroke)) & ~is_dot)
    # Dots and accents count only beside a letter.
    ink = letters | outlined | (crisp & morph(letters, cv2.MORPH_DILATE, stroke, 3 * stroke))
    return ink, outlined | (letters & coloured)


def _continued(words: np.ndarray, grey: np.ndarray, echoes: Echoes) -> np.ndarray:
    """The words, and the rest of each line where it runs on over bright tissue and stands out less."""
    lines = morph(words, cv2.MORPH_CLOSE, 1, echoes.pixels(25))
    lines = morph(lines, cv2.MORPH_OPEN, echoes.pixels(7), echoes.pixels(19)) & words
    if not lines.any():
        return words
    shade = morph(grey * lines, cv2.MORPH_DILATE, 1, grey.shape[1] // 2 | 1)
    faint = (shade > 0) & (cv2.absdiff(grey, shade) < 25) & (morph(grey, cv2.MORPH_TOPHAT, 1, 5) > 25)
    numbers, boxes = patches(morph(faint | lines, cv2.MORPH_CLOSE, 3, echoes.pixels(15)))
    return words | chosen(numbers, touched(numbers, len(boxes), lines))


def plates_on(grey: np.ndarray) -> np.ndarray:
    """Even, bright labels with dark letters on them."""
    size = stroke_width(grey.shape)
    filled = morph(np.pad(grey, size), cv2.MORPH_CLOSE, size)[size:-size, size:-size]
    even = morph((morph(filled, cv2.MORPH_GRADIENT, 3) < 16) & (filled > 120), cv2.MORPH_OPEN, 7, 15)
    numbers, boxes = patches(even)
    sunken = (filled - grey)[even]
    letters, paper = (np.bincount(numbers[even], part)[1:] / boxes[:, 4] for part in (sunken > 100, sunken < 25))
    return morph(chosen(numbers, (letters > 0.05) & (paper > 0.45)), cv2.MORPH_DILATE, 3)


def _stems_in(numbers: np.ndarray, heights: np.ndarray, grey: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """How many upright strokes of half its height or more each numbered patch has."""
    narrow = morph(grey, cv2.MORPH_TOPHAT, 1, stroke_width(grey.shape)) > 60
    stems = morph(ink & narrow, cv2.MORPH_OPEN, max(5, scaled(5, grey.shape)), 1)
    stem_numbers, boxes = patches(stems)
    owner = np.zeros(len(boxes) + 1, int)
    owner[stem_numbers[stems]] = numbers[stems]
    tall = boxes[:, 3] >= 0.5 * heights[owner[1:] - 1]
    return np.bincount(owner[1:][tall], minlength=len(heights) + 1)[1:]
