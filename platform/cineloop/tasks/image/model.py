"""A model that tells which view a still shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from cineloop.analysis.calibration import softmax
from cineloop.batches.precision import run_in_batches
from cineloop.labels import View
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import EncoderShape
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.model import Model


class ImageSpec(BaseModel, frozen=True):
    classes: tuple[View, ...]
    network: EncoderShape


class ImageModel(Model[ImageSpec]):
    kind = "view"
    spec_type = ImageSpec

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        self.network = Classifier(spec.network, len(spec.classes))

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(view.value for view in self.spec.classes)

    def logits(self, stills: np.ndarray) -> np.ndarray:
        """From uint8 (count, 112, 112) to (count, classes)."""
        return run_in_batches(self.network, stills, self.device).cpu().numpy()

    def probabilities(self, stills: np.ndarray) -> np.ndarray:
        return softmax(self.logits(stills))

    def predict_scans(self, scans: Sequence[Scan]) -> list[dict[str, Any]]:
        """One row a scan, from its first frame."""
        stills = np.stack([to_still(scan.first_frame, self.origin.preprocessing.still_size) for scan in scans])
        columns = [f"p_{name}" for name in self.classes]
        return [
            {"view": self.classes[row.argmax()], **dict(zip(columns, row.tolist(), strict=True))}
            for row in self.probabilities(stills)
        ]
