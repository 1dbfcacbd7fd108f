"""Recipes for telling views apart."""

from typing import ClassVar, Literal

from pydantic import Field, PositiveFloat

from cineloop.labels import View
from cineloop.networks.shapes import ShapeName
from cineloop.tasks.settings import CHOSEN, MOST_IMAGES, Settings

AugmentationName = Literal["none", "flip", "shift", "strong", "narrowed", "randaugment"]


class ClassifierSettings(Settings, frozen=True):
    network: ShapeName | None = Field(None, description=CHOSEN)
    start_from: str | None = Field(
        None,
        description="Take the network and its first weights from a view or stenosis model, or from a pretrained "
        "encoder's Hugging Face name or folder.",
    )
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


class ImageSettings(ClassifierSettings, frozen=True):
    kind: ClassVar[str] = "view"

    label_shares: dict[View, PositiveFloat] = Field(
        {}, description="Each label's part of a batch, as pairs such as `PLAX 14 PSAX 6`. One that is not named has 1."
    )
    class_weights: dict[View, PositiveFloat] = Field({}, description="Each label's weight in the loss, likewise.")


class FixMatchSettings(PseudoLabelSettings, ImageSettings, frozen=True):
    quota: float = Field(
        0.9,
        ge=0,
        description="A class gets at most this times its share of the labels as its share of a batch's pseudo-labels, "
        "the surest first. 0 sets no limit.",
    )


PUBLISHED_VIEW = {
    "network": "published",
    "steps": 53_250,
    "validations": 50,
    "warmup": 0,
    "augmentation": "flip",
    "label_shares": {View.PLAX: 14, View.PSAX: 6, View.A4C: 6, View.A2C: 4, View.NOT_PARASTERNAL: 20},
    "class_weights": {View.PLAX: 5, View.PSAX: 5},
}
PUBLISHED_FIXMATCH = {
    "batch_size": 50,
    "unlabeled_batch_size": 100,
    "threshold": 0.95,
    "quota": 0,
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "decay": "fixmatch",
    "weight_decay": 5e-3,
    "weak_augmentation": "flip",
    "strong_augmentation": "randaugment",
    "teacher": "same-pass",
}
PUBLISHED_SUPERVISED = {
    "batch_size": 240,
    "optimizer": "adam",
    "learning_rate": 0.002,
    "decay": "constant",
    "weight_decay": 0.02,
}

TUNED = {"augmentation": "narrowed", "learning_rate": 0.01, "weight_decay": 0.2}

RECIPES: dict[str, Settings] = {
    "fixmatch": FixMatchSettings().changed(TUNED | {"strong_augmentation": "narrowed"}),
    "fixmatch-paper": FixMatchSettings().changed(PUBLISHED_VIEW | PUBLISHED_FIXMATCH),
    "supervised": ImageSettings().changed(TUNED),
    "supervised-paper": ImageSettings().changed(PUBLISHED_VIEW | PUBLISHED_SUPERVISED),
}
