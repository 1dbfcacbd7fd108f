"""A model that grades aortic stenosis from all of a study's stills. It holds its view model and its thresholds."""

import copy
import hashlib
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from pydantic import BaseModel

from cineloop.analysis.metrics import NO_ANSWER
from cineloop.batches.precision import run_in_batches
from cineloop.labels import DIAGNOSIS, Label
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import EncoderShape
from cineloop.sources.scan import Scan
from cineloop.sources.stills import to_still
from cineloop.tasks.image.model import ImageSpec
from cineloop.tasks.model import Model, Row
from cineloop.tasks.stills import scan_means
from cineloop.tasks.study.baselines import Baselines
from cineloop.tasks.study.network import StudyNetwork, heads
from cineloop.tasks.study.pooling import Decision, Evidence, diagnose, image_weights, study_probabilities

AORTIC_VALVE_VIEWS = ("PLAX", "PSAX")
NO_USABLE_VIEW = "no image of the study is clearly PLAX or PSAX"


def valve_views(views: Sequence[str]) -> np.ndarray:
    return np.array([view in AORTIC_VALVE_VIEWS for view in views])


class StudySpec(BaseModel, frozen=True):
    label: Label = DIAGNOSIS
    view: ImageSpec
    network: EncoderShape
    head_views: tuple[str, ...]  # of the multi-task head, which only helps in training
    baselines: Baselines
    decision: Decision = Decision()
    frames: int = 1  # of a cine's clip, whose outputs are averaged

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*self.label.classes, *self.head_views)


class StudyModel(Model[StudySpec]):
    task = "study"
    spec_type = StudySpec

    def __init__(self, spec: StudySpec) -> None:
        super().__init__(spec)
        self.view_network = Classifier(spec.view.network, len(spec.view.classes))
        self.network: StudyNetwork = StudyNetwork(spec.network, len(spec.head_views))

    @property
    def kind(self) -> str:
        return "stenosis"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.label.classes

    @property
    def outputs_named(self) -> tuple[str, ...]:
        return self.spec.outputs

    def card(self) -> tuple[str, list[str]]:
        limit = (
            "It sees no Doppler, on which a clinical grade rests. A study with no clear PLAX or PSAX is non-diagnostic."
        )
        return f"It grades aortic stenosis from a study's 2D stills and cines: {', '.join(self.classes)}.", [limit]

    def with_decision(self, decision: Decision) -> "StudyModel":
        """A copy with the same networks, origin and seen images."""
        changed = copy.deepcopy(self)
        changed.spec = self.spec.model_copy(update={"decision": decision})
        return changed

    def outputs(self, stills: np.ndarray) -> np.ndarray:
        """One row a uint8 still, for `evidence`."""
        both = run_in_batches(lambda x: torch.cat([self.view_network(x), self.network(x)], 1), stills, self.device)
        return both.cpu().numpy()

    def evidence(self, outputs: np.ndarray, study: np.ndarray) -> Evidence:
        view_logits, rest = np.split(outputs, [len(self.spec.view.classes)], axis=1)
        diagnosis_logits, _, attention = heads(rest)
        return Evidence(study, view_logits, valve_views(self.spec.view.classes), diagnosis_logits, attention.sum(1))

    def read(self, scans: Sequence[Scan]) -> list[Row]:
        """The networks' `outputs` for each scan, and a `digest` that its copies share."""
        digests = (hashlib.sha256(to_still(scan.first_frame).tobytes()).digest() for scan in scans)
        return [
            {"outputs": row.tolist(), "digest": digest}
            for row, digest in zip(scan_means(self.outputs, scans, self.spec.frames), digests, strict=True)
        ]

    def grade(self, readings: Sequence[Row], studies: Sequence[Hashable]) -> list[Row]:
        """One row a reading: its view and weight, and its study's diagnosis. A copy within a study has no weight."""
        numbers = {study: number for number, study in enumerate(dict.fromkeys(studies))}
        keys = [(numbers[study], reading["digest"]) for study, reading in zip(studies, readings, strict=True)]
        distinct = dict(zip(keys, readings, strict=True))
        places = {key: place for place, key in enumerate(distinct)}
        outputs = np.array([reading["outputs"] for reading in distinct.values()], np.float32)
        evidence, decision = self.evidence(outputs, np.array([study for study, _ in distinct])), self.spec.decision
        views = decision.view_probabilities(evidence.view_logits, evidence.valve_views)
        weights, probabilities = image_weights(evidence, decision), study_probabilities(evidence, decision)
        findings = [self._finding(*pair) for pair in zip(diagnose(probabilities), probabilities, strict=True)]
        names, rows = self.spec.view.classes, []
        for key in keys:
            place = places[key]
            view = {"view": names[views[place].argmax()], **_columns(names, views[place].tolist())}
            rows.append(view | {"weight": float(weights[place])} | findings[key[0]])
            weights[place] = 0
        return rows

    def predict_scans(self, scans: Sequence[Scan]) -> list[Row]:
        """Scans with the same patient and study tags are one study, and so are all that have none, such as arrays."""
        return self.grade(self.read(scans), [(scan.patient_id, scan.study_id) for scan in scans])

    def _finding(self, severity: int, probabilities: np.ndarray) -> Row:
        if severity == NO_ANSWER:
            return {"diagnosis": None, **_columns(self.classes, [None] * len(self.classes))}
        return {"diagnosis": self.classes[severity], **_columns(self.classes, probabilities.tolist())}


def _columns(names: Sequence[str], probabilities: Sequence[float | None]) -> dict[str, float | None]:
    return {f"p_{name}": probability for name, probability in zip(names, probabilities, strict=True)}
