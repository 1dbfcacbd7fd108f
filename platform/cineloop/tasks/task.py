"""The contract between a kind of model and the commands. A new task is one folder, and one line in `catalog.py`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

import polars as pl

from cineloop.labels import Split
from cineloop.sources.scan import Scan, Skipped
from cineloop.tasks.evaluation import Evaluation
from cineloop.tasks.model import Model, Row
from cineloop.tasks.prediction import Inputs, Predictions
from cineloop.tasks.selection import Selection
from cineloop.tasks.settings import Settings
from cineloop.tasks.trainer import Trainer

if TYPE_CHECKING:
    from cineloop.tasks.search.request import Search

S = TypeVar("S", bound=Settings)
M = TypeVar("M", bound=Model)


def stills_with_the_label(settings: Settings, selection: Selection, split: Split) -> pl.DataFrame:
    return selection.labelled(selection.stills(split), dict(settings)["label"], [split])


@dataclass(frozen=True, kw_only=True)
class Task(Generic[S, M]):
    """Its settings and its model both name it, in `task`.

    Attributes:
        plan: Checks the data, and chooses every open setting. The flag says whether there is a GPU.
        train: Returns the model, with whom it has seen.
        evaluate: On those splits, whomever the model has seen.
        infer: One small row a scan. It may run on another machine.
        conclude: From those rows to the tables and the report, with any further pages in the folder.
        refit: Does again, for an ensemble, whatever follows training: thresholds, calibration or intervals.
        labelled: The rows of a split that it learns from or is scored on. It is an error if there are none.
        searches: Its own sweeps by name, and its own versions of the general ones. Only a sweep calls this, so
            that nothing else imports Ray and Optuna.
    """

    model: type[M]
    recipes: Mapping[str, S]
    plan: Callable[[S, Selection, bool], S]
    train: Callable[[S, Selection, Trainer], M]
    evaluate: Callable[[M, Selection, Sequence[Split]], Evaluation]
    infer: Callable[[M, Sequence[Scan]], Sequence[Row | Skipped]]
    conclude: Callable[[M, Inputs, Path], Predictions]
    refit: Callable[[M, S, Selection], M] = lambda model, settings, selection: model
    labelled: Callable[[S, Selection, Split], pl.DataFrame] = stills_with_the_label
    searches: Callable[[], Mapping[str, "Search"]] = dict
