"""One MLflow run. Its curves are sent in the background, so that training never waits for the store."""

import hashlib
import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, TypeVar

import yaml
from filelock import FileLock, Timeout

from cineloop.console import say
from cineloop.dataset.storage import write_file
from cineloop.errors import CineloopError, InputError
from cineloop.home import home, local_path
from cineloop.tracking.store import (
    INVALID,
    NOT_FOUND,
    TrackingError,
    every_page,
    experiment_id,
    is_server,
    passing_over,
    tracking,
    ui_link,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient

SEND_EVERY_SECONDS = 2
PATIENCE_SECONDS = 300
METRICS_A_BATCH = 1000  # MLflow's limit
LONGEST_NAME = 239  # with a hash after it, MLflow's 250
PARENT_TAG = "mlflow.parentRunId"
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
        """Unlike `mlflow.start_run`, this records no user name and no path."""
        from mlflow.entities import Param

        params = [Param(safe_name(key), str(value)) for key, value in without_paths(settings).items()]
        tags = {safe_name(key): value for key, value in tags.items()} | ({PARENT_TAG: parent} if parent else {})
        with tracking() as client:
            info = client.create_run(experiment_id(client), run_name=name, tags=tags).info
            client.log_batch(info.run_id, params=params)
        return cls(info.run_id, info.experiment_id)

    @classmethod
    def open(cls, run_id: str) -> Self:
        with tracking() as client, passing_over(NOT_FOUND, INVALID):
            found = client.get_run(run_id)
            curves = {name: client.get_metric_history(run_id, name) for name in found.data.metrics}
            last_steps = {name: max(point.step for point in curve) for name, curve in curves.items()}
            return cls(run_id, found.info.experiment_id, last_steps)
        raise InputError(f"MLflow has no run {run_id}. Check the id and MLFLOW_TRACKING_URI.")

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
            if step > self._last_step.get(name := safe_name(name), -1):
                self._last_step[name] = step
                self._unsent.append((name, float(value), now, step))

    def log_dataset(self, fingerprint: str, cohort: Mapping[str, int]) -> None:
        """By content alone: a dataset's place may name a person."""
        from mlflow.entities import Dataset, DatasetInput

        dataset = Dataset("dataset", fingerprint[:32], "cineloop", "{}", profile=json.dumps(cohort))
        with tracking() as client:
            client.log_inputs(self.id, [DatasetInput(dataset)])

    def log_settings(self, name: str, settings: Mapping[str, Any]) -> None:
        """As a YAML file that `--config` reads."""
        self.log_files({name: yaml.safe_dump(without_paths(settings), sort_keys=False).encode()})

    def log_files(self, files: Mapping[str, bytes]) -> None:
        """Waiting metrics go first, so that nothing is left to fail once a version has been registered."""
        self.send()
        with TemporaryDirectory() as folder, tracking() as client:
            for name, content in files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            log_folder(client, self.id, Path(folder))

    def _send_until(self, stop: threading.Event) -> None:
        while not stop.wait(SEND_EVERY_SECONDS):
            with suppress(CineloopError):
                self.send()

    def send(self) -> None:
        from mlflow.entities import Metric

        with self._sending:
            while count := min(len(self._unsent), METRICS_A_BATCH):
                with tracking() as client:
                    client.log_batch(self.id, [Metric(*self._unsent[index]) for index in range(count)])
                for _ in range(count):
                    self._unsent.popleft()

    def end(self, status: str) -> None:
        self.send()
        with tracking() as client:
            client.set_terminated(self.id, status)


def safe_name(name: str) -> str:
    """A name that MLflow takes. One that had to change ends in a hash of what it was, so that no two meet."""
    parts = [part if part.strip(".") and not part.startswith("..") else "_" for part in name.split("/")]
    safe = re.sub(r"[^\w/. :-]", "_", "/".join(parts))[:LONGEST_NAME]
    if safe == name and not re.search(r"-[0-9a-f]{10}$", name):
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:10]}"


def log_folder(client: "MlflowClient", run_id: str, folder: Path, under: str = "") -> None:
    """MLflow's own copy to a local disk is neither atomic nor durable."""
    if not (root := local_path(client.get_run(run_id).info.artifact_uri)):
        client.log_artifacts(run_id, str(folder), under or None)
        return
    for path in filter(Path.is_file, folder.rglob("*")):
        write_file(root / under / path.relative_to(folder), path.read_bytes())


def runs_on(fingerprints: Collection[str]) -> dict[str, bool]:
    """The runs on these versions of a dataset, deleted ones too, and whether each is over."""
    from mlflow.entities import ViewType

    with tracking() as client:
        experiments = [each.experiment_id for each in every_page(client.search_experiments, ViewType.ALL)]
        return {
            run.info.run_id: run.info.status == "FINISHED" or run.info.lifecycle_stage == "deleted"
            for each in sorted(fingerprints)
            for run in every_page(client.search_runs, experiments, f"tags.dataset_fingerprint = '{each}'", ViewType.ALL)
        }


def rewrite_files(run_id: str, suffixes: tuple[str, ...], change: Callable[[str, bytes], bytes]) -> None:
    with TemporaryDirectory() as folder, tracking() as client:
        for name in (each.path for each in client.list_artifacts(run_id) if each.path.endswith(suffixes)):
            path = Path(client.download_artifacts(run_id, name, folder))
            if (changed := change(name, content := path.read_bytes())) == content:
                path.unlink()
            else:
                path.write_bytes(changed)
        if any(Path(folder).iterdir()):
            log_folder(client, run_id, Path(folder))
