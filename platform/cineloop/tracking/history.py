"""Who has been a model's champion, and why: a log that stays true under races and kills.

MLflow's aliases have no history and no compare-and-set, but a run's parameter can be written only once. So the log is
the parameters of one run. An entry counts once it has claimed the next number; the alias is moved after that, and
`NUMBER.applied` then says so. Whoever next reads the log finishes a move that a kill cut short.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from cineloop.errors import CineloopError
from cineloop.home import home
from cineloop.tracking.decisions import Entry, Evidence, earlier_champions
from cineloop.tracking.registry import check_name, not_registered
from cineloop.tracking.store import ALREADY_THERE, NOT_FOUND, experiment_id, is_server, tracking, ui_link

CHAMPION = "champion"
EXPERIMENT_TAG, LOG_TAG = "history_experiment", "log_run"  # from a model to its decisions, and from those to the log
SECONDS_TO_SETTLE = 2  # for another process to correct a late write of its own
LONGEST_NOTE = 8000  # MLflow's limit


class History:
    def __init__(self, name: str) -> None:
        check_name(name)
        self.name, self.link = name, ui_link(f"models/{name}")
        self.entries: list[Entry] = []
        self.refresh()

    @property
    def champion(self) -> int | None:
        return self.entries[-1].champion if self.entries else None

    def refresh(self) -> None:
        """Read the log, finish its last move, and enter a move that someone made by other means."""
        suspected = None
        with tracking() as client:
            while True:
                # The log before the alias: a move made between the two reads has by then taken the next number.
                is_applied = self._read(client)
                alias = int(self._model(client).aliases.get(CHAMPION, 0)) or None
                if not is_applied:
                    self._apply(client, alias)
                elif alias == self.champion:
                    return
                elif suspected != (alias, len(self.entries)):
                    suspected = (alias, len(self.entries))
                    time.sleep(SECONDS_TO_SETTLE)
                else:
                    self._claim(client, Entry(action="moved by hand", version=alias, previous=self.champion))

    def append(self, entry: Entry, evidence: Evidence | None = None) -> Entry | None:
        """None if the champion is no longer `entry.previous`. Then decide again."""
        entered = None
        self.refresh()
        while not entered and self.champion == entry.previous and self._can_follow(entry):
            with tracking() as client:
                entered = self._claim(client, entry, evidence)
            self.refresh()
        return entered

    def _can_follow(self, entry: Entry) -> bool:
        return entry.action != "rolled back" or entry.version in earlier_champions(self.entries)

    def _claim(self, client: MlflowClient, entry: Entry, evidence: Evidence | None = None) -> Entry | None:
        """Evidence is stored first, so that no entry lacks it. Its run is named only once the entry counts."""
        experiment, evidence = self._experiment(client) or self._begin(client), evidence or Evidence()
        note = {"mlflow.note.content": evidence.markdown[:LONGEST_NOTE]}
        run = client.create_run(experiment.experiment_id, run_name="undecided", tags=note).info
        entry = entry.model_copy(update={"run_id": run.run_id})  # which also tells it from anyone else's
        if evidence.metrics:
            client.log_batch(run.run_id, [Metric(*each, run.start_time, 0) for each in evidence.metrics.items()])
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

    def _apply(self, client: MlflowClient, alias: int | None) -> None:
        """Any number of processes may do this at once, and again."""
        key, entry = f"{len(self.entries):04}", self.entries[-1]
        if alias == entry.previous != entry.champion:
            self._move(client)
        client.set_registered_model_tag(self.name, f"decision {key}", f"{entry.at:%Y-%m-%d %H:%M} UTC: {entry}")
        if entry.version:
            with _unless_deleted():
                client.set_model_version_tag(self.name, str(entry.version), f"decision {key}", str(entry))
        with _unless_deleted():
            client.update_run(entry.run_id, name=f"{key}: {entry.title}")
            client.set_terminated(entry.run_id)
        client.log_param(self._log, f"{key}.applied", "yes", synchronous=True)

    def _move(self, client: MlflowClient) -> None:
        """A slow write may land after a later entry's, so another follows it if the log has moved on."""
        written = None
        while self.champion not in (written, None):
            written = self.champion
            with _unless_deleted():
                client.set_registered_model_alias(self.name, CHAMPION, str(written))
            self._read(client)

    def _read(self, client: MlflowClient) -> bool:
        """Whether the last entry has been applied."""
        params: dict[str, str] = {}
        try:
            if experiment := self._experiment(client):
                self._log: str = experiment.tags[LOG_TAG]
                run = client.get_run(self._log)
                if run.info.lifecycle_stage == "deleted":
                    client.restore_run(self._log)
                params = run.data.params
        except MlflowException as error:
            if error.error_code != NOT_FOUND:
                raise
            raise CineloopError(
                f"The history of {self.name} has been erased from MLflow. Restore the store from a backup, or train "
                "under another --name."
            ) from None
        numbers = sorted(filter(str.isdecimal, params), key=int)
        self.entries = [Entry.model_validate_json(params[number]) for number in numbers]
        return not numbers or f"{numbers[-1]}.applied" in params

    def _experiment(self, client: MlflowClient) -> Experiment | None:
        if not (found := self._model(client).tags.get(EXPERIMENT_TAG)):
            return None
        experiment = client.get_experiment(found)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(found)
        return experiment

    def _begin(self, client: MlflowClient) -> Experiment:
        """Of several logs begun at once, the one that counts is the one whose experiment got the name."""
        name = f"promotions of {self.name} ({self._model(client).creation_timestamp})"
        ours = client.create_run(experiment_id(client), run_name=f"history of {self.name}").info.run_id
        client.set_terminated(ours)
        try:
            tags = {LOG_TAG: ours, "mlflow.experimentKind": "custom_model_development"}
            client.create_experiment(name, None if is_server() else home("artifacts").as_uri(), tags)
        except MlflowException as error:
            if error.error_code != ALREADY_THERE:
                raise
        experiment = client.get_experiment_by_name(name)
        assert experiment
        if experiment.tags[LOG_TAG] != ours:
            client.delete_run(ours)
        client.set_registered_model_tag(self.name, EXPERIMENT_TAG, experiment.experiment_id)
        return experiment

    def _model(self, client: MlflowClient) -> RegisteredModel:
        try:
            return client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != NOT_FOUND:
                raise
            raise not_registered(self.name) from None


@contextmanager
def _unless_deleted() -> Iterator[None]:
    """A version or a run that someone has deleted must not hold up the log."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in (NOT_FOUND, "INVALID_PARAMETER_VALUE"):
            raise
