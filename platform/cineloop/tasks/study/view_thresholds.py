"""τ1 and τ2 of a stenosis model, over one pass of its networks through the validation studies."""

from functools import partial

import numpy as np

from cineloop.analysis.candidates import held_out_choices
from cineloop.analysis.metrics import classification_scores
from cineloop.analysis.trials import Range, in_words
from cineloop.cluster.study import importances, spread
from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, Split
from cineloop.report import sweep as figures
from cineloop.tasks.loading import load_model
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.search.scorers import view_hits
from cineloop.tasks.search.thresholds import Scored, plan_for_model, require_patients, score_candidates, tuned_on
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import planned
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.studies import Diagnosed
from cineloop.tasks.study.thresholds import GRIDS, calibrate_studies, hit_scores
from cineloop.tracking.run import Run

SPACE = {"tau1": Range(float(GRIDS["wide"][0].min()), 0.99), "tau2": Range(0.0, float(GRIDS["wide"][1].max()))}


def plan(request: Request, selection: Selection) -> Request:
    request, model = plan_for_model(request, "stenosis")
    if model.spec.decision.pooling == "simple":
        raise InputError(
            f"{request.model} averages all images, so it has no thresholds. Train it with another --pooling."
        )
    require_patients(Diagnosed.of(request.selection(), [Split.VAL]).studies, "a validation diagnosis", selection)
    return request


def run(request: Request, selection: Selection, run: Run) -> Outcome:
    model, validation = load_model(planned(request.model), "stenosis"), Diagnosed.of(selection, [Split.VAL])
    assert isinstance(model, StudyModel)
    evidence, truth, before = validation.evidence(model), validation.truth, model.spec.decision
    hits = partial(view_hits, evidence, truth, before)
    study = request.study(run, SPACE)
    candidates = spread(SPACE, planned(request.trials))
    seconds = score_candidates(study, run, candidates, hits, partial(hit_scores, truth=truth), most=1)

    scored, patient = Scored(study.trials()), validation.studies["patient"].to_numpy()

    def choose(studies: np.ndarray) -> int:
        return scored.landscape.middle(hit_scores(scored.hits[:, studies], truth[studies]))

    winner = scored.trials[choose(np.ones(len(truth), bool))]
    held_out = scored.hits[held_out_choices(choose, patient, request.seed), np.arange(len(truth))]
    nested = classification_scores(patient, truth, held_out, DIAGNOSIS.classes).estimates()["balanced_accuracy"]
    decision = before.model_copy(update=winner.params)
    if model.origin.settings.get("calibration") != "none":
        decision = calibrate_studies(evidence, truth, decision)
    earlier = before.model_dump(include=set(SPACE))
    findings = [
        f"Chose {in_words(winner.params)}, the middle of the best plateau on {len(truth):,} validation studies.",
        f"Balanced accuracy, each patient graded with thresholds that the others chose: {nested}.",
        f"On the studies that chose them they score {winner.score:.3f}, which is too high to report. The model's "
        f"earlier thresholds ({in_words(earlier)}) score {hit_scores(hits([earlier]), truth)[0]:.3f} there.",
    ]
    if model.origin.dataset_fingerprint == request.fingerprint:
        findings.append("These studies also chose the network's checkpoint, so a final figure needs the test split.")
    return Outcome(
        study,
        seconds,
        winner.params,
        findings,
        {
            "map": figures.map_figure(scored.trials, winner, earlier),
            "history": figures.history_figure(scored.trials, "Balanced accuracy"),
            "importance": figures.importance_figure(importances(scored.trials, SPACE)),
        },
        metrics={"balanced_accuracy": nested},
        model=tuned_on(model.with_decision(decision), validation.stills, selection),
    )
