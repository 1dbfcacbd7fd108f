"""From a scanner's screen to the scan alone. One frame decides the crop, and it serves for the whole clip."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from cineloop.sources.screen.echoes import Echoes, chosen, cut_out_echoes, find_echoes, hull_of, morph, patches, touched
from cineloop.sources.screen.fan import Fan, fit_fan, is_apex_down, sector_of
from cineloop.sources.screen.modes import badges_in, baseline_of, has_colour_flow, off_tint, strip_mode
from cineloop.sources.screen.overlays import Overlays, find_overlays, overlays_in, stroke_width
from cineloop.sources.screen.panes import has_panes
from cineloop.sources.screen.recognition import refuse_garbled, refuse_other_pictures, refuse_sideways
from cineloop.sources.skipped import Reason, Skipped, check_size
from cineloop.sources.stills import STILL_SIZE

_LARGEST_STUDIED = 1280  # a larger screen is studied at a half, a third... of its size
_SMALLEST_STUDIED = 48
_NO_SCAN = "It shows text or graphics, and no ultrasound picture."


@dataclass(frozen=True)
class Framing:
    """From a file's frame to the scan, in this order: transpose, stretch to `square_shape`, crop to `box`, turn."""

    screen_shape: tuple[int, ...]
    box: tuple[slice, slice]
    keep: np.ndarray | None = None  # uint8 over the box: 255 in the scan, 0 outside
    overlays: Overlays | None = None
    turned: bool = False
    mirrored: bool = False
    transposed: bool = False
    square_shape: tuple[int, ...] | None = None  # None if the pixels are square already

    @classmethod
    def whole(cls, height: int, width: int) -> "Framing":
        return cls((height, width), np.s_[0:height, 0:width])

    def cut(self, labels: np.ndarray) -> np.ndarray:
        """Stretch, crop and turn a uint8 (h, w) array, changing no value."""
        return self._turn(self.squared(labels, cv2.INTER_NEAREST_EXACT)[self.box].copy())

    def clean(self, grey: np.ndarray) -> np.ndarray:
        """Stretch, crop, blank and turn a uint8 (h, w) frame."""
        frame = self.squared(grey)[self.box].copy()
        if self.overlays:
            self.overlays.erase(frame)
        if self.keep is not None:
            frame &= self.keep
        return self._turn(frame)

    def squared(self, screen: np.ndarray, interpolation: int = cv2.INTER_CUBIC) -> np.ndarray:
        """The whole screen, upright and with square pixels."""
        screen = cv2.transpose(screen) if self.transposed else screen
        return cv2.resize(screen, self.square_shape[::-1], interpolation=interpolation) if self.square_shape else screen

    def spacing(self, filed_mm: tuple[float, float]) -> tuple[float, float]:
        """The (row, column) spacing of the scan, from that of the file."""
        row, column = (min(filed_mm),) * 2 if self.square_shape else filed_mm
        return (column, row) if self.transposed else (row, column)

    def layers(self) -> tuple[np.ndarray, np.ndarray]:
        """Boolean masks over a clean frame: the scan, and those of its pixels that are not mended."""
        shape = [part.stop - part.start for part in self.box]
        sector = np.ones(shape, bool) if self.keep is None else self.keep > 0
        intact = sector.copy()
        if self.overlays:
            intact.put(self.overlays.covered, False)
        return self._turn(sector), self._turn(intact)

    def _turn(self, frame: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(frame[:: -1 if self.turned else 1, :: -1 if self.mirrored else 1])


def frame_screen(screen: np.ndarray, grey: np.ndarray, pixel_aspect: float = 1, transposed: bool = False) -> Framing:
    """Find the 2D scan on a uint8 screen, given as shown (grey or RGB) and in grey. Raises Skipped if it has none.

    `pixel_aspect` is a pixel's width over its height. The screen is stretched along the longer, so nothing is lost.
    """
    height, width = round(len(grey) / min(pixel_aspect, 1)), round(grey.shape[1] * max(pixel_aspect, 1))
    check_size(height, width)
    shape = (width, height) if transposed else (height, width)
    way = replace(Framing.whole(*shape), transposed=transposed, square_shape=None if pixel_aspect == 1 else shape)
    if min(grey.shape) >= _SMALLEST_STUDIED:
        refuse_garbled(screen, grey)
    found = frame_as_filed(way.squared(screen), way.squared(grey), sideways_too=False)
    return replace(found, screen_shape=grey.shape, transposed=transposed, square_shape=way.square_shape)


def frame_as_filed(screen: np.ndarray, grey: np.ndarray, sideways_too: bool = True) -> Framing:
    """The crop and turn alone, of a screen that is taken to have square pixels."""
    shape = grey.shape
    if is_blank(grey):
        raise Skipped(Reason.BLANK, "The image is one even shade. Export it again.")
    if min(shape) < _SMALLEST_STUDIED:
        if max(shape) > STILL_SIZE:
            raise Skipped(Reason.NO_SCAN, "It is a thin strip, as a banner or a trace is.")
        return Framing.whole(*shape)
    cut_out = cut_out_echoes(grey) if screen.ndim == 2 else None
    if cut_out and not find_overlays(grey, np.zeros_like(grey), cut_out)[0].any():
        return replace(Framing.whole(*shape), keep=morph(cut_out.tissue, cv2.MORPH_DILATE, 5) * np.uint8(255))
    return _study(_reduced(screen), _reduced(grey), shape, sideways_too)


def is_blank(grey: np.ndarray) -> bool:
    darkest, brightest, _, _ = cv2.minMaxLoc(grey)
    return brightest - darkest < 3


def _study(screen: np.ndarray, grey: np.ndarray, shape: tuple[int, ...], sideways_too: bool) -> Framing:
    """The framing of a screen of `shape`, from a copy that may be smaller."""
    echoes = find_echoes(grey)
    if not echoes.tissue.any():
        raise Skipped(Reason.NO_SCAN, _NO_SCAN)
    fan = fit_fan(echoes.tissue, echoes.reach)
    mode = strip_mode(echoes, fan)
    # A lower row of panes can pass for a strip, and a spectrum's beats for panes.
    has_several = has_panes(echoes) and not (mode and baseline_of(echoes) is not None)
    if not (has_several or sideways_too):
        refuse_sideways(echoes, fan, by_shape_only=mode is not None)
    if mode and not has_several:
        raise Skipped(mode, "It shows a strip against time. Only 2D scans are used.", _preview(screen, echoes))
    colour = off_tint(screen, echoes.tissue)
    marks, trace = find_overlays(grey, colour, echoes)
    sector, turned = _find_sector(echoes, fan, marks)
    if has_colour_flow(screen, colour * ~trace, sector):
        badges = badges_in(colour, sector) & morph(sector, cv2.MORPH_DILATE, 3)
        if has_colour_flow(screen, colour * ~(trace | badges), sector):
            detail = "It shows colour flow or its velocity bar. Only 2D scans are used."
            raise Skipped(Reason.COLOUR_DOPPLER, detail, _preview(screen, echoes))
        marks = marks | badges
        sector, turned = _find_sector(echoes, fan, marks)
    if has_several:
        raise Skipped(Reason.SEVERAL_PANES, "It shows several scans. Export each by itself.", _preview(screen, echoes))
    refuse_other_pictures(grey, echoes, fan)
    if _is_page(grey[sector]):
        raise Skipped(Reason.NO_SCAN, _NO_SCAN)
    # An ECG runs under the far field. Anything like it elsewhere is a line of text, and stays put.
    far = len(grey) // 3
    trace[np.s_[far:] if turned else np.s_[:-far]] = False
    if _is_bare(echoes, sector, marks):
        sector = sector | hull_of(morph(sector, cv2.MORPH_DILATE, echoes.pixels(25)) & (echoes.level > 0))
    else:
        marks = marks | _strays(echoes, sector)
    sector, marks, trace = (_enlarged(mask, shape) for mask in (sector, marks, trace))
    box = _box_of(sector)
    if sector[box].size > 0.97 * sector.size:  # cropped already
        box = Framing.whole(*shape).box
    overlays = overlays_in(marks[box], trace[box], sector[box], stroke_width(shape))
    return Framing(shape, box, sector[box] * np.uint8(255), overlays, turned)


def preview_of(screen: np.ndarray, grey: np.ndarray) -> np.ndarray | None:
    """A small picture of a screen that is set aside, with only its echoes left."""
    if min(grey.shape) < _SMALLEST_STUDIED:
        return None
    return _preview(_reduced(screen), find_echoes(_reduced(grey)))


def _find_sector(echoes: Echoes, fan: Fan, marks: np.ndarray) -> tuple[np.ndarray, bool]:
    """The scan's mask, and whether its apex is down."""
    tissue, reach = echoes.tissue, echoes.reach
    # Words that touch the sector must not stretch it.
    if 0 < (tissue & marks).sum() < 0.5 * tissue.sum():
        tissue, reach = tissue & ~marks, reach & ~marks
        fan = fit_fan(tissue, reach)
    turned = is_apex_down(fan, reach)
    if turned:
        tissue, reach = tissue[::-1].copy(), reach[::-1].copy()
        fan = fit_fan(tissue, reach)
    sector = sector_of(fan, tissue, reach)
    return (sector[::-1] if turned else sector) & echoes.inside, turned


def _is_page(shades: np.ndarray) -> bool:
    """Whether the pixels are mostly one light shade, as a report's are."""
    paper = int(np.median(shades[::7])) if len(shades) else 255
    return not len(shades) or (paper > 160 and bool(np.mean(np.abs(shades.astype(np.int16) - paper) <= 2) > 0.6))


def _is_bare(echoes: Echoes, sector: np.ndarray, marks: np.ndarray) -> bool:
    """Whether nothing is drawn around the scan. Then all that is lit is anatomy, whatever its shape."""
    margin = morph(sector, cv2.MORPH_DILATE, echoes.pixels(25))
    return bool(echoes.inside.all() and not (marks & ~sector).any() and not (echoes.lit & ~margin).any())


def _strays(echoes: Echoes, sector: np.ndarray) -> np.ndarray:
    """Bright things on the sector's edge or in its dark corners: depth marks, logos, labels."""
    rim = ~morph(sector, cv2.MORPH_ERODE, echoes.pixels(11))
    numbers, boxes = patches(echoes.level > 20)
    apart = chosen(numbers, ~touched(numbers, len(boxes), echoes.pieces)) & (echoes.level > 90)
    dots = (echoes.level > 220) & (morph(echoes.level, cv2.MORPH_TOPHAT, 5) > 120)
    return morph((apart & (rim | ~hull_of(echoes.tissue))) | (dots & rim), cv2.MORPH_DILATE, 5)


def _preview(screen: np.ndarray, echoes: Echoes) -> np.ndarray | None:
    shown = morph(echoes.pieces, cv2.MORPH_CLOSE, echoes.pixels(15))
    if not shown.any():
        return None
    picture = cv2.bitwise_and(screen, screen, mask=shown.view(np.uint8))[_box_of(shown)]
    scale = STILL_SIZE / max(picture.shape[:2])
    size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _box_of(mask: np.ndarray) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.s_[top : top + height, left : left + width]


def _reduced(image: np.ndarray) -> np.ndarray:
    factor = -(-max(image.shape) // _LARGEST_STUDIED)
    size = [-(-side // factor) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if factor > 1 else image


def _enlarged(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
