"""The chambers task, as the commands see it."""

from cineloop.tasks.chambers.evaluate import evaluate
from cineloop.tasks.chambers.model import ChambersModel
from cineloop.tasks.chambers.predict import conclude, infer
from cineloop.tasks.chambers.settings import RECIPES
from cineloop.tasks.chambers.train import plan, train
from cineloop.tasks.task import Task

CHAMBERS = Task(
    model=ChambersModel, recipes=RECIPES, plan=plan, train=train, evaluate=evaluate, infer=infer, conclude=conclude
)
