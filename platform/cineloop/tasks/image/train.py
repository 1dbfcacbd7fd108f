"""Training a view model, with or without the unlabelled pool."""

from functools import partial

import polars as pl
import torch

from cineloop.batches.worker import Worker
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.methods.method import Method
from cineloop.methods.supervised import LabelScheme, Supervised
from cineloop.networks.classifier import Classifier
from cineloop.tasks.image.budget import view_budget
from cineloop.tasks.image.labels import allowed_classes, classes_of, labels_in
from cineloop.tasks.image.model import ImageModel, ImageSpec
from cineloop.tasks.image.settings import FixMatchSettings, ImageSettings
from cineloop.tasks.model import Seen
from cineloop.tasks.seen import traces
from cineloop.tasks.selection import Selection, first_studies
from cineloop.tasks.settings import planned
from cineloop.tasks.start import Start, inherit, load_start, plan_start
from cineloop.tasks.stills import AUGMENTATIONS, check_batch, load_labelled, with_pseudo_labels
from cineloop.tasks.trainer import Trainer


def plan(settings: ImageSettings, selection: Selection, gpu: bool) -> ImageSettings:
    labelled = _labelled(selection, Split.TRAIN)
    kept = labels_in(first_studies(labelled, "view", settings.labeled_studies, settings.seed)["view"])
    if len(kept) < 2:
        raise InputError(
            f"Every labelled training image of {selection.dataset.location} is {kept[0]}, and a model needs at least "
            f"two views to tell apart. {'Raise --labeled-studies' if settings.labeled_studies else 'Label more views'}."
        )
    _labelled(selection, Split.VAL)
    # From the whole dataset, so that runs with different --labeled-studies differ in nothing else.
    budget = view_budget(len(selection.stills(Split.TRAIN)), gpu)
    if isinstance(settings, FixMatchSettings):
        settings = settings.filled(batch_size=budget.labelled, unlabeled_batch_size=budget.unlabelled)
    settings = settings.filled(
        network=budget.network, steps=budget.steps, batch_size=budget.labelled + budget.unlabelled
    )
    return plan_start(settings, selection)


def train(settings: ImageSettings, selection: Selection, trainer: Trainer, stage: str = "") -> ImageModel:
    labelled = _labelled(selection, Split.TRAIN)
    start = load_start(settings)
    spec = ImageSpec(classes=classes_of(labels_in(labelled["view"])), network=start.shape)
    model = ImageModel(spec)
    work = partial(build, settings, selection, spec, start)
    model.network.load_state_dict(trainer.fit(work, settings.schedule(), stage))
    if isinstance(settings, FixMatchSettings):
        trained = selection.stills(Split.TRAIN)
    else:
        trained = first_studies(labelled, "view", settings.labeled_studies, settings.seed)
    model.seen = Seen(traces(selection, trained), traces(selection, _labelled(selection, Split.VAL)))
    inherit(model, start.seen, start.synthetic)
    return model


def build(settings: ImageSettings, selection: Selection, spec: ImageSpec, start: Start, worker: Worker) -> Method:
    train = first_studies(_labelled(selection, Split.TRAIN), "view", settings.labeled_studies, settings.seed)
    validation = _labelled(selection, Split.VAL)
    labels = labels_in([*train["view"].unique(), *validation["view"].unique()])
    check_batch(planned(settings.batch_size), "--batch-size", worker)
    supervised = Supervised(
        start.given_to(Classifier(spec.network, len(spec.classes))),
        worker,
        train=load_labelled(selection.dataset, train, "view", labels, worker),
        validation=load_labelled(selection.dataset, validation[worker.shard(len(validation))], "view", labels, worker),
        scheme=LabelScheme(
            allowed=torch.tensor(allowed_classes(labels, spec.classes), device=worker.device),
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


def _labelled(selection: Selection, split: Split) -> pl.DataFrame:
    return selection.labelled(selection.stills(split), "view", [split])
