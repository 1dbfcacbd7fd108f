"""A model that outlines the chambers in frames, and grades a bubble study from those outlines."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional as F

from cineloop.analysis.shunt import Grader
from cineloop.batches.pool import to_images
from cineloop.errors import InputError
from cineloop.labels import Structure
from cineloop.networks.own import OwnShape
from cineloop.parallel import map_in_threads
from cineloop.sources.scan import Scan
from cineloop.tasks.chambers.bubble_study import BubbleStudy, grade_video
from cineloop.tasks.chambers.masked_frames import frames_at_once, squared
from cineloop.tasks.chambers.unet import UNetShape, build_unet
from cineloop.tasks.model import Model


class ChambersSpec(BaseModel, frozen=True):
    classes: tuple[str, ...]  # mask value 1 is the first
    network: UNetShape | OwnShape
    steady: bool = True  # masks are smoothed through time, and each structure is one piece
    grader: Grader = Grader()


class ChambersModel(Model[ChambersSpec]):
    task = "chambers"
    spec_type = ChambersSpec

    def __init__(self, spec: ChambersSpec) -> None:
        super().__init__(spec)
        self.network = build_unet(spec.network, len(spec.classes))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @property
    def can_grade(self) -> bool:
        """Grading needs the LV, and a name for every structure."""
        return Structure.LV in self.classes and set(self.classes) <= set(Structure)

    @property
    def outputs_named(self) -> tuple[str, ...]:
        return "", *self.classes  # the background first

    def look_at(self, frames: Sequence[np.ndarray]) -> None:
        self.outline(frames)

    def why_incomparable(self, other: Model) -> str:
        differ = set(self.classes) != set(other.classes)
        return f"one outlines {', '.join(self.classes)} and one {', '.join(other.classes)}" * differ

    def card(self) -> tuple[str, list[str]]:
        does = f"It segments {', '.join(self.classes)}{', and grades the shunt in a bubble study' * self.can_grade}."
        unproven = self.can_grade and not self.spec.grader.scored_on_real_grades
        return does, ["Its shunt grades have never been scored against real graded studies."] * unproven

    def grade(self, frames: Iterable[np.ndarray]) -> BubbleStudy:
        """A video's frames, uint8 (height, width). Unless masks are `steady`, each is segmented, as in the paper."""
        if not self.can_grade:
            raise InputError(
                f"This model outlines {', '.join(self.classes)}, and grading needs the LV and a name for every "
                "structure. Ingest its data again with --mask-classes, such as `--mask-classes LV MYO LA`, and train."
            )
        return grade_video(frames, self, self.spec.grader, every_frame=not self.spec.steady)

    def segment(self, frames: np.ndarray) -> np.ndarray:
        """A clip's frames in order, uint8 (t, height, width), to masks of the whole frame, uint8 (t, side, side)."""
        shares = self._shares(frames)
        if self.spec.steady:
            shares = _smoothed(shares)
        side = self.spec.network.input_size
        return np.concatenate([self._masks(part, (side, side)) for part in shares])

    def outline(self, frames: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Unrelated uint8 frames of any sizes, each to a uint8 mask of its own size."""
        shares = (each for part in self._shares(frames) for each in part)
        return [self._masks(each[None], frame.shape)[0] for each, frame in zip(shares, frames, strict=True)]

    def areas(self, mask: np.ndarray) -> dict[str, float]:
        """Each structure's share of the frame."""
        return {f"area_{name}": float(np.mean(mask == value)) for value, name in enumerate(self.classes, 1)}

    def predict_scans(self, scans: Sequence[Scan]) -> list[dict[str, Any]]:
        """A grade for a video. For a still, or from a model that cannot grade, the areas in the first frame."""
        return [
            self.grade(scan.frames()).row()
            if scan.frame_count > 1 and self.can_grade
            else self.areas(self.outline([scan.first_frame])[0])
            for scan in scans
        ]

    @torch.no_grad()
    def _shares(self, frames: Sequence[np.ndarray] | np.ndarray) -> Iterator[Tensor]:
        """Probabilities (some frames, 1 + structures, side, side), so that a long clip's are never all held."""
        side = self.spec.network.input_size
        for start in range(0, len(frames), at_once := frames_at_once(side, self.device)):
            pixels = np.stack(map_in_threads(partial(squared, side=side), list(frames[start : start + at_once])))
            yield self.network(to_images(torch.from_numpy(pixels).to(self.device))).contiguous().softmax(1)

    def _masks(self, shares: Tensor, shape: tuple[int, ...]) -> np.ndarray:
        masks = F.interpolate(shares, shape, mode="bilinear").max(1).indices.to(torch.uint8).cpu().numpy()
        if self.spec.steady:
            for mask in masks:
                _erase_islands(mask, len(self.classes))
        return masks


def _smoothed(parts: Iterator[Tensor]) -> Iterator[Tensor]:
    """Weights of 1, 2, 1 through time: enough to outvote one frame's slip, and too narrow to flatten a beat."""
    part = next(parts, None)
    before = None
    while part is not None:
        following = next(parts, None)
        padded = torch.cat(
            [part[:1] if before is None else before, part, part[-1:] if following is None else following[:1]]
        )
        yield (padded[:-2] + 2 * part + padded[2:]) / 4
        before, part = part[-1:], following


def _erase_islands(mask: np.ndarray, structures: int) -> None:
    for value in range(1, structures + 1):
        count, pieces = cv2.connectedComponents((mask == value).view(np.uint8))
        if count > 2:
            largest = np.bincount(pieces.ravel())[1:].argmax() + 1
            mask[(pieces > 0) & (pieces != largest)] = 0
