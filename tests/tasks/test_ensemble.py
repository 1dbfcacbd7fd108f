"""Every task's ensemble is a model like any other."""

import numpy as np
import pytest
import torch

from cineloop.labels import Label, Split
from cineloop.tasks.catalog import task_of
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.job import plan_settings
from cineloop.tasks.model import read_model
from cineloop.tasks.selection import Selection
from cineloop.tasks.study.finding.model import FindingModel, FindingSpec
from cineloop.tasks.study.finding.network import PAIR_SHAPES
from cineloop.tasks.study.finding.scale import Scale
from tests.builders import build_dataset
from tests.fitting import fitted

CASES = {"supervised": {"network": "tiny"}, "diagnosis": {"network": "tiny"}, "segmentation": {"batch_size": 4}}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("lab"), 10, ("PLAX", "A4C"), diagnoses=("none", "early"), masks=True)


@pytest.mark.parametrize("recipe", CASES)
def test_it_averages_its_members_and_is_saved_scored_embedded_and_started_from(recipe, dataset, tmp_path):
    given, selection = CASES[recipe] | {"steps": 1, "validations": 1}, Selection(dataset)
    members = [fitted(recipe, dataset, seed=seed, **given) for seed in (0, 1)]
    task = task_of(members[0])
    task.refit(task.model.ensemble(members).ready(), plan_settings(recipe, given, selection, False), selection).save(
        tmp_path
    )
    model, images = read_model(tmp_path), torch.rand(2, 1, *[members[0].spec.network.input_size] * 2)
    first, second = (each.network(images) for each in members)
    assert not torch.allclose(first, second)
    torch.testing.assert_close(model.network(images), (first + second) / 2)

    stills = dataset.pixels(selection.stills(Split.TEST)["image"][:2])
    np.testing.assert_allclose(model.embed(stills), np.hstack([each.embed(stills) for each in members]), atol=1e-5)
    assert len(model.predict(stills)) == 2
    assert evaluate_model(model, selection, [Split.VAL]).details()
    assert fitted(recipe, dataset, start_from=tmp_path, **given).classes == model.classes


def test_numbers_are_averaged_in_their_own_unit_though_each_member_has_its_scale(tmp_path):
    label, stills = (
        Label(name="ef", kind="number", level="study"),
        np.random.default_rng(0).integers(256, size=(1, 112, 112)),
    )
    scales = (Scale(label=label, centre=centre, spread=spread) for centre, spread in ((50, 10), (30, 4)))
    members = [FindingModel(FindingSpec(scale=scale, network=PAIR_SHAPES["tiny"])).ready() for scale in scales]
    FindingModel.ensemble(members).save(tmp_path)
    first, second, both = (each.predict(stills.astype(np.uint8))[0]["ef"] for each in (*members, read_model(tmp_path)))
    assert both == pytest.approx((first + second) / 2, abs=1e-3)
