"""Between a label's values and a network's outputs, and the calibration that validation adds."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from cineloop.analysis.calibration import fit_scaling, softmax
from cineloop.analysis.class_scores import allowed_classes
from cineloop.analysis.conformal import conformal_radius
from cineloop.labels import Label

PRIOR_STUDIES = 25  # that speak for leaving a number as it is, so that a few validation studies cannot spoil it


class Calibration(BaseModel, frozen=True):
    """Outputs are multiplied by `slope`. `shift` is added to a number, or to the logits of an order's inner classes."""

    slope: float = 1
    shift: float = 0
    radius: float = 0  # of a number's interval, standardised


class Scale(BaseModel, frozen=True):
    """A class has a logit for each of `classes`. A number, or an ordered class's rank, is one standardised output."""

    label: Label
    classes: tuple[str, ...] = ()  # those that the training studies had
    centre: float = 0
    spread: float = 1
    least: float | None = None  # of a number: 0, if training had none below

    @classmethod
    def of(cls, label: Label, values: Sequence) -> Self:
        """From the training studies' labels."""
        if label.kind == "number":
            centre = np.median(values)
            spread = 1.25 * np.abs(np.subtract(values, centre)).mean()  # the SD, but less swayed by a long tail
            return cls(label=label, centre=centre, spread=spread, least=0 if min(values) >= 0 else None)
        ranks = np.arange(len(classes := label.classes_of(values)))
        return cls(label=label, classes=classes, centre=ranks.mean(), spread=ranks.std())

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.classes if self.label.kind == "class" else (self.label.name,)

    def truth(self, values: Sequence) -> tuple[np.ndarray, np.ndarray]:
        """What the network should give each study, and the study's weight, with which all classes count alike."""
        if self.label.kind == "number":
            return self._standard(np.array(values, float)), np.ones(len(values), np.float32)
        allowed = allowed_classes(self.label, values, self.classes)
        _, kind, counts = np.unique(values, return_inverse=True, return_counts=True)
        weights = (allowed.any(1) / counts[kind]).astype(np.float32)
        ranks = allowed @ np.arange(len(self.classes)) / allowed.sum(1).clip(1)
        return allowed if self.label.kind == "class" else self._standard(ranks), weights

    def calibrate(self, outputs: np.ndarray, values: Sequence, patients: np.ndarray) -> Calibration:
        """From validation studies' pooled outputs (studies, outputs) and labels."""
        truth, weights = self.truth(values)
        if self.label.kind != "number":
            rows = np.repeat(np.arange(len(values)), (weights / weights[weights > 0].min()).round().astype(int))
            allowed = allowed_classes(self.label, values, self.classes)
            temperature, shift = fit_scaling(self._logits(outputs)[rows], allowed[rows], self._inner)
            return Calibration(slope=1 / temperature, shift=shift)
        terms, errors = np.hstack([outputs, np.ones_like(outputs)]).astype(float), (truth - outputs)[:, 0]
        ridge = np.linalg.solve(terms.T @ terms + PRIOR_STUDIES * np.eye(2), terms.T)
        slope, shift = ridge @ errors
        # Each study's error had it been left out of that fit, or the interval would be too narrow.
        left_out = (errors - terms @ (slope, shift)) / (1 - (terms * ridge.T).sum(1))
        return Calibration(slope=1 + slope, shift=shift, radius=conformal_radius(left_out, patients))

    def answers(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        """Probabilities (studies, classes), or numbers (studies, 3) with their intervals' ends."""
        if self.label.kind != "number":
            return softmax(self._logits(outputs) * calibration.slope + calibration.shift * self._inner)
        standard = outputs * calibration.slope + calibration.shift + calibration.radius * np.array([0, -1, 1])
        return np.maximum(self.centre + self.spread * standard, -np.inf if self.least is None else self.least)

    @property
    def _inner(self) -> np.ndarray:
        places = np.arange(len(self.classes))
        return (places > 0) & (places < places[-1]) & (self.label.kind == "ordered")

    def _standard(self, numbers: np.ndarray) -> np.ndarray:
        return ((numbers - self.centre) / self.spread).astype(np.float32)[:, None]

    def _logits(self, outputs: np.ndarray) -> np.ndarray:
        if self.label.kind == "class":
            return outputs.astype(float)
        return -np.square(outputs - self._standard(np.arange(len(self.classes))).T, dtype=float)
