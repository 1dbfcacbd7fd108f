"""Whether a screen's echoes are one upright scan. Anything else would be stored with its banner, so it is refused."""

import cv2
import numpy as np

from cineloop.sources.screen.echoes import Echoes, flatness, hull_of, morph
from cineloop.sources.screen.fan import Fan, fit_fan
from cineloop.sources.skipped import Reason, Skipped


class Sideways(Skipped):
    """A scan whose beams run from side to side."""


def refuse_garbled(screen: np.ndarray, grey: np.ndarray) -> None:
    """Bytes that were read in the wrong order or as the wrong colours, here or by whatever wrote the file."""
    sample = grey[:: len(grey) // 64 + 1], grey.T[:: grey.shape[1] // 64 + 1]
    for lines, limit in zip(map(np.ascontiguousarray, sample), (1.5, 2.2), strict=True):  # interlacing combs the rows
        near, *far = (cv2.norm(lines[:, step:], lines[:, :-step], cv2.NORM_L1) / lines.size for step in (1, 2, 3, 4))
        if near > limit * min(far) + 1:
            raise Skipped(Reason.CORRUPT, "Its pixels are scrambled into stripes. Export it again.")
    if screen.ndim == 3:
        red, green, _ = np.moveaxis(screen[::8, ::8].astype(np.int16), 2, 0)
        if np.mean((green > 100) & (red < 30)) > 0.3:
            raise Skipped(Reason.CORRUPT, "Its black is green: RGB and YBR were mixed up. Export it again.")


def refuse_sideways(echoes: Echoes, fan: Fan, by_shape_only: bool) -> None:
    """`by_shape_only` is for what may be a spectrum, whose streaks are upright too."""
    if fan.is_sector and fan.support > 0.5:
        return
    rows, columns, fill = _shape(echoes)
    if fill > 0.9:
        return
    flat = flatness(echoes.level, echoes.tissue)  # speckle is drawn out across the beams
    tapers = columns < min(0.62, 0.7 * rows)
    is_sideways = tapers and rows > 0.73 and flat < 0.95 and not (fan.is_sector or by_shape_only)
    if not is_sideways and flat < (1.2 if tapers else 0.85):
        turned = fit_fan(np.ascontiguousarray(echoes.tissue.T), np.ascontiguousarray(echoes.reach.T))
        is_sideways = turned.is_sector and turned.support > fan.support + (0 if tapers else 0.1)
    if is_sideways:
        raise Sideways(Reason.UNSUPPORTED, "The scan lies on its side. Export it with the probe at the top.")


def refuse_other_pictures(grey: np.ndarray, echoes: Echoes, fan: Fan) -> None:
    """A sector is known by its shape. A linear probe's or a zoomed scan has only its speckle to show."""
    if fan.is_sector:
        return
    rows, columns, fill = _shape(echoes)
    counts = np.bincount(grey[echoes.tissue], minlength=256)
    even = np.convolve(counts, np.ones(3), "same")[40:].max() / counts.sum()
    if even > (0.3 if fill > 0.9 else 0.7):
        detail = "It is mostly one light shade, as a report, a logo or a negative is. Export the scan itself, on black."
        raise Skipped(Reason.NO_SCAN, detail)
    flat = flatness(echoes.level, echoes.tissue)
    fills_screen = fill > 0.95 or (min(rows, columns) > 0.7 and echoes.reach.mean() > 0.6)
    # Speckle is rough all over. A photograph is smooth between its edges, and noise spans every shade at each step.
    steps = morph(grey, cv2.MORPH_GRADIENT, 3)[morph(echoes.tissue, cv2.MORPH_ERODE, 9)][::3]
    usual, steep = np.percentile(steps, [50, 99]) if len(steps) else (0, 0)
    if not 0.3 < flat < 3.3 or (fills_screen and flat < 1.08 and (steep > 8 * (usual + 2) or usual > 150)):
        raise Skipped(Reason.NO_SCAN, "It has neither the shape nor the speckle of an ultrasound scan.")


def _shape(echoes: Echoes) -> tuple[float, float, float]:
    """The outline's thinner end over its thicker one, top to bottom and side to side, and its share of its box."""
    hull = hull_of(echoes.reach)
    left, top, width, height = cv2.boundingRect(hull.view(np.uint8))
    hull = hull[top : top + height, left : left + width]
    ends = (sorted(int(third.sum()) for third in np.array_split(hull, 3, axis)[::2]) for axis in (0, 1))
    rows, columns = (thin / max(thick, 1) for thin, thick in ends)
    return rows, columns, np.count_nonzero(hull) / hull.size
