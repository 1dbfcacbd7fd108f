"""The one way from a file or an array to grey frames, for ingest and predict alike."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from cineloop.sources import formats
from cineloop.sources.cine import Cine
from cineloop.sources.formats.picture import decode_still
from cineloop.sources.formats.recording import Recording, from_array, is_square
from cineloop.sources.screen.framing import Framing, frame_as_filed, frame_screen, preview_of
from cineloop.sources.screen.recognition import Sideways
from cineloop.sources.skipped import Reason, Skipped, decoding
from cineloop.sources.stills import STILL_SIZE

__all__ = ["Reason", "Scan", "Skipped", "open_scan", "scan_from_array"]

_START_BYTES = 2**15  # holds all of a 112 x 112 PNG
_AS_IT_COMES = Framing.whole(STILL_SIZE, STILL_SIZE)


@dataclass(slots=True, eq=False)
class Scan:
    """A 2D still or cine: grey uint8 (h, w) frames at their own resolution, cropped, overlays blanked, apex up.

    `first_frame` is the first that shows in full, and `first_index` its place among the frames. `spacing_mm` is
    (row, column). What the file does not say is None.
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
    first_index: int = 0
    former_frames: tuple[np.ndarray, ...] = field(default=(), repr=False)
    _source: np.ndarray | None = field(default=None, repr=False)
    _framing: Framing = field(default=_AS_IT_COMES, repr=False)
    _cine: Recording | None = field(default=None, repr=False)
    _is_screen: bool = field(default=False, repr=False)  # not prepared already

    @property
    def turned(self) -> bool:
        """Whether the file has the apex down."""
        return self._framing.turned

    @property
    def source_hash(self) -> str:
        """32 hex digits of the file's first grey frame that is not black, as decoded. No preprocessing alters it."""
        source = self.first_frame if self._source is None else self._source
        return hashlib.sha256(np.ascontiguousarray(source).data).hexdigest()[:32]

    def frames(self, chosen: Iterable[int] | None = None) -> Iterator[np.ndarray]:
        """Stream every frame, or the `chosen` ascending ones, with one crop. Raises Skipped if the file breaks off."""
        if self._cine is None:
            yield self.first_frame
            return
        with decoding():
            cine = Cine(self._cine)
            cleaned = cine.cleaner(self._framing, self.first_frame if self._is_screen else None)
            for index, repeats in groupby(range(self.frame_count) if chosen is None else chosen):
                frame = self.first_frame if index == self.first_index else cleaned(index)
                yield from (frame for _ in repeats)
            if chosen is None:
                cine.check_end()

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
    try:
        return _scan_of(recording, may_be_prepared=format_name != "dicom")
    except Skipped as skipped:
        skipped.patient_id = recording.patient_id
        raise


def scan_from_array(pixels: np.ndarray) -> Scan:
    """The scan in (h, w), (h, w, 3), (t, h, w) or (t, h, w, 3) pixels, exactly as if they came from a file."""
    return _scan_of(from_array(np.asarray(pixels)), may_be_prepared=True)


def _scan_of(recording: Recording, may_be_prepared: bool) -> Scan:
    cine = Cine(recording)
    with decoding():
        start, source_screen, source = cine.first_shown()
    if recording.tagged_as:
        several = recording.tagged_as == Reason.SEVERAL_PANES
        advice = "Export each scan by itself." if several else "Only 2D scans are used."
        raise Skipped(recording.tagged_as, f"Its region tags say so. {advice}", preview_of(source_screen, source))
    is_screen = not may_be_prepared or source.shape != (STILL_SIZE, STILL_SIZE)
    index, screen, grey = cine.faded_in(start) or (start, source_screen, source)
    framing = _framing_of(recording, screen, grey) if is_screen else _AS_IT_COMES
    first = plain = framing.clean(grey)
    if is_screen and (recording.frame_count > 1 or framing.overlays):
        first = cine.first_cleaned(framing, index, plain)
    former = [] if first is plain else [plain]
    if index != start or framing.square_shape or framing.transposed:
        with suppress(Skipped):
            former = [(frame_as_filed(source_screen, source) if is_screen else framing).clean(source)]
    return Scan(
        first,
        recording.frame_count,
        recording.fps,
        framing.spacing(recording.spacing_mm) if recording.spacing_mm else None,
        recording.patient_id,
        recording.study_id,
        recording.instance_id,
        recording.issuer,
        recording.accession,
        recording.study_date,
        index,
        tuple(former),
        _source=source,
        _framing=framing,
        _cine=recording if recording.frame_count > 1 else None,
        _is_screen=is_screen,
    )


def _framing_of(recording: Recording, screen: np.ndarray, grey: np.ndarray) -> Framing:
    aspect = 1 if is_square(recording.pixel_aspect) else recording.pixel_aspect
    try:
        return frame_screen(screen, grey, aspect)
    except Sideways:
        if not recording.may_be_transposed:  # turning it and transposing it would be each other's mirror image
            raise
        return frame_screen(screen, grey, aspect, transposed=True)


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
    if _has_soft_edges(whole):
        detail = "Its edges are soft, from anti-aliasing, resizing or JPEG. Save it as PNG with one value a class."
        raise Skipped(Reason.BAD_MASK, detail)
    return whole


def _has_soft_edges(labels: np.ndarray) -> bool:
    """Whether several high values are found only in slivers between the others: a class has some body."""
    if labels.max() < 16:
        return False
    body = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    all_of, solid = (np.bincount(values, minlength=256)[16:] for values in (labels.ravel(), labels[body]))
    return bool(np.count_nonzero((all_of > 0) & (solid == 0)) >= 3)
