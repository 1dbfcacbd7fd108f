"""A model of a study's label: a class, an ordered class or a number."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Literal, Self, cast

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel

from cineloop.analysis.conformal import COVERAGE
from cineloop.labels import Label
from cineloop.networks.ensemble import members_of
from cineloop.networks.shapes import EncoderShape
from cineloop.sources.clips import USUAL_FPS, clip_of
from cineloop.sources.scan import Scan
from cineloop.sources.stills import STILL_SIZE, to_still
from cineloop.tasks.answers import answer_columns
from cineloop.tasks.image.regression import rescale
from cineloop.tasks.model import Model, Row
from cineloop.tasks.study.finding.method import pooled, run_pairs
from cineloop.tasks.study.finding.network import PairNetwork, PairShape
from cineloop.tasks.study.finding.pairs import ALONE, UNORDERED, cine_pairs, extremes, partners, rhythm
from cineloop.tasks.study.finding.scale import Calibration, Scale

# How a cine is read, which is as near as can be to what the model trained on: cines, paired stills or first frames.
Cines = Literal["motion", "extremes", "first"]
SEES = {
    "motion": "It compares frames within the first 1.2 s of each cine, and each still with its likest.",
    "extremes": "It learnt from stills, each beside its likest. Of a cine it compares the two least alike frames.",
    "first": "It learnt no motion, and sees only the first frame of a cine.",
}


class FindingSpec(BaseModel, frozen=True):
    scale: Scale
    network: PairShape | EncoderShape
    members: int = 1
    views: tuple[str, ...] = ()
    cines: Cines = "motion"
    rhythms: int = 0  # none, unless it began by learning from cines
    attends: bool = True
    calibration: Calibration = Calibration()
    calibration_alone: Calibration = Calibration()  # for a study with no two frames to compare

    @property
    def label(self) -> Label:
        return self.scale.label

    @property
    def planes(self) -> int:
        return 2 + self.rhythms

    def build(self) -> PairNetwork:
        return PairNetwork(self.network, self.members, len(self.scale.outputs), len(self.views), self.rhythms)


class FindingModel(Model[FindingSpec]):
    task = "finding"
    spec_type = FindingSpec

    def __init__(self, spec: FindingSpec) -> None:
        super().__init__(spec)
        self.network: PairNetwork = spec.build()

    @property
    def kind(self) -> str:
        return self.spec.label.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.scale.classes

    @property
    def outputs_named(self) -> tuple[str, ...]:
        return self.spec.scale.outputs

    @classmethod
    def ensemble(cls, models: Sequence[Self]) -> Self:
        """Each standardised a number by its own training studies, so all are moved to the first's scale."""
        model = super().ensemble(models)
        ours = model.spec.scale
        for member, each in zip(members_of(model.network), models, strict=True):
            theirs = each.spec.scale
            rescale(
                cast(PairNetwork, member).head, (theirs.centre - ours.centre) / ours.spread, theirs.spread / ours.spread
            )
        return model

    def card(self) -> tuple[str, list[str]]:
        answer = ", ".join(self.classes) or f"a number with a {COVERAGE:.0%} interval"
        limit = (
            "Its probabilities take all classes to be equally common."
            if self.classes
            else "The interval holds on average, for patients and studies like those that validated it."
        )
        limits = [SEES[self.spec.cines], limit, "It answers for every study, even one without the views that it needs."]
        return f"It gives the {self.kind} of a whole study: {answer}.", limits

    def look_at(self, frames: Sequence[np.ndarray]) -> None:
        self._run(np.stack([[to_still(frame)] * 2 for frame in frames]), np.full(len(frames), ALONE))

    def read(self, scans: Sequence[Scan]) -> list[Row]:
        clips = ((clip_of(scan), scan.fps) for scan in scans)
        return [self.read_clip(clip.stills, clip.numbers, fps) for clip, fps in clips]

    def read_clip(self, clip: np.ndarray, numbers: Sequence[int], fps: float | None) -> Row:
        """A cine's `outputs`, or the pixels of a `still`, which waits for its study. Copies share a `digest`."""
        clip = clip[:1] if self.spec.cines == "first" else clip
        digest = hashlib.sha256(clip.tobytes()).digest()
        if len(clip) == 1:
            return {"digest": digest, "still": clip.tobytes(), "outputs": []}
        places = cine_pairs(len(clip)) if self.spec.cines == "motion" else extremes(clip)
        times, planes = times_of(numbers, fps), clip[places]
        seconds = np.diff(times[places])[:, 0] if self.spec.cines == "motion" else np.full(2, UNORDERED)
        if self.spec.rhythms and self.spec.cines == "motion":
            planes = np.hstack([planes, rhythm(clip, times)[None].repeat(len(planes), 0)])
        answer, attention = self._run(planes, seconds)
        outputs = [*(attention.softmax(0) @ answer).tolist(), attention.logsumexp(0).item()]
        return {"digest": digest, "still": b"", "outputs": outputs}

    def pool(self, readings: Sequence[Row]) -> tuple[np.ndarray, np.ndarray, bool]:
        """One study's outputs, each reading's weight, and whether any frames were compared. A copy has no weight."""
        firsts = {reading["digest"]: place for place, reading in reversed(list(enumerate(readings)))}.values()
        cines, stills = ([p for p in firsts if bool(readings[p]["still"]) == is_still] for is_still in (False, True))
        rows, compared = [torch.tensor([readings[place]["outputs"]]) for place in cines], bool(cines)
        if stills:
            pixels = np.frombuffer(b"".join(readings[place]["still"] for place in stills), np.uint8)
            pixels = pixels.reshape(-1, STILL_SIZE, STILL_SIZE)
            places, seconds = still_pairs(pixels)
            rows.append(torch.column_stack(self._run(pixels[places], seconds)))
            compared |= bool((seconds != ALONE).any())
        table, weights = torch.cat(rows), np.zeros(len(readings))
        outputs, shares = pooled(table[:, :-1], table[:, -1], torch.zeros(len(table), dtype=torch.long), 1)
        weights[cines + stills] = shares.numpy()
        return outputs[0].numpy(), weights, compared

    def answer(self, readings: Sequence[Row], studies: Sequence[Hashable]) -> pl.DataFrame:
        """One row a reading: its study's answer, and its `weight` in that."""
        members: dict[Hashable, list[int]] = {}
        for place, study in enumerate(studies):
            members.setdefault(study, []).append(place)
        spec, values, weights = self.spec, np.zeros((len(readings), len(self.classes) or 3)), np.zeros(len(readings))
        for places in members.values():
            outputs, weights[places], compared = self.pool([readings[place] for place in places])
            values[places] = spec.scale.answers(outputs[None], spec.calibration if compared else spec.calibration_alone)
        return answer_columns(spec.label, self.classes, values).with_columns(pl.Series(self.weight_column, weights))

    @property
    def weight_column(self) -> str:
        return "file_weight" if self.kind == "weight" else "weight"

    def predict_scans(self, scans: Sequence[Scan]) -> list[Row]:
        """Scans with the same patient and study tags are one study, and so are all that have none, such as arrays."""
        return self.answer(self.read(scans), [(scan.patient_id, scan.study_id) for scan in scans]).to_dicts()

    def _run(self, pairs: np.ndarray, seconds: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        pairs = np.pad(pairs, [(0, 0), (0, self.spec.planes - pairs.shape[1]), (0, 0), (0, 0)])  # stills have no rhythm
        answer, attention = run_pairs(self.network, torch.from_numpy(pairs), torch.from_numpy(seconds).float())
        return answer.cpu(), attention.cpu() * self.spec.attends


def times_of(numbers: Sequence[int], fps: float | None) -> np.ndarray:
    """The seconds of a clip's frames, from their numbers in the file."""
    return np.subtract(numbers, numbers[0]) / (fps or USUAL_FPS)


def still_pairs(stills: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places (stills, 2) of each of a study's stills and its partner, and what stands for their seconds."""
    places = np.column_stack([np.arange(len(stills)), partners(stills)])
    return places, np.where(places[:, 0] == places[:, 1], ALONE, UNORDERED)
