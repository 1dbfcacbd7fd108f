"""Optuna's journal: the one lasting record of a search's trials, which its dashboard shows."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from cineloop.analysis.trials import Range, Space, State, Trial
from cineloop.cluster.servers import LOOPBACK, Server
from cineloop.home import home

DASHBOARD_PORT = 8080
STALE_LOCK_SECONDS = 10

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


class Study:
    """Opening it again by name finds every trial. A higher score is better."""

    def __init__(self, name: str, space: Space) -> None:
        path, self.name, self.space = str(journal()), name, space
        self.storage = JournalStorage(JournalFileBackend(path, JournalFileSymlinkLock(path, STALE_LOCK_SECONDS)))
        self._study = optuna.create_study(
            storage=self.storage, study_name=name, direction="maximize", load_if_exists=True
        )
        self._id = self.storage.get_study_id_from_name(name)
        self.link = f"http://{LOOPBACK}:{DASHBOARD_PORT}/dashboard/studies/{self._id}"

    def trials(self) -> list[Trial]:
        return [self._plain(trial) for trial in self._study.get_trials(deepcopy=False, states=tuple(STATES))]

    def trial(self, number: int) -> Trial:
        return self._plain(self.storage.get_trial(self._trial_id(number)))

    def begun(self) -> int:
        """How many trials have drawn their settings."""
        return sum(bool(trial.params) for trial in self._study.get_trials(deepcopy=False))

    def queue(self, fixed: Sequence[Mapping[str, Any]]) -> int:
        """Queue the trials that were interrupted, and those of `fixed` not yet begun. Returns how many have ended."""
        for trial in self.trials():
            if trial.state == "running":
                self.storage.set_trial_state_values(self._trial_id(trial.number), TrialState.WAITING)
        for params in fixed[len(self._study.get_trials(deepcopy=False)) :]:
            self._study.enqueue_trial(dict(params))
        return len(self.trials())

    def retry_failed(self) -> int:
        """Queue each failed trial once more, with its run. Returns how many retries the study has ever had."""
        retried = {trial.user_attrs.get("retries") for trial in self._study.get_trials(deepcopy=False)}
        failed = [trial for trial in self.trials() if trial.state == "failed"]
        for trial in failed:
            if trial.number not in retried:
                notes = {"retries": trial.number, "run_id": trial.notes.get("run_id")}
                self._study.enqueue_trial(trial.params, notes)
        return len(failed)

    def note(self, number: int, notes: Mapping[str, Any]) -> None:
        """On a trial that has not ended."""
        for name, value in notes.items():
            self.storage.set_trial_user_attr(self._trial_id(number), name, value)

    def explain(self, number: int, reason: str) -> None:
        """Why a trial failed. It goes on the study, since Optuna takes no note on a trial that has ended."""
        self._study.set_user_attr(f"trial {number}", reason)

    def add(self, trials: Iterable[Trial]) -> None:
        """Trials that have ended."""
        self._study.add_trials(_frozen(trial, self.space) for trial in trials)

    def _plain(self, trial: FrozenTrial) -> Trial:
        state, notes = STATES[trial.state], trial.user_attrs
        if state == "complete" and notes.get("stopped_early"):  # Tune tells Optuna no difference
            state = "stopped"
        if state == "failed":
            notes = {"reason": self._study.user_attrs.get(f"trial {trial.number}", "")} | notes
        return Trial(trial.number, trial.params, state, trial.value, notes)

    def _trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self._id, number)


def importances(trials: Sequence[Trial], space: Space) -> dict[str, float]:
    """Each setting's share in setting the best trials apart, by PED-ANOVA. Empty if the trials cannot tell."""
    scored = [Trial(0, {name: t.params[name] for name in space}, score=t.score) for t in trials if t.score is not None]
    if len({trial.score for trial in scored}) < 2:
        return {}
    study = optuna.create_study(direction="maximize")
    study.add_trials(_frozen(trial, space) for trial in scored)
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(study)


def suggest(trial: optuna.Trial, name: str, values: Range | Sequence[Any]) -> Any:
    if not isinstance(values, Range):
        return trial.suggest_categorical(name, values)
    if values.whole:
        return trial.suggest_int(name, int(values.low), int(values.high), log=values.log)
    return trial.suggest_float(name, values.low, values.high, log=values.log)


def _distribution(values: Range | Sequence[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _frozen(trial: Trial, space: Space) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=TrialState.FAIL if trial.score is None else TrialState.COMPLETE,
        value=trial.score,
        params=trial.params,
        distributions={name: _distribution(space[name]) for name in trial.params},
        user_attrs=trial.notes,
    )
