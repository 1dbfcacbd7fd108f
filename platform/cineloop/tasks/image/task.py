"""The image task, as the commands see it."""

from typing import TYPE_CHECKING

from cineloop.tasks.image.evaluate import evaluate
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.image.predict import conclude, infer
from cineloop.tasks.image.settings import RECIPES
from cineloop.tasks.image.train import plan, refit, train
from cineloop.tasks.task import Task

if TYPE_CHECKING:
    from cineloop.tasks.search.request import Search


def _searches() -> dict[str, "Search"]:
    from cineloop.tasks.image.searches import SEARCHES

    return SEARCHES


IMAGE = Task(
    model=ImageModel,
    recipes=RECIPES,
    plan=plan,
    train=train,
    evaluate=evaluate,
    infer=infer,
    conclude=conclude,
    refit=refit,
    searches=_searches,
)
