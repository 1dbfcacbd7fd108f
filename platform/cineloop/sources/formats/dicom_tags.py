"""What an ultrasound file's tags say. A tag that is absent or makes no sense gives None, never a guess."""

from contextlib import suppress
from datetime import date

import numpy as np
from pydicom import Dataset

from cineloop.sources.skipped import Reason

# Codes of the US Region Calibration module, DICOM PS3.3 C.8.5.5.
_2D, _M_MODE, _SPECTRAL = 1, 2, 3
_COLOUR_FLOW, _PULSED_WAVE, _CONTINUOUS_WAVE = 2, 3, 4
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


def other_mode(header: Dataset) -> Reason | None:
    """Doppler or M-mode, by the regions. UltrasoundColorDataPresent is set on grey scans too, so it is not read."""
    formats = {region.get("RegionSpatialFormat") for region in _regions(header)}
    contents = {region.get("RegionDataType") for region in _regions(header)}
    if _SPECTRAL in formats or contents & {_PULSED_WAVE, _CONTINUOUS_WAVE}:
        return Reason.SPECTRAL_DOPPLER
    if _M_MODE in formats:
        return Reason.M_MODE
    return Reason.COLOUR_DOPPLER if _COLOUR_FLOW in contents else None


def _regions(header: Dataset) -> list[Dataset]:
    return list(header.get("SequenceOfUltrasoundRegions") or [])


def _numbers(header: Dataset, keyword: str) -> np.ndarray:
    try:
        numbers = np.array(header.get(keyword), float, ndmin=1)
    except (ValueError, TypeError, OverflowError):
        return np.empty(0)
    return numbers[np.isfinite(numbers)]
