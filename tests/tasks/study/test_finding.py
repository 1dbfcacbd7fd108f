"""The model of any label, on a toy: each view shows a disc twice, and the label is how far it shrank."""

import contextlib
import shutil

import cv2
import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import cohen_kappa_score

import cineloop
from cineloop.batches.augment import unchanged
from cineloop.batches.worker import Worker
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.labels import Label, Split
from cineloop.phantoms.cines import write_cines
from cineloop.tasks.answers import evaluate_answers
from cineloop.tasks.catalog import settings_for, task_of
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.selection import Selection
from cineloop.tasks.start import Start
from cineloop.tasks.study.finding import method as pairs_method
from cineloop.tasks.study.finding.method import Bags, Pairs
from cineloop.tasks.study.finding.model import FindingModel, FindingSpec
from cineloop.tasks.study.finding.network import PAIR_SHAPES, PairNetwork
from cineloop.tasks.study.finding.pairs import cine_pairs, extremes, partners, rhythm
from cineloop.tasks.study.finding.scale import Scale
from cineloop.tasks.study.finding.studies import Studies
from cineloop.tasks.study.finding.train import build
from tests.builders import files_of, still, write_picture, write_sheet
from tests.fitting import fitted

pytestmark = pytest.mark.slow

QUICK = {"network": "tiny", "members": 1, "validations": 2, "batch_size": 16, "learning_rate": 0.02}
NO_TRAINING = QUICK | {"steps": 2}


def disc(background, place, radius):
    return cv2.circle(background.copy(), (40 + 32 * place, 56), round(radius), 220, -1)


def ingest(folder, *labels):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINELOOP_ID_KEY", "one key, so that every run has the same splits and batches")
        return cineloop.ingest(folder / "raw", folder / "data", label_columns=labels)


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("discs"), np.random.default_rng(0), []
    for patient in range(70):
        shrinkage = int(rng.integers(2, 15))
        for place in range(2):
            background, smaller = still([patient, place]), rng.uniform(5, 18)
            for name, radius in zip(rng.permutation(2), (smaller, smaller + shrinkage), strict=True):
                write_picture(
                    folder / "raw" / (file := f"{patient}/{place}{name}.png"), disc(background, place, radius)
                )
                labels = {"shrinkage": shrinkage + 0.5, "diagnosis": ["amyloid", "normal"][shrinkage > 8]}
                rows.append({"file": file, "patient": patient, "side": "LR"[place], **labels, "age": 30 + patient % 29})
    write_sheet(folder / "raw/labels.csv", rows)
    return ingest(folder, "shrinkage", "diagnosis", "side", "age")


@pytest.fixture(scope="module")
def dataset(ingested):
    return Dataset.open(ingested.dataset)


@pytest.fixture(scope="module")
def raw(dataset):
    return dataset.store.location.removesuffix("data") + "raw"


@pytest.fixture(scope="module")
def model(dataset):
    return fitted("diagnosis", dataset, label="shrinkage", steps=150, **QUICK)


def test_stills_of_one_recording_are_paired_in_any_order_and_an_unlike_one_stays_alone():
    stills = np.stack([disc(still(seed), 0, radius) for seed, radius in ((0, 9), (1, 9), (0, 20), (1, 20), (2, 5))])
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(5)
        assert order[partners(stills[order])].tolist() == np.array([2, 3, 0, 1, 4])[order].tolist()
    assert partners(np.zeros((2, 112, 112), np.uint8)).tolist() == [0, 1]


def test_a_clips_pairs_run_forwards_and_its_extremes_are_the_ends_of_the_beat():
    for length in range(2, 17):
        first, second = cine_pairs(length).T
        assert (first < second).all()
        assert (first.min(), second.max()) == (0, length - 1)
    beat = np.stack([disc(still(0), 0, radius) for radius in (12, 20, 15, 6, 9)])
    assert extremes(beat).tolist() == [[1, 3], [3, 1]]


@pytest.mark.parametrize(("hertz", "plane"), [(0.8, 0), (1.5, 1), (2.2, 2)])
def test_a_rhythm_shows_a_pulse_at_its_own_frequency_and_nothing_that_lies_still(hertz, plane):
    seconds, clip = np.linspace(0, 1.2, 16), np.full((16, 20, 20), 100, np.uint8)
    clip[:, :10] = (100 + 20 * np.sin(2 * np.pi * hertz * seconds + 1)).round()[:, None, None]
    found = rhythm(clip, seconds)
    assert found[:, 0, 0].argmax() == plane
    assert found[plane, 0, 0] == pytest.approx(6 * 20 / 2, rel=0.15)
    assert not found[:, 12:].any()


def test_the_ensemble_answers_with_the_mean_of_its_members():
    network, pairs, seconds = PairNetwork(PAIR_SHAPES["tiny"], 3, 2, 2).eval(), torch.rand(4, 2, 56, 56), torch.rand(4)
    each = network.by_member(pairs.repeat(3, 1, 1, 1), seconds.repeat(3)).answer.view(3, 4, 2)
    assert not torch.allclose(each[0], each[1], atol=1e-4)
    assert torch.allclose(network(pairs, seconds)[:, :2], each.mean(0), atol=1e-6)


@pytest.mark.parametrize("capacity", [100, 5])
def test_a_bag_holds_its_own_studys_pairs_whatever_part_of_them_fits_in_memory(capacity):
    study = torch.tensor([0, 1, 1, 1, 1, 1, 1, 2, 2, 3, 3, 3, 4])
    pixels = study.to(torch.uint8).view(-1, 1, 1, 1).repeat(1, 2, 56, 56).numpy()
    views, truth = torch.ones(13, 1, dtype=torch.bool), torch.arange(5.0)[:, None]
    bags = Bags(lambda rows: pixels[rows].copy(), study, torch.zeros(13), views, truth, torch.ones(5))
    options = {"count": 40, "bag_size": 3, "augment": unchanged, "gamma": 1, "attends": True, "capacity": capacity}
    method = Pairs(PairNetwork(PAIR_SHAPES["tiny"], 1, 1, 0), Worker(), train=bags, validation=bags, **options)
    drawn = set()
    for step in range(12):
        method.advance(step, 12)
        pairs, *_, labels = method.draw()
        assert torch.equal((pairs[:, 1, 0, 0] * 255).round().view(40, 3), labels.expand(40, 3))
        drawn |= set(labels[:, 0].tolist())
    assert drawn == {0, 1, 2, 3, 4}


def test_a_calibrated_interval_covers_new_patients_though_the_network_is_biased():
    rng, covered = np.random.default_rng(0), []
    scale = Scale.of(Label(name="strain", kind="number"), rng.normal(-18, 4, 200).tolist())
    for _ in range(150):
        values = rng.normal(-18, 4, 60)
        outputs = 0.6 * scale.truth(values)[0] + rng.normal(0.4, 0.3, (60, 1))
        _, low, high = scale.answers(outputs[29:], scale.calibrate(outputs[:29], values[:29], np.arange(29))).T
        covered.append((low <= values[29:]) & (values[29:] <= high))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)


def test_an_ordered_class_rises_with_the_output_and_a_rare_one_is_still_given():
    label = Label(name="mr", kind="ordered", classes=("none", "mild", "moderate", "severe"))
    values = ["none"] * 80 + ["mild"] * 8 + ["severe"] * 12
    scale = Scale.of(label, values)
    outputs = scale.truth(values)[0] / 2 + np.random.default_rng(0).normal(0, 0.2, (100, 1))
    chances = scale.answers(np.linspace(-1, 1, 21)[:, None], scale.calibrate(outputs, values, np.arange(100)))
    assert [*dict.fromkeys(np.array(scale.classes)[chances.argmax(1)])] == ["none", "mild", "severe"]
    assert (np.diff(chances[:, -1]) > 0).all()


def test_it_learns_how_a_studys_stills_differ_without_views(dataset, model):
    evaluation = evaluate_model(model, Selection(dataset), [Split.TEST])
    scores = evaluation.scores.values()
    assert scores["mae"] < 0.4 * evaluation.scores.baseline.values()["mae"]
    assert not any("learnt nothing" in note for note in evaluation.notes)
    assert len(evaluation.details().values["cards"]) == len(evaluation.rows)


def test_a_model_that_has_learnt_nothing_says_so(dataset):
    evaluation = evaluate_model(
        fitted("diagnosis", dataset, label="age", **NO_TRAINING), Selection(dataset), [Split.VAL]
    )
    assert "learnt nothing" in evaluation.notes[0]


def test_predict_gives_evaluates_answers_and_a_lone_still_a_wider_interval(ingested, dataset, raw, model, tmp_path):
    rows = evaluate_model(model, Selection(dataset), [Split.TEST]).rows.join(files_of(ingested), "image")
    expected = {file.split("/")[0]: answer for file, answer in rows["file", "_answer"].head(3).rows()}
    for patient in expected:
        shutil.copytree(f"{raw}/{patient}", tmp_path / "new" / patient)
    shutil.copy(f"{raw}/{patient}/00.png", tmp_path / "new" / patient / "copy.png")
    write_picture(tmp_path / "new/lone <b>/0.png", disc(still(0), 0, 15))
    model.save(tmp_path / "model")
    result = cineloop.predict(tmp_path / "model", tmp_path / "new", out=tmp_path / "out")

    studies = pl.read_csv(tmp_path / "out/studies.csv", schema_overrides={"study": pl.String})
    paired, lone = studies.head(3), studies.tail(1)
    assert dict(paired["study", "shrinkage"].rows()) == pytest.approx(expected, abs=1e-3)
    assert paired["images_used"].to_list() == [4] * 3
    assert (lone["shrinkage_high"] - lone["shrinkage"])[0] > (paired["shrinkage_high"] - paired["shrinkage"]).max()
    assert pl.read_csv(result.predictions, infer_schema=False)["study", "shrinkage"].n_unique() == 4
    assert "lone &lt;b&gt;" in result.report.read_text()


def test_a_labs_own_diagnosis_is_a_class_like_any_other(dataset):
    model = fitted("diagnosis", dataset, steps=80, **QUICK | {"members": 2})
    assert (model.kind, sorted(model.classes)) == ("diagnosis", ["amyloid", "normal"])
    assert evaluate_model(model, Selection(dataset), [Split.TEST]).scores.values()["auroc"] > 0.85


def test_an_order_keeps_its_ranks_at_a_lab_that_lacks_a_class_and_spells_otherwise(dataset, tmp_path, monkeypatch):
    label = Label(name="diagnosis", level="study", kind="ordered", classes=("worse", "amyloid", "normal"))
    theirs = label.model_copy(update={"name": "Diagnosis", "classes": ("worse", "Amyloid", "NORMAL")})
    FindingModel(FindingSpec(scale=Scale.of(theirs, theirs.classes), network=PAIR_SHAPES["tiny"])).save(tmp_path)
    fewer = dataset.labels | {"diagnosis": label.model_copy(update={"classes": label.classes[1:]})}
    monkeypatch.setattr(Dataset, "labels", fewer)
    tuned = fitted("diagnosis", dataset, start_from=str(tmp_path), steps=1, labeled_studies=10)
    assert (tuned.classes, tuned.spec.scale.centre, tuned.origin.settings["start_share"]) == (label.classes, 1, 0.5)

    scored = evaluate_model(tuned, Selection(dataset), [Split.TEST])
    columns = (scored.rows[column].cast(pl.String) for column in ("diagnosis", "_answer"))
    expected = cohen_kappa_score(*columns, labels=label.classes, weights="quadratic")
    assert scored.scores.values()["weighted_kappa"] == pytest.approx(expected)
    start = evaluate_model(cineloop.load_model(tmp_path), Selection(dataset), [Split.TEST])
    assert start.scores.values().keys() == scored.scores.values().keys()


def test_a_number_is_scored_under_another_labs_spelling_of_its_name():
    rows = pl.DataFrame({"study": ["a", "b"], "patient": ["a", "b"], "EF": [30.0, 60.0]})
    answers = pl.DataFrame({"ef": [31.0, 57.0], "ef_low": [29.0, 55.0], "ef_high": [33.0, 59.0]})
    scores = evaluate_answers(Label(name="EF", kind="number"), rows, answers, "study").scores.values()
    assert (scores["mae"], scores["interval_coverage"]) == (2, 0.5)


def test_a_fine_tune_begins_with_its_starts_answers(dataset, model, tmp_path):
    model.save(tmp_path)
    changes = {"start_from": str(tmp_path), "steps": 1, "learning_rate": 1e-9, "labeled_studies": 5}
    tuned = fitted("diagnosis", dataset, label="shrinkage", **changes)
    before, after = (evaluate_model(each, Selection(dataset), [Split.TEST]).rows["_answer"] for each in (model, tuned))
    np.testing.assert_allclose(after, before, atol=0.5)


@pytest.mark.parametrize(
    ("recipe", "changes", "complaint"),
    [
        ("diagnosis", {"label": "side"}, "differs between the files.*train supervised --label side"),
        ("diagnosis", {"label": "age", "labeled_studies": 1}, "nothing to learn"),
        ("diagnosis", {"label": "age", "pooling": "weighted"}, "--pooling weighted: that is only for aortic stenosis"),
        ("diagnosis-paper", {"label": "age"}, "only for aortic stenosis"),
    ],
)
def test_what_cannot_be_learnt_is_refused_before_training(dataset, recipe, changes, complaint):
    settings = settings_for(recipe, changes=changes)
    with pytest.raises(InputError, match=complaint):
        task_of(settings).plan(settings, Selection(dataset), False)


def test_it_sees_a_heart_rate_that_no_single_frame_shows(tmp_path):
    (tmp_path / "raw").mkdir()
    write_cines(tmp_path / "raw", 70, 0)
    ingested = ingest(tmp_path, "heart_rate")
    dataset = Dataset.open(ingested.dataset)
    model = fitted("diagnosis", dataset, label="heart_rate", steps=150, **QUICK)
    evaluation = evaluate_model(model, Selection(dataset), [Split.TEST])
    assert evaluation.scores.values()["correlation"] > 0.7
    file, answer = evaluation.rows.join(files_of(ingested), "image")["file", "_answer"].row(0)
    result = cineloop.predict(model, tmp_path / "raw" / file, out=tmp_path / "out")
    assert pl.read_csv(result.predictions)["heart_rate"][0] == pytest.approx(answer, abs=0.01)


def test_more_workers_than_validation_studies_each_take_a_step_without_waiting_for_the_host(
    dataset, model, monkeypatch
):
    """On the meta device, where no value exists, so that any wait or any shape that follows the data fails."""
    settings = settings_for("diagnosis", changes={"label": "shrinkage", "studies_per_step": 32} | NO_TRAINING)
    settings = task_of(settings).plan(settings, selection := Selection(dataset), False)
    studies = (Studies.of(selection, model.spec.label, [split]) for split in (Split.TRAIN, Split.VAL))
    method = build(settings, model.spec, Start(model.spec.network), *studies, Worker(0, 32))
    assert not len(method.validation.study)
    for holder in (method, method.pool, method.train):
        vars(holder).update({name: value.to("meta") for name, value in vars(holder).items() if torch.is_tensor(value)})
    method.network.to("meta")
    method.worker = Worker(device=torch.device("meta"))
    batch = method.draw()
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())  # it knows no such device
    monkeypatch.setattr(pairs_method, "mixed_precision", lambda _: contextlib.nullcontext())
    method.loss(batch, method.network)[0].backward()
