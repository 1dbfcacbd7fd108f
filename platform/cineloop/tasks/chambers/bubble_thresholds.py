"""A chambers model's grader, over curves and candidate spots that are measured once."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from cineloop.analysis.candidates import held_out_choices
from cineloop.analysis.shunt import Grader, Method
from cineloop.analysis.trials import in_words
from cineloop.cluster.study import importances
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.report import sweep as figures
from cineloop.tasks.chambers.bubble_candidates import SPACE, SPACES, bubble_hits, candidates_for, with_candidate
from cineloop.tasks.chambers.grades import measure_graded
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.shunt_scores import given_grades, score_given
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.search.thresholds import Scored, ThresholdSearch, require_patients, score_candidates, tuned_on
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import planned
from cineloop.tracking.run import Run

MOST_PROCESSES = 8


def _check(model: ChambersModel, request: Request, selection: Selection) -> None:
    if not model.can_grade:
        raise InputError(f"{request.model} cannot grade: it needs the LV, and a name for every structure it outlines.")
    if planned(request.trials) < len(SPACES):
        raise InputError(
            f"--trials must be at least {len(SPACES)}: one for the counter and one for the intensity method."
        )
    require_patients(_graded(selection), "a graded video outside the test split", selection)
    if selection.masks(Split.VAL).is_empty():  # the new version is scored there
        selection.labelled(selection.videos(Split.VAL), "grade", [Split.VAL])


def _search(model: ChambersModel, request: Request, selection: Selection, run: Run) -> Outcome:
    videos = _graded(selection)
    studies, before = measure_graded(model, selection.dataset, videos), model.spec.grader
    study = request.study(run, SPACE)
    candidates, hits = candidates_for(studies, planned(request.trials)), partial(bubble_hits, studies, before)
    seconds = score_candidates(study, run, candidates, hits, lambda right: right.mean(axis=1), MOST_PROCESSES)

    trials, real = study.trials(), not selection.dataset.synthetic
    scored = {method: Scored([t for t in trials if t.params["method"] == method]) for method in SPACES}
    # As in training: only real grades may change the method, and only if the recipe left it open.
    eligible = list(SPACES) if real and not model.origin.settings.get("grader") else [before.method]
    everyone = np.ones(len(studies), bool)
    grader = _grader(scored, eligible, before, everyone).model_copy(update={"scored_on_real_grades": real})

    def held_out(methods: Sequence[Method]) -> np.ndarray:
        graders = held_out_choices(
            partial(_grader, scored, methods, before), videos["patient"].to_numpy(), request.seed
        )
        return np.concatenate([given_grades([each], g) for each, g in zip(studies, graders, strict=True)])

    nested = score_given(studies, held_out(eligible)).scores.estimates()
    by_method = {method: score_given(studies, held_out([method])).scores.estimates() for method in SPACES}
    best = grader.model_dump(mode="json", exclude={"scored_on_real_grades"})
    own, earlier = (np.mean(given_grades(studies, g) == videos["grade"].to_numpy()) for g in (grader, before))
    findings = [
        f"Chose {in_words(best)}, on {len(studies):,} training and validation videos.",
        f"Grade accuracy, each patient graded with settings that the others chose: {nested['grade_accuracy']}. "
        f"Always guessing the commonest grade: {nested['commonest_grade_accuracy']}.",
        *(f"The {method} method alone, likewise: {each['grade_accuracy']}." for method, each in by_method.items()),
        f"On the videos that chose them the settings score {own:.3f}, which is too high to report. The model's earlier "
        f"ones score {earlier:.3f} there.",
    ]
    if model.origin.dataset_fingerprint == request.fingerprint:
        findings.append("The network learned its outlines on these patients, so a final figure needs the test split.")
    tuned = tuned_on(model, videos, selection)
    tuned.spec = model.spec.model_copy(update={"grader": grader})
    return Outcome(study, seconds, best, findings, _figures(scored), metrics=nested, model=tuned)


def _graded(selection: Selection) -> pl.DataFrame:
    return selection.videos(Split.TRAIN, Split.VAL).drop_nulls("grade")


def _grader(scored: dict[Method, Scored], eligible: Sequence[Method], grader: Grader, studies: np.ndarray) -> Grader:
    """Both methods' best settings on these studies. The better method, or the first, has its own RA threshold."""
    scores = {method: each.hits[:, studies].mean(axis=1) for method, each in scored.items()}
    chosen = {method: each.landscape.middle(scores[method]) for method, each in scored.items()}
    winner = max(eligible, key=lambda method: scores[method][chosen[method]])
    for method in sorted(scored, key=winner.__eq__):
        grader = with_candidate(grader, scored[method].trials[chosen[method]].params)
    return grader


def _figures(scored: dict[Method, Scored]) -> dict[str, Figure]:
    drawn: dict[str, Figure] = {}
    for method, each in scored.items():
        chosen = each.trials[each.landscape.middle(each.hits.mean(axis=1))]
        label = f"Grade accuracy, {method}"
        drawn |= {
            f"{method}_history": figures.history_figure(each.trials, label),
            f"{method}_importance": figures.importance_figure(importances(each.trials, SPACES[method])),
            f"{method}_settings": figures.slices_figure(each.trials, SPACES[method], chosen, label),
        }
    return drawn


BUBBLE_THRESHOLDS = ThresholdSearch("chambers", _check, _search)
