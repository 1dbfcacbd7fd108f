"""DICOM pixel data to frames: pydicom's decoders, with Pillow and OpenCV for the two steps that it does slowly."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import get_decoder

from cineloop.sources.formats import gdcm_process
from cineloop.sources.formats.dicom_layout import Options
from cineloop.sources.skipped import Reason, Skipped

# DICOM PS3.3 C.7.6.3.1.2. The last column centres the chroma, and adds a half for rounding.
_FROM_YBR = np.array([[1, 0, 1.402], [1, -0.114 * 1.772 / 0.587, -0.299 * 1.402 / 0.587], [1, 1.772, 0]], np.float32)
_FROM_YBR = np.column_stack([_FROM_YBR, 0.5 - 128 * _FROM_YBR[:, 1:].sum(axis=1, dtype=float)])
_OFF_GREY = 16  # mean spread of the three channels: under it, the tags are believed


def require_decoder(syntax: uid.UID) -> None:
    with suppress(NotImplementedError):
        if get_decoder(syntax).is_available:
            return
    name = "a private transfer syntax" if syntax.is_private else syntax.name
    raise Skipped(Reason.UNSUPPORTED, f"There is no decoder for {name}. Export it uncompressed, or as JPEG or RLE.")


def decode(file: BinaryIO, syntax: uid.UID, options: Options) -> Iterator[np.ndarray]:
    """Frames as grey, RGB or palette indices, from a file that is at the start of its pixel data.

    Each is decoded as a still. pydicom's own iterator forgets that a cine is 4:2:2 after its first frame.
    """
    count, offsets = options["number_of_frames"], options.get("extended_offsets")
    still: Options = options | {"number_of_frames": 1}
    still.pop("extended_offsets", None)
    decoder, start = get_decoder(syntax), file.tell()
    plugin = next((name for name in ("pillow", "pydicom") if name in decoder.available_plugins), "")
    needs_gdcm = not plugin or (syntax == uid.JPEGExtended12Bit and options["bits_stored"] > 8)
    streams = generate_frames(file, number_of_frames=count, extended_offsets=offsets)
    for index in range(count):
        with warnings.catch_warnings(action="ignore"):
            if not decoder.is_encapsulated:
                file.seek(start)
                frame = _as_rgb(*decoder.as_array(file, index=index, raw=True, **options))
            elif (stream := next(streams, None)) is None:
                raise EOFError
            elif needs_gdcm:
                frame = _as_rgb(gdcm_process.decode(stream, syntax, _whole_chroma(still)), still)
            elif syntax == uid.RLELossless and options["bits_allocated"] == 8:
                frame = _as_rgb(*_run_length(stream, still))
            else:
                frame = _as_rgb(*decoder.as_array(encapsulate([stream]), raw=True, decoding_plugin=plugin, **still))
        yield frame


def _run_length(stream: bytes, still: Options) -> tuple[np.ndarray, Options]:
    """Each colour plane is in TIFF's PackBits. DICOM PS3.5 G."""
    count, *starts = struct.unpack_from("<16I", stream)
    if count != still["samples_per_pixel"]:
        raise ValueError
    size = still["rows"] * still["columns"], 1
    planes = (
        Image.frombytes("L", size, stream[start:stop], "packbits", "L").tobytes()
        for start, stop in pairwise([*starts[:count], len(stream)])
    )
    options: Options = _whole_chroma(still) | {"planar_configuration": 1}
    return get_decoder(uid.ExplicitVRLittleEndian).as_array(bytearray().join(planes), raw=True, **options)


def _whole_chroma(options: Options) -> Options:
    """Lossless codecs keep the planes whole, whatever the tag says."""
    is_halved = options["photometric_interpretation"] == "YBR_FULL_422"
    return options | {"photometric_interpretation": "YBR_FULL"} if is_halved else options


def _as_rgb(frame: np.ndarray, about: Options) -> np.ndarray:
    """`about` says how the frame came out. A screen is mostly grey, so a reading that is far greyer overrules it."""
    conversions = int(about["photometric_interpretation"] in ("YBR_FULL", "YBR_FULL_422"))
    if conversions and frame.dtype != np.uint8:
        raise Skipped(Reason.UNSUPPORTED, "It is YBR of more than 8 bits. Export it as RGB.")
    if frame.ndim == 2 or frame.dtype != np.uint8:
        return frame
    sample = frame[:: len(frame) // 24 + 1, :: frame.shape[1] // 24 + 1]
    if (tagged := _spread(_from_ybr(sample, conversions))) > _OFF_GREY:
        # Twice: YBR that was handed to a JPEG encoder as if it were RGB.
        spread, greyest = min((_spread(_from_ybr(sample, times)), times) for times in (0, 1, 2))
        conversions = greyest if spread < 0.5 * tagged else conversions
    return _from_ybr(frame, conversions)


def _from_ybr(frame: np.ndarray, times: int) -> np.ndarray:
    for _ in range(times):
        colours = cv2.transform(frame.astype(np.float32, order="C"), _FROM_YBR)
        frame = colours.clip(0, 255, out=colours).astype(np.uint8)
    return frame


def _spread(colours: np.ndarray) -> float:
    return float(np.ptp(colours, axis=2).mean())
