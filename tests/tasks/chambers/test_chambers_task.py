import numpy as np
import polars as pl
import pytest

from cineloop.batches.worker import Worker
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.tasks.chambers.evaluate import evaluate
from cineloop.tasks.chambers.frames import load_other_frames, other_frames
from cineloop.tasks.chambers.settings import RECIPES
from cineloop.tasks.chambers.train import plan
from cineloop.tasks.scorecard import Scorecard
from cineloop.tasks.selection import Selection, first_studies
from cineloop.workflows.ingest import ingest
from tests.builders import build_dataset, write_picture, write_sheet
from tests.outlining import bright_is_first


@pytest.fixture(scope="module")
def selection(tmp_path_factory):
    return Selection(build_dataset(tmp_path_factory.mktemp("masks"), masks=True, unlabelled=3))


def test_the_pool_is_every_training_frame_whose_mask_is_missing_or_withheld(selection):
    kept = first_studies(selection.masks(Split.TRAIN), None, 2, seed=0)
    others = other_frames(selection, kept)
    assert sorted(others["image"]) == sorted(set(selection.stills(Split.TRAIN)["image"]) - set(kept["image"]))
    assert set(others["stored"]) == {"mask", "still"}

    shares = [load_other_frames(selection.dataset, others, 999, 112, Worker(rank, 2)).pixels for rank in (0, 1)]
    loaded = [frame.numpy().tobytes() for share in shares for frame in share]
    assert sorted(loaded) == sorted(frame.tobytes() for frame in selection.dataset.pixels(others["image"]))
    assert len(load_other_frames(selection.dataset, others, 4, 112, Worker()).pixels) <= 4


def test_the_pool_leaves_out_views_that_nobody_outlined(selection):
    others = other_frames(selection, selection.masks(Split.TRAIN).filter(view="A4C").head(1))
    assert set(others.join(selection.stills(Split.TRAIN), on="image")["view"]) == {"A4C", None}


def test_a_wide_still_joins_the_pool_without_its_padding(tmp_path):
    frame = np.random.default_rng(0).integers(60, 120, (150, 300), np.uint8)
    write_picture(tmp_path / "source/wide.png", frame)
    write_sheet(tmp_path / "source/labels.csv", [{"file": "wide.png", "patient": "a", "split": "train"}])
    selection = Selection(Dataset.open(ingest(tmp_path / "source", tmp_path / "dataset").dataset))
    others = other_frames(selection, selection.masks(Split.TRAIN))
    assert load_other_frames(selection.dataset, others, 9, 96, Worker()).pixels[0].float().mean(1).min() > 50


def test_the_plan_uses_other_frames_only_where_there_are_some(selection, tmp_path):
    default, complete = RECIPES["segmentation"], Selection(build_dataset(tmp_path, masks=True))
    assert plan(default, complete, gpu=False).unlabeled_batch_size == 0
    withheld = plan(default.changed({"labeled_studies": 2}), complete, gpu=False)
    assert withheld.unlabeled_batch_size == withheld.batch_size > 0
    assert plan(RECIPES["segmentation-paper"], selection, gpu=False) == RECIPES["segmentation-paper"]


def test_data_without_masks_is_refused(tmp_path):
    unmasked = Selection(build_dataset(tmp_path))
    with pytest.raises(InputError, match="no mask in its train split"):
        plan(RECIPES["segmentation"], unmasked, gpu=False)
    with pytest.raises(InputError, match="no mask of LV and no graded video"):
        evaluate(bright_is_first(), unmasked, [Split.TEST])


def test_structures_are_matched_by_name_not_by_value(selection):
    finds_lv, finds_la = (bright_is_first(classes, level=0.375) for classes in (("LV", "LA"), ("LA", "LV")))
    right, wrong = (evaluate(model, selection, [Split.TEST]).scores.values() for model in (finds_lv, finds_la))
    assert list(right) == ["dice", "dice/LV", "hd95_pixels", "hd95_pixels/LV"]
    assert (right["dice"], wrong["dice"]) == (pytest.approx(1, abs=0.04), 0)
    assert right["hd95_pixels"] <= 1


def test_distances_are_in_millimetres_where_the_scale_is_known(selection, monkeypatch):
    model = bright_is_first(level=0.52)
    in_pixels = evaluate(model, selection, [Split.TEST]).scores.values()["hd95_pixels"]
    scaled = selection.masks(Split.TEST).with_columns(spacing_y_mm=pl.lit(0.5), spacing_x_mm=pl.lit(0.5))
    monkeypatch.setattr(Selection, "masks", lambda self, *splits: scaled)
    assert evaluate(model, selection, [Split.TEST]).scores.values()["hd95_mm"] == pytest.approx(in_pixels / 2)
    assert in_pixels > 0


def test_the_report_shows_outlines_and_groups(selection):
    scorecard = Scorecard(evaluate(bright_is_first(level=0.375), selection, [Split.VAL, Split.TEST]), by=["site"])
    assert scorecard.files("title")["report.html"].count(b"data:image/jpeg") == 12
    assert sum(group.patients for group in scorecard.groups["site"]) == 4
