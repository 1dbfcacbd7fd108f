"""The image task, as the commands see it."""

from cineloop.tasks.image.evaluate import evaluate
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.image.predict import conclude, infer
from cineloop.tasks.image.settings import RECIPES
from cineloop.tasks.image.train import plan, train
from cineloop.tasks.task import Task

IMAGE = Task(
    model=ImageModel, recipes=RECIPES, plan=plan, train=train, evaluate=evaluate, infer=infer, conclude=conclude
)
