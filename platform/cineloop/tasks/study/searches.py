"""The searches of a study model."""

from dataclasses import replace

from cineloop.errors import InputError
from cineloop.tasks.image.searches import twins
from cineloop.tasks.model import Model
from cineloop.tasks.search.labeled_size import LabeledSize, Methods, only_the_recipe
from cineloop.tasks.search.request import Request, Search
from cineloop.tasks.search.settings import SettingsSearch
from cineloop.tasks.settings import Settings, planned
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.pooling import Decision
from cineloop.tasks.study.view_thresholds import VIEW_THRESHOLDS

OF_THE_VIEW_MODEL = ("view_model", "view_recipe", "view_network", "view_steps", "seed", "labeled_studies")
SETTINGS = SettingsSearch(
    after_training=("calibration",),
    earlier_stages=OF_THE_VIEW_MODEL,
    model_is="view_model",
    common_metric="balanced_accuracy",
)
GAMMA = replace(
    SETTINGS, recipe="diagnosis", vary={"gamma": "0.03:30:log"}, held=(*OF_THE_VIEW_MODEL, "steps", "validations")
)


def _methods(request: Request, settings: Settings) -> Methods:
    """For stenosis, as in TMED-2's Figure 2, the method is that of the view model which weighs the images."""
    if settings.task != StudyModel.task:
        return only_the_recipe(request, settings)
    if given := {"view_model", "view_recipe"} & set(request.settings):
        raise InputError(f"labeled-size sets {min(given)} itself, for each trial. Leave it out.")
    recipe = planned(request.recipe)
    return {method: (recipe, request.settings | {"view_recipe": twin}) for method, twin in twins(request).items()}


def _simple_average(method: str, model: StudyModel) -> dict[str, Model]:
    return {"simple average": model.with_decision(Decision(pooling="simple"))} if method == "supervised" else {}


SEARCHES: dict[str, Search] = {
    "labeled-size": LabeledSize(_methods, _simple_average, targets=(0.7, 0.8, 0.9)),
    "settings": SETTINGS,
    "gamma": GAMMA,
    "view-thresholds": VIEW_THRESHOLDS,
}
