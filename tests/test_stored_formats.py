"""What a released cineloop stored must open whole in every later one. Never regenerate these files: add to them."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import cineloop
from cineloop.batches.worker import Worker
from cineloop.dataset.decode import digest
from cineloop.dataset.storage import Store
from cineloop.labels import Split
from cineloop.networks.classifier import Classifier
from cineloop.tasks.checkpoints import Checkpoints
from cineloop.tasks.image.model import ImageModel
from cineloop.tasks.image.train import build
from cineloop.tasks.job import Job
from cineloop.tasks.seen import patients_seen
from cineloop.tasks.selection import Selection
from cineloop.tasks.start import load_start
from cineloop.training.loop import fit
from cineloop.training.state import State

FORMAT_1 = Path(__file__).parent / "stored" / "1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.fixture(scope="module")
def dataset():
    return cineloop.open_dataset(FORMAT_1 / "dataset")


def test_a_dataset_keeps_its_labels_pixels_videos_and_masks(dataset):
    stills, video = dataset.stills(), dataset.videos().row(0, named=True)
    assert stills.select("split", "view", "diagnosis").rows() == [tuple(row) for row in EXPECTED["labels"]]
    assert [digest(still.tobytes()) for still in dataset.pixels(stills["image"])] == stills["pixel_hash"].to_list()
    assert digest(np.concatenate(list(dataset.frames(video["image"]))).tobytes()) == EXPECTED["video"]
    assert [int(mask.sum()) for _, mask in dataset.annotated(dataset.masks())] == EXPECTED["mask_sums"]


@pytest.mark.parametrize("kind", ["view", "stenosis", "chambers"])
def test_a_model_gives_the_same_answers(dataset, kind):
    model = cineloop.load_model(FORMAT_1 / kind)
    answer = model.predict(dataset.pixels(dataset.stills()["image"][:4]))[0]
    assert {name: answer[name] for name in EXPECTED[kind]} == pytest.approx(EXPECTED[kind], abs=2e-3)
    assert model.origin.synthetic
    assert patients_seen(model.seen.trained, Selection(dataset), [Split.TRAIN])


def test_a_checkpoint_is_taken_up_again():
    job = Job.model_validate_json((FORMAT_1 / "run" / "job.json").read_bytes())
    model = cineloop.load_model(FORMAT_1 / "view")
    assert isinstance(model, ImageModel)
    state = State(Classifier(model.spec.network, len(model.classes)), job.settings.schedule(), Worker())
    state.restore(Checkpoints(Store(str(FORMAT_1 / "run")), "main").latest())
    assert state.step == job.settings.steps
    assert all(slot.any() for slot in state.optimizer.slots.values())
    torch.testing.assert_close(state.best, model.cpu().network.state_dict())


def test_training_goes_on_from_a_checkpoint():
    job = Job.model_validate_json((FORMAT_1 / "run" / "job.json").read_bytes())
    selection = job.model_copy(update={"dataset": str(FORMAT_1 / "dataset")}).selection()
    spec = cineloop.load_model(FORMAT_1 / "view").spec
    method = partial(build, job.settings, selection, spec, load_start(job.settings))
    stored = Checkpoints(Store(str(FORMAT_1 / "run")), "main").latest()
    before = stored.group("network/")["head.weight"].clone()
    *_, last = fit(method, replace(job.settings.schedule(), steps=stored.step + 2), Worker(), stored)
    assert last.step == job.settings.steps + 2
    assert 0 < (last.group("network/")["head.weight"] - before).abs().max() < 1e-3  # two steps at the schedule's end
