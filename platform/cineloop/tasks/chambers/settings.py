"""Recipes for outlining chambers and grading shunts."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import Field

from cineloop.analysis.shunt import Method
from cineloop.tasks.chambers.unet import UNetName
from cineloop.tasks.settings import CHOSEN, MOST_IMAGES, Settings


@dataclass(frozen=True)
class Budget:
    network: UNetName
    steps: int
    frames: int  # in a step, with masks and without


ON_A_CPU = Budget("small", 2_000, 16)
ON_A_GPU = Budget("large", 9_000, 32)  # not yet run on a GPU


class ChambersSettings(Settings, frozen=True):
    task: ClassVar[str] = "chambers"

    network: UNetName | None = Field(None, description=f"published is MONAI's DynUNet. {CHOSEN}")
    augmentation: Literal["strong", "noise"] = Field(
        "strong", description="strong is contrast filling, pose and grey map. Neither mirrors."
    )
    cross_entropy_weight: float = Field(1.0, ge=0, description="Beside the Dice loss.")
    unlabeled_batch_size: int | None = Field(
        None,
        ge=0,
        le=MOST_IMAGES,
        description=f"Frames without a mask in a step, over all workers. 0 uses none. {CHOSEN}",
    )
    unlabeled_weight: float = Field(1.0, ge=0, description="λ, the weight of their loss.")
    steady: bool = Field(True, description="Smooth masks through time, and keep each structure's largest piece.")
    grader: Method | None = Field(
        None, description="By default counter, unless cross-validation on real grades favours intensity."
    )


# The paper gives neither a batch size nor a length, so those two are ours.
PUBLISHED = {
    "network": "published",
    "augmentation": "noise",
    "cross_entropy_weight": 0,
    "unlabeled_batch_size": 0,
    "steady": False,
    "grader": "intensity",
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "weight_decay": 0,
    "decay": "constant",
    "warmup": 0,
    "ema": 0,
    "batch_size": 8,
    "steps": 4_000,
}

RECIPES: dict[str, ChambersSettings] = {
    "segmentation": ChambersSettings(optimizer="muon", learning_rate=0.015, weight_decay=0.2),
    "segmentation-paper": ChambersSettings().changed(PUBLISHED),
}
