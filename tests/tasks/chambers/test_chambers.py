import subprocess
import sys

import numpy as np
import pytest
import torch

from cineloop.analysis.shunt import Grader
from cineloop.errors import InputError
from cineloop.tasks.chambers import masked_frames
from cineloop.tasks.chambers.model import ChambersModel, ChambersSpec
from cineloop.tasks.chambers.unet import UNETS, build_unet
from cineloop.tasks.model import read_model
from tests.outlining import bright_is_first


def clip(count=9):
    frames = np.zeros((count, 96, 96), np.uint8)
    frames[:, 20:60, 30:70] = 255
    return frames


def test_a_mask_has_its_frames_own_size_and_place():
    frames = [np.zeros(shape, np.uint8) for shape in ((192, 384), (96, 48))]
    frames[0][40:120, 200:360] = frames[1][10:50, 5:20] = 255
    for mask, frame in zip(bright_is_first().outline(frames), frames, strict=True):
        assert mask.shape == frame.shape
        assert np.mean(mask != (frame > 0)) < 0.002


@pytest.mark.parametrize("at_once", [1, 4, 100])
def test_one_frames_slip_is_outvoted_wherever_the_batches_end(at_once, monkeypatch):
    monkeypatch.setitem(masked_frames.PIXELS_AT_ONCE, "cpu", at_once * 96**2)
    frames = clip()
    frames[4] //= 3
    frames[7:] = np.roll(frames[7:], 10, axis=2)
    expected = frames > 0
    assert np.array_equal(bright_is_first().segment(frames), expected)
    assert not bright_is_first(steady=False).segment(frames)[4].any()


def test_only_a_structures_largest_piece_is_kept():
    frames = clip(1)
    frames[:, 2:8, 2:8] = 255
    assert np.array_equal(bright_is_first().segment(frames), clip(1) > 0)
    assert np.array_equal(bright_is_first(steady=False).segment(frames), frames > 0)


def test_a_model_without_named_structures_outlines_but_does_not_grade():
    model = bright_is_first(classes=("class1",))
    assert model.areas(model.outline(clip(1))[0]) == {"area_class1": pytest.approx(40**2 / 96**2)}
    with pytest.raises(InputError, match="--mask-classes"):
        model.grade(clip())


def test_a_saved_model_gives_the_same_masks_and_keeps_its_grader(tmp_path):
    torch.manual_seed(0)
    spec = ChambersSpec(classes=("LV", "LA"), network=UNETS["small"], grader=Grader(method="intensity"))
    model, frames = ChambersModel(spec).ready(), clip(3)
    model.save(tmp_path)
    assert read_model(tmp_path).spec == spec
    assert model.segment(frames).any()
    assert np.array_equal(read_model(tmp_path).segment(frames), model.segment(frames))


@pytest.mark.parametrize("name", ["small", "large", pytest.param("published", marks=pytest.mark.slow)])
def test_each_network_gives_logits_of_its_stated_size(name):
    shape = UNETS[name]
    network = build_unet(shape, 4).eval().requires_grad_(False)
    logits = network(torch.zeros(1, 1, shape.input_size, shape.input_size))
    assert logits.shape == (1, 5, shape.output_size, shape.output_size)
    if shape.published:
        assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(33.5e6, rel=0.005)


@pytest.mark.slow
def test_the_default_model_loads_without_monai_or_ray(tmp_path):
    ChambersModel(ChambersSpec(classes=("LV",), network=UNETS["small"])).save(tmp_path)
    program = (
        "import sys; from cineloop.tasks.loading import load_model; load_model(sys.argv[1]); "
        "print({'monai', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).strip() == "set()"
