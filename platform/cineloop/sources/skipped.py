"""Why a file gives no scan, and the limits past which none is decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

import numpy as np

MAX_FRAME_PIXELS = 4096 * 4096
MAX_FRAMES = 10_000
MAX_CLIP_PIXELS = 4_000_000_000


class Reason(StrEnum):
    """Stable words: ledgers store them."""

    NOT_AN_IMAGE = "not an image"
    NOT_ULTRASOUND = "not ultrasound"
    UNREADABLE = "unreadable"
    CORRUPT = "corrupt"
    UNSUPPORTED = "unsupported"
    TOO_LARGE = "too large"
    BLANK = "blank"
    NO_SCAN = "no scan found"
    COLOUR_DOPPLER = "colour Doppler"
    SPECTRAL_DOPPLER = "spectral Doppler"
    M_MODE = "M-mode"
    SEVERAL_PANES = "several panes"
    BAD_MASK = "bad mask"


class Skipped(Exception):
    """A file set aside. `detail` gives the cause and the fix; `preview` is a small grey or RGB uint8 picture.

    `patient_id` is there if the file's tags were read, so that a patient's previews can be found and removed.
    """

    patient_id: str | None = None

    def __init__(self, reason: Reason, detail: str, preview: np.ndarray | None = None) -> None:
        super().__init__(reason, detail, preview)
        self.reason = reason
        self.detail = detail
        self.preview = preview

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def check_size(height: int, width: int, frame_count: int = 1) -> None:
    """Refuse what a header promises, before any of it is decoded."""
    if min(height, width, frame_count) < 1:
        raise Skipped(Reason.CORRUPT, "The file holds no pixels. Export it again.")
    if height * width > MAX_FRAME_PIXELS:
        raise Skipped(
            Reason.TOO_LARGE, f"A frame of {width} x {height} is over {MAX_FRAME_PIXELS:,} pixels. Export it smaller."
        )
    if frame_count > MAX_FRAMES or frame_count * height * width > MAX_CLIP_PIXELS:
        raise Skipped(
            Reason.TOO_LARGE,
            f"{frame_count:,} frames of {width} x {height} are over {MAX_FRAMES:,} frames or "
            f"{MAX_CLIP_PIXELS:,} pixels in all. Export a shorter clip.",
        )


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever a decoder raises into Skipped. Its message is dropped, since it may quote a path or a tag."""
    try:
        yield
    except Skipped:
        raise
    except Exception as error:
        detail = f"The file is damaged or cut off ({type(error).__name__}). Export it again."
        raise Skipped(Reason.CORRUPT, detail) from error
