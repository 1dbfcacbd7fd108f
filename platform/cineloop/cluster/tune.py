"""A study's trials on Ray Tune: Optuna proposes them and ASHA stops the weak ones.

A search resumes from Optuna's journal and not by `Tuner.restore`, whose snapshot falls behind the journal at a kill.
"""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol
from unittest.mock import patch

import numpy as np
import optuna
from ray import cloudpickle, tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from cineloop.analysis.trials import State, Trial
from cineloop.cluster.study import Study, suggest
from cineloop.console import say
from cineloop.errors import CineloopError
from cineloop.home import home
from cineloop.own_code import all_named, name_for

RANDOM_TRIALS = 5  # before TPE follows the scores
FIRST_RUNG, KEEP_ONE_IN = 20, 3  # ASHA compares trials at 20% and 60% of their steps
QUIET = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0"}


@dataclass(frozen=True)
class Progress:
    """What a trial reports."""

    score: float = math.nan
    percent: float | None = None  # of its training. Without it, ASHA does not judge this report
    notes: dict[str, Any] = field(default_factory=dict)  # for the journal
    metrics: Mapping[str, float] = field(default_factory=dict)
    step: int = 0


Report = Callable[[Progress], None]


class Recorder(Protocol):
    """The driver's side of the trials."""

    def begin(self, trial: Trial) -> object:
        """The ticket that the work is called with. A CineloopError in its place fails that trial alone."""

    def reported(self, trial: Trial, progress: Progress) -> None: ...

    def ending(self, trial: Trial, state: State, score: float | None) -> None:
        """Before the journal has it, where that can be, so that a kill in between only repeats this."""


@dataclass(frozen=True)
class Slots:
    """How many trials run at once, and what each one holds."""

    count: int
    cpus: int = 0
    gpus: float = 0


def run_trials(
    study: Study,
    work: Callable[[Any, Report], Progress],
    recorder: Recorder,
    slots: Slots,
    count: int,
    fixed: Sequence[Mapping[str, Any]] = (),
    seed: int = 0,
) -> None:
    """Until `count` trials have ended, the first with the settings in `fixed`. Needs a connection to Ray."""
    if (ended := study.queue(fixed)) >= count:
        return
    driver = _Driver(study, recorder)
    # A resumed search takes another seed, or it would draw its first trials again.
    seed = int(np.random.SeedSequence([seed, study.begun()]).generate_state(1)[0])
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
    # A cluster's workers have its head's variables, and must find this command's models.
    variables = {"CINELOOP_HOME": str(home()), "MLFLOW_TRACKING_URI": os.environ.get("MLFLOW_TRACKING_URI")}
    # Before Tune reuses an actor, a stopped trial gets this long to free its Ray Train workers.
    variables["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "120"
    trainable = tune.with_parameters(
        _trial, work=work, own_code=_own_code(), variables={k: v for k, v in variables.items() if v}
    )
    # A trial that only drives Ray Train holds no core, or its workers would wait for ever. So it holds some memory.
    resources = tune.PlacementGroupFactory([{"CPU": slots.cpus, "GPU": slots.gpus, "memory": 2**20}])
    with patch.dict(os.environ, QUIET), TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        tuner = tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(
                    driver.configure, "score", "max", sampler=sampler, study_name=study.name, storage=study.storage
                ),
                scheduler=ASHAScheduler(
                    "percent", "score", "max", 100, FIRST_RUNG, KEEP_ONE_IN, stop_last_trials=False
                ),
                num_samples=count - ended,
                max_concurrent_trials=slots.count,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(name="cineloop", storage_path=folder, verbose=0, callbacks=[driver]),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:  # around whatever a callback raised
            raise error.__context__ or error from None


def _own_code() -> list[bytes]:
    """Settings only name a user's code. Each piece travels by itself, since the process may have met some that no
    trial needs and no worker can import. A trial that does lack a piece says so."""
    pieces = []
    for code in reversed(all_named()):
        with suppress(Exception):
            pieces.append(cloudpickle.dumps(code))
    return pieces


def _trial(
    config: dict[str, Any], work: Callable[[Any, Report], Progress], own_code: list[bytes], variables: dict[str, str]
) -> None:
    def report(progress: Progress, done: bool = False) -> None:
        rung = {} if progress.percent is None else {"percent": progress.percent}
        tune.report({"score": progress.score, "progress": progress, "done": done, "complete": done, **rung})

    os.environ.update(variables)
    for piece in own_code:
        with suppress(Exception):
            name_for(cloudpickle.loads(piece))
    try:
        if isinstance(ticket := config["ticket"], CineloopError):
            raise ticket
        if math.isnan((last := work(ticket, report)).score):
            raise CineloopError("Its validation gave no score.")
    except Exception as error:
        # Optuna takes no note once it has heard of the failure.
        report(Progress(notes={"reason": str(error) if isinstance(error, CineloopError) else repr(error)}))
        raise
    report(last, done=True)


class _Driver(tune.Callback):
    def __init__(self, study: Study, recorder: Recorder) -> None:
        self.study, self.recorder = study, recorder

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher and callbacks, for a restore that is never asked of it

    def configure(self, asked: optuna.Trial) -> dict[str, Any]:
        for name, values in self.study.space.items():
            suggest(asked, name, values)
        return {"number": asked.number, "ticket": self.recorder.begin(self.study.trial(asked.number))}

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict, **info: Any) -> None:
        number, progress = trial.config["number"], result["progress"]
        self.study.note(number, progress.notes)
        self.recorder.reported(self.study.trial(number), progress)
        if result["done"]:
            self.study.note(number, {"stopped_early": not result["complete"]})
            state: State = "complete" if result["complete"] else "stopped"
            self.recorder.ending(self.study.trial(number), state, progress.score)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        say(self.study.trial(trial.config["number"]).in_words())

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        number = trial.config["number"]
        if not self.study.trial(number).reason:  # it could not report one
            said = Path(trial.error_file).read_text(errors="replace").strip().splitlines()[-1]
            self.study.explain(number, f"Its Ray actor died or could not start. Ray says: {said}")
        self.recorder.ending(self.study.trial(number), "failed", None)
        self.on_trial_complete(iteration, trials, trial)
