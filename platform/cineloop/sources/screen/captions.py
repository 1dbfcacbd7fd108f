"""Text and callipers that one frame does not give away. They come later, or are faint, but stay still as tissue moves.

Both are found by what changes from side to side: a beam is too wide to draw as fine or as crisp a stroke as a pen.
Pixels are listed by their flat indices, since few are in question and every frame is looked at.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from cineloop.sources.screen.echoes import chosen, morph, patches, touched
from cineloop.sources.screen.framing import Framing
from cineloop.sources.screen.overlays import overlays_in, plates_on

REACH = 6  # how many frames before and after one have a say in it
_WORD = 13, 41  # the height and width of a few letters
_INK = 48  # their fine strokes' pixels. Speckle that happens to stand still reaches 36 in real clips
_TALL = 7  # rows: more than a bubble has
_BESIDE = np.arange(-3, 4)[:, None]


class _Strokes(NamedTuple):
    frame: np.ndarray
    ridge: np.ndarray  # how far each pixel stands above those beside it
    crisp: np.ndarray  # the pixels where brightness steps as no speckle does


class _Caption(NamedTuple):
    ink: np.ndarray
    covered: np.ndarray


class Captions:
    """Erases them from a cine's frames, which must be asked for in order."""

    def __init__(self, first: np.ndarray, framing: Framing, count: int, frame_at: Callable[[int], np.ndarray]) -> None:
        """`first` shows what the speckle is like. It and `frame_at` give frames as the framing leaves them."""
        self._sector, intact = framing.layers()
        self._last, self._frame_at = count - 1, frame_at
        # Blanking makes edges of its own, and mending makes fine streaks. Bold letters outlast mending.
        self._edged = morph(self._sector, cv2.MORPH_ERODE, 7)
        self._watched = morph(intact, cv2.MORPH_ERODE, 7) * np.uint8(255)
        self._inner = morph(intact, cv2.MORPH_ERODE, 21)  # clear of the depth marks
        self._first_ridge = morph(_ridge(first), cv2.MORPH_DILATE, 1, 3)
        rows = first[::4]
        tissue = (self._watched[::4] > 0) & (rows > 20)
        ridge, step = (np.percentile(kind(rows)[tissue], 97) if tissue.any() else 0 for kind in (_ridge, _step))
        self._fine, self._crisp = int(max(20, 1.2 * ridge)), int(np.clip(2.5 * step, 75, 170))
        chest_wall = self._crisp_in(first)  # it can be as crisp as a mark, and as still
        self._inner &= ~morph(self._mask(chest_wall[chest_wall < first.size // 5]), cv2.MORPH_DILATE, 7)
        self._strokes: dict[int, _Strokes] = {}
        self._held: dict[int, _Caption | None] = {}

    def is_suspect(self, index: int) -> bool:
        """Whether a frame is worth its neighbours' decoding. Speckle is at its finest near the probe."""
        frame, ridge, crisp = self._strokes_at(index)
        fine = _density(ridge > self._fine)
        is_fine = fine.max() > 2.5 * _INK or fine[len(frame) // 4 :].max() > 1.5 * _INK
        return is_fine or len(self._marks(crisp)) + len(self._dense(crisp)) > 0

    def erased(self, index: int) -> np.ndarray:
        """A mended copy, or the frame itself."""
        starts = range(max(0, index - REACH + 1) // 2 * 2, index + 3, 2)
        self._held = {start: self._held[start] if start in self._held else self._held_from(start) for start in starts}
        frame = self._strokes[index].frame if index in self._strokes else self._frame_at(index)
        crisp = self._strokes[index].crisp if index in self._strokes else self._crisp_in(frame)
        self._strokes = {at: strokes for at, strokes in self._strokes.items() if at > index}
        covered = [self._flashed(frame, crisp)]
        if held := [caption for caption in self._held.values() if caption]:
            shown = (_ridge(frame) > self._fine) | self._mask(crisp)
            covered += [caption.covered for caption in held if shown.take(caption.ink).mean() > 0.25]
        if not any(map(len, covered)):
            return frame
        frame, mask = frame.copy(), self._mask(np.concatenate(covered))
        if overlays := overlays_in(mask, np.zeros_like(mask), self._sector, 0):
            overlays.erase(frame)
        return frame

    def _strokes_at(self, index: int) -> _Strokes:
        if index not in self._strokes:
            frame = self._frame_at(index)
            self._strokes[index] = _Strokes(frame, _ridge(frame) & self._watched, self._crisp_in(frame))
        return self._strokes[index]

    def _crisp_in(self, frame: np.ndarray) -> np.ndarray:
        crisp = np.flatnonzero(_step(frame) > self._crisp)
        return crisp[self._edged.take(crisp)]

    def _held_from(self, start: int) -> _Caption | None:
        """What three frames, two apart, have in common."""
        if start + 2 > self._last:
            return None
        strokes = [self._strokes_at(min(start + later, self._last)) for later in (0, 2, 4)]
        frames, ridges, crisps = zip(*strokes, strict=True)
        if cv2.absdiff(frames[0][::8], frames[1][::8]).mean() < 0.1:  # frozen: all stands still
            return None
        ink, crisp = self._still(reduce(np.minimum, ridges), frames), reduce(np.intersect1d, crisps)
        if len(crisp):
            crisp = crisp[_swing(frames, crisp)[2:5].min(axis=0) < 30]
        words, marks = np.append(self._dense(ink), self._dense(crisp)), self._marks(crisp)
        if not len(sure := np.concatenate([words, marks])):
            return None
        level = self._still(morph(reduce(np.minimum, frames), cv2.MORPH_TOPHAT, 7) & self._watched, frames)
        pen = np.percentile(morph(frames[1], cv2.MORPH_DILATE, 3).take(sure), 75)
        level = level[frames[1].take(level) > 0.6 * pen]
        covered = _lines(self._mask(sure), self._mask(np.concatenate([ink, crisp])), self._mask(level))
        covered |= morph(plates_on(frames[1]), cv2.MORPH_DILATE, 5)
        if len(marks):  # a calliper's dotted line is as crisp as its ends
            covered |= morph(self._mask(crisp) & self._inner, cv2.MORPH_DILATE, 7)
        return _Caption(sure, np.flatnonzero(covered))

    def _still(self, ridge: np.ndarray, frames: Sequence[np.ndarray]) -> np.ndarray:
        """The strokes that change far less than what is beside them, or little where that is black or they are new."""
        at = np.flatnonzero(ridge > self._fine)
        height, swing = ridge.take(at), _swing(frames, at)
        on_black = (height > 0.55 * frames[0].take(at)) & (swing[3] < 0.25 * height)
        is_new = (self._first_ridge.take(at) < 0.5 * height) & (swing[3] < 0.4 * height)
        stands_out = swing[3] < 0.35 * np.minimum(swing[:3].max(axis=0), swing[4:].max(axis=0))
        is_clutter = (at < ridge.size // 5) & (height < 2.5 * self._fine)  # the chest wall is fine and still too
        return at[((stands_out | on_black) & ~is_clutter) | is_new]

    def _flashed(self, frame: np.ndarray, crisp: np.ndarray) -> np.ndarray:
        """Words that need not be held to be known: they have a row of crisp, upright stems."""
        if len(crisp) < _INK:
            return crisp[:0]
        edges = self._mask(crisp)
        if not len(words := self._dense(np.flatnonzero(morph(edges, cv2.MORPH_OPEN, _TALL, 1)))):
            return words
        level = morph(frame, cv2.MORPH_TOPHAT, 7) > self._crisp
        return np.flatnonzero(_lines(self._mask(words), edges | (_ridge(frame) > 2 * self._fine), level))

    def _dense(self, ink: np.ndarray) -> np.ndarray:
        """The ink that lies as thick as a word's."""
        rows = np.bincount(ink // self._sector.shape[1], minlength=1)
        if np.convolve(rows, np.ones(_WORD[0])).max() < _INK:
            return ink[:0]
        return ink[morph(_density(self._mask(ink)) >= _INK, cv2.MORPH_DILATE, *_WORD).take(ink)]

    def _marks(self, crisp: np.ndarray) -> np.ndarray:
        """The edges that run down for `_TALL` rows, upright or slanted."""
        crisp = crisp[self._inner.take(crisp)]
        if len(crisp) < _TALL:
            return crisp[:0]
        numbers, boxes = patches(self._mask(crisp))
        return crisp[boxes[numbers.take(crisp) - 1, 3] >= _TALL]

    def _mask(self, pixels: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(self._sector)
        mask.put(pixels, True)
        return mask


def _ridge(frame: np.ndarray) -> np.ndarray:
    return morph(frame, cv2.MORPH_TOPHAT, 1, 5)


def _step(frame: np.ndarray) -> np.ndarray:
    step = np.zeros_like(frame)
    if frame.shape[1] > 2:
        cv2.absdiff(frame[:, 2:], frame[:, :-2], step[:, 1:-1])
    return step


def _swing(frames: Sequence[np.ndarray], at: np.ndarray) -> np.ndarray:
    """(7, pixels): the range over time of each pixel, in row 3, and of the three on either side of it."""
    return np.ptp([frame.take(at + _BESIDE, mode="clip") for frame in frames], axis=0)


def _density(mask: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(mask.view(np.uint8), cv2.CV_16U, _WORD[::-1], normalize=False, borderType=cv2.BORDER_CONSTANT)


def _lines(sure: np.ndarray, upright: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The whole of each line of writing that `sure` is part of, from the strokes that may belong to it.

    Over bright tissue its letters stand out less. Level strokes do not carry a line on, since tissue has such layers.
    """
    numbers, boxes = patches(((upright | level) & morph(sure, cv2.MORPH_DILATE, 21, 41)) | sure)
    letters = chosen(numbers, touched(numbers, len(boxes), sure))
    rows = morph(np.max(sure, axis=1)[:, None], cv2.MORPH_DILATE, 9, 1)
    numbers, boxes = patches(morph(letters | (upright & rows), cv2.MORPH_CLOSE, 5, 25))
    lines = chosen(numbers, touched(numbers, len(boxes), sure))
    return morph(morph(lines, cv2.MORPH_CLOSE, 11, 25), cv2.MORPH_DILATE, 7, 11)
