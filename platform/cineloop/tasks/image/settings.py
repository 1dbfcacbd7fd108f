"""Recipes for a label of each file."""

from typing import ClassVar

from pydantic import Field, PositiveFloat

from cineloop.tasks.classifier_settings import ClassifierSettings, PseudoLabelSettings


class ImageSettings(ClassifierSettings, frozen=True):
    task: ClassVar[str] = "image"

    label: str = Field("view", description="The label of each file to learn.")
    label_shares: dict[str, PositiveFloat] = Field(
        {}, description="Each label's part of a batch, as pairs such as `PLAX 14 PSAX 6`. One that is not named has 1."
    )
    class_weights: dict[str, PositiveFloat] = Field({}, description="Each label's weight in the loss, likewise.")

    @property
    def kind(self) -> str:
        return self.label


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
    "label_shares": {"PLAX": 14, "PSAX": 6, "A4C": 6, "A2C": 4, "A4CorA2CorOther": 20},
    "class_weights": {"PLAX": 5, "PSAX": 5},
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

RECIPES: dict[str, ImageSettings] = {
    "fixmatch": FixMatchSettings().changed(TUNED | {"strong_augmentation": "narrowed"}),
    "fixmatch-paper": FixMatchSettings().changed(PUBLISHED_VIEW | PUBLISHED_FIXMATCH),
    "supervised": ImageSettings().changed(TUNED),
    "supervised-paper": ImageSettings().changed(PUBLISHED_VIEW | PUBLISHED_SUPERVISED),
}
