"""The one way from a file or an array to grey frames, for ingest and predict alike."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from cineloop.sources import formats
from cineloop.sources.formats.picture import decode_still
from cineloop.sources.formats.recording import Recording, from_array, to_grey
from cineloop.sources.screen.framing import Framing, frame_screen, preview_of
from cineloop.sources.skipped import Reason, Skipped, decoding
from cineloop.sources.stills import STILL_SIZE

__all__ = ["Reason", "Scan", "Skipped", "open_scan", "scan_from_array"]

_START_BYTES = 2**15  # holds all of a 112 x 112 PNG
_MAX_BLANK_FRAMES = 30
_AS_IT_COMES = Framing.whole(STILL_SIZE, STILL_SIZE)

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Until then it hands every frame's memory
# back to the kernel, which must clear it again: a third of the time that a colour cine takes.
np.empty(31 * 2**20, np.uint8)


@dataclass(slots=True, eq=False)
class Scan:
    """A 2D still or cine: grey uint8 (h, w) frames at their own resolution, cropped, overlays blanked, apex up.

    `first_frame` is the first that shows anything. `spacing_mm` is (row, column). What the file does not say is None.
    `former_frames` are what earlier preprocessing versions made `first_frame`, where that differs: a model knows the
    patients that it has seen by their stills.
    """

    first_frame: np.ndarray = field(repr=False)
    frame_count: int = 1
    fps: float | None = None
    spacing_mm: tuple[float, float] | None = None
    patient_id: str | None = field(default=None, repr=False)
    study_id: str | None = field(default=None, repr=False)
    instance_id: str | None = field(default=None, repr=False)
    issuer: str | None = field(default=None, repr=False)  # of `patient_id`
    accession: str | None = field(default=None, repr=False)
    study_date: date | None = field(default=None, repr=False)
    former_frames: tuple[np.ndarray, ...] = field(default=(), repr=False)
    _source: np.ndarray | None = field(default=None, repr=False)
    _framing: Framing = field(default=_AS_IT_COMES, repr=False)
    _cine: Recording | None = field(default=None, repr=False)

    @property
    def turned(self) -> bool:
        """Whether the file has the apex down."""
        return self._framing.turned

    @property
    def source_hash(self) -> str:
        """32 hex digits of the file's first grey frame that is not black, as decoded. No preprocessing alters it."""
        source = self.first_frame if self._source is None else self._source
        return hashlib.sha256(np.ascontiguousarray(source).data).hexdigest()[:32]

    def frames(self) -> Iterator[np.ndarray]:
        """Stream every frame, all with one crop. Raises Skipped if the file breaks off."""
        if self._cine is None:
            yield self.first_frame
            return
        with decoding():
            count = 0
            for grey in self._cine.greys():
                if grey.shape != self._framing.screen_shape:
                    raise Skipped(Reason.UNSUPPORTED, "Its frames differ in size. Export each clip by itself.")
                count += 1
                yield self._framing.clean(grey)
            if count != self.frame_count:
                raise EOFError

    def masks(self, mask_path: str | Path) -> Iterator[np.ndarray]:
        """Stream a PNG or NIfTI mask's uint8 label values, a frame each, cropped and turned as the image is."""
        count = 0
        try:
            with decoding():
                for labels in formats.read_labels(Path(mask_path), formats.format_of(_start_of(mask_path))):
                    count += 1
                    if count > self.frame_count:
                        break
                    yield self._framing.cut(_checked_labels(labels, self._framing.screen_shape))
        except Skipped as skipped:
            raise Skipped(Reason.BAD_MASK, f"Its mask cannot be used. {skipped.detail}") from skipped
        if count != self.frame_count:
            detail = f"Its mask must have as many frames as the image, {self.frame_count}. Leave unlabelled ones zero."
            raise Skipped(Reason.BAD_MASK, detail)

    def mirrored(self) -> "Scan":
        """The same scan with left and right exchanged, in its frames and its masks."""
        framing = replace(self._framing, mirrored=not self._framing.mirrored)
        first, *former = (frame[:, ::-1].copy() for frame in (self.first_frame, *self.former_frames))
        return replace(self, first_frame=first, former_frames=tuple(former), _framing=framing)


def open_scan(path: str | Path) -> Scan:
    """Open a picture, video, DICOM or NIfTI file, decoding its first frame. Raises only Skipped."""
    start = _start_of(path)
    still = decode_still(start)
    if still is not None and cv2.countNonZero(still):
        return Scan(still, _source=still)
    format_name = formats.format_of(start)
    with decoding():
        recording = formats.read(Path(path).absolute(), format_name)
    return _scan_of(recording, may_be_prepared=format_name != "dicom")


def scan_from_array(pixels: np.ndarray) -> Scan:
    """The scan in (h, w), (h, w, 3), (t, h, w) or (t, h, w, 3) pixels, exactly as if they came from a file."""
    return _scan_of(from_array(np.asarray(pixels)), may_be_prepared=True)


def _scan_of(recording: Recording, may_be_prepared: bool) -> Scan:
    with decoding():
        screen, grey = _first_shown(recording)
    if recording.tagged_as:
        detail = "Its region tags say so. Only 2D scans are used."
        raise Skipped(recording.tagged_as, detail, preview_of(screen, grey))
    framing = _AS_IT_COMES if may_be_prepared and grey.shape == (STILL_SIZE, STILL_SIZE) else frame_screen(screen, grey)
    return Scan(
        framing.clean(grey),
        recording.frame_count,
        recording.fps,
        recording.spacing_mm,
        recording.patient_id,
        recording.study_id,
        recording.instance_id,
        recording.issuer,
        recording.accession,
        recording.study_date,
        _source=grey,
        _framing=framing,
        _cine=recording if recording.frame_count > 1 else None,
    )


def _first_shown(recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """The first frame that is not black, as shown and in grey: some exports start with a few that are."""
    lumas = recording.lumas() if recording.lumas else None
    for screen in islice(recording.screens(), _MAX_BLANK_FRAMES):
        grey = next(lumas) if lumas else to_grey(screen)
        if grey.any():
            return screen, grey
    raise Skipped(Reason.BLANK, "The image is all black. Export it again.")


def _start_of(path: str | Path) -> bytes:
    try:
        # Without O_NONBLOCK, a pipe among the files would be waited on for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, _START_BYTES)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Skipped(Reason.UNREADABLE, f"{error.strerror}. Check the file and its permissions.") from error


def _checked_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if labels.shape != shape:
        sizes = f"{labels.shape[1]} x {labels.shape[0]}, and the image {shape[1]} x {shape[0]}"
        raise Skipped(Reason.BAD_MASK, f"It is {sizes}. Save it at the image's size.")
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.uint8)
    if labels.dtype != np.uint8 and not np.array_equal(whole, labels):
        raise Skipped(Reason.BAD_MASK, "Its values must be whole numbers from 0 to 255.")
    return whole
