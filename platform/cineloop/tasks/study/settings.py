"""Recipes for a label of a whole study: aortic stenosis, or any other."""

from typing import Literal

from pydantic import Field

from cineloop.networks.shapes import ShapeName
from cineloop.tasks.classifier_settings import AugmentationName, ClassifierSettings, PseudoLabelSettings
from cineloop.tasks.settings import CHOSEN
from cineloop.tasks.study.pooling import Pooling
from cineloop.tasks.study.thresholds import Grid
from cineloop.training.schedule import Optimizer


class DiagnosisSettings(PseudoLabelSettings, ClassifierSettings, frozen=True):
    """The settings of pseudo-labels count only under `--method fixmatch`, and those of thresholds not under `pairs`."""

    label: str = Field("diagnosis", description="The label of each study or patient to learn.")
    view_model: str | None = Field(
        None, description="The view model that weighs the images. By default one is trained."
    )
    view_recipe: Literal["fixmatch", "supervised", "fixmatch-paper", "supervised-paper"] = Field(
        "supervised", description="How it is trained."
    )
    view_network: ShapeName | None = Field(None, description="Its network: by default --network, or its recipe's.")
    view_steps: int | None = Field(None, ge=1, description="Its updates: by default --steps, or its recipe's.")
    method: Literal["attention", "multitask", "fixmatch", "pairs"] | None = Field(
        None,
        description="For aortic stenosis, the multi-task loss with attention over each study (the default), alone, or "
        "with FixMatch. For any other label, and without views, attention over pairs of frames.",
    )
    members: int | None = Field(None, ge=1, le=32, description=f"The networks in the ensemble of pairs. {CHOSEN}")
    optimizer: Optimizer | None = Field(None, description="By default adamw, and muon for pairs.")  # type: ignore[assignment]
    augmentation: AugmentationName | None = Field(  # type: ignore[assignment]
        None, description="By default shift, and for pairs another probe position."
    )
    gamma: float = Field(1.0, ge=0, description="γ, the weight of the view loss.")
    diagnosis_images: Literal["relevant", "view-labeled", "all"] = Field(
        "relevant",
        description="Which images learn their study's diagnosis one by one: the likely PLAX and PSAX, those with a "
        "view label (all of a study that has none), or all.",
    )
    studies_per_step: int | None = Field(None, ge=1, le=1_024, description=f"For attention, over all workers. {CHOSEN}")
    bag_size: int | None = Field(
        None, ge=1, le=1_024, description=f"Images that attention sees of a study in a step. {CHOSEN}"
    )
    guidance_weight: float = Field(1.0, ge=0, description="How hard attention is pulled toward the relevant views.")
    pooling: Pooling | None = Field(
        None,
        description="How images make one diagnosis. By default the better of weighted and attention on validation.",
    )
    threshold_grid: Grid = Field("wide", description="Where τ1 and τ2 are searched, on validation.")
    calibration: Literal["platt", "none"] = Field(
        "platt", description="Of view and study probabilities, on validation."
    )

    @property
    def task(self) -> str:  # type: ignore[override]
        return "study" if self.label == "diagnosis" and self.method != "pairs" else "finding"

    @property
    def kind(self) -> str:
        return "stenosis" if self.task == "study" else self.label


# The length, weight decay and augmentation are those of the published supervised view model.
PUBLISHED_DIAGNOSIS = {
    "view_recipe": "supervised-paper",
    "method": "multitask",
    "network": "published",
    "steps": 53_250,
    "validations": 50,
    "batch_size": 120,
    "optimizer": "adam",
    "learning_rate": 7e-4,
    "weight_decay": 0.02,
    "decay": "constant",
    "warmup": 0,
    "augmentation": "flip",
    "diagnosis_images": "view-labeled",
    "gamma": 3,
    "pooling": "weighted",
    "threshold_grid": "paper",
    "calibration": "none",
    "unlabeled_batch_size": 100,
    "threshold": 0.95,
    "weak_augmentation": "flip",
    "strong_augmentation": "randaugment",
    "teacher": "same-pass",
}

RECIPES: dict[str, DiagnosisSettings] = {
    "diagnosis": DiagnosisSettings(),
    "diagnosis-paper": DiagnosisSettings().changed(PUBLISHED_DIAGNOSIS),
}
