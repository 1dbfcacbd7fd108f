"""The one search for a model's thresholds: candidates are scored in batches, over one pass of its networks.

No label has a say in which candidates are tried, and the journal keeps which studies each one graded rightly. So
cross-validation can repeat the whole choice without a patient, exactly and at no further cost.
"""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, create_model

from cineloop.analysis.candidates import Landscape
from cineloop.analysis.trials import Trial
from cineloop.cluster.study import Study
from cineloop.console import progress
from cineloop.errors import InputError
from cineloop.parallel import map_in_processes
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, scheme_in
from cineloop.tasks.loading import load_model, pinned
from cineloop.tasks.model import Model, Seen
from cineloop.tasks.search.request import Outcome, Request
from cineloop.tasks.seen import traces
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, planned
from cineloop.tasks.start import refuse_seen_validation
from cineloop.tracking.registry import URI
from cineloop.tracking.run import Run, patiently

CANDIDATES, BATCH = 2048, 256
SETTINGS = {"seed", *SchemeFlags.model_fields}

Candidate = dict[str, Any]
Hits = Callable[[Sequence[Candidate]], np.ndarray]  # (candidates, studies) bool
Score = Callable[[np.ndarray], np.ndarray]  # from those, (candidates,)


@dataclass(frozen=True)
class ThresholdSearch:
    kind: str
    check: Callable[[Any, Request, Selection], None]  # refuses a model, or data, that it cannot tune
    search: Callable[[Any, Request, Selection, Run], Outcome]

    def flags(self, recipe: str | None) -> BaseModel:
        fields: dict[str, Any] = {n: (f.annotation, f) for n, f in Settings.model_fields.items() if n in SETTINGS}
        return create_model("ThresholdSettings", **fields)()

    def plan(self, request: Request, selection: Selection) -> Request:
        """By default the newest model of its kind, on the split that it was trained with, and under its own name."""
        request.takes_only("model", "name")
        if unused := set(request.settings) - SETTINGS:
            flag = min(unused).replace("_", "-")
            raise InputError(f"{request.sweep} trains nothing, so it has no --{flag}. Leave it out.")
        uri = pinned(request.model or f"models:/{self.kind}/latest")
        model, registered = load_model(uri, self.kind), URI.fullmatch(uri)
        scheme = scheme_in(model.origin.settings)
        own = dict(SchemeFlags.of(scheme)) if scheme in selection.dataset.schemes else {}
        request = request.changed(model=uri, trials=request.trials or CANDIDATES, settings=own | request.settings)
        refuse_seen_validation(model.seen, uri, request.selection())
        self.check(model, request, request.selection())
        return request.registering(registered["name"] if registered else self.kind, self.kind)

    def run(self, request: Request, selection: Selection, run: Run) -> Outcome:
        return self.search(load_model(planned(request.model), self.kind), request, selection, run)


def require_patients(rows: pl.DataFrame, what: str, selection: Selection) -> None:
    if (count := rows["patient"].n_unique()) < 2:
        raise InputError(
            f"{selection.dataset.location} has {count} patient(s) with {what}, and thresholds need two: one to "
            "choose them and one to score them. Label more."
        )


def tuned_on(model: Model, rows: pl.DataFrame, selection: Selection) -> Model:
    """A copy that knows which images chose its thresholds."""
    model = copy.deepcopy(model)
    model.seen |= Seen(tuned=traces(selection, rows))
    synthetic = model.origin.synthetic or selection.dataset.synthetic
    model.origin = model.origin.model_copy(update={"synthetic": synthetic})
    return model


def score_candidates(
    study: Study, parent: Run, candidates: Sequence[Candidate], hits: Hits, score: Score, processes: int = 1
) -> float:
    """Those that the study lacks, with a child run for each batch. Returns the seconds taken."""
    started, recorded = time.perf_counter(), {trial.notes["candidate"] for trial in study.trials()}
    left = [place for place in range(len(candidates)) if place not in recorded]
    places = [left[start : start + BATCH] for start in range(0, len(left), BATCH)]
    results = map_in_processes(hits, [[candidates[place] for place in batch] for batch in places], processes)
    with progress("Scoring candidates", len(candidates)) as show:
        for batch, right in zip(places, results, strict=True):
            digits = [row.tobytes().decode() for row in right.astype(np.uint8) + ord("0")]
            trials = [
                Trial(0, candidates[place], score=value, notes={"candidate": place, "right": row})
                for place, value, row in zip(batch, score(right).tolist(), digits, strict=True)
            ]
            study.add(trials)
            best = max(trials, key=lambda trial: planned(trial.score))
            run = patiently(partial(Run.start, f"candidates {batch[0]} to {batch[-1]}", best.params, {}, parent.id))
            run.log_metrics({"score": planned(best.score)})
            patiently(partial(run.end, "FINISHED"))
            show(batch[-1] + 1)
    return time.perf_counter() - started


class Scored:
    """Candidates that have the same settings, in the order that they were proposed."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = sorted((t for t in trials if t.state == "complete"), key=lambda t: t.notes["candidate"])
        self.hits = np.array([np.frombuffer(t.notes["right"].encode(), np.uint8) == ord("1") for t in self.trials])
        numbers = [name for name, value in self.trials[0].params.items() if isinstance(value, float)]
        self.landscape = Landscape(np.array([[trial.params[name] for name in numbers] for trial in self.trials]))
