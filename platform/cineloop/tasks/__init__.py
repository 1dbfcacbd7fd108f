"""What is particular to each kind of model: `view`, `stenosis` and `chambers`.

A task is a package of three modules, which the workflows load only when they need them:

train.py     plan(settings, selection, gpu) -> settings, with the data checked and every open setting chosen
             train(settings, selection, trainer) -> Model, with `seen` filled
evaluate.py  evaluate(model, selection, splits) -> Evaluation
predict.py   infer(model, scans) -> one small output, or Skipped, a scan. It may run on a Ray worker.
             conclude(model, inputs, out) -> Predictions
"""

from importlib import import_module
from types import ModuleType
from typing import Literal

FOLDERS = {"view": "image", "stenosis": "study", "chambers": "chambers"}


def task(kind: str, part: Literal["train", "evaluate", "predict"]) -> ModuleType:
    return import_module(f"{__name__}.{FOLDERS[kind]}.{part}")
