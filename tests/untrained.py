"""Models with seeded random weights, for tests of all that lies around a model."""

import torch

from cineloop.networks.shapes import SHAPES
from cineloop.tasks.chambers.model import ChambersModel, ChambersSpec
from cineloop.tasks.chambers.unet import UNetShape
from cineloop.tasks.image.model import ImageModel, ImageSpec
from cineloop.tasks.study.baselines import Baselines
from cineloop.tasks.study.model import StudyModel, StudySpec


def untrained(kind="view", views=("PLAX", "PSAX")):
    view = ImageSpec(classes=views, network=SHAPES["tiny"])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if kind == "view":
            model = ImageModel(view)
        elif kind == "stenosis":
            baselines = Baselines(commonest=0, typical_counts={0: 1})
            model = StudyModel(StudySpec(view=view, network=view.network, head_views=views, baselines=baselines))
        else:
            model = ChambersModel(ChambersSpec(classes=("LV",), network=UNetShape(input_size=96, widths=(8,) * 5)))
        for name, weight in model.named_parameters():
            if "head" in name:  # so that different pictures get clearly different answers
                torch.nn.init.normal_(weight)
    return model.ready()


def registered(model, name):
    from cineloop.tasks.registration import register
    from cineloop.tracking.run import Run

    return register(model, name, Run.start(name, {}, {}).id, "A card", {})
