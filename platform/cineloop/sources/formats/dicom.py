"""DICOM stills and cines. The header is read once, and frames are decoded from the file one at a time."""

import io
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.pixels import apply_color_lut, as_pixel_options
from pydicom.pixels.utils import get_expected_length

from cineloop.sources.formats import dicom_frames, dicom_tags
from cineloop.sources.formats.recording import Frames, Recording, to_bytes
from cineloop.sources.skipped import Reason, Skipped, check_size

MAX_HELD_BYTES = 256 * 2**20  # of a deflated or MPEG file, which is in memory whole
_ULTRASOUND = ("US", "OT", "SC", "")  # converters and screen captures write the last three
_UNDEFINED_LENGTH = 0xFFFFFFFF


def read(path: Path) -> Recording:
    # pydicom's warnings quote tag values, which may be a patient's.
    with warnings.catch_warnings(action="ignore"):
        _check_inflated_size(path)
        header = pydicom.dcmread(path, defer_size=1024, force=True)
        pixels = _pixel_element(header)
        if (header.get("Modality") or "") not in _ULTRASOUND:
            raise Skipped(Reason.NOT_ULTRASOUND, "Its Modality tag names another kind of imaging.")
        frame_count = int(header.get("NumberOfFrames") or 1)
        check_size(header.Rows, header.Columns, frame_count)
        syntax = _transfer_syntax(header)
        if syntax in uid.MPEGTransferSyntaxes:
            recording = _video(path, pixels)
        else:
            recording = Recording(_screens(path, header, pixels, syntax), frame_count)
        return replace(
            recording,
            fps=dicom_tags.fps(header) if recording.frame_count > 1 else None,
            spacing_mm=dicom_tags.spacing_mm(header),
            patient_id=dicom_tags.text(header, "PatientID"),
            study_id=dicom_tags.text(header, "StudyInstanceUID"),
            instance_id=dicom_tags.text(header, "SOPInstanceUID"),
            issuer=dicom_tags.issuer(header),
            accession=dicom_tags.text(header, "AccessionNumber"),
            study_date=dicom_tags.study_date(header),
            tagged_as=dicom_tags.other_mode(header),
        )


def _screens(path: Path, header: pydicom.FileDataset, pixels: RawDataElement, syntax: uid.UID) -> Frames:
    dicom_frames.require_decoder(syntax)
    source = header.buffer.getvalue() if syntax.is_deflated else path  # type: ignore[union-attr]
    if pixels.length != _UNDEFINED_LENGTH:
        stored = len(source) if isinstance(source, bytes) else path.stat().st_size
        if min(pixels.length, stored - pixels.value_tell) < get_expected_length(header):
            raise EOFError
    options = as_pixel_options(header, pixel_keyword="PixelData", pixel_vr=pixels.VR or "OW")
    palette = _palette(header, syntax) if header.PhotometricInterpretation == "PALETTE COLOR" else None
    white = 2**header.BitsStored - 1 if header.PhotometricInterpretation == "MONOCHROME1" else None

    def decoded() -> Iterator[np.ndarray]:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            file.seek(pixels.value_tell)
            for frame in dicom_frames.decode(file, syntax, options):
                if palette is not None:
                    yield palette.take(frame, axis=0, mode="clip")
                else:
                    yield np.ascontiguousarray(frame if white is None else white - frame)

    return lambda: to_bytes(decoded())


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


def _check_inflated_size(path: Path) -> None:
    """pydicom inflates a deflated file whole before it can show a tag, so measure that first, in small pieces."""
    with path.open("rb") as file:
        pydicom.filereader.read_preamble(file, force=True)
        meta = pydicom.filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while piece := file.read(2**14):
            size += len(inflater.decompress(piece))
            _check_held_size(size)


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
