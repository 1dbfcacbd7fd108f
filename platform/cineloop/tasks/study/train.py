"""Training a stenosis model: a view model unless one is given, the diagnosis network, and then the decision."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cineloop.analysis.calibration import fit_scaling
from cineloop.analysis.class_scores import allowed_classes
from cineloop.console import say
from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, Split
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.tasks.image import settings as view_recipes
from cineloop.tasks.image import train as view_task
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.loading import load_model, pinned
from cineloop.tasks.seen import record_seen
from cineloop.tasks.selection import Selection
from cineloop.tasks.start import inherit, load_start, plan_start, refuse_seen_validation, with_own_method
from cineloop.tasks.stills import FRAMES_AN_ANSWER, stored_means
from cineloop.tasks.study.baselines import Baselines
from cineloop.tasks.study.budget import diagnosis_budget
from cineloop.tasks.study.build import build, labelled_stills
from cineloop.tasks.study.finding import train as finding
from cineloop.tasks.study.model import StudyModel, StudySpec, valve_views
from cineloop.tasks.study.pooling import Decision, Evidence, Pooling
from cineloop.tasks.study.settings import DiagnosisSettings
from cineloop.tasks.study.studies import Diagnosed, FewerLabels
from cineloop.tasks.study.thresholds import best_decision, calibrate_studies, search_grid
from cineloop.tasks.trainer import Trainer


def plan(settings: DiagnosisSettings, selection: Selection, gpu: bool) -> DiagnosisSettings:
    if not _grades_stenosis(settings, selection):
        return finding.plan(settings, selection, gpu)
    # Strong augmentation changes the valve's brightness and size, which are the signs of stenosis.
    settings = settings.filled(method="attention", optimizer="adamw", augmentation="shift")
    if settings.members:
        raise InputError("--members needs --method pairs.")
    if settings.pooling == "attention" and settings.method != "attention":
        raise InputError("--pooling attention needs --method attention, which trains it.")
    # From the whole dataset, so that runs with different --labeled-studies differ in nothing else.
    budget = diagnosis_budget(len(Diagnosed.of(selection, [Split.TRAIN]).stills), gpu)
    selection = _fewer_labels(settings, selection)
    if len(found := Diagnosed.of(selection, [Split.TRAIN]).stills["diagnosis"].unique()) < 2:
        raise InputError(
            f"Every diagnosed training study of {selection.dataset.location} is {found[0]}, and a model needs at least "
            f"two grades to tell apart. {'Raise --labeled-studies' if settings.labeled_studies else 'Label more'}."
        )
    Diagnosed.of(selection, [Split.VAL])
    settings = _plan_views(settings, selection, gpu)
    if settings.method == "attention":
        settings = settings.filled(batch_size=budget.images, studies_per_step=budget.studies, bag_size=budget.bag_size)
    elif settings.method == "fixmatch":
        settings = settings.filled(batch_size=budget.images, unlabeled_batch_size=budget.studies * budget.bag_size)
    whole_batch = budget.images + budget.studies * budget.bag_size
    return plan_start(settings.filled(network=budget.network, steps=budget.steps, batch_size=whole_batch), selection)


def train(settings: DiagnosisSettings, selection: Selection, trainer: Trainer) -> StudyModel:
    selection = _fewer_labels(settings, selection)
    if settings.view_model:
        view_model = _load_view_model(settings.view_model)
    else:
        view_settings = view_task.plan(_view_settings(settings), selection, trainer.placement.gpus > 0)
        view_model = view_task.train(view_settings, selection, trainer, stage="view")
        view_model.ready()
    start, stills = load_start(settings), labelled_stills(selection, Split.TRAIN)
    training, validation = Diagnosed.of(selection, [Split.TRAIN]), Diagnosed.of(selection, [Split.VAL])
    spec = StudySpec(
        view=view_model.spec,
        network=start.shape,
        head_views=selection.label("view").classes_of(stills["view"].drop_nulls()) or view_model.spec.classes,
        baselines=Baselines.fit(np.bincount(training.study), training.truth),
        decision=Decision() if settings.calibration == "none" else calibrate_views(view_model, selection),
        frames=FRAMES_AN_ANSWER,
    )
    work = partial(build, settings, selection, spec, start, view_model.network.cpu())
    model = StudyModel(spec)
    model.network.load_state_dict(trainer.fit(with_own_method(work, settings), settings.schedule()))
    model.view_network.load_state_dict(view_model.network.state_dict())

    pool = selection.stills(Split.TRAIN) if settings.method == "fixmatch" else stills
    record_seen(model, selection, labelled=[training.stills], pool=pool, tuned=labelled_stills(selection, Split.VAL))
    inherit(model, view_model.seen, view_model.origin.synthetic)
    inherit(model, start.seen, start.synthetic)
    model.ready()
    decision = decide(settings, validation.evidence(model), validation.truth, spec.decision)
    say(f"Chosen on {len(validation.studies):,} validation studies: {decision.in_words()}.")
    return model.with_decision(decision)


def calibrate_views(view_model: ImageModel, selection: Selection) -> Decision:
    """On the validation split's view labels, if it has any."""
    stills, views = selection.stills(Split.VAL).drop_nulls("view"), view_model.spec.classes
    if stills.is_empty():
        return Decision()
    logits = stored_means(view_model.logits, selection.dataset, stills, FRAMES_AN_ANSWER)
    # Whichever views the model knows, a label that is not PLAX or PSAX rules those two out.
    allowed, valve = allowed_classes(selection.label("view"), stills["view"].to_list(), views), valve_views(views)
    allowed[~allowed.any(1) & ~valve_views(stills["view"].to_list())] = ~valve
    temperature, shift = fit_scaling(logits, allowed, valve)
    return Decision(view_temperature=temperature, view_shift=shift)


def decide(settings: DiagnosisSettings, evidence: Evidence, truth: np.ndarray, calibrated_views: Decision) -> Decision:
    """Search the thresholds under each pooling, calibrate the studies, and keep the best."""
    trained: list[Pooling] = ["weighted", "attention"] if settings.method == "attention" else ["weighted"]
    decisions = []
    for pooling in [settings.pooling] if settings.pooling else trained:
        grid = "none" if pooling == "simple" else settings.threshold_grid
        decision = search_grid(evidence, truth, calibrated_views.model_copy(update={"pooling": pooling}), grid)
        decisions.append(decision if settings.calibration == "none" else calibrate_studies(evidence, truth, decision))
    return best_decision(evidence, truth, decisions)


def _grades_stenosis(settings: DiagnosisSettings, selection: Selection) -> bool:
    """A lab's own `diagnosis` is like any other label, and so is stenosis where nothing tells the views."""
    knows_views = settings.view_model or selection.stills(Split.TRAIN)["view"].count()
    return selection.label("diagnosis").classes == DIAGNOSIS.classes and bool(settings.method or knows_views)


def _plan_views(settings: DiagnosisSettings, selection: Selection, gpu: bool) -> DiagnosisSettings:
    if settings.view_model:
        name = pinned(settings.view_model)
        view_model = _load_view_model(name)
        _check_views(view_model.spec.classes, f"{name} knows")
        refuse_seen_validation(view_model.seen, name, selection)
        return settings.changed({"view_model": name})
    views = selection.label("view").classes_of(selection.stills(Split.TRAIN)["view"].drop_nulls().unique())
    _check_views(views, f"The training labels of {selection.dataset.location} have")
    settings = settings.filled(view_network=settings.network, view_steps=settings.steps)
    chosen = view_task.plan(_view_settings(settings), selection, gpu)
    return settings.filled(view_network=chosen.network, view_steps=chosen.steps)


def _view_settings(settings: DiagnosisSettings) -> view_recipes.ImageSettings:
    shared = settings.model_dump(include={"seed", *SchemeFlags.model_fields})
    shared |= {"network": settings.view_network, "steps": settings.view_steps}
    recipe = view_recipes.RECIPES[settings.view_recipe]
    return recipe.changed({name: value for name, value in shared.items() if value is not None})


def _load_view_model(name: str) -> ImageModel:
    model = load_model(name, "view")
    assert isinstance(model, ImageModel)
    return model


def _check_views(views: Sequence[str], whose: str) -> None:
    if len(set(valve_views(views))) < 2:
        raise InputError(
            f"{whose} {', '.join(views) or 'no views'}, but grading stenosis means telling PLAX or PSAX from other "
            "views. Label some of each, give a --view-model that knows them, or do without: --method pairs."
        )


def _fewer_labels(settings: DiagnosisSettings, selection: Selection) -> Selection:
    return FewerLabels(selection.dataset, selection.scheme, settings.labeled_studies, settings.seed)
