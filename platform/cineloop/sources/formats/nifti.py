"""NIfTI stills (x, y) and cines (x, y, t). nibabel reads the header; frames are read in one pass, forwards."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip

from cineloop.sources.formats.recording import Recording, to_bytes
from cineloop.sources.skipped import Reason, Skipped, check_size

_MILLIMETRES = {"meter": 1000, "mm": 1, "micron": 0.001}
_SECONDS = {"sec": 1, "msec": 0.001, "usec": 0.000001}
_ECHOCP = r"\d_[rv]_image\.nii"  # whose pixels are square, whatever their pixdim says
igzip.READ_BUFFER_SIZE = 2**17  # it holds half a megabyte for each open file otherwise


def read(path: Path) -> Recording:
    with _open(path) as file:
        header = _header(file)
    frame_count = _shape(header)[0]
    length_unit, time_unit = header.get_xyzt_units()
    # A step of exactly 1 is what writers put when they know nothing.
    column, row, _, step = (round(float(size), 6) for size in header["pixdim"][1:5])
    if re.search(_ECHOCP, path.name):
        column = row = 1
    spacing_mm = fps = None
    if length_unit in _MILLIMETRES and row > 0 and column > 0 and (row, column) != (1, 1):
        spacing_mm = (row * _MILLIMETRES[length_unit], column * _MILLIMETRES[length_unit])
    if time_unit in _SECONDS and header["dim"][0] >= 4 and header["dim"][4] > 1 and step > 0 and step != 1:
        fps = 1 / (step * _SECONDS[time_unit])
    aspect = column / row if 0 < row < math.inf and 0 < column < math.inf else 1
    return Recording(lambda: to_bytes(read_labels(path)), frame_count, fps, spacing_mm, aspect, may_be_transposed=True)


def read_labels(path: Path) -> Iterator[np.ndarray]:
    """Each frame's stored values, as (y, x) or (y, x, 3)."""
    with _open(path) as file:
        channels = _channels(_header(file))
    if channels == 1:
        return _planes(path, 0)
    # Each colour is a whole cine, one after the other.
    return map(np.dstack, zip(*(_planes(path, channel) for channel in range(3)), strict=True))


def _planes(path: Path, channel: int) -> Iterator[np.ndarray]:
    with _open(path) as file:
        header = _header(file)
        frame_count, height, width = _shape(header)
        dtype = header.get_data_dtype()
        size = height * width * dtype.itemsize
        slope, intercept = header.get_slope_inter()
        file.seek(max(header.get_data_offset(), header.single_vox_offset) + channel * frame_count * size)
        for _ in range(frame_count):
            content = file.read(size)
            if len(content) < size:
                raise EOFError
            if dtype.names:
                yield np.frombuffer(content, np.uint8).reshape(height, width, -1)[..., :3]
                continue
            frame = np.frombuffer(content, dtype).reshape(height, width)
            yield frame if slope is None or (slope, intercept) == (1, 0) else frame * slope + intercept
        file.read(1)  # gzip checks its checksum only on reaching the end


def _open(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return igzip.open(path) if zipped else path.open("rb")


def _header(file: io.BufferedIOBase) -> nibabel.Nifti1Header:
    start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr], check=False)
    raise Skipped(Reason.NOT_AN_IMAGE, "This gzip file is not NIfTI. If it holds scans, unpack it first.")


def _channels(header: nibabel.Nifti1Header) -> int:
    """ITK writes RGB and RGBA as a vector, which is NIfTI's fifth axis."""
    sizes = header.get_data_shape()
    return sizes[4] if len(sizes) == 5 and sizes[4] in (3, 4) else 1


def _shape(header: nibabel.Nifti1Header) -> tuple[int, int, int]:
    sizes: list[int] = list(header.get_data_shape())[: 4 if _channels(header) > 1 else None]
    width, height, *further = [*sizes, 1]
    if sum(size > 1 for size in further) > 1:
        raise Skipped(Reason.UNSUPPORTED, "The file holds volumes over time. Export 2D frames, as (x, y, t).")
    check_size(height, width, math.prod(further))
    return math.prod(further), height, width
