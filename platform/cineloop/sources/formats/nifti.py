"""NIfTI stills (x, y) and cines (x, y, t). nibabel reads the header; frames are read in one pass, forwards."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip

from cineloop.sources.formats.recording import Recording, to_bytes
from cineloop.sources.skipped import Reason, Skipped, check_size

_MILLIMETRES = {"meter": 1000, "mm": 1, "micron": 0.001}
_SECONDS = {"sec": 1, "msec": 0.001, "usec": 0.000001}


def read(path: Path) -> Recording:
    with _open(path) as file:
        header = _header(file)
    frame_count = _shape(header)[0]
    length_unit, time_unit = header.get_xyzt_units()
    # A step of exactly 1 is what writers put when they know nothing.
    column, row, _, step = (round(float(size), 6) for size in header["pixdim"][1:5])
    spacing_mm = fps = None
    if length_unit in _MILLIMETRES and row > 0 and column > 0 and (row, column) != (1, 1):
        spacing_mm = (row * _MILLIMETRES[length_unit], column * _MILLIMETRES[length_unit])
    if time_unit in _SECONDS and header["dim"][0] == 4 and header["dim"][4] > 1 and step > 0 and step != 1:
        fps = 1 / (step * _SECONDS[time_unit])
    return Recording(lambda: to_bytes(read_labels(path)), frame_count, fps, spacing_mm)


def read_labels(path: Path) -> Iterator[np.ndarray]:
    """Each frame's stored values, as (y, x)."""
    with _open(path) as file:
        header = _header(file)
        frame_count, height, width = _shape(header)
        dtype = header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        file.seek(max(header.get_data_offset(), header.single_vox_offset))
        for _ in range(frame_count):
            content = file.read(height * width * dtype.itemsize)
            if len(content) < height * width * dtype.itemsize:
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


def _shape(header: nibabel.Nifti1Header) -> tuple[int, int, int]:
    sizes: list[int] = list(header.get_data_shape())
    width, height, *further = [*sizes, 1]
    if sum(size > 1 for size in further) > 1:
        raise Skipped(Reason.UNSUPPORTED, "The file holds volumes over time. Export 2D frames, as (x, y, t).")
    check_size(height, width, math.prod(further))
    return math.prod(further), height, width
