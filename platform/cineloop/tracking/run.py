"""One MLflow run. Its curves are sent in the background, so that training never waits for the store."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import yaml
from filelock import FileLock, Timeout

from cineloop.console import say
from cineloop.errors import CineloopError, InputError
from cineloop.home import home
from cineloop.tracking.clerk import delegated
from cineloop.tracking.store import (
    INVALID,
    NOT_FOUND,
    TrackingError,
    experiment_id,
    is_server,
    passing_over,
    tracking,
    ui_link,
)

SEND_EVERY_SECONDS = 2
PATIENCE_SECONDS = 300
METRICS_A_BATCH = 1000  # MLflow's limit
A_FOLDER = "(a local folder)"

T = TypeVar("T")
Point = tuple[str, float, int, int]  # of a curve: its name, the value, the time in milliseconds and the step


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


def without_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For MLflow and models, since a path may name a person. Planning has made every folder's path absolute."""
    return {
        name: A_FOLDER if isinstance(value, str) and PurePath(value).is_absolute() else value
        for name, value in settings.items()
    }


class Run:
    def __init__(self, run_id: str, experiment: str, last_steps: Mapping[str, int] | None = None) -> None:
        self.id, self.link = run_id, ui_link(f"experiments/{experiment}/runs/{run_id}")
        self._unsent: deque[Point] = deque()
        self._last_step = dict(last_steps or {})
        self._sending = threading.Lock()

    @classmethod
    def start(cls, name: str, settings: Mapping[str, Any], tags: Mapping[str, str], parent: str | None = None) -> Self:
        params = {key: str(value) for key, value in without_paths(settings).items()}
        return cls(*_create(name, params, {**tags, **({"mlflow.parentRunId": parent} if parent else {})}))

    @classmethod
    def open(cls, run_id: str) -> Self:
        return cls(run_id, *_find(run_id))

    @contextmanager
    def active(self) -> Iterator[Self]:
        """Sends metrics meanwhile, and records how the run ended."""
        _set_status(self.id, "RUNNING")
        stop = threading.Event()
        sender = threading.Thread(target=self._send_until, args=(stop,), daemon=True)
        sender.start()
        try:
            yield self
        except BaseException as error:
            with suppress(CineloopError):
                self.end("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        else:
            patiently(lambda: self.end("FINISHED"))
        finally:
            stop.set()

    @contextmanager
    def resumable(self, command: str | None = None) -> Iterator[Self]:
        """Active in this process alone. If it is cut short, the error says how to go on: `command` takes --resume."""
        try:
            with FileLock(home("locks") / f"{self.id}.lock", timeout=0), self.active():
                yield self
        except Timeout:
            raise InputError(f"Run {self.id} is still going in another process. Wait for it, or stop it.") from None
        except (KeyboardInterrupt, CineloopError) as error:
            if not isinstance(error, InputError):
                how = f"cineloop {command} --resume {self.id}" if command else "type the same command again."
                error.add_note(f"The run is unfinished. To go on with it: {how}")
            raise

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """A step that a curve already has is passed over, since a resumed run repeats some."""
        now = int(time.time() * 1000)
        for name, value in metrics.items():
            if step > self._last_step.get(name, -1):
                self._last_step[name] = step
                self._unsent.append((name, float(value), now, step))

    def log_dataset(self, fingerprint: str, cohort: Mapping[str, int]) -> None:
        """By content alone: a dataset's place may name a person."""
        _log_dataset(self.id, fingerprint[:32], json.dumps(cohort))

    def log_settings(self, name: str, settings: Mapping[str, Any]) -> None:
        """As a YAML file that `--config` reads."""
        self.log_files({name: yaml.safe_dump(without_paths(settings), sort_keys=False).encode()})

    def log_files(self, files: Mapping[str, bytes]) -> None:
        _log_files(self.id, dict(files))

    def _send_until(self, stop: threading.Event) -> None:
        while not stop.wait(SEND_EVERY_SECONDS):
            with suppress(CineloopError):
                self.send()

    def send(self) -> None:
        with self._sending:
            while count := min(len(self._unsent), METRICS_A_BATCH):
                _log_points(self.id, [self._unsent[index] for index in range(count)])
                for _ in range(count):
                    self._unsent.popleft()

    def end(self, status: str) -> None:
        self.send()
        _set_status(self.id, status)


@delegated
def _create(name: str, params: dict[str, str], tags: dict[str, str]) -> tuple[str, str]:
    """The ids of the run and of its experiment. Unlike `mlflow.start_run`, this records no user name and no path."""
    from mlflow.entities import Param

    with tracking() as client:
        info = client.create_run(experiment_id(client), run_name=name, tags=tags).info
        client.log_batch(info.run_id, params=[Param(*each) for each in params.items()])
    return info.run_id, info.experiment_id


@delegated
def _find(run_id: str) -> tuple[str, dict[str, int]]:
    """Its experiment's id, and the last step of each curve."""
    with tracking() as client, passing_over(NOT_FOUND, INVALID):
        found = client.get_run(run_id)
        curves = {name: client.get_metric_history(run_id, name) for name in found.data.metrics}
        return found.info.experiment_id, {name: max(point.step for point in curve) for name, curve in curves.items()}
    raise InputError(f"MLflow has no run {run_id}. Check the id and MLFLOW_TRACKING_URI.")


@delegated
def _set_status(run_id: str, status: str) -> None:
    with tracking() as client:
        (client.update_run if status == "RUNNING" else client.set_terminated)(run_id, status)


@delegated
def _log_points(run_id: str, points: list[Point]) -> None:
    from mlflow.entities import Metric

    with tracking() as client:
        client.log_batch(run_id, [Metric(*point) for point in points])


@delegated
def _log_dataset(run_id: str, digest: str, profile: str) -> None:
    from mlflow.entities import Dataset, DatasetInput

    with tracking() as client:
        client.log_inputs(run_id, [DatasetInput(Dataset("dataset", digest, "cineloop", "{}", profile=profile))])


@delegated
def _log_files(run_id: str, files: dict[str, bytes]) -> None:
    with TemporaryDirectory() as folder, tracking() as client:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        client.log_artifacts(run_id, folder)
