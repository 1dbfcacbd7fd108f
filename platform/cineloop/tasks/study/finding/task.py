"""The task of any label of a study. Its recipe is `diagnosis`, whose settings name it."""

from cineloop.tasks.study.finding.answer import conclude, evaluate, infer
from cineloop.tasks.study.finding.model import FindingModel
from cineloop.tasks.study.finding.studies import Studies
from cineloop.tasks.study.finding.train import plan, refit, train
from cineloop.tasks.task import Task

FINDING = Task(
    model=FindingModel,
    recipes={},
    plan=plan,
    train=train,
    evaluate=evaluate,
    infer=infer,
    conclude=conclude,
    refit=refit,
    labelled=lambda settings, selection, split: Studies.of(selection, selection.label(settings.label), [split]).files,
)
