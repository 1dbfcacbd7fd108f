"""Training a model of a study's label, and calibrating it on validation."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cineloop.batches.worker import Worker
from cineloop.console import say
from cineloop.errors import InputError
from cineloop.labels import Split, letters
from cineloop.methods.method import Method
from cineloop.sources.stills import STILL_SIZE
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.loading import load_model, pinned
from cineloop.tasks.seen import record_seen
from cineloop.tasks.selection import Selection, first_studies, respelt
from cineloop.tasks.settings import planned
from cineloop.tasks.start import Start, inherit, load_start, plan_start, refuse_seen_validation, with_own_method
from cineloop.tasks.stills import AUGMENTATIONS, check_batch, pool_bytes, stored_outputs
from cineloop.tasks.study.budget import pairs_budget
from cineloop.tasks.study.finding.method import Pairs, probe
from cineloop.tasks.study.finding.model import Cines, FindingModel, FindingSpec
from cineloop.tasks.study.finding.network import PAIR_SHAPES, PairShape
from cineloop.tasks.study.finding.pairs import GAPS, HERTZ, STARTS
from cineloop.tasks.study.finding.scale import Scale
from cineloop.tasks.study.finding.studies import Studies
from cineloop.tasks.study.settings import DiagnosisSettings
from cineloop.tasks.trainer import Trainer

MUON_RATE = 6e-3
VALIDATION_PAIRS = 4_096  # unless that leaves a study less than a bag


def plan(settings: DiagnosisSettings, selection: Selection, gpu: bool) -> DiagnosisSettings:
    label = selection.label(settings.label)
    _refuse_unused(settings := settings.changed({"label": label.name}).filled(method="pairs"))
    # From the whole dataset, so that runs with different --labeled-studies differ in nothing else.
    files = Studies.of(selection, label, [Split.TRAIN]).files
    pairs = files.group_by("study").agg(pl.when(pl.col("clip_length") > 1).then(len(GAPS) * STARTS).otherwise(1).sum())
    budget = pairs_budget(len(pairs), int(np.median(pairs[:, 1])), gpu)
    training, validation = _training(settings, selection), Studies.of(selection, label, [Split.VAL])
    if len(found := set(training.values)) < 2:
        raise InputError(
            f"The {label.name} of every labelled training study of {selection.dataset.location} is {found.pop()}, so "
            f"there is nothing to learn. {'Raise --labeled-studies' if settings.labeled_studies else 'Label more'}."
        )
    if not Scale.of(label, training.values).truth(validation.values)[1].any():
        raise InputError(
            f"No validation study of {selection.dataset.location} has a {label.name} that a training study has. "
            "Label more studies, or merge rare classes."
        )
    if _cines(training) == "first" and files["frames"].gt(1).any():
        say("This dataset holds only the first frame of each cine. Ingest it again, and the model will see motion.")
    if settings.view_model:
        settings = settings.changed({"view_model": (name := pinned(settings.view_model))})
        refuse_seen_validation(load_model(name, "view").seen, name, selection)
    settings = settings.filled(
        network=budget.network, steps=budget.steps, bag_size=budget.bag_size, pooling="attention"
    )
    studies = max(1, (settings.batch_size or budget.pairs) // planned(settings.bag_size))
    is_ours = isinstance((start := load_start(settings, PAIR_SHAPES)).shape, PairShape)
    members = _members(start)
    if members and settings.members not in (None, members):
        raise InputError(f"{settings.start_from} has {members} members. Leave out --members.")
    settings = settings.filled(
        studies_per_step=studies,
        members=members or (budget.members if is_ours else 1),
        optimizer="muon" if is_ours else "adamw",
    )
    rate_is_open = settings.learning_rate == DiagnosisSettings().learning_rate and not settings.start_from
    if rate_is_open and settings.optimizer == "muon":
        settings = settings.changed({"learning_rate": MUON_RATE})
    return plan_start(settings, selection)


def train(settings: DiagnosisSettings, selection: Selection, trainer: Trainer) -> FindingModel:
    training, start = _training(settings, selection), load_start(settings, PAIR_SHAPES)
    validation = Studies.of(selection, training.label, [Split.VAL])
    viewer = load_model(settings.view_model, "view") if settings.view_model else None
    if isinstance(viewer, ImageModel):
        guessed = stored_outputs(viewer.logits, selection.dataset, training.files["image"]).argmax(1)
        views = pl.col("view").cast(pl.String).fill_null(pl.Series(viewer.classes)[guessed])
        training = replace(training, files=training.files.with_columns(views))
    spec = FindingSpec(
        scale=Scale.of(training.label, training.values),
        network=start.shape,
        members=planned(settings.members),
        views=selection.label("view").classes_of(training.files["view"].drop_nulls().unique()),
        cines=_cines(training),
        rhythms=len(HERTZ) if _cines(training) == "motion" else 0,
        attends=settings.pooling == "attention",
    )
    if _members(start):
        spec = _continued(spec, load_model(planned(settings.start_from)).spec)
    if not start.outputs:  # what it learnt of attention was for another question
        start = replace(start, weights={k: v for k, v in start.weights.items() if k.startswith(("members", "encoder"))})
    model = FindingModel(spec)
    work = with_own_method(partial(build, settings, spec, start, training, validation), settings)
    model.network.load_state_dict(trainer.fit(work, settings.schedule()))
    record_seen(model, selection, labelled=[training.files], pool=None, tuned=validation.files)
    inherit(model, start.seen, start.synthetic)
    if viewer:
        inherit(model, viewer.seen, viewer.origin.synthetic)
    return refit(model.ready(), settings, selection)


def build(
    settings: DiagnosisSettings, spec: FindingSpec, start: Start, training: Studies, validation: Studies, worker: Worker
) -> Method:
    count, bag_size, device = planned(settings.studies_per_step), planned(settings.bag_size), worker.device
    check_batch(count, "--studies-per-step", worker)
    drawn = planned(settings.steps) * count * spec.members * bag_size  # there is no use in holding more
    mine = validation.only(validation.rows["study"][worker.shard(len(validation.rows))])
    return Pairs(
        start.given_to(spec.build(), spec.scale.outputs),
        worker,
        train=training.bags(spec, max(bag_size, drawn // len(training.rows)), device),
        validation=mine.bags(spec, max(bag_size, VALIDATION_PAIRS // len(validation.rows)), device),
        capacity=max(1, int(pool_bytes(worker, settings.pool_gigabytes) / (spec.planes * STILL_SIZE**2))),
        count=count,
        bag_size=bag_size,
        augment=AUGMENTATIONS[settings.augmentation] if settings.augmentation else probe,
        gamma=settings.gamma,
        attends=spec.attends,
    )


def refit(model: FindingModel, settings: DiagnosisSettings, selection: Selection) -> FindingModel:
    """Calibrated on validation: on whole studies, and on one frame of each, since a lone still is less sure."""
    validation = Studies.of(selection, selection.label(settings.label), [Split.VAL])
    whole = [model.pool(readings)[0] for readings in validation.readings(model)]
    stills = selection.dataset.pixels(validation.rows["image"])
    alone = [model.pool([model.read_clip(still[None], [0], None)])[0] for still in stills]
    fit = partial(model.spec.scale.calibrate, values=validation.values, patients=validation.rows["patient"].to_numpy())
    found = {"calibration": fit(np.stack(whole)), "calibration_alone": fit(np.stack(alone))}
    model.spec = model.spec.model_copy(update=found)
    return model


def _training(settings: DiagnosisSettings, selection: Selection) -> Studies:
    studies = Studies.of(selection, label := selection.label(settings.label), [Split.TRAIN])
    stratum = None if label.kind == "number" else label.name
    return studies.only(first_studies(studies.rows, stratum, settings.labeled_studies, settings.seed)["study"])


def _cines(training: Studies) -> Cines:
    files = training.files
    if files["clip_length"].gt(1).any():
        return "motion"
    return "first" if files["frames"].gt(1).any() or len(files) == len(training.rows) else "extremes"


def _members(start: Start) -> int:
    """None, unless it is a model of pairs."""
    return len({name.split(".")[1] for name in start.weights if name.startswith("members.")})


def _continued(spec: FindingSpec, earlier: FindingSpec) -> FindingSpec:
    """With its start's inputs. For the same label, it goes on with the scale and the views that it learnt."""
    spec = spec.model_copy(update={"rhythms": earlier.rhythms})
    if letters(spec.label.name) != letters(earlier.label.name):
        return spec
    scale, known = spec.scale, respelt(earlier.scale.classes, spec.label)
    if spec.label.kind == earlier.label.kind != "class" and {*scale.classes} <= {*known}:  # so that no rank moves
        label = spec.label.model_copy(update={"classes": known})
        scale = earlier.scale.model_copy(update={"label": label, "classes": known, "least": scale.least})
    return spec.model_copy(update={"scale": scale, "views": earlier.views})


def _refuse_unused(settings: DiagnosisSettings) -> None:
    only_stenosis = {
        "method": settings.method != "pairs",
        "pooling": settings.pooling == "weighted",
        "network": settings.network == "published",
        "augmentation": settings.augmentation in ("randaugment", "narrowed"),
    }
    for name in ("view_network", "view_steps", "unlabeled_batch_size"):
        only_stenosis[name] = getattr(settings, name) is not None
    if given := [
        f"--{name.replace('_', '-')} {getattr(settings, name)}" for name, is_so in only_stenosis.items() if is_so
    ]:
        raise InputError(
            f"{', '.join(given)}: that is only for aortic stenosis, from PLAX and PSAX. To learn {settings.label}, use "
            "the recipe `diagnosis` without it."
        )
