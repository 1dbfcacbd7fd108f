"""Training a model of files, with or without the unlabelled pool."""

from functools import partial
from typing import Any

import polars as pl
import torch

from cineloop.analysis.class_scores import allowed_classes
from cineloop.analysis.conformal import conformal_radius
from cineloop.batches.worker import Worker
from cineloop.errors import InputError, no_such
from cineloop.labels import VIEW, Label, Split
from cineloop.methods.method import Method
from cineloop.methods.supervised import LabelScheme, Supervised
from cineloop.tasks.image.budget import image_budget
from cineloop.tasks.image.model import ImageModel, ImageSpec
from cineloop.tasks.image.regression import Regression, rescale
from cineloop.tasks.image.settings import FixMatchSettings, ImageSettings
from cineloop.tasks.seen import record_seen
from cineloop.tasks.selection import Selection, first_studies
from cineloop.tasks.settings import planned
from cineloop.tasks.start import Start, inherit, load_start, plan_start, with_own_method
from cineloop.tasks.stills import (
    AUGMENTATIONS,
    FRAMES_AN_ANSWER,
    check_batch,
    load_labelled,
    with_frames,
    with_pseudo_labels,
)
from cineloop.tasks.trainer import Trainer

FRAMES_VALIDATED = 4


def plan(settings: ImageSettings, selection: Selection, gpu: bool) -> ImageSettings:
    label = selection.label(settings.label)
    settings = settings.changed({"label": label.name})
    named, known = {*settings.label_shares, *settings.class_weights}, {*label.classes, *label.super_classes}
    if unknown := named - known - {*VIEW.classes, *VIEW.super_classes}:  # which the published recipes name
        raise no_such(label.name, min(unknown), label.classes)
    if len(kept := _training(settings, selection)[label.name].unique()) < 2:
        raise InputError(
            f"Every labelled training image of {selection.dataset.location} is {kept[0]}, and a model needs at least "
            f"two classes to tell apart. {'Raise --labeled-studies' if settings.labeled_studies else 'Label more'}."
        )
    _labelled(settings, selection, Split.VAL)
    if label.kind == "number":
        if isinstance(settings, FixMatchSettings):
            raise InputError(
                f"{label.name} is a number, and FixMatch's pseudo-labels are classes. Train `supervised` for a number "
                "of each file, or `diagnosis` for one of a study."
            )
        if settings.augmentation == "narrowed":  # its zoom and its cut would change a size
            settings = settings.changed({"augmentation": "shift"})
    # From the whole dataset, so that runs with different --labeled-studies differ in nothing else.
    budget = image_budget(len(selection.stills(Split.TRAIN)), gpu)
    if isinstance(settings, FixMatchSettings):
        settings = settings.filled(batch_size=budget.labelled, unlabeled_batch_size=budget.unlabelled)
    settings = settings.filled(
        network=budget.network, steps=budget.steps, batch_size=budget.labelled + budget.unlabelled
    )
    return plan_start(settings, selection)


def train(settings: ImageSettings, selection: Selection, trainer: Trainer, stage: str = "") -> ImageModel:
    label, start = selection.label(settings.label), load_start(settings)
    training, validation = _training(settings, selection), _labelled(settings, selection, Split.VAL)
    classes = label.classes_of(_values(label, _labelled(settings, selection, Split.TRAIN)))
    spec = ImageSpec(label=label, classes=classes, network=start.shape, frames=FRAMES_AN_ANSWER)
    model = ImageModel(spec)
    work = with_own_method(partial(build, settings, selection, spec, start), settings)
    model.network.load_state_dict(trainer.fit(work, settings.schedule(), stage))
    if not classes:
        rescale(model.network.head, *_mean_and_sd(training[label.name]))
    pool = selection.stills(Split.TRAIN) if isinstance(settings, FixMatchSettings) else None
    record_seen(model, selection, labelled=[training], pool=pool, tuned=validation)
    inherit(model, start.seen, start.synthetic)
    return refit(model, settings, selection)


def refit(model: ImageModel, settings: ImageSettings, selection: Selection) -> ImageModel:
    """What follows training: a number's interval."""
    if not model.classes:
        validation = _labelled(settings, selection, Split.VAL)
        errors = model.ready().stored_answers(selection.dataset, validation)[model.kind] - validation[model.kind]
        radius = conformal_radius(errors.abs().to_numpy(), validation["patient"].to_numpy())
        model.spec = model.spec.model_copy(update={"radius": radius})
    return model


def build(settings: ImageSettings, selection: Selection, spec: ImageSpec, start: Start, worker: Worker) -> Method:
    dataset, label, model = selection.dataset, spec.label, ImageModel(spec)
    network = start.given_to(model.network, model.outputs_named)
    train = with_frames(training := _training(settings, selection))
    validation = with_frames(_labelled(settings, selection, Split.VAL), FRAMES_VALIDATED)
    labels = _values(label, pl.concat([train, validation]))
    if spec.classes:
        target = pl.col(label.name).cast(pl.String).cast(pl.Enum(labels)).to_physical().cast(pl.Int64)
    else:
        mean, sd = _mean_and_sd(training[label.name])
        target = ((pl.col(label.name) - mean) / sd).cast(pl.Float32)
        if start.outputs:
            rescale(network.head, -mean / sd, 1 / sd)
    check_batch(planned(settings.batch_size), "--batch-size", worker)
    common: dict[str, Any] = {
        "train": load_labelled(dataset, train, target, worker),
        "validation": load_labelled(dataset, validation[worker.shard(len(validation))], target, worker),
        "batch_size": planned(settings.batch_size),
        "augment": AUGMENTATIONS[settings.augmentation],
    }
    if not spec.classes:
        return Regression(network, worker, **common)
    scheme = LabelScheme(
        allowed=torch.tensor(allowed_classes(label, labels, spec.classes), device=worker.device),
        shares=torch.tensor([settings.label_shares.get(each, 1.0) for each in labels]),
        weights=torch.tensor([settings.class_weights.get(each, 1.0) for each in labels], device=worker.device),
    )
    supervised = Supervised(network, worker, scheme=scheme, **common)
    if not isinstance(settings, FixMatchSettings):
        return supervised
    # A super-class label counts for each of its members, so these shares are upper bounds.
    shares = supervised.scheme.allowed[supervised.train.labels].float().mean(0)
    quotas = settings.quota * shares if settings.quota else None
    return with_pseudo_labels(supervised, settings, dataset, selection.stills(Split.TRAIN), spec.classes, quotas)


def _labelled(settings: ImageSettings, selection: Selection, split: Split) -> pl.DataFrame:
    return selection.labelled(selection.stills(split), settings.label, [split])


def _training(settings: ImageSettings, selection: Selection) -> pl.DataFrame:
    labelled = _labelled(settings, selection, Split.TRAIN)
    return first_studies(labelled, settings.label, settings.labeled_studies, settings.seed)


def _mean_and_sd(numbers: pl.Series) -> tuple[float, float]:
    return float(numbers.to_numpy().mean()), float(numbers.to_numpy().std())


def _values(label: Label, rows: pl.DataFrame) -> tuple[str, ...]:
    return label.in_order(rows[label.name].cast(pl.String).unique())
