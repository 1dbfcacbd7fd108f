"""Train, resume and evaluate chambers models through the commands."""

import polars as pl
import pytest
import torch
from safetensors.torch import load_file

import cineloop
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.tasks.chambers.unet import UNETS
from cineloop.tasks.loading import load_model
from tests.builders import build_dataset
from tests.fitting import fitted

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_home")]


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("stills"), masks=True, unlabelled=4).location


def test_it_learns_four_chambers_from_sparse_masks_and_fits_a_grader(tmp_path, cineloop_home):
    cineloop.phantom(tmp_path / "source", layout="echocp", patients=2)
    data = cineloop.ingest(tmp_path / "source", tmp_path / "data", val_share=0.5, test_share=0).dataset
    trained = cineloop.train("segmentation", data=data, steps=100, validations=2)
    model = load_model(trained.model)
    assert model.origin.settings["unlabeled_batch_size"] > 0
    assert model.spec.grader.lv_thresholds != type(model.spec.grader)().lv_thresholds
    assert not model.spec.grader.scored_on_real_grades

    assert min(trained.metrics[f"dice/{name}"].value for name in Dataset.open(data).mask_classes) > 0.6
    assert {"grade_accuracy", "commonest_grade_accuracy"} <= set(trained.metrics)
    (report,) = (cineloop_home / "artifacts" / trained.run_id).rglob("report.html")
    assert "Shunt grades" in report.read_text()
    with pytest.raises(InputError, match="was trained on"):
        cineloop.evaluate(trained.model, data=data, split="train")


def test_an_interrupted_run_resumes_to_the_same_weights(stills, cineloop_home, monkeypatch):
    from cineloop.tasks.checkpoints import Checkpoints

    def save_and_stop(self, checkpoint, save=Checkpoints.save):
        save(self, checkpoint)
        raise KeyboardInterrupt

    settings = {"data": stills, "steps": 8, "validations": 2, "labeled_studies": 2}
    whole = cineloop.train("segmentation", **settings)
    earlier = set(cineloop_home.glob("checkpoints/*"))
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            cineloop.train("segmentation", **settings)
    (run,) = set(cineloop_home.glob("checkpoints/*")) - earlier
    resumed = cineloop.train(resume=run.name)
    ends = [(cineloop_home / "checkpoints" / each.run_id / "main/000000008.safetensors") for each in (whole, resumed)]
    ours, theirs = (load_file(end) for end in ends)
    del ours["notes"], theirs["notes"]  # which hold timings
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_the_published_recipe_trains_a_dynunet_and_grades_by_intensity(stills, monkeypatch):
    narrow = UNETS["published"].model_copy(update={"input_size": 32, "widths": (8, 8, 8)})
    monkeypatch.setitem(UNETS, "published", narrow)
    model = fitted("segmentation-paper", Dataset.open(stills), steps=2, validations=1)
    assert type(model.network[0]).__name__ == "DynUNetSkipLayer"
    assert (model.spec.steady, model.spec.grader.method) == (False, "intensity")
    assert len(model.seen.trained) == len(Dataset.open(stills).masks().filter(pl.col("split") == "train"))
