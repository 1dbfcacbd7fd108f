import numpy as np
import polars as pl
import pytest

import cineloop
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.sources.scan import open_scan
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.selection import Selection
from cineloop.tasks.stills import with_frames
from tests.builders import still, write_nifti, write_picture, write_sheet
from tests.fitting import fitted

QUICK = {"steps": 80, "network": "tiny", "batch_size": 16, "validations": 2}


def ingested(folder, rows, *labels):
    write_sheet(folder / "source/labels.csv", rows)
    return cineloop.open_dataset(cineloop.ingest(folder / "source", folder / "data", label_columns=labels).dataset)


@pytest.mark.slow
def test_a_number_of_each_file_is_learnt_with_its_interval(tmp_path):
    rows = []
    for number, width in enumerate(np.random.default_rng(0).integers(10, 80, 100)):
        (pixels := still(number))[30:60, 10 : 10 + width] = 220
        write_picture(tmp_path / f"source/{number}.png", pixels)
        rows.append({"file": f"{number}.png", "patient": number, "Gap (mm)": width})
    dataset = ingested(tmp_path, rows, "Gap")
    model = fitted("supervised", dataset, label="gap", **QUICK)
    scores = evaluate_model(model, Selection(dataset), [Split.TEST]).scores
    assert scores.values()["mae"] < scores.baseline.values()["mae"] / 3
    assert scores.values()["interval_coverage"] >= 0.7
    (answer,) = model.predict([pixels])
    assert answer["Gap_low"] < answer["Gap"] < answer["Gap_high"] < answer["Gap"] + 15
    with pytest.raises(InputError, match="is a number"):
        fitted("fixmatch", dataset, label="gap")


@pytest.mark.slow
def test_a_class_that_only_later_frames_show_is_learnt_and_told(tmp_path):
    rows = []
    for number in range(30):
        frames = np.stack([still([number, frame]) for frame in range(6)])
        for frame in range(1, 6):  # it moves, so that it is no overlay
            frames[frame, 10 + 50 * (number % 2) :, 10 * frame :][:20, :40] += 120
        write_nifti(path := tmp_path / f"source/{number}.nii", frames)
        rows.append({"file": path.name, "patient": number, "jet": ("high", "deep")[number % 2]})
    dataset = ingested(tmp_path, rows, "jet")
    model = fitted("supervised", dataset, label="jet", augmentation="shift", **QUICK)
    assert evaluate_model(model, Selection(dataset), [Split.TEST]).scores.values()["accuracy"] == 1
    stored = model.stored_answers(dataset, dataset.stills())["p_deep"].to_numpy()
    assert np.isclose(stored, model.predict_scans([open_scan(path)])[0]["p_deep"], atol=1e-6).any()


def test_a_cine_shows_its_frames_and_counts_as_much_as_a_still():
    frames = with_frames(pl.DataFrame({"image": ["cine", "still"], "clip_length": [16, 1]}), most=4)
    assert frames["image"].to_list() == ["cine"] * 4 + ["still"] * 4
    assert frames["position"][:4].to_list() == [0, 4, 8, 12]
