"""A model that gives each file a class, such as its view, or a number."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from pydantic import BaseModel

from cineloop.analysis.calibration import softmax
from cineloop.analysis.conformal import COVERAGE
from cineloop.batches.precision import run_in_batches
from cineloop.dataset.reader import Dataset
from cineloop.labels import VIEW, Label
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import EncoderShape
from cineloop.sources.scan import Scan
from cineloop.tasks.answers import answer_columns
from cineloop.tasks.model import Model, Row
from cineloop.tasks.stills import scan_means, stored_means


class ImageSpec(BaseModel, frozen=True):
    label: Label = VIEW
    classes: tuple[str, ...]  # those of the label's that its training data had; none for a number
    network: EncoderShape
    frames: int = 1  # of a cine's clip, whose outputs are averaged
    radius: float = 0  # of a number's interval


class ImageModel(Model[ImageSpec]):
    task = "image"
    spec_type = ImageSpec
    network: Classifier

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        self.network = Classifier(spec.network, len(self.outputs_named))

    @property
    def kind(self) -> str:
        return self.spec.label.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @property
    def outputs_named(self) -> tuple[str, ...]:
        return self.classes or (self.kind,)

    def card(self) -> tuple[str, list[str]]:
        answers = ", ".join(self.classes) or f"a number, with a {COVERAGE:.0%} interval of ± {self.spec.radius:.3g}"
        does = f"It gives the {self.kind} of a still or a cine: {answers}."
        return does, ["It answers for every scan, even one unlike any that it was taught."]

    def logits(self, stills: np.ndarray) -> np.ndarray:
        """From uint8 (count, 112, 112) to (count, classes)."""
        return run_in_batches(self.network, stills, self.device).cpu().numpy()

    def probabilities(self, stills: np.ndarray) -> np.ndarray:
        return softmax(self.logits(stills))

    def stored_answers(self, dataset: Dataset, rows: pl.DataFrame) -> pl.DataFrame:
        """For rows of `Dataset.stills`, exactly as for their files."""
        return self._answers(stored_means(self._outputs, dataset, rows, self.spec.frames))

    def predict_scans(self, scans: Sequence[Scan]) -> list[Row]:
        return self._answers(scan_means(self._outputs, scans, self.spec.frames)).to_dicts()

    def _outputs(self, stills: np.ndarray) -> np.ndarray:
        logits = self.logits(stills).astype(float)
        return softmax(logits) if self.classes else logits

    def _answers(self, means: np.ndarray) -> pl.DataFrame:
        if not self.classes:
            means = means + np.array([0, -self.spec.radius, self.spec.radius])
        return answer_columns(self.spec.label, self.classes, means)
