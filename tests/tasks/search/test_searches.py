"""Each sweep on Ray, on toy data. `datasets` are twins that differ only in their test labels."""

import json
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil
import pytest
from sklearn.metrics import balanced_accuracy_score

import cineloop
from cineloop.cluster.servers import end_processes, serving
from cineloop.cluster.session import connect
from cineloop.cluster.study import Study, dashboard
from cineloop.errors import CineloopError, InputError
from cineloop.labels import Split
from cineloop.tasks.chambers.model import ChambersModel, ChambersSpec
from cineloop.tasks.chambers.unet import UNETS
from cineloop.tasks.description import run_store
from cineloop.tasks.loading import load_model
from cineloop.tasks.search.training import Trainings
from cineloop.tasks.seen import patients_seen
from cineloop.tasks.selection import Selection
from cineloop.tracking.registry import find_version
from cineloop.tracking.store import experiment_id, tracking
from tests.bubble_studies import planted
from tests.builders import still, write_nifti, write_sheet, write_source
from tests.commands import SCRIPTS, wait_until
from tests.untrained import registered, untrained

pytestmark = pytest.mark.slow

GRADES, VIEWS = ("none", "early", "significant"), ("PLAX", "A4C", "A2C")
SPLITS = ("train", "train", "val", "test")
QUICK = {"network": "tiny", "augmentation": "none", "validations": 2, "batch_size": 12, "steps": 30}


@pytest.fixture(scope="module", autouse=True)
def _ray():
    with connect():
        yield


@pytest.fixture(autouse=True)
def cineloop_home():
    """The tests share one home, since making an MLflow store takes seconds."""


def twins(folder, rows, others, own=()):
    locations = []
    for name, changes in {"first": {}, "twin": others}.items():
        relabelled = [
            row | {column: change[row[column]] for column, change in changes.items() if row["split"] == "test"}
            for row in rows
        ]
        write_sheet(folder / "source" / "labels.csv", relabelled)
        locations.append(cineloop.ingest(folder / "source", folder / name, label_columns=own).dataset)
    assert len({cineloop.open_dataset(location).fingerprint for location in locations}) == 2
    return locations


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    rows = write_source(folder / "source", 36, VIEWS, diagnoses=GRADES)
    rows = [row | {"split": SPLITS[index // len(VIEWS) % len(SPLITS)]} for index, row in enumerate(rows)]
    rows = [row | {"ef": 30 + 10 * GRADES.index(row["diagnosis"]) + n // len(VIEWS) / 7} for n, row in enumerate(rows)]
    moved = {"view": VIEWS, "diagnosis": GRADES}
    return twins(folder, rows, {key: dict(zip(v, v[1:] + v[:1], strict=True)) for key, v in moved.items()}, ["ef"])


@pytest.fixture(scope="module")
def thresholds(datasets):
    trained = cineloop.train("diagnosis", data=datasets[0], name="toy", view_steps=80, **QUICK)
    return cineloop.sweep("view-thresholds", data=datasets[0], model=trained.model, trials=600), trained.model


def trials_of(name, swept):
    return Study(f"{name} {swept.run_id}", {}).trials()


def children_of(run_id):
    with tracking() as client:
        return client.search_runs([experiment_id(client)], f"tags.mlflow.parentRunId = '{run_id}'")


def test_view_thresholds_go_into_a_new_version_that_is_linked_to_its_sweep(thresholds):
    swept, earlier = thresholds
    decision = load_model(swept.model).spec.decision
    assert (swept.model, swept.trials) == ("models:/toy/2", 600)
    assert swept.best == {"tau1": decision.tau1, "tau2": decision.tau2}
    assert decision != load_model(earlier).spec.decision
    with tracking() as client:
        assert find_version(client, swept.model).run_id == swept.run_id
    assert len(children_of(swept.run_id)) == 3


def test_a_misspelt_sweep_and_the_name_of_another_kind_of_model_are_refused(datasets, thresholds):
    with pytest.raises(InputError, match="Did you mean gamma"):
        cineloop.sweep("gama", data=datasets[0])
    with pytest.raises(InputError, match="its path would be logged"):
        cineloop.sweep("gamma", data=datasets[0], vary=[f"start-from={datasets[0]},{datasets[1]}"])
    registered(untrained(), "views")
    with pytest.raises(InputError, match="views is a view model"):
        cineloop.sweep("view-thresholds", data=datasets[0], model=thresholds[1], name="views")


def test_view_thresholds_survive_an_interrupt_and_ignore_test_labels(datasets, thresholds, monkeypatch):
    first, model = thresholds
    record = Study.add

    def interrupted(self, trials):
        record(self, trials[:100])
        raise KeyboardInterrupt

    flags = {"data": datasets[1], "model": model, "trials": 600}
    with monkeypatch.context() as patch:
        patch.setattr(Study, "add", interrupted)
        with pytest.raises(KeyboardInterrupt, match="unfinished") as stopped:
            cineloop.sweep("view-thresholds", **flags)
    run_id = stopped.value.__notes__[0].split()[-1]
    with pytest.raises(InputError, match="another trials"):
        cineloop.sweep("view-thresholds", resume=run_id, **flags | {"trials": 5})
    twin = cineloop.sweep("view-thresholds", resume=run_id, **flags)
    assert (twin.best, twin.metrics) == (first.best, first.metrics)
    assert sorted(trial.notes["candidate"] for trial in trials_of("view-thresholds", twin)) == list(range(600))


def test_bubble_thresholds_find_planted_grades_and_ignore_test_labels(tmp_path, monkeypatch):
    """A video's length tells its bubbles, which are too faint for the model's first settings."""
    bubbles, rows = (0, 4, 18, 40), []
    for patient in range(16):
        grade = patient // len(SPLITS)
        write_nifti(tmp_path / "source" / f"{patient}.nii.gz", [still([patient, t]) for t in range(2 + grade)])
        row = {"file": f"{patient}.nii.gz", "patient": f"P{patient}", "grade": grade}
        rows.append(row | {"split": SPLITS[patient % len(SPLITS)]})

    def grade(self, frames):
        count = bubbles[len(list(frames)) - 2]
        return SimpleNamespace(measurement=planted(count, lv_grey=20.0 + count))

    monkeypatch.setattr(ChambersModel, "grade", grade)
    ChambersModel(ChambersSpec(classes=("LV",), network=UNETS["small"], grader={"spot_height": 0.9})).save(
        tmp_path / "m"
    )
    first, twin = (
        cineloop.sweep("bubble-thresholds", data=data, model=tmp_path / "m", trials=200)
        for data in twins(tmp_path, rows, {"grade": {0: 3, 1: 0, 2: 1, 3: 2}})
    )
    assert (first.best, first.metrics) == (twin.best, twin.metrics)
    assert first.metrics["grade_accuracy"].value == 1
    assert np.digitize([20 + count for count in bubbles], first.best["lv_thresholds"]).tolist() == [0, 1, 2, 3]
    assert cineloop.evaluate(first.model, data=tmp_path / "first").metrics["grade_accuracy"].value == 1


def test_gamma_registers_its_winner_past_a_failed_trial_and_ignores_test_labels(datasets):
    options = QUICK | {"pooling": "attention", "vary": ["gamma=1", "method=attention,multitask"]}
    first, twin = (cineloop.sweep("gamma", data=data, **options) for data in datasets)
    trials = trials_of("gamma", first)
    assert [trial.state for trial in trials] == ["complete", "failed"]
    assert [(t.params, t.curve) for t in trials] == [(t.params, t.curve) for t in trials_of("gamma", twin)]
    models = [load_model(swept.model) for swept in (first, twin)]
    assert models[0].origin.settings.items() >= first.best.items()
    assert models[0].spec.decision == models[1].spec.decision


def test_gamma_scores_a_trial_by_the_checkpoint_that_it_keeps(datasets):
    """Attention keeps the checkpoint with the best soft score, which is not the best share of right answers."""
    swept = cineloop.sweep("gamma", data=datasets[0], trials=1, **QUICK | {"validations": 5})
    (child,) = children_of(swept.run_id)
    with tracking() as client:
        curve = client.get_metric_history(child.info.run_id, "val/soft_balanced_accuracy")
    scores = pl.read_csv(swept.report.with_name("trials.csv"))["score"]
    assert scores.to_list() == [pytest.approx(max(point.value for point in curve))]


def test_a_labs_number_is_swept_by_its_error_and_cross_validated(datasets):
    options = {"data": datasets[0], "label": "EF", "network": "tiny", "steps": 2, "validations": 1, "members": 1}
    swept = cineloop.sweep("settings", recipe="diagnosis", vary=["learning-rate=1e-3,1e-2"], **options)
    assert (swept.model, swept.trials) == ("models:/ef/1", 2)
    assert swept.best == max(trials_of("settings", swept), key=lambda trial: trial.score).params
    assert load_model(swept.model).origin.settings["learning_rate"] == swept.best["learning_rate"]
    sized = cineloop.sweep("labeled-size", recipe="diagnosis", trials=1, **options)
    error = -trials_of("labeled-size", sized)[0].score
    assert [each.target for each in sized.forecasts["diagnosis"]] == pytest.approx(
        [0.9 * error, 0.75 * error, error / 2], 0.05
    )
    assert cineloop.train("diagnosis", cross_validate=2, **options).metrics["mae"].high < 30


def test_a_killed_labeled_size_sweep_resumes_and_ignores_test_labels(datasets, tmp_path):
    options = QUICK | {"trials": 6, "unlabeled_batch_size": 8}
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    log = tmp_path / "log.txt"
    with log.open("w") as output:
        process = psutil.Popen(
            [SCRIPTS / "cineloop", "sweep", "labeled-size", "--data", datasets[0], *flags], stderr=output
        )
        wait_until(lambda: "scored" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        family = process.children(recursive=True)
        process.send_signal(signal.SIGKILL)
        end_processes([process, *family], grace_seconds=0)
    run_id = re.search("--resume (\\w+)", log.read_text())[1]
    before = [trial for trial in Study(f"labeled-size {run_id}", {}).trials() if trial.state == "complete"]
    assert 1 <= len(before) < 6

    resumed, twin = cineloop.sweep(resume=run_id), cineloop.sweep("labeled-size", data=datasets[1], **options)
    trials = trials_of("labeled-size", resumed)
    assert [trials[trial.number] for trial in before] == before
    assert [(t.params, t.score) for t in trials] == [(t.params, t.score) for t in trials_of("labeled-size", twin)]
    assert len({json.dumps(trial.params, sort_keys=True) for trial in trials}) == 6
    assert resumed.forecasts == twin.forecasts
    assert sum(child.info.status == "FINISHED" for child in children_of(run_id)) == 6
    assert "9 labelled validation studies" in resumed.report.read_text()


def test_cross_validation_scores_each_patient_unseen_goes_on_past_a_failed_fold_and_promotes(datasets, monkeypatch):
    begin = Trainings.begin
    with monkeypatch.context() as patch:
        patch.setattr(Trainings, "begin", lambda self, t: InputError("Cut.") if t.number == 2 else begin(self, t))
        with pytest.raises(CineloopError, match="Fold 2 failed: Cut") as failed:
            cineloop.train(
                "fixmatch", data=datasets[1], cross_validate=3, name="folds", unlabeled_batch_size=8, **QUICK
            )
    run_id = failed.value.__notes__[-1].split()[-1]
    trained = cineloop.train(resume=run_id)
    assert [t.state for t in trials_of("cross-validation", trained)] == ["complete", "complete", "failed", "complete"]

    selection, tables = Selection(cineloop.open_dataset(datasets[1])), []
    for child in children_of(run_id):
        folder = Path(run_store(child.info.run_id).location)
        tables.append(rows := pl.read_parquet(folder / "held_out.parquet"))
        for hashes in vars(load_model(folder / "model").seen).values():
            assert not patients_seen(hashes, selection, list(Split)) & {*rows["patient"]}
    rows = pl.concat(tables)
    assert sorted(rows["image"]) == sorted(selection.stills(Split.TRAIN, Split.VAL)["image"])
    expected = balanced_accuracy_score(rows["view"].cast(pl.String), rows["_answer"])
    assert trained.metrics["balanced_accuracy"].value == pytest.approx(expected)
    ensemble = load_model(trained.model)
    assert len(ensemble.network) == ensemble.origin.settings["cross_validate"] == 3
    assert cineloop.promote(trained.model, data=datasets[1], min_patients=3, beat_constant="no").promoted
    with pytest.raises(InputError, match="patients that the folds hold out"):
        cineloop.train("supervised", data=datasets[1], cross_validate=3, start_from=trained.model)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_the_sweep_in_the_dashboard_and_draws_its_report(thresholds, tmp_path):
    def rendered(address):
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--virtual-time-budget=5000"]
        command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", address]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    swept, _ = thresholds
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serving([dashboard(port)]):
        page = rendered(swept.links["Optuna"].replace(":8080", f":{port}"))
    assert f"view-thresholds {swept.run_id}" in page
    assert "tau1" in page

    drawn = "<script>onload = () => document.title = [...document.images].map(i => i.alt + !!i.naturalWidth)</script>"
    alone = Path(tmp_path, "report.html")
    alone.write_text(swept.report.read_text(encoding="utf-8") + drawn, encoding="utf-8")
    assert "<title>maptrue,historytrue,importancetrue</title>" in rendered(alone.as_uri())
