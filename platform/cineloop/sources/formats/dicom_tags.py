"""What an ultrasound file's tags say. A tag that is absent or makes no sense gives None, never a guess."""

from contextlib import suppress
from datetime import date
from itertools import combinations

import numpy as np
from pydicom import Dataset, uid

from cineloop.sources.skipped import Reason

# Codes of the US Region Calibration module, DICOM PS3.3 C.8.5.5.
_2D, _M_MODE, _SPECTRAL = 1, 2, 3
_TISSUE, _COLOUR_FLOW, _PULSED_WAVE, _CONTINUOUS_WAVE = 1, 2, 3, 4
_CENTIMETRES = 3


def text(header: Dataset, keyword: str) -> str | None:
    return str(header.get(keyword) or "").strip() or None


def issuer(header: Dataset) -> str | None:
    qualifiers = header.get("IssuerOfPatientIDQualifiersSequence") or [Dataset()]
    return text(header, "IssuerOfPatientID") or text(qualifiers[0], "UniversalEntityID")


def study_date(header: Dataset) -> date | None:
    for keyword in ("StudyDate", "ContentDate", "AcquisitionDate", "AcquisitionDateTime"):
        with suppress(ValueError):  # old files write 1997.04.24
            return date.fromisoformat((text(header, keyword) or "").replace(".", "").replace("-", "")[:8])
    return None


def fps(header: Dataset) -> float | None:
    # The first entry of FrameTimeVector is 0: each is the time since the frame before.
    for steps_ms in (_numbers(header, "FrameTime"), _numbers(header, "FrameTimeVector")[1:]):
        if steps_ms.sum() > 0:
            return float(1000 / steps_ms.mean())
    for keyword in ("CineRate", "RecommendedDisplayFrameRate"):
        if (rate := _numbers(header, keyword)).sum() > 0:
            return float(rate[0])
    return None


def spacing_mm(header: Dataset) -> tuple[float, float] | None:
    """(row, column). A region outside the image was calibrated before the image was resized, so it is not believed."""
    for region in _regions(header):
        in_centimetres = region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        right, bottom = region.get("RegionLocationMaxX1") or 0, region.get("RegionLocationMaxY1") or 0
        row, column = (10 * abs(_numbers(region, f"PhysicalDelta{axis}").sum()) for axis in "YX")
        fits = right <= header.Columns and bottom <= header.Rows
        if region.get("RegionSpatialFormat") == _2D and in_centimetres and fits and row and column:
            return float(row), float(column)
    spacing = _numbers(header, "PixelSpacing")
    return (float(spacing[0]), float(spacing[1])) if len(spacing) == 2 and spacing.min() > 0 else None


def pixel_aspect(header: Dataset) -> float | None:
    """A pixel's width over its height."""
    sizes = spacing_mm(header) or _numbers(header, "PixelAspectRatio")
    return float(sizes[1] / sizes[0]) if len(sizes) == 2 and min(sizes) > 0 else None


def is_volume(header: Dataset) -> bool:
    kinds = header.get("SOPClassUID"), header.file_meta.get("MediaStorageSOPClassUID")
    return uid.EnhancedUSVolumeStorage in kinds or header.get("DimensionOrganizationType") in ("3D", "3D_TEMPORAL")


def other_mode(header: Dataset) -> Reason | None:
    """Doppler, M-mode or panes, by the regions. UltrasoundColorDataPresent is set on grey scans too: it is not read."""
    formats = {region.get("RegionSpatialFormat") for region in _regions(header)}
    contents = {region.get("RegionDataType") for region in _regions(header)}
    if _SPECTRAL in formats or contents & {_PULSED_WAVE, _CONTINUOUS_WAVE}:
        return Reason.SPECTRAL_DOPPLER
    if _M_MODE in formats:
        return Reason.M_MODE
    if _COLOUR_FLOW in contents:
        return Reason.COLOUR_DOPPLER
    return Reason.SEVERAL_PANES if _has_panes(header) else None


def _has_panes(header: Dataset) -> bool:
    """Two 2D regions of tissue that lie apart. One inside another is a zoom box or the same scan listed twice."""
    boxes = [
        np.array([region.get(f"RegionLocation{corner}") or 0 for corner in ("MinX0", "MinY0", "MaxX1", "MaxY1")], float)
        for region in _regions(header)
        if (region.get("RegionSpatialFormat"), region.get("RegionDataType")) == (_2D, _TISSUE)
    ]
    for one, other in combinations(boxes, 2):
        smaller, larger = sorted((box[2:] - box[:2]).clip(0).prod() for box in (one, other))
        shared = (np.minimum(one, other)[2:] - np.maximum(one, other)[:2]).clip(0).prod()
        if smaller > 0.15 * larger and shared < 0.5 * smaller:
            return True
    return False


def _regions(header: Dataset) -> list[Dataset]:
    return list(header.get("SequenceOfUltrasoundRegions") or [])


def _numbers(header: Dataset, keyword: str) -> np.ndarray:
    try:
        numbers = np.array(header.get(keyword), float, ndmin=1)
    except (ValueError, TypeError, OverflowError):
        return np.empty(0)
    return numbers[np.isfinite(numbers)]
