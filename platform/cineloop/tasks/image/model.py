"""A model that gives each file a class, such as its view."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from pydantic import BaseModel

from cineloop.analysis.calibration import softmax
from cineloop.batches.precision import run_in_batches
from cineloop.labels import VIEW, Label
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import EncoderShape
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.answers import answer_columns
from cineloop.tasks.model import Model, Row


class ImageSpec(BaseModel, frozen=True):
    label: Label = VIEW
    classes: tuple[str, ...]  # those of the label's that its training data had
    network: EncoderShape


class ImageModel(Model[ImageSpec]):
    task = "image"
    spec_type = ImageSpec
    network: Classifier

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        self.network = Classifier(spec.network, len(spec.classes))

    @property
    def kind(self) -> str:
        return self.spec.label.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @property
    def outputs_named(self) -> tuple[str, ...]:
        return self.classes

    def card(self) -> tuple[str, list[str]]:
        does = f"It gives the {self.kind} of a still, or of a clip's first frame: {', '.join(self.classes)}."
        return does, ["It gives every scan one of its classes, even a scan that shows none of them."]

    def logits(self, stills: np.ndarray) -> np.ndarray:
        """From uint8 (count, 112, 112) to (count, classes)."""
        return run_in_batches(self.network, stills, self.device).cpu().numpy()

    def probabilities(self, stills: np.ndarray) -> np.ndarray:
        return softmax(self.logits(stills))

    def answers(self, probabilities: np.ndarray) -> pl.DataFrame:
        return answer_columns(self.spec.label, self.classes, probabilities)

    def predict_scans(self, scans: Sequence[Scan]) -> list[Row]:
        """One row a scan, from its first frame."""
        return self.answers(self.probabilities(np.stack([to_still(scan.first_frame) for scan in scans]))).to_dicts()
