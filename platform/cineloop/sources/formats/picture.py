"""PNG, JPEG, BMP, TIFF, WebP and GIF, still or animated."""

import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from isal import isal_zlib
from PIL import ExifTags, Image, ImageOps

from cineloop.sources.formats.recording import Recording, to_bytes
from cineloop.sources.skipped import MAX_FRAME_PIXELS, Reason, Skipped, check_size
from cineloop.sources.stills import STILL_SIZE

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF")
_STILL_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIBB", STILL_SIZE, STILL_SIZE, 8, 0)
_PNG_END = b"IEND\xaeB`\x82"
_ROWS_BYTES = STILL_SIZE * (STILL_SIZE + 1)  # each row starts with its filter
_STORED_START = b"IDAT\x78\x01" + struct.pack("<BHH", 1, _ROWS_BYTES, _ROWS_BYTES ^ 0xFFFF)  # one raw deflate block


def decode_still(content: bytes) -> np.ndarray | None:
    """The pixels of a whole 112 x 112 grey PNG, by the shortest way; None for anything else."""
    if content.startswith(_STILL_START) and content.endswith(_PNG_END) and b"acTL" not in content[:256]:
        return cv2.imdecode(np.frombuffer(_inflated(content), np.uint8), cv2.IMREAD_GRAYSCALE)
    return None


def _inflated(png: bytes) -> bytes:
    """The same still, uncompressed. ISA-L and then OpenCV take a quarter less time than OpenCV with its own zlib."""
    start = png.find(b"IDAT")
    try:
        rows = isal_zlib.decompress(png[start + 4 : -16])
    except isal_zlib.error:  # type: ignore[misc]  # damaged, or in several chunks
        return png
    if len(rows) != _ROWS_BYTES:
        return png
    chunk = b"".join((_STORED_START, rows, isal_zlib.adler32(rows).to_bytes(4)))
    return b"".join(
        (png[: start - 4], (len(chunk) - 4).to_bytes(4), chunk, isal_zlib.crc32(chunk).to_bytes(4), png[-12:])
    )


def read(path: Path) -> Recording:
    with _open(path) as image:
        frame_count = _frame_count(image)
        check_size(image.height, image.width, frame_count)
        total_ms = sum(_delays_ms(path, image)) if frame_count > 1 else 0
        across, down = image.info.get("dpi") or image.info.get("aspect") or image.info.get("jfif_density") or (1, 1)
        if across != down and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            across, down = down, across
    fps = 1000 * frame_count / total_ms if total_ms else None
    aspect = float(down / across) if across > 0 and down > 0 else 1
    return Recording(lambda: to_bytes(map(_shown, _pages(path))), frame_count, fps, pixel_aspect=aspect)


def read_labels(path: Path) -> Iterator[np.ndarray]:
    """A mask's stored values: palette indices, not their colours."""
    with _open(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise Skipped(Reason.BAD_MASK, "It is a JPEG, whose edges are soft. Save it from the original as PNG.")
    for page in _pages(path):
        if len(page.getbands()) > 1:
            colours = np.asarray(page.convert("RGB"))
            if (colours != colours[..., :1]).any():
                raise Skipped(Reason.BAD_MASK, "The mask is in colour. Save it as grey or palette label values.")
            yield colours[..., 0]
        else:
            yield np.asarray(page)


def _open(path: Path) -> Image.Image:
    # Pillow's own size limit is above ours, so check_size has the say on all that it only warns of.
    with warnings.catch_warnings(action="ignore"):
        try:
            return Image.open(path, formats=_FORMATS)
        except Image.DecompressionBombError:
            detail = f"The picture is over {MAX_FRAME_PIXELS:,} pixels. Export it smaller."
            raise Skipped(Reason.TOO_LARGE, detail) from None


def _frame_count(image: Image.Image) -> int:
    # A camera JPEG's further pictures are thumbnails.
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _delays_ms(path: Path, image: Image.Image) -> Iterator[float]:
    """How long each frame is shown, which Pillow tells only by decoding it. 30 a second is 30, 40, 30 in a GIF."""
    with path.open("rb") as file:
        if image.format == "WEBP":
            file.seek(12)
            while len(chunk := file.read(24)) == 24:
                if chunk.startswith(b"ANMF"):
                    yield int.from_bytes(chunk[20:23], "little")
                size = int.from_bytes(chunk[4:8], "little")
                file.seek(size + size % 2 - 16, os.SEEK_CUR)
        elif image.info.get("duration"):
            import av

            with av.open(file, "r", format="gif" if image.format == "GIF" else "apng") as container:
                yield from (float(1000 * (one.duration or 0) * one.time_base) for one in container.demux() if one.size)


def _pages(path: Path) -> Iterator[Image.Image]:
    with _open(path) as image:
        for index in range(_frame_count(image)):
            image.seek(index)
            check_size(image.height, image.width)
            yield ImageOps.exif_transpose(image)


def _shown(page: Image.Image) -> np.ndarray:
    if page.mode in ("L", "I", "F") or page.mode.startswith("I;16"):
        return np.asarray(page)
    if page.has_transparency_data:
        page = Image.alpha_composite(Image.new("RGBA", page.size, "black"), page.convert("RGBA"))
    return np.asarray(page.convert("RGB"))
