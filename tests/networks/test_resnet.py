import pytest
import torch

from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import SHAPES
from cineloop.tasks.image.budget import image_budget

TMED2_TRAINING_STILLS = 425_304


def parameters(shape):
    with torch.device("meta"):
        return sum(weight.numel() for weight in Classifier(SHAPES[shape], 5).parameters())


def test_the_published_network_has_its_published_size():
    assert parameters("published") == pytest.approx(5.93e6, rel=0.005)


def test_at_tmed2s_scale_a_gpu_gets_the_published_capacity():
    assert parameters(image_budget(TMED2_TRAINING_STILLS, gpu=True).network) >= parameters("published")
    assert parameters(image_budget(1_200, gpu=False).network) < parameters(image_budget(1_200, gpu=True).network)
