"""Optuna: what proposes and stops trials, and the journal that is the one lasting record of them."""

import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from cineloop.analysis.trials import Range, Space, State, Trial
from cineloop.cluster.servers import LOOPBACK, Server
from cineloop.home import home

DASHBOARD_PORT = 8080
STALE_LOCK_SECONDS = 10
RANDOM_TRIALS = 5  # before the sampler follows the scores
KEEP_ONE_IN = 3  # of the trials at each rung

optuna.logging.set_verbosity(optuna.logging.ERROR)

STATES: dict[TrialState, State] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "stopped",
    TrialState.FAIL: "failed",
}


def journal() -> Path:
    (path := home("sweeps") / "optuna.journal").touch()
    return path


def dashboard(port: int) -> Server:
    command = ["optuna-dashboard", str(journal()), "--storage-class", "JournalFileStorage", "--server", "wsgiref"]
    return Server("Optuna", [*command, "--host", LOOPBACK, "--port", str(port)], port)


class _Journal(JournalFileBackend):
    """Optuna locks, syncs and reads back its file for every line. Within `batch` that is done once."""

    _held: list[dict[str, Any]] | None = None

    @contextmanager
    def batch(self) -> Iterator[None]:
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
        if held:
            self.append_logs(held)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        if self._held is None:
            super().append_logs(logs)
        else:
            self._held += logs

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        if self._held is None:
            yield from super().read_logs(log_number_from)


class Study:
    """Opening it again by name finds every trial, and with them the state of the sampler and of ASHA."""

    def __init__(self, name: str, space: Space, seed: int = 0, first_rung: int | None = None) -> None:
        """ASHA compares trials at step `first_rung` and at each threefold of it. With none, no trial is stopped."""
        path = str(journal())
        self._journal = _Journal(path, JournalFileSymlinkLock(path, STALE_LOCK_SECONDS))
        self._storage = JournalStorage(self._journal)
        asha = optuna.pruners.SuccessiveHalvingPruner(first_rung, KEEP_ONE_IN) if first_rung else None
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=name,
            direction="maximize",
            pruner=asha or optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        self._id = self._storage.get_study_id_from_name(name)
        self._distributions, self._seed = _distributions(space), seed
        self.link = f"http://{LOOPBACK}:{DASHBOARD_PORT}/dashboard/studies/{self._id}"

    def trials(self) -> list[Trial]:
        return [_plain(trial) for trial in self._study.get_trials(deepcopy=False, states=tuple(STATES))]

    def ask(self, fixed: Mapping[str, Any]) -> Trial:
        """Begin a trial, with the sampler's choice for whatever is not `fixed`."""
        # Seeded for each trial, or a resumed sweep would draw its first trials again.
        seed = (self._seed * 1_000_003 + len(self.trials())) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        if fixed and not self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self._study.enqueue_trial(dict(fixed))
        trial = self._study.ask(self._distributions)
        return Trial(trial.number, trial.params, "running")

    def taken_up(self, trial: Trial) -> Trial:
        """A running trial of an earlier process, which may have been killed while it drew the settings."""
        live = self._live(trial.number)
        params = {name: live._suggest(name, distribution) for name, distribution in self._distributions.items()}
        return Trial(trial.number, params, "running", notes=trial.notes)

    def note(self, number: int, **notes: Any) -> None:
        trial = self._live(number)
        for name, value in notes.items():
            trial.set_user_attr(name, value)

    def is_promising(self, number: int, step: int, score: float) -> bool:
        trial = self._live(number)
        with warnings.catch_warnings(action="ignore"):  # a resumed trial reports its steps again
            trial.report(score, step)
        return not trial.should_prune()

    def finish(self, number: int, state: State, score: float | None = None) -> None:
        self._study.tell(number, score, next(theirs for theirs, ours in STATES.items() if ours == state))

    def add(self, trials: Iterable[Trial]) -> None:
        """Trials that have ended, in one line of the journal each."""
        first, *others = (_frozen(trial, self._distributions) for trial in trials)
        self._study.add_trial(first)  # Optuna fails unless it has read one of its own back
        with self._journal.batch():
            self._study.add_trials(others)

    def _live(self, number: int) -> optuna.Trial:
        return optuna.Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(self._id, number))


def spread(space: Mapping[str, Range], count: int) -> list[dict[str, Any]]:
    """The first points of a Sobol sequence. They cover the space evenly, and depend on no score."""
    from scipy.stats.qmc import Sobol  # as Optuna's QMCSampler does, but for a new generator at every point

    shares = Sobol(len(space), scramble=False).random_base2((count - 1).bit_length())[:count]
    columns = [
        r.low * (r.high / r.low) ** share if r.log else r.low + (r.high - r.low) * share
        for r, share in zip(space.values(), shares.T, strict=True)
    ]
    return [dict(zip(space, point, strict=True)) for point in np.transpose(columns).tolist()]


def importances(trials: Sequence[Trial], space: Space) -> dict[str, float]:
    """Each setting's share in setting the best trials apart, by PED-ANOVA. Empty if the trials cannot tell."""
    scored = [Trial(0, {name: t.params[name] for name in space}, score=t.score) for t in trials if t.score is not None]
    if len({trial.score for trial in scored}) < 2:
        return {}
    study = optuna.create_study(direction="maximize")
    study.add_trials(_frozen(trial, _distributions(space)) for trial in scored)
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(study)


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    def distribution(values: Range | Sequence[Any]) -> BaseDistribution:
        if not isinstance(values, Range):
            return CategoricalDistribution(values)
        if isinstance(values.low, int) and isinstance(values.high, int):
            return IntDistribution(values.low, values.high, values.log)
        return FloatDistribution(values.low, values.high, values.log)

    return {name: distribution(values) for name, values in space.items()}


def _frozen(trial: Trial, distributions: Mapping[str, BaseDistribution]) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=TrialState.FAIL if trial.score is None else TrialState.COMPLETE,
        value=trial.score,
        params=trial.params,
        distributions={name: distributions[name] for name in trial.params},
        user_attrs=trial.notes,
    )


def _plain(trial: FrozenTrial) -> Trial:
    return Trial(
        trial.number, trial.params, STATES[trial.state], trial.value, trial.intermediate_values, trial.user_attrs
    )
