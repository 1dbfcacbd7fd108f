"""The study task, as the commands see it."""

from cineloop.tasks.study.evaluate import evaluate
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.predict import conclude, infer
from cineloop.tasks.study.settings import RECIPES
from cineloop.tasks.study.train import plan, train
from cineloop.tasks.task import Task

STUDY = Task(
    model=StudyModel, recipes=RECIPES, plan=plan, train=train, evaluate=evaluate, infer=infer, conclude=conclude
)
