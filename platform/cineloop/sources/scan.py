"""The one way from a file or an array to grey frames, for ingest and predict alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cineloop.sources.skipped import Reason, Skipped, decoding

__all__ = ["Reason", "Scan", "Skipped", "open_scan", "scan_from_array"]


@dataclass(frozen=True)
class Scan:
    first_frame: np.ndarray
    frame_count: int = 1
    fps: float | None = None
    spacing_mm: tuple[float, float] | None = None
    patient_id: str | None = None
    study_id: str | None = None
    instance_id: str | None = None

    def frames(self) -> Iterator[np.ndarray]:
        yield self.first_frame

    def masks(self, mask_path: Path) -> Iterator[np.ndarray]:
        with decoding():
            yield np.asarray(Image.open(mask_path))


def open_scan(path: Path) -> Scan:
    with decoding():
        return Scan(np.asarray(Image.open(path).convert("L")))


def scan_from_array(pixels: np.ndarray) -> Scan:
    return Scan(np.asarray(Image.fromarray(pixels).convert("L")))
