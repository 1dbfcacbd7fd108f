"""The chambers task, as the commands see it."""

from typing import TYPE_CHECKING

from cineloop.tasks.chambers.evaluate import evaluate
from cineloop.tasks.chambers.frames import annotated_frames
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.predict import conclude, infer
from cineloop.tasks.chambers.settings import RECIPES
from cineloop.tasks.chambers.train import plan, refit, train
from cineloop.tasks.task import Task

if TYPE_CHECKING:
    from cineloop.tasks.search.request import Search


def _searches() -> dict[str, "Search"]:
    from cineloop.tasks.chambers.searches import SEARCHES

    return SEARCHES


CHAMBERS = Task(
    model=ChambersModel,
    recipes=RECIPES,
    plan=plan,
    train=train,
    evaluate=evaluate,
    infer=infer,
    conclude=conclude,
    refit=refit,
    labelled=lambda settings, selection, split: annotated_frames(selection, [split]),
    searches=_searches,
)
