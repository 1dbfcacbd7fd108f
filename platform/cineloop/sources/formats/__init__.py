"""One file a format. The format is told by content: hospital exports have no suffixes, or wrong ones."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from cineloop.sources.formats.recording import Recording
from cineloop.sources.skipped import Reason, Skipped

# DICOM comes first, since its 128-byte preamble may pose as TIFF. Old files start with their first tag instead.
_SIGNATURES = {
    "dicom": rb".{128}DICM|[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)",
    "picture": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP",
    "nifti": rb"\x1f\x8b|.{344}n\+1\0|.{4}n\+2\0",
    "video": rb".{4}(ftyp|moov|mdat|wide|free)|RIFF.{4}AVI |\x1aE\xdf\xa3|0&\xb2u|\0\0\x01[\xba\xb3]|"
    # A transport stream has no header, but each packet starts with G. M2TS adds 4 bytes to it, and DVB 16.
    rb".{0,203}?((G.{187}){5}|(G.{191}){5}|(G.{203}){5})",
}
_ARCHIVES = (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!")


def format_of(start: bytes) -> str:
    """The format of a file that starts with these bytes (1,300 or more, if it has them)."""
    if not start:
        raise Skipped(Reason.CORRUPT, "The file is empty. Export it again.")
    for name, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return name
    if start.startswith(_ARCHIVES):
        raise Skipped(Reason.NOT_AN_IMAGE, "It is an archive or a document. If it holds scans, unpack it first.")
    raise Skipped(Reason.NOT_AN_IMAGE, "It is not DICOM, NIfTI, a picture or a video.")


def read(path: Path, format_name: str) -> Recording:
    """Read the header. Each format's library is imported only once a file needs it."""
    return import_module(f"{__name__}.{format_name}").read(path)


def read_labels(path: Path, format_name: str) -> Iterator[np.ndarray]:
    if format_name not in ("picture", "nifti"):
        raise Skipped(Reason.BAD_MASK, "Save the mask as PNG or NIfTI.")
    return import_module(f"{__name__}.{format_name}").read_labels(path)
