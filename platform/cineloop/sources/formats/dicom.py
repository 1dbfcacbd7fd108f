"""DICOM stills and cines. The header is read once, and frames are decoded from the file one at a time."""

import io
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.pixels import apply_color_lut, as_pixel_options

from cineloop.sources.formats import dicom_frames, dicom_layout, dicom_tags
from cineloop.sources.formats.recording import Recording, to_bytes
from cineloop.sources.skipped import Reason, Skipped, check_size

MAX_HELD_BYTES = 256 * 2**20  # of a deflated or MPEG file, which is in memory whole
_ULTRASOUND = ("US", "OT", "SC", "")  # converters and screen captures write the last three
_PIXEL_DATA = 0x7FE00010
_USUAL_TAGS: dicom_layout.Options = {
    "samples_per_pixel": 1,
    "photometric_interpretation": "MONOCHROME2",
    "planar_configuration": 0,
}


def read(path: Path) -> Recording:
    # pydicom's warnings quote tag values, which may be a patient's.
    with warnings.catch_warnings(action="ignore"):
        header = _header(path)
        pixels = _pixel_element(header)
        if (header.get("Modality") or "") not in _ULTRASOUND:
            raise Skipped(Reason.NOT_ULTRASOUND, "Its Modality tag names another kind of imaging.")
        if dicom_tags.is_volume(header):
            raise Skipped(Reason.UNSUPPORTED, "It is a 3D volume: its frames are slices, not a cine. Export 2D scans.")
        check_size(header.Rows, header.Columns, int(header.get("NumberOfFrames") or 1))
        syntax = _transfer_syntax(header)
        is_video = syntax in uid.MPEGTransferSyntaxes
        recording = _video(path, pixels) if is_video else _frames(path, header, pixels, syntax)
        return replace(
            recording,
            fps=dicom_tags.fps(header) if recording.frame_count > 1 else None,
            spacing_mm=dicom_tags.spacing_mm(header),
            pixel_aspect=dicom_tags.pixel_aspect(header) or recording.pixel_aspect,
            patient_id=dicom_tags.text(header, "PatientID"),
            study_id=dicom_tags.text(header, "StudyInstanceUID"),
            instance_id=dicom_tags.text(header, "SOPInstanceUID"),
            issuer=dicom_tags.issuer(header),
            accession=dicom_tags.text(header, "AccessionNumber"),
            study_date=dicom_tags.study_date(header),
            tagged_as=dicom_tags.other_mode(header),
        )


def _header(path: Path) -> pydicom.FileDataset:
    """All up to the pixel data. pydicom would take any padding after it for millions of tags."""
    previous = 0

    def is_past_pixels(tag: int, *_: object) -> bool:
        nonlocal previous
        is_past, previous = tag == 0 or previous == _PIXEL_DATA != tag, tag
        return is_past

    with path.open("rb") as file:
        length = _deflated_length(file)
        file.seek(0)
        return read_partial(io.BytesIO(file.read(length)) if length else file, is_past_pixels, 1024, force=True)


def _frames(path: Path, header: pydicom.FileDataset, pixels: RawDataElement, syntax: uid.UID) -> Recording:
    dicom_frames.require_decoder(syntax)
    inflated = header.buffer.getvalue() if syntax.is_deflated else None  # type: ignore[union-attr]

    @contextmanager
    def at_pixels() -> Iterator[BinaryIO]:
        with io.BytesIO(inflated) if inflated else path.open("rb") as file:
            file.seek(pixels.value_tell)
            yield file

    tags = as_pixel_options(header, pixel_keyword="PixelData", pixel_vr=pixels.VR or "OW")
    tags = _USUAL_TAGS | {name: value for name, value in tags.items() if value not in (None, "")}
    tags["number_of_frames"] = int(tags["number_of_frames"])
    is_counted = bool(header.get("NumberOfFrames"))
    with at_pixels() as file:
        if syntax.is_encapsulated:
            options = dicom_layout.of_compressed(file, syntax, tags, is_counted)
        elif pixels.value_tell + pixels.length > (len(inflated) if inflated else path.stat().st_size):
            raise EOFError
        else:
            options = dicom_layout.of_uncompressed(file, pixels.length, tags, is_counted)
    check_size(options["rows"], options["columns"], options["number_of_frames"])
    palette = _palette(header, syntax) if options["photometric_interpretation"] == "PALETTE COLOR" else None
    white = 2**header.BitsStored - 1 if options["photometric_interpretation"] == "MONOCHROME1" else None

    def decoded() -> Iterator[np.ndarray]:
        with at_pixels() as file:
            for frame in dicom_frames.decode(file, syntax, options):
                if palette is not None:
                    yield palette.take(frame, axis=0, mode="clip")
                else:
                    yield np.ascontiguousarray(frame if white is None else white - frame)

    return Recording(lambda: to_bytes(decoded()), options["number_of_frames"])


def _video(path: Path, pixels: RawDataElement) -> Recording:
    from cineloop.sources.formats import video

    _check_held_size(path.stat().st_size)
    with path.open("rb") as file:
        file.seek(pixels.value_tell)
        parse_basic_offsets(file)
        return video.read(b"".join(generate_fragments(file)))


def _check_held_size(size: int) -> None:
    if size > MAX_HELD_BYTES:
        detail = f"It is deflated or MPEG, and holds over {MAX_HELD_BYTES // 2**20} MiB. Export it as JPEG or RLE."
        raise Skipped(Reason.TOO_LARGE, detail)


def _deflated_length(file: BinaryIO) -> int | None:
    """Where a deflated file's content ends. pydicom inflates it whole, so its size is checked first, in pieces."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return None
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (piece := file.read(2**14)):
        size += len(inflater.decompress(piece))
        _check_held_size(max(size, file.tell()))
    return file.tell()


def _pixel_element(header: pydicom.FileDataset) -> RawDataElement:
    element = header.get_item("PixelData", keep_deferred=True)
    if isinstance(element, RawDataElement):
        return element
    kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    if "Rows" in header or not kind or "Image Storage" in kind.name:
        raise EOFError
    raise Skipped(Reason.NOT_AN_IMAGE, "This DICOM file has no pixels: it is a report, an index or the like.")


def _transfer_syntax(header: pydicom.FileDataset) -> uid.UID:
    if syntax := header.file_meta.get("TransferSyntaxUID"):
        return syntax
    implicit, little_endian = header.original_encoding
    explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
    return uid.ImplicitVRLittleEndian if implicit else explicit


def _palette(header: pydicom.FileDataset, syntax: uid.UID) -> np.ndarray:
    """The uint8 RGB colour of every stored value."""
    if "RedPaletteColorLookupTableData" in header:
        # apply_color_lut would ignore the byte order of these tables, and wrap indices past 255 in 8-bit ones.
        count, first, _ = header.RedPaletteColorLookupTableDescriptor
        count = count or 2**16
        tables = [header[f"{name}PaletteColorLookupTableData"].value for name in ("Red", "Green", "Blue")]
        words = np.stack([np.frombuffer(table, "<u2" if syntax.is_little_endian else ">u2") for table in tables])
        entries = words if words.shape[1] >= count else words.astype("<u2").view(np.uint8)
        colours = entries.T[np.clip(np.arange(2**header.BitsStored) - first, 0, count - 1)]
    else:
        colours = apply_color_lut(np.arange(2**header.BitsStored), header)[:, :3]
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
