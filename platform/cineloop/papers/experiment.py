"""The parts of an experiment, each of which is run once and kept."""

from dataclasses import dataclass, field
from typing import Literal

from matplotlib.figure import Figure
from pydantic import BaseModel

from cineloop.analysis.intervals import Estimate
from cineloop.report.page import Gallery
from cineloop.report.table import Table
from cineloop.sources.layouts.tmed2_schemes import SchemeFlags
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings, planned

Column = Literal["paper", "default"]
HEADINGS: dict[Column, str] = {"paper": "Our run of the published recipe", "default": "Our default"}
SUFFIXES: dict[Column, str] = {"paper": "-paper", "default": ""}
COLUMNS = ("Published", *HEADINGS.values())
MISSING = "–"


@dataclass(frozen=True)
class Cell:
    """One column's networks on one split scheme."""

    column: Column
    selection: Selection
    networks: dict[str, Settings]  # planned

    @property
    def flags(self) -> SchemeFlags:
        return SchemeFlags.of(self.selection.scheme)

    @property
    def name(self) -> str:
        return f"{self.column}-{self.flags.dev_size}-{self.flags.fold}"


class Results(BaseModel, frozen=True):
    """On the test split."""

    metrics: dict[str, Estimate]
    confusions: dict[str, list[list[int]]] = {}
    galleries: dict[str, Gallery] = {}  # by heading


Finished = list[tuple[Cell, Results]]


@dataclass(frozen=True)
class Described:
    findings: list[str] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    galleries: dict[str, Gallery] = field(default_factory=dict)


def galleries_of(finished: Finished) -> dict[str, Gallery]:
    return {
        f"{heading}: {HEADINGS[cell.column].lower()}": pictures
        for cell, results in finished
        for heading, pictures in results.galleries.items()
    }


def work_in_words(cells: list[Cell]) -> str:
    networks = [settings for cell in cells for settings in cell.networks.values()]
    steps = sum(planned(settings.steps) for settings in networks)
    images = sum(planned(settings.steps) * _images_a_step(settings) for settings in networks)
    return f"{len(networks)} network(s) to train: {steps:,} steps, on {images:,} images"


def _images_a_step(settings: Settings) -> int:
    values = {name: value or 0 for name, value in settings}
    unlabelled = values.get("unlabeled_batch_size", 0) if values.get("method", "fixmatch") == "fixmatch" else 0
    return values["batch_size"] + unlabelled + values.get("studies_per_step", 0) * values.get("bag_size", 0)
