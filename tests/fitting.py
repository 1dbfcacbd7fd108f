"""Training a model without a run, a report or a registry."""

import tempfile

from cineloop.cluster.placement import in_this_process
from cineloop.dataset.storage import Store
from cineloop.tasks.catalog import settings_for, task_of
from cineloop.tasks.job import Job
from cineloop.tasks.selection import Selection
from cineloop.tasks.trainer import Trainer


def fitted(recipe, dataset, **changes):
    settings = settings_for(recipe, changes=changes)
    planned = task_of(settings).plan(settings, Selection(dataset), False)
    with tempfile.TemporaryDirectory() as folder:
        return Job.of(recipe, planned, dataset, "toy").train(Trainer(in_this_process(), Store(folder), lambda *_: None))
