"""The study task, as the commands see it."""

from typing import TYPE_CHECKING

from cineloop.tasks.study.evaluate import evaluate
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.predict import conclude, infer
from cineloop.tasks.study.refit import refit
from cineloop.tasks.study.settings import RECIPES
from cineloop.tasks.study.train import plan, train
from cineloop.tasks.task import Task

if TYPE_CHECKING:
    from cineloop.tasks.search.request import Search


def _searches() -> dict[str, "Search"]:
    from cineloop.tasks.study.searches import SEARCHES

    return SEARCHES


STUDY = Task(
    model=StudyModel,
    recipes=RECIPES,
    plan=plan,
    train=train,
    evaluate=evaluate,
    infer=infer,
    conclude=conclude,
    refit=refit,
    searches=_searches,
)
