"""The settings of the tasks that learn a label from stills."""

from typing import Literal

from pydantic import Field

from cineloop.networks.shapes import ShapeName
from cineloop.tasks.settings import CHOSEN, MOST_IMAGES, Settings

AugmentationName = Literal["none", "flip", "shift", "strong", "narrowed", "randaugment"]


class ClassifierSettings(Settings, frozen=True):
    label: str
    network: ShapeName | None = Field(None, description=CHOSEN)
    augmentation: AugmentationName = Field("strong", description="Of labelled images.")


class PseudoLabelSettings(Settings, frozen=True):
    unlabeled_batch_size: int | None = Field(
        None, ge=1, le=MOST_IMAGES, description=f"Pool images a step, over all workers. {CHOSEN}"
    )
    threshold: float = Field(
        0.9, ge=0, le=1, description="The confidence at which a prediction becomes a pseudo-label."
    )
    unlabeled_weight: float = Field(1.0, ge=0, description="λ, the weight of the unlabelled loss.")
    weak_augmentation: AugmentationName = Field("shift", description="Of the view that the teacher sees.")
    strong_augmentation: AugmentationName = Field("strong", description="Of the view that learns the pseudo-label.")
    pool_gigabytes: float | None = Field(
        None, gt=0, description="Of the pool that a worker holds at a time. By default a quarter of its memory."
    )
    teacher: Literal["average", "same-pass"] = Field(
        "average", description="What makes pseudo-labels: the EMA weights (average), or the student in its one pass."
    )
