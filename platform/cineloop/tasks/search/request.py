"""What a search is, what it was asked for, which is kept for a resume, and what it found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from pydantic import BaseModel, Field

from cineloop.analysis.intervals import Estimate
from cineloop.analysis.learning_curve import Forecast
from cineloop.analysis.trials import Space
from cineloop.cluster.study import Study
from cineloop.console import say
from cineloop.errors import InputError
from cineloop.report.table import Table
from cineloop.sources.layouts.tmed2_schemes import scheme_in
from cineloop.tasks.description import Description
from cineloop.tasks.model import Model
from cineloop.tasks.selection import Selection
from cineloop.tracking.registry import check_name, refuse_another_kind
from cineloop.tracking.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TRIALS = 100_000
DEFAULT_RECIPE = "fixmatch"


class Request(Description, frozen=True):
    file = "sweep.json"
    noun = "sweep"

    sweep: str
    settings: dict[str, Any] = Field(default_factory=dict)  # only those that the user set
    recipe: str | None = None
    model: str | None = None
    name: str | None = None
    trials: int | None = Field(None, ge=1, le=MOST_TRIALS)
    vary: dict[str, str] = Field(default_factory=dict)
    sizes: tuple[int, ...] = ()
    seeds: tuple[int, ...] = ()
    folds: tuple[int, ...] = ()
    targets: tuple[float, ...] = ()
    split: Literal["val", "test"] | None = None
    workers: int | None = Field(None, ge=1)
    trials_per_gpu: int | None = Field(None, ge=1)

    @property
    def seed(self) -> int:
        return self.settings.get("seed", 0)

    def selection(self) -> Selection:
        return Selection(self.open_dataset(), scheme_in(self.settings))

    def changed(self, **choices: Any) -> Self:
        return self.model_copy(update=choices)

    def takes_only(self, *options: str) -> None:
        taken = {"sweep", "dataset", "dataset_version", "fingerprint", "settings", "trials", *options}
        if unused := [option for option, value in self if value and option not in taken]:
            raise InputError(f"--{unused[0].replace('_', '-')} means nothing to {self.sweep}. Leave it out.")

    def registering(self, default_name: str, kind: str) -> Self:
        """With the name under which its result, a model of that kind, will be registered."""
        check_name(name := self.name or default_name)
        refuse_another_kind(name, kind)
        return self.changed(name=name)

    def study(self, run: Run, space: Space) -> Study:
        study = Study(f"{self.sweep} {run.id}", space)
        say(f"Live, while `cineloop up` is running: {study.link}")
        return study


@dataclass(frozen=True)
class Outcome:
    study: Study
    seconds: float  # of the search alone
    best: dict[str, Any]
    findings: list[str]  # sentences, for the terminal and the report
    figures: Mapping[str, "Figure"]  # by file stem
    tables: list[Table] = field(default_factory=list)
    metrics: dict[str, Estimate] = field(default_factory=dict)  # only those that the choice has not flattered
    forecasts: dict[str, list[Forecast]] = field(default_factory=dict)  # by method
    model: Model | None = None


class Search(Protocol):
    def flags(self, recipe: str | None) -> BaseModel:
        """The settings that it takes, with their defaults."""

    def plan(self, request: Request, selection: Selection) -> Request:
        """With the data checked and every open choice made."""

    def run(self, request: Request, selection: Selection, run: Run) -> Outcome:
        """Going on from whatever trials the journal holds."""
