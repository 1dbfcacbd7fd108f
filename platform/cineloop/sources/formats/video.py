"""MP4, MOV, AVI, Matroska, WMV, and MPEG program and transport streams, through PyAV."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from cineloop.parallel import map_in_threads, thread_count
from cineloop.sources.formats.recording import Recording, is_square, to_grey
from cineloop.sources.skipped import MAX_FRAME_PIXELS, Reason, Skipped, check_size

# Naming the containers keeps FFmpeg from following a playlist to another file or host.
_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc"
_OPTIONS = {"format_whitelist": _CONTAINERS, "max_pixels": str(4 * MAX_FRAME_PIXELS)}
_LUMA_FIRST = {f"yuv{full}{layout}p" for full in ("", "j") for layout in (411, 420, 422, 440, 444)}
_LONG_CLIP, _START, _RUN = 128, 2, 32  # frames; even, since an interlaced frame may be two packets
_TO_FULL_RANGE = np.clip(np.rint((np.arange(256) - 16) * 255 / 219), 0, 255).astype(np.uint8)


def read(source: Path | bytes) -> Recording:
    """From a file, or from the stream that a DICOM file holds."""
    with _open(source) as (container, stream):
        height, width = stream.codec_context.height, stream.codec_context.width
        check_size(height, width, stream.frames or 1)
        times = _frame_times(container, stream)
        check_size(height, width, len(times))
        fps = _frame_rate(stream, times) if len(times) > 1 else None
        aspect = float(stream.sample_aspect_ratio or 1)
    if not is_square(aspect) and round(next(_decode(source)).rotation / 90) % 2:
        aspect = 1 / aspect
    return Recording(
        screens=lambda: (_upright(frame, frame.to_ndarray(format="rgb24")) for frame in _decode(source)),
        lumas=lambda: (_upright(frame, _luma(frame)) for frame in _decode(source)),
        frame_count=len(times),
        fps=fps,
        pixel_aspect=aspect,
    )


@contextmanager
def _open(source: Path | bytes) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    file = io.BytesIO(source) if isinstance(source, bytes) else f"file:{source}"
    with av.open(file, "r", options=_OPTIONS, metadata_errors="replace") as container:
        if not container.streams.video:
            raise Skipped(Reason.NOT_AN_IMAGE, "The file has no video track.")
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise Skipped(Reason.UNSUPPORTED, "FFmpeg does not know this codec. Export as H.264 or Motion JPEG.")
        yield container, stream


def _frame_times(container: av.container.InputContainer, stream: av.VideoStream) -> list[int | None]:
    """Each frame's timestamp, without decoding. Headers may give no count, or promise frames that were cut off."""
    times: list[int | None] = []
    stored = 0
    for packet in _packets(container, stream):
        if packet.is_corrupt:
            raise EOFError
        if packet.size:
            times += [] if packet.is_discard else [packet.pts]
            # AVI leaves a repeated frame out, but counts it.
            stored = (packet.dts or 0) + 1 if container.format.name == "avi" else stored + 1
    if stored < stream.frames - 1:
        raise EOFError
    return times


def _packets(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """A transport stream may be cut anywhere, and what comes before its first key frame cannot be decoded."""
    packets = container.demux(stream)
    if container.format.name == "mpegts" and (key := next((one for one in packets if one.is_keyframe), None)):
        later = dropwhile(lambda one: one.pts is not None and one.pts < (key.pts or 0), packets)
        return chain([key], later)
    return packets


def _frame_rate(stream: av.VideoStream, times: list[int | None]) -> float | None:
    """The mean rate. Only MP4 and AVI state it: other headers give a nominal rate, a guess or none."""
    stated, known = float(stream.average_rate or 0), sorted(time for time in times if time is not None)
    if stream.frames or len(known) < len(times) or known[0] == known[-1] or not stream.time_base:
        return stated or None
    steps = np.diff(known) * float(stream.time_base)
    steps = steps[steps < max(1, 10 * np.median(steps))]  # joined recordings leave a jump
    if stated and abs(steps.sum() - len(steps) / stated) < 0.0015:  # timestamps are rounded to milliseconds
        return stated
    return float(1 / steps.mean()) if steps.any() else stated or None


def _decode(source: Path | bytes) -> Iterator[av.VideoFrame]:
    with _open(source) as (container, stream):
        frames: Iterator[av.VideoFrame] = (frame for packet in _packets(container, stream) for frame in packet.decode())
        # FFmpeg has no threads for Motion JPEG. Whoever wants only a clip's start does not pay for ours.
        if stream.codec_context.name == "mjpeg" and stream.frames > _LONG_CLIP and thread_count() > 1:
            start = islice(container.demux(stream), _START)
            frames = chain((frame for packet in start for frame in packet.decode()), _rest_in_threads(source))
        for frame in frames:
            if frame.is_corrupt:
                raise ValueError
            yield frame


def _rest_in_threads(source: Path | bytes) -> Iterator[av.VideoFrame]:
    """The frames after `_START`, where each stands alone. Decoders take runs of them in turn."""
    count = thread_count()

    def runs(turn: int) -> Iterator[list[av.VideoFrame]]:
        with _open(source) as (container, stream):
            packets = container.demux(stream)
            for packet in islice(packets, _START):  # later frames may rely on these frames' tables
                packet.decode()
            while dealt := list(islice(packets, _RUN * count)):
                yield [frame for packet in dealt[_RUN * turn : _RUN * (turn + 1)] for frame in packet.decode()]

    decoders = [runs(turn) for turn in range(count)]
    while None not in (decoded := map_in_threads(lambda decoder: next(decoder, None), decoders)):
        yield from (frame for run in decoded for frame in run or ())


def _luma(frame: av.VideoFrame) -> np.ndarray:
    layout = frame.format.name
    if layout not in _LUMA_FIRST and layout != "gray":
        return to_grey(frame.to_ndarray(format="rgb24"))
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)  # type: ignore[call-overload]
    luma = rows[: frame.height, : frame.width]
    if layout == "gray" or layout.startswith("yuvj") or frame.color_range == ColorRange.JPEG:
        return luma
    return cv2.LUT(luma, _TO_FULL_RANGE)


def _upright(frame: av.VideoFrame, pixels: np.ndarray) -> np.ndarray:
    turns = round(frame.rotation / 90) % 4
    return np.ascontiguousarray(np.rot90(pixels, turns)) if turns else pixels
