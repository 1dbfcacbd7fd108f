"""On a toy dataset, where a square's place is the view and its brightness the diagnosis."""

import pickle
import shutil

import numpy as np
import polars as pl
import pytest

import cineloop
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Split
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.loading import load_model
from cineloop.tasks.model import Seen, short_hashes
from cineloop.tasks.seen import patients_seen
from cineloop.tasks.selection import Selection
from cineloop.tasks.study.pooling import Decision
from cineloop.tasks.study.studies import FewerLabels
from tests.builders import build_dataset, files_of, still, write_nifti, write_sheet, write_source
from tests.fitting import fitted

pytestmark = pytest.mark.slow

GRADES, VIEWS = ("none", "early", "significant"), ("PLAX", "A4C", "A2C")
CHANCES = [f"p_{grade}" for grade in GRADES]
QUICK = {"network": "tiny", "augmentation": "none", "validations": 2, "batch_size": 12}


def fit(recipe, dataset, **changes):
    return fitted(recipe, dataset, **QUICK | changes)


def saved(model, folder):
    model.save(folder)
    return str(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("toy")


@pytest.fixture(scope="module")
def dataset(folder):
    return build_dataset(folder, 45, VIEWS, diagnoses=GRADES, unlabelled=3)


@pytest.fixture(scope="module")
def view_model(folder):
    """Trained on other patients than `dataset` has."""
    return saved(fit("supervised", build_dataset(folder / "others", 15, VIEWS, seed=1), steps=120), folder / "view")


@pytest.fixture(scope="module")
def model(folder, dataset, view_model):
    return saved(fit("diagnosis", dataset, view_model=view_model, steps=120), folder / "stenosis")


def test_it_learns_the_grade_and_reports_beside_the_baselines(dataset, model):
    scored = cineloop.evaluate(model, data=dataset.location, by=["site"])
    assert scored.metrics["balanced_accuracy"].value > 0.85
    assert scored.metrics["image_count_balanced_accuracy"].value == pytest.approx(1 / 3)
    assert [group.value for group in scored.by["site"]] == ["A", "B"]
    assert scored.report.read_text().count("<h3>Study") == scored.patients


def test_predict_gives_evaluates_probabilities_though_a_file_was_sent_twice(model, tmp_path):
    write_source(tmp_path / "raw", 6, VIEWS, diagnoses=GRADES, seed=2)
    (tmp_path / "raw/labels.csv").write_text(
        (sheet := (tmp_path / "raw/labels.csv").read_text()) + sheet.splitlines()[1].replace(".png", "-copy.png") + "\n"
    )
    shutil.copy(tmp_path / "raw/images/2-0_0.png", tmp_path / "raw/images/2-0_0-copy.png")
    ingested = cineloop.ingest(tmp_path / "raw", tmp_path / "dataset")
    # Averaged over every view, a copy would shift the result.
    averaging = load_model(model).with_decision(Decision(pooling="simple"))
    for name, each in {"default": load_model(model), "simple": averaging}.items():
        result = cineloop.predict(saved(each, tmp_path / name), tmp_path / "raw", out=tmp_path / "out")
        selection = Selection(Dataset.open(ingested.dataset))
        rows = evaluate_model(each, selection, list(Split)).rows.join(files_of(ingested), "image")
        both = rows.join(pl.read_csv(result.predictions), "file")
        assert len(both) == len(pl.read_csv(tmp_path / "out/studies.csv")) == 6
        np.testing.assert_allclose(
            both[CHANCES].to_numpy(), both.select(f"_{name}" for name in CHANCES).to_numpy(), atol=1e-5
        )


def test_folders_are_studies_and_one_with_no_valve_view_is_non_diagnostic(model, tmp_path):
    rows = write_source(tmp_path / "drawn", 3, VIEWS, diagnoses=GRADES, seed=3)
    for row in rows[-3:] + rows[1:3]:
        study = tmp_path / "raw" / ("whole" if row["diagnosis"] == "significant" else "apical <b>")
        study.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "drawn" / row["file"], study)
    result = cineloop.predict(model, tmp_path / "raw", out=tmp_path / "out")
    assert pl.read_csv(tmp_path / "out/studies.csv")["study", "status", "diagnosis", "deciding_file"].rows() == [
        ("apical <b>", "non-diagnostic", None, None),
        ("whole", "ok", "significant", "whole/3-2_0.png"),
    ]
    assert result.counts == {"ok": 3, "non-diagnostic": 2}
    assert "apical &lt;b&gt;" in result.report.read_text()


def test_patients_that_only_the_view_model_trained_on_are_refused(model, tmp_path):
    same_pixels = build_dataset(tmp_path, 15, VIEWS, seed=1)
    with pytest.raises(InputError, match="was trained on"):
        cineloop.evaluate(model, data=same_pixels.location, split="all")


@pytest.mark.parametrize(
    ("recipe", "changes", "pooling"),
    [
        ("diagnosis-paper", {}, "weighted"),
        ("diagnosis-paper", {"method": "fixmatch", "unlabeled_batch_size": 4}, "weighted"),
        ("diagnosis", {"pooling": "simple", "view_recipe": "fixmatch"}, "simple"),
        ("diagnosis", {"pooling": "attention"}, "attention"),
    ],
)
def test_each_strategy_trains_its_own_view_model(dataset, recipe, changes, pooling):
    trained = fit(recipe, dataset, steps=2, **changes)
    assert trained.spec.decision.pooling == pooling
    pool = Selection(dataset).stills(Split.TRAIN).filter(pl.col("view").is_null())
    assert bool(np.isin(short_hashes(pool["pixel_hash"]), trained.seen.trained).any()) == (
        "fixmatch" in changes.values()
    )
    assert not patients_seen(trained.seen.trained, Selection(dataset), [Split.VAL, Split.TEST])


def test_fewer_labelled_studies_lose_their_views_too(dataset):
    selection = FewerLabels(dataset, count=4, seed=1)
    stills = selection.stills(Split.TRAIN)
    assert pickle.loads(sent := pickle.dumps(selection)).stills(Split.TRAIN).equals(stills)  # as Ray sends it
    assert len(sent) == len(pickle.dumps(FewerLabels(dataset, count=4, seed=1)))
    assert stills.drop_nulls("view")["study"].n_unique() == stills.drop_nulls("diagnosis")["study"].n_unique() == 4
    assert set(stills["diagnosis"].drop_nulls()) == set(GRADES)


def test_a_run_starts_from_a_models_encoder_and_inherits_what_it_saw(dataset, view_model):
    source = load_model(view_model)
    started = fit("supervised", dataset, steps=1, start_from=view_model, network="small", learning_rate=1e-9)
    assert np.allclose(started.network.encoder.stem.weight.detach(), source.network.encoder.stem.weight.detach())
    assert np.isin(source.seen.trained, started.seen.trained).all()


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_a_pretrained_encoder_travels_inside_the_model(dataset, tmp_path, family):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"},
        "vit": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16},
    }
    body = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes[family]))
    body.save_pretrained(tmp_path / "encoder")
    folder = saved(fit("supervised", dataset, steps=1, start_from=str(tmp_path / "encoder")), tmp_path / "model")
    shutil.rmtree(tmp_path / "encoder")
    for ours, theirs in zip(load_model(folder).network.encoder.parameters(), body.parameters(), strict=True):
        assert np.allclose(ours.detach(), theirs.detach(), atol=3e-3)
    assert "accuracy" in cineloop.evaluate(folder, data=dataset.location).metrics


def test_what_cannot_train_is_refused_before_training(dataset, model, view_model, tmp_path):
    apical = build_dataset(tmp_path, 15, diagnoses=GRADES, seed=4)
    with pytest.raises(InputError, match="PLAX or PSAX"):
        fit("diagnosis", apical)
    with pytest.raises(InputError, match="needs a view model"):
        fit("diagnosis", dataset, view_model=model)
    (unfair := load_model(view_model)).seen = Seen(short_hashes(dataset.stills().filter(split="val")["pixel_hash"][:1]))
    for setting in ("view_model", "start_from"):
        with pytest.raises(InputError, match="trained on 1 of this run's validation patients"):
            fit("diagnosis", dataset, **{setting: saved(unfair, tmp_path / "unfair")})
    with pytest.raises(InputError, match="--method attention"):
        fit("diagnosis-paper", dataset, pooling="attention")
    with pytest.raises(InputError, match="Raise --labeled-studies"):
        fit("diagnosis", dataset, labeled_studies=1)


def test_a_grade_that_only_later_frames_show_is_learnt_and_told(tmp_path):
    rows = []
    for number in range(30):
        for view, top in ("PLAX", 10), ("A4C", 60):
            frames = np.stack([still([number, top, frame]) for frame in range(4)])
            for frame in range(4):  # it moves, so that it is no overlay
                frames[frame, top:, 10 * frame :][:20, :40] += 120 if frame and number % 2 else 50
            write_nifti(path := tmp_path / f"source/{number}/{view}.nii", frames)
            file, grade = f"{number}/{path.name}", GRADES[2 * (number % 2)]
            rows.append({"file": file, "patient": number, "view": view, "diagnosis": grade})
    write_sheet(tmp_path / "source/labels.csv", rows)
    dataset = Dataset.open(cineloop.ingest(tmp_path / "source", tmp_path / "data").dataset)
    model = fit("diagnosis", dataset, steps=80, threshold_grid="none")
    scored = evaluate_model(model, Selection(dataset), [Split.TEST])
    assert scored.scores.values()["accuracy"] == 1
    told = cineloop.predict(model, tmp_path / "source", out=tmp_path / "out").predictions
    stored = scored.rows[next(column for column, header in scored.headers.items() if header == "p_none")]
    assert all(np.isclose(pl.read_csv(told)["p_none"], p, atol=1e-5).any() for p in stored)
