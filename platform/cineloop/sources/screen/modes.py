"""Recognising colour Doppler, spectral Doppler and M-mode from the pixels alone."""

import cv2
import numpy as np

from cineloop.sources.screen.echoes import Echoes, chosen, flatness, morph, patches, scaled, touched
from cineloop.sources.screen.fan import Fan, Side, fit_fan
from cineloop.sources.skipped import Reason

_VIVID = 32  # distance from the scan's tint, in 8-bit chroma
_STRONGEST_TINT = 75


def off_tint(screen: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """How far each pixel's colour is from the scan's own scale, which runs from grey along one hue."""
    if screen.ndim == 2:
        return np.zeros(screen.shape, np.float32)
    luma, red, blue = cv2.split(cv2.cvtColor(screen, cv2.COLOR_RGB2YCrCb))
    red, blue = red.astype(np.float32) - 128, blue.astype(np.float32) - 128
    sample = (tissue & (luma > 24))[::3, ::3]
    tint = [float(np.median(chroma[::3, ::3][sample])) if sample.any() else 0.0 for chroma in (red, blue)]
    if (strength := float(np.linalg.norm(tint))) > 2:
        along = np.clip((red * tint[0] + blue * tint[1]) / strength**2, 0, min(4, _STRONGEST_TINT / strength))
        red, blue = red - along * tint[0], blue - along * tint[1]
    return cv2.magnitude(red, blue)


def has_colour_flow(screen: np.ndarray, colour: np.ndarray, sector: np.ndarray) -> bool:
    """Patches of colour in the scan, both flow directions however small, or a velocity bar beside it."""
    vivid = colour > _VIVID
    if not vivid.any():
        return False
    hue = cv2.cvtColor(screen, cv2.COLOR_RGB2HSV)[..., 0]  # degrees / 2
    towards, away = vivid & ((hue < 26) | (hue > 165)), vivid & (hue > 98) & (hue < 130)
    # Logos and depth marks sit on the sector's edge, and traces and callipers are thin.
    core = morph(np.pad(sector, 1), cv2.MORPH_ERODE, scaled(25, sector.shape))[1:-1, 1:-1]
    thick = morph(vivid, cv2.MORPH_OPEN, max(5, scaled(7, sector.shape))) & core
    if thick.sum() > 0.004 * sector.sum():
        return True
    flows = [_blots(direction & core) for direction in (towards, away)]
    if min(flows) >= 6 or max(flows) > 0.0004 * sector.sum() + 8:
        return True
    return _has_velocity_bar(screen, vivid & ~core, towards, away)


def badges_in(colour: np.ndarray, sector: np.ndarray) -> np.ndarray:
    """A logo or the probe's marker: small, coloured and in a corner of the scan's box, where no flow is measured."""
    left, top, width, height = cv2.boundingRect(sector.view(np.uint8))
    _, boxes = patches(morph(colour > _VIVID, cv2.MORPH_CLOSE, scaled(15, sector.shape)))
    starts, ends = boxes[:, :2] - (left, top), boxes[:, :2] + boxes[:, 2:4] - (left, top)
    size = np.array([width, height])
    in_corner = ((ends < 0.2 * size) | (starts > 0.8 * size)).all(axis=1)
    badges = np.zeros_like(sector)
    for x, y, across, down, _ in boxes[in_corner]:
        badges[y : y + down, x : x + across] = True
    return morph(badges, cv2.MORPH_DILATE, scaled(15, sector.shape))


def _blots(mask: np.ndarray) -> int:
    """The area of the thick or compact patches: a trace or a letter is thin, and fills little of its box."""
    _, _, width, height, area = patches(morph(mask, cv2.MORPH_OPEN, 3))[1].T
    compact = (area > 0.5 * width * height) & (np.maximum(width, height) < 4 * np.minimum(width, height))
    return int(max(area[compact].sum(), morph(mask, cv2.MORPH_OPEN, max(5, scaled(5, mask.shape))).sum() // 2))


def _has_velocity_bar(screen: np.ndarray, vivid: np.ndarray, towards: np.ndarray, away: np.ndarray) -> bool:
    bars = morph(morph(vivid, cv2.MORPH_OPEN, scaled(9, vivid.shape), 5), cv2.MORPH_CLOSE, scaled(25, vivid.shape), 1)
    for left, top, width, height, area in patches(bars)[1]:
        if (
            height > max(1.5 * width, 0.06 * len(vivid))
            and width < 0.08 * vivid.shape[1]
            and area > 0.7 * width * height
        ):
            box = np.s_[top : top + height, left : left + width]
            graded = np.ptp(screen[box][:, width // 2][vivid[box][:, width // 2]], axis=0).max() > 90
            if min(towards[box].mean(), away[box].mean()) > 0.1 or (graded and towards[box].mean() > 0.2):
                return True
    return False


def strip_mode(echoes: Echoes, fan: Fan) -> Reason | None:
    """Spectral Doppler or M-mode, if the screen shows a strip against time, with or without a small sector.

    `fan` is fitted to all the screen's tissue.
    """
    is_sector = fan.opens_down and fan.support > 0.5 and fan.arc(echoes.tissue)[1] > 0.25
    if is_sector and echoes.tissue.sum() > 0.9 * echoes.pieces.sum():
        return None
    baseline = baseline_of(echoes)
    strip = _strip_under_sector(echoes, baseline is not None)
    if strip is not None:
        layered = flatness(cv2.blur(echoes.level, (7, 7)), strip) > 1.35
        return Reason.M_MODE if layered else Reason.SPECTRAL_DOPPLER
    if baseline is not None and flatness(echoes.level, baseline) < 0.95:
        return Reason.SPECTRAL_DOPPLER
    # A linear probe's picture is a rectangle too, but its speckle is far less drawn out.
    if fan.is_rectangle and flatness(echoes.level, echoes.tissue) > 2.3:
        return Reason.M_MODE
    return None


def baseline_of(echoes: Echoes) -> np.ndarray | None:
    """The pieces that stand along a long, thin, level line, as a spectrum does on its zero line."""
    height, width = echoes.level.shape
    ridge = morph(echoes.level, cv2.MORPH_TOPHAT, echoes.pixels(7), 1) > 30
    unbroken = morph(morph(echoes.level > 30, cv2.MORPH_CLOSE, 1, 9), cv2.MORPH_OPEN, 1, int(0.4 * width) | 1)
    shares = (morph(ridge, cv2.MORPH_OPEN, 1, echoes.pixels(15)) & unbroken).mean(axis=1)
    numbers, boxes = patches(echoes.pieces)
    for row in np.argsort(-shares)[:6]:
        if shares[row] > 0.15:
            near = numbers[max(0, row - height // 25) : row + height // 25 + 1]
            if near.any(axis=0).mean() > 0.15:
                return chosen(numbers, touched(near, len(boxes), near > 0))
    return None


def _strip_under_sector(echoes: Echoes, has_baseline: bool) -> np.ndarray | None:
    """What lies under a small sector, if it is wide and cannot be that sector's own far field."""
    height, width = echoes.level.shape
    counts = echoes.pieces.sum(axis=1)
    start, stop = int(np.argmax(counts > 0)) + height // 8, int(0.62 * height)
    if start >= stop or not counts[:start].any():
        return None
    # The two part where the lit rows suddenly widen, or else where they have narrowed most.
    widening = counts[start + 4 : stop + 4] - counts[start:stop]
    narrowing = counts[start:stop] / np.maximum.accumulate(counts)[start:stop].clip(1)
    sudden = widening.max() > 0.4 * width
    waist = start + int(np.argmax(widening > 0.4 * width) if sudden else narrowing.argmin())
    if narrowing.min() > 0.7 and not sudden:
        return None
    above, below = echoes.pieces.copy(), echoes.pieces.copy()
    clearance = height // 40 if sudden else 0  # a strip's ragged top must not widen the sector
    above[waist - clearance :], below[:waist] = False, False
    numbers, boxes = patches(above)
    sector = chosen(numbers, boxes[:, 4] > 0.2 * boxes[:, 4].max())
    sector_width, strip_width = (cv2.boundingRect(mask.view(np.uint8))[2] for mask in (sector, below))
    if strip_width < max(0.5 * width, 1.2 * sector_width) or below.sum() < 0.02 * below.size:
        return None
    # No probe sweeps much more than 50 degrees to either side.
    top = int(sector.any(axis=1).argmax())
    probe = np.flatnonzero(sector[top : top + height // 30 + 1].any(axis=0))
    widest = Fan(Side(probe[0] + 1.2 * top, -1.2, 1), Side(probe[-1] - 1.2 * top, 1.2, 1))
    if (below & ~widest.wedge(below.shape)).sum() > 0.02 * below.sum():
        return below
    if (sudden or narrowing.min() < 0.3) and fit_fan(below, below).is_rectangle:
        return below
    if narrowing.min() > 0.1:
        return None
    fan = fit_fan(sector, sector)
    ends_in_arc = fan.opens_down and fan.support > 0.3 and fan.arc(sector)[1] > 0.6
    return below if ends_in_arc or (has_baseline and flatness(echoes.level, below) < 1.2) else None
