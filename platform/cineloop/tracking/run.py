"""One MLflow run. Its curves are sent in the background, so that training never waits for the store."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from mlflow.entities import Dataset, DatasetInput, Metric, Param
from mlflow.exceptions import MlflowException

from cineloop.console import say
from cineloop.errors import InputError
from cineloop.tracking.store import TrackingError, experiment_id, is_server, tracking, ui_link

SEND_EVERY_SECONDS = 2
PATIENCE_SECONDS = 300
METRICS_A_BATCH = 1000  # MLflow's limit

T = TypeVar("T")


def patiently(action: Callable[[], T]) -> T:
    """Wait out a server that is down for a while."""
    give_up, told = time.monotonic() + PATIENCE_SECONDS, False
    while True:
        try:
            return action()
        except TrackingError as error:
            if not is_server() or time.monotonic() > give_up:
                raise
            if not told:
                say(f"{error}\nTrying again for up to {PATIENCE_SECONDS // 60} minutes.")
                told = True
            time.sleep(SEND_EVERY_SECONDS)


class Run:
    def __init__(self, run_id: str, experiment: str) -> None:
        self.id, self.link = run_id, ui_link(f"experiments/{experiment}/runs/{run_id}")
        self._unsent: deque[Metric] = deque()
        self._last_step: dict[str, int] = {}
        self._sending = threading.Lock()

    @classmethod
    def start(cls, name: str, settings: Mapping[str, Any], tags: Mapping[str, str], parent: str | None = None) -> Self:
        with tracking() as client:
            # Unlike `mlflow.start_run`, this records no user name and no path.
            tags = {**tags, **({"mlflow.parentRunId": parent} if parent else {})}
            info = client.create_run(experiment_id(client), run_name=name, tags=tags).info
            client.log_batch(info.run_id, params=[Param(key, str(value)) for key, value in settings.items()])
        return cls(info.run_id, info.experiment_id)

    @classmethod
    def open(cls, run_id: str) -> Self:
        with tracking() as client:
            try:
                found = client.get_run(run_id)
            except MlflowException as error:
                if error.get_http_status_code() not in (400, 404):
                    raise
                raise InputError(f"MLflow has no run {run_id}. Check the id and MLFLOW_TRACKING_URI.") from None
            run = cls(run_id, found.info.experiment_id)
            for name in found.data.metrics:
                run._last_step[name] = max(point.step for point in client.get_metric_history(run_id, name))
        return run

    @contextmanager
    def active(self) -> Iterator[Self]:
        """Sends metrics meanwhile, and records how the run ended."""
        with tracking() as client:
            client.update_run(self.id, "RUNNING")
        stop = threading.Event()
        sender = threading.Thread(target=self._send_until, args=(stop,), daemon=True)
        sender.start()
        try:
            yield self
        except BaseException as error:
            with suppress(TrackingError):
                self.end("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        else:
            patiently(lambda: self.end("FINISHED"))
        finally:
            stop.set()

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """A step that a curve already has is passed over, since a resumed run repeats some."""
        now = int(time.time() * 1000)
        for name, value in metrics.items():
            if step > self._last_step.get(name, -1):
                self._last_step[name] = step
                self._unsent.append(Metric(name, value, now, step))

    def log_dataset(self, fingerprint: str, cohort: Mapping[str, int]) -> None:
        """By content alone: a dataset's place may name a person."""
        dataset = Dataset("dataset", fingerprint[:32], "cineloop", "{}", profile=json.dumps(cohort))
        with tracking() as client:
            client.log_inputs(self.id, [DatasetInput(dataset)])

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with TemporaryDirectory() as folder, tracking() as client:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            client.log_artifacts(self.id, folder)

    def _send_until(self, stop: threading.Event) -> None:
        while not stop.wait(SEND_EVERY_SECONDS):
            with suppress(TrackingError):
                self.send()

    def send(self) -> None:
        with self._sending, tracking() as client:
            while count := min(len(self._unsent), METRICS_A_BATCH):
                client.log_batch(self.id, [self._unsent[index] for index in range(count)])
                for _ in range(count):
                    self._unsent.popleft()

    def end(self, status: str) -> None:
        self.send()
        with tracking() as client:
            client.set_terminated(self.id, status)
