"""The searches of a model of files."""

from cineloop.tasks.image.settings import RECIPES
from cineloop.tasks.search.labeled_size import LabeledSize, Methods
from cineloop.tasks.search.request import Request, Search
from cineloop.tasks.settings import Settings


def twins(request: Request) -> dict[str, str]:
    """Each method's recipe, published if the one that was asked for is."""
    paper = "-paper" * str(request.recipe).endswith("-paper")
    return {method: method + paper for method in ("supervised", "fixmatch")}


def _methods(request: Request, settings: Settings) -> Methods:
    return {
        method: (recipe, {name: value for name, value in request.settings.items() if name in dict(RECIPES[recipe])})
        for method, recipe in twins(request).items()
    }


SEARCHES: dict[str, Search] = {"labeled-size": LabeledSize(_methods)}
