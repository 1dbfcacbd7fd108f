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
from cineloop.sources.clips import clip_of
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.answers import answer_columns
from cineloop.tasks.model import Model, Row
from cineloop.tasks.stills import stored_outputs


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
        file, position = self._frames(rows["clip_length"].to_numpy())
        return self._answers(stored_outputs(self.logits, dataset, rows["image"].gather(file), position), file)

    def predict_scans(self, scans: Sequence[Scan]) -> list[Row]:
        clips = [clip_of(scan).stills if self.spec.frames > 1 else [to_still(scan.first_frame)] for scan in scans]
        file, position = self._frames(np.array([len(clip) for clip in clips]))
        stills = np.stack([clips[index][place] for index, place in zip(file, position, strict=True)])
        return self._answers(self.logits(stills), file).to_dicts()

    def _frames(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each frame to read, as its clip and its position there: evenly spread, from the first."""
        counts = lengths.clip(max=self.spec.frames)
        file, turn = np.nonzero(np.arange(self.spec.frames) < counts[:, None])
        return file, turn * lengths[file] // counts[file]

    def _answers(self, logits: np.ndarray, file: np.ndarray) -> pl.DataFrame:
        spec, outputs = self.spec, softmax(logits.astype(float)) if self.classes else logits.astype(float)
        means = np.stack([np.bincount(file, column) for column in outputs.T], 1) / np.bincount(file)[:, None]
        if not self.classes:
            means = means + np.array([0, -spec.radius, spec.radius])
        return answer_columns(spec.label, self.classes, means)
