"""MP4, MOV, AVI, Matroska, WMV and MPEG, through PyAV."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from cineloop.sources.formats.recording import Recording, to_grey
from cineloop.sources.skipped import MAX_FRAME_PIXELS, Reason, Skipped, check_size
from cineloop.threads import map_in_threads, thread_count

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
        frame_count = _count_frames(container, stream)
        check_size(height, width, frame_count)
        rate = stream.average_rate if frame_count > 1 else None
    return Recording(
        screens=lambda: (_upright(frame, frame.to_ndarray(format="rgb24")) for frame in _decode(source)),
        lumas=lambda: (_upright(frame, _luma(frame)) for frame in _decode(source)),
        frame_count=frame_count,
        fps=float(rate) if rate else None,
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


def _count_frames(container: av.container.InputContainer, stream: av.VideoStream) -> int:
    """Count without decoding. Headers may give no count, or promise frames that were cut off."""
    shown = stored = 0
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise EOFError
        if packet.size:
            shown += not packet.is_discard
            # AVI leaves a repeated frame out, but counts it.
            stored = (packet.dts or 0) + 1 if container.format.name == "avi" else stored + 1
    if stored < stream.frames - 1:
        raise EOFError
    return shown


def _decode(source: Path | bytes) -> Iterator[av.VideoFrame]:
    with _open(source) as (container, stream):
        frames: Iterator[av.VideoFrame] = container.decode(stream)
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
