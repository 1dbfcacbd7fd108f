"""How a DICOM file's pixels are laid out, by the pixel data's own word. Converters often leave stale tags behind."""

import struct
from typing import Any, BinaryIO

import cv2
import numpy as np
from pydicom import uid
from pydicom.encaps import generate_fragments, parse_basic_offsets

from cineloop.sources.skipped import MAX_FRAMES

Options = dict[str, Any]  # pydicom's Image Pixel options

_JPEG_2000_START = b"\xff\x4f\xff\x51"
_FRAME_STARTS = (b"\xff\xd8\xff", _JPEG_2000_START, b"\0\0\0\x0cjP  ")
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}  # JPEG's markers, and JPEG-LS's
_GREY = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")


def of_compressed(file: BinaryIO, syntax: uid.UID, tags: Options, is_counted: bool) -> Options:
    """The tags, put right by the first frame's header. `is_counted` says whether they give the number of frames."""
    parse_basic_offsets(file)
    fragments = generate_fragments(file)
    first, options = next(fragments), tags | {"planar_configuration": 0}  # a codec has its own order
    if not is_counted:
        starts = (syntax == uid.RLELossless or fragment.startswith(_FRAME_STARTS) for fragment in fragments)
        options["number_of_frames"] = 1 + sum(starts)
    if syntax == uid.RLELossless:
        return _with_samples(options, int.from_bytes(first[:4], "little") * 8 // tags["bits_allocated"])
    if shape := _coded_shape(first):
        return _with_samples(options | {"rows": shape[0], "columns": shape[1]}, shape[2])
    return options


def of_uncompressed(file: BinaryIO, length: int, tags: Options, is_counted: bool) -> Options:
    """The tags, put right by the `length` bytes of pixels that follow. Raises EOFError if they are too few."""
    plane = tags["rows"] * tags["columns"] * tags["bits_allocated"] // 8
    is_halved = tags["photometric_interpretation"] == "YBR_FULL_422"
    depth = 2 if is_halved and tags["samples_per_pixel"] == 3 else tags["samples_per_pixel"]  # numbers a pixel
    options, count = _with_samples(tags, tags["samples_per_pixel"]), tags["number_of_frames"]

    def fits(numbers: int) -> bool:
        return 0 <= length - (count if is_counted else length // (numbers * plane)) * numbers * plane <= 1

    if tags["bits_allocated"] == 8 and (depth > 1 or fits(3) or (is_counted and fits(2))):
        file.seek(max(0, length - 3 * plane) // 2, 1)  # a cine may start and end in black
        stride = _stride(np.frombuffer(file.read(min(length, 3 * plane)), np.uint8), tags["columns"])
        if stride == 1 and depth > 1:
            depth = 1 if (is_counted or not fits(3)) and fits(1) else 3
        elif stride == 1:  # a still's first plane is its picture either way
            depth = 3 if count > 1 and fits(3) else 1
        elif stride and fits(stride):
            depth = stride
        elif depth == 2 and is_counted and fits(3):
            depth = 3
        options = _with_samples(tags, 1 if depth == 1 else 3)
        if stride and depth > 1:
            options["planar_configuration"] = int(stride == 1)
        if depth == 2 or (depth == 3 and is_halved):
            options["photometric_interpretation"] = "YBR_FULL_422" if depth == 2 else "YBR_FULL"
    if length < count * depth * plane:
        raise EOFError
    return options if is_counted else options | {"number_of_frames": min(length // (depth * plane), MAX_FRAMES + 1)}


def _stride(content: np.ndarray, columns: int) -> int | None:
    """Bytes from a pixel to the one under it, in rows' widths: 1 for planes, 2 for 4:2:2, 3 for interleaved colours.

    A row is more like the next one than like anything else. None if the pixels do not tell.
    """
    if len(content) <= 3 * columns:
        return None
    size = len(content) - 3 * columns
    unlike = {step: cv2.norm(content[:size], content[step * columns :][:size], cv2.NORM_L1) for step in (1, 2, 3)}
    best, second, _ = sorted(unlike, key=unlike.__getitem__)
    return best if unlike[best] < 0.9 * unlike[second] else None


def _with_samples(options: Options, samples: int) -> Options:
    colours = options["photometric_interpretation"]
    if (samples == 1) != (colours in _GREY):
        colours = "MONOCHROME2" if samples == 1 else "RGB"
    return options | {"samples_per_pixel": samples, "photometric_interpretation": colours}


def _coded_shape(stream: bytes) -> tuple[int, ...] | None:
    """Rows, columns and samples, from a JPEG, JPEG-LS or JPEG 2000 header."""
    if stream.startswith(_JPEG_2000_START):
        right, bottom, left, top, samples = struct.unpack_from(">4I16xH", stream, 8)
        return bottom - top, right - left, samples
    at = 2
    while at + 10 <= len(stream) and stream[at] == 0xFF:
        if stream[at + 1] in _START_OF_FRAME:
            shape = struct.unpack_from(">HHB", stream, at + 5)
            return shape if all(shape) else None
        at += 2 + int.from_bytes(stream[at + 2 : at + 4])
    return None
