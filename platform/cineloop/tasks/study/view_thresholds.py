"""τ1 and τ2 of a stenosis model, over one pass of its networks through the validation studies."""

from functools import partial

import numpy as np

from cineloop.analysis.candidates import held_out_choices, spread
from cineloop.analysis.metrics import classification_scores
from cineloop.analysis.trials import in_words
from cineloop.cluster.study import importances
from cineloop.errors import InputError
from cineloop.labels import DIAGNOSIS, Split
from cineloop.report import sweep as figures
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.search.thresholds import Scored, ThresholdSearch, require_patients, score_candidates, tuned_on
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import planned
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.studies import Diagnosed
from cineloop.tasks.study.thresholds import calibrate_studies, hit_scores, space_for, threshold_hits
from cineloop.tracking.run import Run


def _check(model: StudyModel, request: Request, selection: Selection) -> None:
    if model.spec.decision.pooling == "simple":
        raise InputError(
            f"{request.model} averages all images, so it has no thresholds. Train it with another --pooling."
        )
    require_patients(Diagnosed.of(selection, [Split.VAL]).studies, "a validation diagnosis", selection)


def _search(model: StudyModel, request: Request, selection: Selection, run: Run) -> Outcome:
    validation = Diagnosed.of(selection, [Split.VAL])
    evidence, truth, before = validation.evidence(model), validation.truth, model.spec.decision
    hits = partial(threshold_hits, evidence, truth, before)
    space = space_for(len(evidence.valve_views))
    study = request.study(run, space)
    candidates = spread(space, planned(request.trials))
    seconds = score_candidates(study, run, candidates, hits, partial(hit_scores, truth=truth))

    scored, patient = Scored(study.trials()), validation.studies["patient"].to_numpy()

    def choose(studies: np.ndarray) -> int:
        return scored.landscape.middle(hit_scores(scored.hits[:, studies], truth[studies]))

    winner = scored.trials[choose(np.ones(len(truth), bool))]
    held_out = scored.hits[held_out_choices(choose, patient, request.seed), np.arange(len(truth))]
    nested = classification_scores(patient, truth, held_out, DIAGNOSIS.classes).estimates()["balanced_accuracy"]
    decision = before.model_copy(update=winner.params)
    if model.origin.settings.get("calibration") != "none":
        decision = calibrate_studies(evidence, truth, decision)
    earlier = before.model_dump(include=set(space))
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
            "importance": figures.importance_figure(importances(scored.trials, space)),
        },
        metrics={"balanced_accuracy": nested},
        model=tuned_on(model.with_decision(decision), validation.stills, selection),
    )


VIEW_THRESHOLDS = ThresholdSearch("stenosis", _check, _search)
