"""What follows training, done again for an ensemble of stenosis models."""

import numpy as np

from cineloop.labels import Split
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.selection import Selection
from cineloop.tasks.study.baselines import Baselines
from cineloop.tasks.study.model import StudyModel
from cineloop.tasks.study.pooling import Decision
from cineloop.tasks.study.settings import DiagnosisSettings
from cineloop.tasks.study.studies import Diagnosed
from cineloop.tasks.study.train import calibrate_views, decide


def refit(model: StudyModel, settings: DiagnosisSettings, selection: Selection) -> StudyModel:
    training, validation = Diagnosed.of(selection, [Split.TRAIN]), Diagnosed.of(selection, [Split.VAL])
    viewer = ImageModel(model.spec.view)
    viewer.network = model.view_network
    views = Decision() if settings.calibration == "none" else calibrate_views(viewer, selection)
    baselines = Baselines.fit(np.bincount(training.study), training.truth)
    model.spec = model.spec.model_copy(update={"baselines": baselines})
    return model.with_decision(decide(settings, validation.evidence(model), validation.truth, views))
