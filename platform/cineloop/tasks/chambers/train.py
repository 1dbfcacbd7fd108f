"""Training a network to outline the chambers, then fitting its grader."""

from functools import partial

import polars as pl

from cineloop.batches.worker import Worker
from cineloop.labels import Split
from cineloop.methods.method import Method
from cineloop.tasks.chambers import augment
from cineloop.tasks.chambers.frames import annotated_frames, load_masked_frames, load_other_frames, other_frames
from cineloop.tasks.chambers.grades import measure_graded
from cineloop.tasks.chambers.model import ChambersModel, ChambersSpec
from cineloop.tasks.chambers.segmentation import Consistency, Segmentation
from cineloop.tasks.chambers.settings import ON_A_CPU, ON_A_GPU, ChambersSettings
from cineloop.tasks.chambers.shunt_fit import fit_grader
from cineloop.tasks.chambers.unet import UNETS
from cineloop.tasks.seen import record_seen
from cineloop.tasks.selection import Selection, first_studies
from cineloop.tasks.settings import planned
from cineloop.tasks.start import Start, inherit, load_start, plan_start, with_own_method
from cineloop.tasks.stills import check_batch
from cineloop.tasks.trainer import Trainer

OWN_INPUT_SIZE = 128  # which a user's U-Net can halve five times
AUGMENTATIONS = {"strong": augment.strong, "noise": augment.noise}


def plan(settings: ChambersSettings, selection: Selection, gpu: bool) -> ChambersSettings:
    annotated = _annotated(settings, selection)
    annotated_frames(selection, [Split.VAL])
    budget, others = ON_A_GPU if gpu else ON_A_CPU, len(other_frames(selection, annotated))
    if not others:
        settings = settings.changed({"unlabeled_batch_size": 0})
    # Other frames get none, a quarter or half of a batch, by their share of the data.
    share = min(0.5, others / (others + len(annotated)))
    settings = settings.filled(unlabeled_batch_size=int(4 * share) * budget.frames // 4)
    labelled = max(budget.frames // 2, budget.frames - planned(settings.unlabeled_batch_size))
    return plan_start(settings.filled(network=budget.network, steps=budget.steps, batch_size=labelled), selection)


def train(settings: ChambersSettings, selection: Selection, trainer: Trainer) -> ChambersModel:
    dataset, annotated = selection.dataset, _annotated(settings, selection)
    start = load_start(settings, UNETS, OWN_INPUT_SIZE)
    spec = ChambersSpec(classes=dataset.mask_classes, network=start.shape, steady=settings.steady)
    model = ChambersModel(spec)
    work = with_own_method(partial(build, settings, selection, spec, start), settings)
    model.network.load_state_dict(trainer.fit(work, settings.schedule()))
    refit(model.ready(), settings, selection)
    graded = _graded(model, settings, selection)
    pool = selection.stills(Split.TRAIN) if settings.unlabeled_batch_size else None
    record_seen(model, selection, labelled=[annotated, graded], pool=pool, tuned=selection.masks(Split.VAL))
    inherit(model, start.seen, start.synthetic)
    return model


def refit(model: ChambersModel, settings: ChambersSettings, selection: Selection) -> ChambersModel:
    """What follows training: the grader."""
    studies = measure_graded(model, selection.dataset, _graded(model, settings, selection))
    grader = fit_grader(studies, real=not selection.dataset.synthetic, method=settings.grader)
    model.spec = model.spec.model_copy(update={"grader": grader})
    return model


def build(settings: ChambersSettings, selection: Selection, spec: ChambersSpec, start: Start, worker: Worker) -> Method:
    dataset, annotated, validation = selection.dataset, _annotated(settings, selection), selection.masks(Split.VAL)
    check_batch(planned(settings.batch_size), "--batch-size", worker)
    model = ChambersModel(spec)
    supervised = Segmentation(
        start.given_to(model.network, model.outputs_named),
        worker,
        train=load_masked_frames(dataset, annotated, spec.network, worker),
        validation=load_masked_frames(dataset, validation[worker.shard(len(validation))], spec.network, worker),
        classes=spec.classes,
        batch_size=planned(settings.batch_size),
        augment=AUGMENTATIONS[settings.augmentation],
        cross_entropy_weight=settings.cross_entropy_weight,
    )
    if not (batch_size := settings.unlabeled_batch_size):
        return supervised
    check_batch(batch_size, "--unlabeled-batch-size", worker)
    drawn = batch_size * planned(settings.steps)
    pool = load_other_frames(dataset, other_frames(selection, annotated), drawn, spec.network.input_size, worker)
    return Consistency(supervised, pool, batch_size=batch_size, weight=settings.unlabeled_weight)


def _graded(model: ChambersModel, settings: ChambersSettings, selection: Selection) -> pl.DataFrame:
    graded = selection.videos(Split.TRAIN).drop_nulls("grade").filter(pl.lit(model.can_grade))
    if not settings.labeled_studies:
        return graded
    return graded.join(_annotated(settings, selection), on="study", how="semi", maintain_order="left")


def _annotated(settings: ChambersSettings, selection: Selection) -> pl.DataFrame:
    return first_studies(annotated_frames(selection, [Split.TRAIN]), None, settings.labeled_studies, settings.seed)
