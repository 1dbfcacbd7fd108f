"""What a sweep was asked for, which is kept for a resume, and what it found."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from matplotlib.figure import Figure
from pydantic import BaseModel, Field

from cineloop.analysis.intervals import Estimate
from cineloop.analysis.learning_curve import Forecast
from cineloop.analysis.trials import Space
from cineloop.cluster.study import Study
from cineloop.console import say
from cineloop.dataset.reader import DEV_SIZE, FOLD, Dataset
from cineloop.errors import InputError
from cineloop.inference.model import Model
from cineloop.report.table import Table
from cineloop.sweeps import Name
from cineloop.tasks.job import run_store
from cineloop.tasks.selection import Selection
from cineloop.tracking.run import Run

DESCRIPTION = "sweep.json"
MOST_TRIALS = 100_000


class Request(BaseModel, frozen=True):
    """It names the dataset's place, so it lies beside the checkpoints and not in MLflow."""

    sweep: Name
    dataset: str
    dataset_version: int
    fingerprint: str
    settings: dict[str, Any] = {}  # only those that the user set
    recipe: str | None = None
    model: str | None = None
    name: str | None = None
    trials: int | None = Field(None, ge=1, le=MOST_TRIALS)
    vary: dict[str, str] = {}
    sizes: tuple[int, ...] = ()
    seeds: tuple[int, ...] = ()
    folds: tuple[int, ...] = ()
    targets: tuple[float, ...] = ()
    split: Literal["val", "test"] | None = None
    workers: int | None = Field(None, ge=1)
    trials_per_gpu: int | None = Field(None, ge=1)

    @classmethod
    def read(cls, run_id: str) -> Self:
        store = run_store(run_id)
        with store.errors():
            if re.fullmatch("[0-9a-f]{32}", run_id) and store.fs.exists(store.path(DESCRIPTION)):
                return cls.model_validate_json(store.fs.cat_file(store.path(DESCRIPTION)))
        raise InputError(f"There is no sweep at {store.location}. Check the id, and CINELOOP_STORAGE or CINELOOP_HOME.")

    def write(self, run_id: str) -> None:
        with run_store(run_id).writing(DESCRIPTION) as file:
            file.write(self.model_dump_json(indent=2).encode())

    @property
    def seed(self) -> int:
        return self.settings.get("seed", 0)

    def selection(self) -> Selection:
        dataset = Dataset.open(self.dataset, self.dataset_version)
        if dataset.fingerprint != self.fingerprint:
            raise InputError(
                f"{self.dataset} is not the data that this sweep began with. Put that back, or begin anew."
            )
        return Selection(dataset, self.settings.get("dev_size", DEV_SIZE), self.settings.get("fold", FOLD))

    def changed(self, **choices: Any) -> Self:
        return self.model_copy(update=choices)

    def takes_only(self, *options: str) -> None:
        taken = {"sweep", "dataset", "dataset_version", "fingerprint", "settings", "trials", *options}
        if unused := [option for option, value in self if value and option not in taken]:
            raise InputError(f"--{unused[0].replace('_', '-')} means nothing to {self.sweep}. Leave it out.")

    def study(self, run: Run, space: Space, first_rung: int | None = None) -> Study:
        study = Study(f"{self.sweep} {run.id}", space, self.seed, first_rung)
        say(f"Live, while `cineloop up` is running: {study.link}")
        return study


@dataclass(frozen=True)
class Outcome:
    study: Study
    seconds: float  # of the search alone
    best: dict[str, Any]
    findings: list[str]  # sentences, for the terminal and the report
    figures: dict[str, Figure]  # by file stem
    tables: list[Table] = field(default_factory=list)
    metrics: dict[str, Estimate] = field(default_factory=dict)  # only those that the choice has not flattered
    forecasts: dict[str, list[Forecast]] = field(default_factory=dict)  # by method
    model: Model | None = None
