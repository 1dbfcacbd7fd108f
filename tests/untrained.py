"""Models with seeded random weights, for tests of all that lies around a model."""

import torch

from cineloop.analysis.baselines import Baselines
from cineloop.inference.chambers import ChambersModel, ChambersSpec
from cineloop.inference.stenosis import StenosisModel, StenosisSpec
from cineloop.inference.view import ViewModel, ViewSpec
from cineloop.networks.shapes import SHAPES
from cineloop.networks.unet import UNetShape


def untrained(kind="view", views=("PLAX", "PSAX")):
    view = ViewSpec(classes=views, network=SHAPES["tiny"])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if kind == "view":
            model = ViewModel(view)
        elif kind == "stenosis":
            baselines = Baselines(commonest=0, typical_counts={0: 1})
            model = StenosisModel(StenosisSpec(view=view, network=view.network, head_views=views, baselines=baselines))
        else:
            model = ChambersModel(ChambersSpec(classes=("LV",), network=UNetShape(input_size=96, widths=(8,) * 5)))
        for name, weight in model.named_parameters():
            if "head" in name:  # so that different pictures get clearly different answers
                torch.nn.init.normal_(weight)
    return model.ready()


def registered(model, name):
    from cineloop.tracking.run import Run
    from cineloop.tracking.transfer import register

    return register(model, name, Run.start(name, {}, {}).id, "A card", {})
