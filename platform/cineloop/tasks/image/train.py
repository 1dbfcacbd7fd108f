"""Training a model of files, with or without the unlabelled pool."""

from functools import partial

import polars as pl
import torch

from cineloop.analysis.class_scores import allowed_classes
from cineloop.batches.worker import Worker
from cineloop.errors import InputError, no_such
from cineloop.labels import VIEW, Label, Split
from cineloop.methods.method import Method
from cineloop.methods.supervised import LabelScheme, Supervised
from cineloop.networks.classifier import Classifier
from cineloop.tasks.image.budget import image_budget
from cineloop.tasks.image.model import ImageModel, ImageSpec
from cineloop.tasks.image.settings import FixMatchSettings, ImageSettings
from cineloop.tasks.seen import record_seen
from cineloop.tasks.selection import Selection, first_studies
from cineloop.tasks.settings import planned
from cineloop.tasks.start import Start, inherit, load_start, plan_start, with_own_method
from cineloop.tasks.stills import AUGMENTATIONS, check_batch, load_labelled, with_pseudo_labels
from cineloop.tasks.trainer import Trainer


def plan(settings: ImageSettings, selection: Selection, gpu: bool) -> ImageSettings:
    label = selection.label(settings.label)
    if label.kind == "number":
        raise InputError(f"{label.name} is a number. Learn it with `cineloop train diagnosis --label {label.name}`.")
    if unknown := {*settings.label_shares, *settings.class_weights} - {
        *label.classes,
        *label.super_classes,
        *VIEW.super_classes,
        *VIEW.classes,
    }:
        raise no_such(label.name, min(unknown), label.classes)
    kept = _values(label, _training(settings, selection))
    if len(kept) < 2:
        raise InputError(
            f"Every labelled training image of {selection.dataset.location} is {kept[0]}, and a model needs at least "
            f"two classes to tell apart. {'Raise --labeled-studies' if settings.labeled_studies else 'Label more'}."
        )
    _labelled(settings, selection, Split.VAL)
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
    classes = label.classes_of(_values(label, _labelled(settings, selection, Split.TRAIN)))
    spec = ImageSpec(label=label, classes=classes, network=start.shape)
    model = ImageModel(spec)
    work = with_own_method(partial(build, settings, selection, spec, start), settings)
    model.network.load_state_dict(trainer.fit(work, settings.schedule(), stage))
    record_seen(
        model,
        selection,
        labelled=[_training(settings, selection)],
        pool=selection.stills(Split.TRAIN) if isinstance(settings, FixMatchSettings) else None,
        tuned=_labelled(settings, selection, Split.VAL),
    )
    inherit(model, start.seen, start.synthetic)
    return model


def build(settings: ImageSettings, selection: Selection, spec: ImageSpec, start: Start, worker: Worker) -> Method:
    train, validation = _training(settings, selection), _labelled(settings, selection, Split.VAL)
    labels, name = _values(spec.label, pl.concat([train, validation])), spec.label.name
    check_batch(planned(settings.batch_size), "--batch-size", worker)
    supervised = Supervised(
        start.given_to(Classifier(spec.network, len(spec.classes)), spec.classes),
        worker,
        train=load_labelled(selection.dataset, train, name, labels, worker),
        validation=load_labelled(selection.dataset, validation[worker.shard(len(validation))], name, labels, worker),
        scheme=LabelScheme(
            allowed=torch.tensor(allowed_classes(spec.label, labels, spec.classes), device=worker.device),
            shares=torch.tensor([settings.label_shares.get(label, 1.0) for label in labels]),
            weights=torch.tensor([settings.class_weights.get(label, 1.0) for label in labels], device=worker.device),
        ),
        batch_size=planned(settings.batch_size),
        augment=AUGMENTATIONS[settings.augmentation],
    )
    if not isinstance(settings, FixMatchSettings):
        return supervised
    pool = selection.stills(Split.TRAIN)["image"]
    # A super-class label counts for each of its members, so these shares are upper bounds.
    shares = supervised.scheme.allowed[supervised.train.labels].float().mean(0)
    quotas = settings.quota * shares if settings.quota else None
    return with_pseudo_labels(supervised, settings, selection.dataset, pool, spec.classes, quotas)


def _labelled(settings: ImageSettings, selection: Selection, split: Split) -> pl.DataFrame:
    return selection.labelled(selection.stills(split), settings.label, [split])


def _training(settings: ImageSettings, selection: Selection) -> pl.DataFrame:
    labelled = _labelled(settings, selection, Split.TRAIN)
    return first_studies(labelled, settings.label, settings.labeled_studies, settings.seed)


def _values(label: Label, rows: pl.DataFrame) -> tuple[str, ...]:
    return label.in_order(rows[label.name].cast(pl.String).unique())
