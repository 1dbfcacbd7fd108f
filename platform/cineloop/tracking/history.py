"""Who has been a model's champion, and why: a log that stays true under races and kills.

MLflow's aliases have no history and no compare-and-set, but a run's parameter can be written only once. So the log is
the parameters of one run. An entry counts once it has claimed the next number; the alias is moved after that, and
`NUMBER.applied` then says so. Whoever next reads the log finishes a move that a kill cut short.

Nothing simpler will do. A file lock does not reach another machine, and MLflow has no lock. With tags alone, the later
of two promotions would replace a champion that it was never compared with, and a kill would leave a move unrecorded.
"""

import time
from typing import TYPE_CHECKING

from cineloop.errors import CineloopError
from cineloop.tracking.decisions import Entry, Evidence, earlier_champions
from cineloop.tracking.registry import CHAMPION, check_name, not_registered
from cineloop.tracking.run import safe_name
from cineloop.tracking.store import (
    ALREADY_THERE,
    INVALID,
    NOT_FOUND,
    create_experiment,
    experiment_id,
    passing_over,
    tracking,
    ui_link,
)

if TYPE_CHECKING:
    from mlflow.entities import Experiment
    from mlflow.entities.model_registry import RegisteredModel

EXPERIMENT_TAG, LOG_TAG = "history_experiment", "log_run"  # from a model to its decisions, and from those to the log
SECONDS_TO_SETTLE = 2  # for another process to correct a late write of its own
DELETED = (NOT_FOUND, INVALID)  # a version or a run that someone has deleted must not hold up the log
LONGEST_NOTE = 8000  # MLflow's limit


class History:
    def __init__(self, name: str) -> None:
        check_name(name)
        self.name, self.link = name, ui_link(f"models/{name}")
        self.entries: list[Entry] = []
        with tracking() as self.client:
            self._refresh()

    @property
    def champion(self) -> int | None:
        return self.entries[-1].champion if self.entries else None

    def append(self, entry: Entry, evidence: Evidence | None = None) -> Entry | None:
        """None if the champion is no longer `entry.previous`. Then decide again."""
        with tracking():
            self._refresh()
            entered = None
            while not entered and self._can_follow(entry):
                entered = self._claim(entry, evidence or Evidence())
                self._refresh()
            return entered

    def _can_follow(self, entry: Entry) -> bool:
        can_return = entry.action != "rolled back" or entry.version in earlier_champions(self.entries)
        return can_return and self.champion == entry.previous

    def _refresh(self) -> None:
        """Read the log, finish its last move, and enter a move that someone made by other means."""
        suspected = None
        while True:
            # The log before the alias: a move made between the two reads has by then taken the next number.
            is_applied = self._read()
            alias = int(self._model().aliases.get(CHAMPION, 0)) or None
            if not is_applied:
                self._apply(alias)
            elif alias == self.champion:
                return
            elif suspected != (alias, len(self.entries)):
                suspected = (alias, len(self.entries))
                time.sleep(SECONDS_TO_SETTLE)
            else:
                self._claim(Entry(action="moved by hand", version=alias, previous=self.champion), Evidence())

    def _claim(self, entry: Entry, evidence: Evidence) -> Entry | None:
        """Evidence is stored first, so that no entry lacks it. Its run is named only once the entry counts."""
        from mlflow.entities import Metric
        from mlflow.exceptions import MlflowException

        client, experiment = self.client, self._experiment() or self._begin()
        note = {"mlflow.note.content": evidence.markdown[:LONGEST_NOTE]}
        run = client.create_run(experiment.experiment_id, run_name="undecided", tags=note).info
        entry = entry.model_copy(update={"run_id": run.run_id})  # which also tells it from anyone else's
        if points := [Metric(safe_name(name), value, run.start_time, 0) for name, value in evidence.metrics.items()]:
            client.log_batch(run.run_id, points)
        client.log_dict(run.run_id, entry.model_dump(mode="json") | evidence.record, "decision.json")
        log, key, text = experiment.tags[LOG_TAG], f"{len(self.entries) + 1:04}", entry.model_dump_json()
        try:
            client.log_param(log, key, text, synchronous=True)
        except MlflowException:
            held = client.get_run(log).data.params.get(key)
            if held is None:
                raise
            if held != text:
                client.delete_run(run.run_id)
                return None
        return entry

    def _apply(self, alias: int | None) -> None:
        """Any number of processes may do this at once, and again."""
        client, key, entry = self.client, f"{len(self.entries):04}", self.entries[-1]
        if alias == entry.previous != entry.champion:
            self._move()
        client.set_registered_model_tag(self.name, f"decision {key}", f"{entry.at:%Y-%m-%d %H:%M} UTC: {entry}")
        if entry.version:
            with passing_over(*DELETED):
                client.set_model_version_tag(self.name, str(entry.version), f"decision {key}", str(entry))
        with passing_over(*DELETED):
            client.update_run(entry.run_id, name=f"{key}: {entry.title}")
            client.set_terminated(entry.run_id)
        client.log_param(self._run_id, f"{key}.applied", "yes", synchronous=True)

    def _move(self) -> None:
        """A slow write may land after a later entry's, so another follows it if the log has moved on."""
        written = None
        while self.champion not in (written, None):
            written = self.champion
            with passing_over(*DELETED):
                self.client.set_registered_model_alias(self.name, CHAMPION, str(written))
            self._read()

    def _read(self) -> bool:
        """Whether the last entry has been applied."""
        params = self._params()
        numbers = sorted(filter(str.isdecimal, params), key=int)
        self.entries = [Entry.model_validate_json(params[number]) for number in numbers]
        return not numbers or f"{numbers[-1]}.applied" in params

    def _params(self) -> dict[str, str]:
        with passing_over(NOT_FOUND):
            if not (experiment := self._experiment()):
                return {}
            self._run_id: str = experiment.tags[LOG_TAG]
            run = self.client.get_run(self._run_id)
            if run.info.lifecycle_stage == "deleted":
                self.client.restore_run(self._run_id)
            return run.data.params
        raise CineloopError(
            f"The history of {self.name} has been erased from MLflow. Restore the store from a backup, or train "
            "under another --name."
        )

    def _experiment(self) -> "Experiment | None":
        if not (found := self._model().tags.get(EXPERIMENT_TAG)):
            return None
        experiment = self.client.get_experiment(found)
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(found)
        return experiment

    def _begin(self) -> "Experiment":
        """Of several logs begun at once, the one that counts is the one whose experiment got the name."""
        client, name = self.client, f"promotions of {self.name} ({self._model().creation_timestamp})"
        ours = client.create_run(experiment_id(client), run_name=f"history of {self.name}").info.run_id
        client.set_terminated(ours)
        with passing_over(ALREADY_THERE):
            create_experiment(client, name, **{LOG_TAG: ours})
        experiment = client.get_experiment_by_name(name)
        assert experiment
        if experiment.tags[LOG_TAG] != ours:
            client.delete_run(ours)
        client.set_registered_model_tag(self.name, EXPERIMENT_TAG, experiment.experiment_id)
        return experiment

    def _model(self) -> "RegisteredModel":
        with passing_over(NOT_FOUND):
            return self.client.get_registered_model(self.name)
        raise not_registered(self.name)
