"""Running trials on Ray Tune, in actors that are reused. Tune keeps no record: the caller's `Trials` does."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, Protocol
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cineloop.errors import CineloopError
from cineloop.home import home

QUIET = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0"}

Report = Callable[[Mapping[str, float], int], None]
Work = Callable[[Any, Report], Any]  # from a ticket to its result, on an actor


class Trials(Protocol):
    """The driver's side of a search. A ticket is whatever tells the work which trial to run."""

    def tickets(self) -> Iterator[Any]:
        """Asked for one only when there is room to run it."""

    def goes_on(self, ticket: Any, metrics: Mapping[str, float], step: int) -> bool: ...

    def finished(self, ticket: Any, result: Any) -> None: ...

    def failed(self, ticket: Any, reason: str) -> None: ...


@dataclass(frozen=True)
class Slots:
    """How many trials run at once, and what each one's actor holds."""

    count: int
    cpus: int = 0
    gpus: float = 0


def run_trials(work: Work, trials: Trials, slots: Slots) -> None:
    """Needs a connection to Ray. An interrupt passes through, and leaves the running trials unfinished."""
    # An actor that only drives Ray Train holds no core, or its workers would wait for ever. So it holds some memory.
    resources = tune.PlacementGroupFactory([{"CPU": slots.cpus, "GPU": slots.gpus, "memory": 2**20}])
    # A cluster's workers have its head's variables, and must find this command's models.
    variables = {"CINELOOP_HOME": str(home()), "MLFLOW_TRACKING_URI": os.environ.get("MLFLOW_TRACKING_URI")}
    actor = tune.with_parameters(_Actor, work=work, variables={k: v for k, v in variables.items() if v})
    searcher = _Searcher(trials, slots.count)
    with patch.dict(os.environ, QUIET, TUNE_MAX_PENDING_TRIALS_PG=str(slots.count)), TemporaryDirectory() as folder:
        try:
            tune.Tuner(
                tune.with_resources(actor, resources),
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    scheduler=_Scheduler(searcher),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="cineloop",
                    storage_path=folder,
                    verbose=0,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        except Exception as error:
            raise searcher.error or error from None


@dataclass(frozen=True, repr=False)
class _Sealed:
    """Tune would flatten a dict, and write its values into names and logs."""

    content: tuple[Any, ...]


class _Searcher(Searcher):
    def __init__(self, trials: Trials, at_once: int) -> None:
        super().__init__()
        self.trials, self.at_once, self.tickets = trials, at_once, trials.tickets()
        self.running: dict[str, Any] = {}
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tuner pickles its searcher, for a restore that we never ask of it

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.at_once:
            return None
        with self.keeping_errors():
            ticket = next(self.tickets, None)
        if ticket is None:
            return Searcher.FINISHED
        self.running[trial_id] = ticket
        return {"ticket": _Sealed((ticket,))}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        ticket = self.running.pop(trial_id)
        if error:
            with self.keeping_errors():
                self.trials.failed(ticket, "Its Ray actor died, perhaps for want of memory.")

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """Tune would pass on only their traceback."""
        try:
            yield
        except Exception as error:
            self.error = error
            raise


class _Scheduler(FIFOScheduler):
    def __init__(self, searcher: _Searcher) -> None:
        super().__init__()
        self.searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        event, *details = result["event"].content
        with self.searcher.keeping_errors():
            goes_on = getattr(self.searcher.trials, event)(self.searcher.running[trial.trial_id], *details)
        return self.CONTINUE if goes_on else self.STOP


class _Stopped(BaseException):
    pass


class _Actor(tune.Trainable):
    """Unlike Tune's own function trials, it waits for a stopped one to unwind, which frees its Ray Train workers."""

    def setup(self, config: dict, work: Work, variables: dict[str, str]) -> None:  # type: ignore[override]
        os.environ.update(variables)
        self._work = work
        self._begin(*config["ticket"].content)

    def step(self) -> dict[str, _Sealed]:
        self._wanted.put(True)
        return {"event": _Sealed(self._events.get())}

    def reset_config(self, new_config: dict) -> bool:
        self.cleanup()
        self._begin(*new_config["ticket"].content)
        return True

    def cleanup(self) -> None:
        self._wanted.put(False)
        self._thread.join()

    def _begin(self, ticket: Any) -> None:
        self._wanted: SimpleQueue[bool] = SimpleQueue()
        self._events: SimpleQueue[tuple[Any, ...]] = SimpleQueue()  # a method of Trials, and its arguments
        self._thread = threading.Thread(target=self._run, args=(ticket,), daemon=True)
        self._thread.start()

    def _run(self, ticket: Any) -> None:
        try:
            if self._wanted.get():
                self._events.put(("finished", self._work(ticket, self._report)))
        except _Stopped:
            pass
        except BaseException as error:
            self._events.put(("failed", str(error) if isinstance(error, CineloopError) else repr(error)))

    def _report(self, metrics: Mapping[str, float], step: int) -> None:
        self._events.put(("goes_on", metrics, step))
        if not self._wanted.get():
            raise _Stopped
