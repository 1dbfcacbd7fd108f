"""What the threshold searches share: candidates scored in batches. A long search on a cluster is Tune's.

No label has a say in which candidates are tried, and the journal keeps which studies each one graded rightly. So
cross-validation can repeat the whole choice without a patient, exactly and at no further cost.
"""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cineloop.analysis.candidates import Landscape
from cineloop.analysis.trials import Trial
from cineloop.cluster import cluster_is_configured
from cineloop.cluster.mapping import map_here_at_first
from cineloop.cluster.study import Study
from cineloop.console import ShowProgress, progress, say
from cineloop.cores import map_on_cores
from cineloop.errors import CineloopError, InputError
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags, scheme_in
from cineloop.tasks.loading import load_model, pinned
from cineloop.tasks.model import Model, Seen
from cineloop.tasks.search.request import Request
from cineloop.tasks.search.scorers import Candidate, score_batch
from cineloop.tasks.seen import traces
from cineloop.tasks.selection import Selection
from cineloop.tasks.start import refuse_seen_validation
from cineloop.tracking.registry import URI
from cineloop.tracking.run import Run, patiently

CANDIDATES, BATCH = 2048, 256
SECONDS_TO_START_TUNE = 10
SETTINGS = {"seed", *SchemeFlags.model_fields}

Hits = Callable[[Sequence[Candidate]], np.ndarray]  # (candidates, studies) bool
Score = Callable[[np.ndarray], np.ndarray]  # from those, (candidates,)
Batch = dict[int, Candidate]  # by place among all the candidates


def plan_for_model(request: Request, kind: str) -> tuple[Request, Model]:
    """By default the newest model of its kind, on the split that it was trained with, and under its own name."""
    request.takes_only("model", "name")
    if unused := set(request.settings) - SETTINGS:
        raise InputError(
            f"{request.sweep} trains nothing, so it has no --{min(unused).replace('_', '-')}. Leave it out."
        )
    uri = pinned(request.model or f"models:/{kind}/latest")
    model, registered = load_model(uri, kind), URI.fullmatch(uri)
    scheme = scheme_in(model.origin.settings)
    own = dict(SchemeFlags.of(scheme)) if scheme in request.selection().dataset.schemes else {}
    request = request.changed(
        model=uri,
        name=request.name or (registered["name"] if registered else kind),
        trials=request.trials or CANDIDATES,
        settings=own | request.settings,
    )
    refuse_seen_validation(model.seen, uri, request.selection())
    return request, model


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
    study: Study, parent: Run, candidates: Sequence[Candidate], hits: Hits, score: Score, most: int
) -> float:
    """Those that the study lacks, in up to `most` processes. Returns the seconds taken."""
    started = time.perf_counter()
    with progress("Scoring candidates", len(candidates)) as show:
        batches, work = Batches(study, parent, candidates, score, show), partial(score_batch, hits)
        tickets = list(batches.tickets())
        if cluster_is_configured():
            results = map_here_at_first(work, tickets, partial(_rest_on_tune, batches, most), SECONDS_TO_START_TUNE)
        else:
            results = map_on_cores(work, tickets, most)
        for result, ticket in zip(results, tickets, strict=False):
            batches.finished(ticket, result)
    return time.perf_counter() - started


def _rest_on_tune(batches: "Batches", most: int, work: Callable[[Batch], Any], _: object) -> Iterator[Any]:
    """It gives no results, since Tune asks `batches` for what is left and reports there."""
    from cineloop.cluster.session import connect
    from cineloop.cluster.sharing import live_nodes
    from cineloop.cluster.tune import Slots, run_trials

    with connect():
        cores = int(sum(node.get("CPU", 0) for node in live_nodes()))
        run_trials(lambda ticket, _: work(ticket), batches, Slots(max(1, min(most, cores)), cpus=min(1, cores)))
    return iter(())


@dataclass
class Batches:
    study: Study
    parent: Run  # of a child run for each batch
    candidates: Sequence[Candidate]
    score: Score
    show: ShowProgress
    done: int = 0

    def tickets(self) -> Iterator[Batch]:
        recorded = {trial.notes["candidate"] for trial in self.study.trials()}
        self.done, left = len(recorded), [place for place in range(len(self.candidates)) if place not in recorded]
        for start in range(0, len(left), BATCH):
            yield {place: self.candidates[place] for place in left[start : start + BATCH]}

    def goes_on(self, ticket: Batch, metrics: Mapping[str, float], step: int) -> bool:
        return True

    def finished(self, ticket: Batch, result: np.ndarray | str) -> None:
        if isinstance(result, str):
            self.failed(ticket, result)
            return
        scores = self.score(result).tolist()
        digits = [row.tobytes().decode() for row in result.astype(np.uint8) + ord("0")]
        notes = [{"candidate": place, "right": right} for place, right in zip(ticket, digits, strict=True)]
        self._record([Trial(0, ticket[n["candidate"]], score=s, notes=n) for n, s in zip(notes, scores, strict=True)])

    def failed(self, ticket: Batch, reason: str) -> None:
        say(f"A batch of {len(ticket)} candidates failed: {reason}")
        self._record([Trial(0, each, "failed", notes={"candidate": n, "reason": reason}) for n, each in ticket.items()])

    def _record(self, trials: list[Trial]) -> None:
        self.study.add(trials)
        self.done += len(trials)
        self.show(self.done)
        best = max(trials, key=lambda trial: trial.score or 0)
        name = f"candidates {trials[0].notes['candidate']} to {trials[-1].notes['candidate']}"
        run = patiently(lambda: Run.start(name, best.params, {}, self.parent.id))
        run.log_metrics({} if best.score is None else {"score": best.score})
        patiently(lambda: run.end("FAILED" if best.score is None else "FINISHED"))


class Scored:
    """Candidates that have the same settings, in the order that they were proposed, however batches finished."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = sorted((t for t in trials if t.state == "complete"), key=lambda t: t.notes["candidate"])
        if not self.trials:
            raise CineloopError(f"No candidate could be scored. The first batch said: {trials[0].notes['reason']}")
        self.hits = np.array([np.frombuffer(t.notes["right"].encode(), np.uint8) == ord("1") for t in self.trials])
        numbers = [name for name, value in self.trials[0].params.items() if isinstance(value, float)]
        self.landscape = Landscape(np.array([[trial.params[name] for name in numbers] for trial in self.trials]))
