"""A chambers model's grader, over curves and candidate spots that are measured once.

Half the candidates count bubbles and half use EchoCP's intensity thresholds, since neither reads the other's settings.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from cineloop.analysis.candidates import held_out_choices
from cineloop.analysis.measurement import FIRST_CONTRAST
from cineloop.analysis.shunt import Grader, Method, grade_study
from cineloop.analysis.spots import LEAST_DEPTH, LEAST_HEIGHT
from cineloop.analysis.trials import Range, Space, in_words
from cineloop.cluster.study import importances, spread
from cineloop.errors import InputError
from cineloop.labels import Split, Structure
from cineloop.report import sweep as figures
from cineloop.tasks.chambers.grades import measure_graded
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.shunt_scores import GradedStudy, given_grades, score_given
from cineloop.tasks.loading import load_model
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.search.scorers import LV_THRESHOLDS, Candidate, bubble_hits, with_candidate
from cineloop.tasks.search.thresholds import Scored, plan_for_model, require_patients, score_candidates, tuned_on
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import planned
from cineloop.tracking.run import Run

MOST_PROCESSES = 8
START = {"ra_threshold": Range(FIRST_CONTRAST, 0.4)}
SPACES: dict[Method, dict[str, Range]] = {
    "counter": {
        **START,
        "spot_height": Range(LEAST_HEIGHT, 0.2, log=True),
        "spot_novelty": Range(1.0, 3.0),
        "wall_margin": Range(LEAST_DEPTH, 0.08),
        "least_presence": Range(0.05, 1.0, log=True),
        "cloud_threshold": Range(0.1, 0.4, log=True),
    },
    "intensity": START | dict.fromkeys(LV_THRESHOLDS, Range(0.0, 256.0)),
}
SPACE: Space = {"method": tuple(SPACES), **SPACES["counter"], **SPACES["intensity"]}


def plan(request: Request, selection: Selection) -> Request:
    request, model = plan_for_model(request, "chambers")
    selection = request.selection()
    if not model.can_grade:
        raise InputError(f"{request.model} cannot grade: it needs the LV, and a name for every structure it outlines.")
    if planned(request.trials) < len(SPACES):
        raise InputError(
            f"--trials must be at least {len(SPACES)}: one for the counter and one for the intensity method."
        )
    require_patients(_graded(selection), "a graded video outside the test split", selection)
    if selection.masks(Split.VAL).is_empty():  # the new version is scored there
        selection.labelled(selection.videos(Split.VAL), "grade", [Split.VAL])
    return request


def run(request: Request, selection: Selection, run: Run) -> Outcome:
    model, videos = load_model(planned(request.model), "chambers"), _graded(selection)
    assert isinstance(model, ChambersModel)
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


def candidates_for(studies: Sequence[GradedStudy], count: int) -> list[Candidate]:
    """LV thresholds rise, and are spread as the videos' own peaks are, which takes no label."""
    frames = [grade_study(study.measurement, Grader(method="intensity")).busiest_frame for study in studies]
    peaks = [s.measurement.intensity[Structure.LV][f] for s, f in zip(studies, frames, strict=True) if f is not None]
    levels = np.clip([min(peaks, default=0) - 1, *sorted(peaks), max(peaks, default=255) + 1], 0, 256)
    candidates = [{"method": "counter"} | each for each in spread(SPACES["counter"], count - count // 2)]
    for each in spread(SPACES["intensity"], count // 2):
        thresholds = np.quantile(levels, sorted(each[name] / 256 for name in LV_THRESHOLDS)).tolist()
        candidates.append({"method": "intensity"} | each | dict(zip(LV_THRESHOLDS, thresholds, strict=True)))
    return candidates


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
