"""One pass through a recording: where its picture starts, and each frame cleaned in the light of its neighbours."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import cv2
import numpy as np

from cineloop.sources.formats.recording import Recording, to_grey
from cineloop.sources.screen.captions import REACH, Captions
from cineloop.sources.screen.framing import Framing, is_blank
from cineloop.sources.skipped import Reason, Skipped, decoding

_MAX_BLANK_FRAMES = 120
_MAX_FADE_FRAMES = 180
_KEPT = REACH + 2

Shown = tuple[int, np.ndarray, np.ndarray]  # a frame's index, and its pixels as shown and in grey


class Cine:
    """Frames are decoded as they are first asked for, and the last few are kept."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._rewind()

    def _rewind(self) -> None:
        self._stream: Iterator[np.ndarray] = (self._recording.lumas or self._recording.screens)()
        self._recent: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._count = 0

    def first_shown(self) -> Shown:
        """Some exports start with frames that are black, or of one shade."""
        for index in range(min(self._recording.frame_count, _MAX_BLANK_FRAMES)):
            grey = self._grey(index)
            if not is_blank(grey) or (grey.any() and index == self._recording.frame_count - 1):
                return self._shown(index)
        raise Skipped(Reason.BLANK, "The image is all black, or one even shade. Export it again.")

    def faded_in(self, start: int) -> Shown | None:
        """The first frame at full strength, if the whole screen fades in. Tissue and contrast change only a part."""
        first = self._grey(start)
        darkest, brightest, _, _ = cv2.minMaxLoc(first)
        if brightest - darkest > 220 or self._recording.frame_count == 1:
            return None
        with suppress(Skipped), decoding():  # damage is reported when its frame is wanted
            full, levels = start, [_contrast(first)]
            for index in range(start + 1, min(self._recording.frame_count, start + _MAX_FADE_FRAMES)):
                level = _contrast(self._grey(index))
                pace = (levels[-1] - levels[0]) / max(1, full - start)
                rises = level - levels[-1] > np.maximum(0.4 * pace * (index - full), 0.004 * level)
                if rises[0] and (rises[1] or len(levels) > 2):  # moving tissue sways the spread
                    full = index
                    levels.append(level)
                elif index - full > (2 if full > start or level[0] < 64 else 1):  # frames may be shown twice
                    break
            if (levels[-1] > 1.25 * levels[0]).all():
                return self._shown(full)
        return None

    def first_cleaned(self, framing: Framing, index: int, plain: np.ndarray) -> np.ndarray:
        """`plain`, which is frame `index` as the framing leaves it, without the captions that later frames reveal."""
        count = self._recording.frame_count - index
        captions = Captions(plain, framing, count, lambda at: self._plain(framing, index + at) if at else plain)
        with suppress(Skipped), decoding():
            return captions.erased(0) if captions.is_suspect(0) else plain
        return plain

    def cleaner(self, framing: Framing, first: np.ndarray | None) -> Callable[[int], np.ndarray]:
        """Gives ascending frames. With the `first`, which shows what this scan's speckle is like, captions go too."""
        plain = partial(self._plain, framing)
        return plain if first is None else Captions(first, framing, self._recording.frame_count, plain).erased

    def check_end(self) -> None:
        self._decode(self._recording.frame_count)
        if next(self._stream, None) is not None:
            raise EOFError

    def _plain(self, framing: Framing, index: int) -> np.ndarray:
        grey = self._grey(index)
        del self._recent[index]
        if grey.shape != framing.screen_shape:
            raise Skipped(Reason.UNSUPPORTED, "Its frames differ in size. Export each clip by itself.")
        return framing.clean(grey)

    def _shown(self, index: int) -> Shown:
        screen, grey = self._recent[index]
        if self._recording.lumas:
            screen = next(islice(self._recording.screens(), index, None))
        return index, screen, grey

    def _grey(self, index: int) -> np.ndarray:
        if index < self._count and index not in self._recent:  # as after looking far ahead for a fade-in
            self._rewind()
        self._decode(index + 1)
        return self._recent[index][1]

    def _decode(self, count: int) -> None:
        while self._count < count:
            if (frame := next(self._stream, None)) is None:
                raise EOFError
            self._recent[self._count] = frame, to_grey(frame)
            self._recent.pop(self._count - _KEPT, None)
            self._count += 1


def _contrast(grey: np.ndarray) -> np.ndarray:
    """The range and the spread of a screen's shades. A fade from black or from white scales both alike."""
    shades = np.cumsum(cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel()) / grey.size
    darkest, brightest = shades.searchsorted([0.001, 0.999])
    return np.array([brightest - darkest, cv2.meanStdDev(grey)[1].item()])
