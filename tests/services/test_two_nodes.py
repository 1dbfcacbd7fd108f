"""From a lab's sheet of seven views to a champion, on two nodes with S3, while things die.

The tests share a lab, and the last ends a node. CINELOOP_TEST_FULL=1 trains for the default number of steps, and adds
every other kind of job.
"""

import json
import os
import re

import numpy as np
import pytest

import cineloop
from cineloop.phantoms.stills import PLANES, draw_still
from tests.builders import write_picture
from tests.commands import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
FULL = bool(os.environ.get("CINELOOP_TEST_FULL"))
full_only = pytest.mark.skipif(not FULL, reason="takes minutes more: set CINELOOP_TEST_FULL=1")
SOURCE, DATA, WORKER = "s3://lab/scans", "s3://lab/views", "RayTrainWorker"
# As the sheet spells them, and as the dataset names them. The last two are the lab's own.
VIEWS = {"plax": "PLAX", "PSAX": "PSAX", "4CH": "A4C", "A2C": "A2C", "RV inflow": "RVIT"}
VIEWS |= {"Arch sweep": "Arch sweep", "Liver window": "Liver window"}
PATIENTS, LABELLED = 160, 120


def write_scans(folder):
    """Synthetic stills, one of each view a patient. The sheet leaves some patients without labels."""
    rows = ["file,patient,view"]
    for patient in range(PATIENTS):
        for number, (view, plane) in enumerate(zip(VIEWS, PLANES, strict=False)):
            still = draw_still(plane, 0, np.random.default_rng(patient), np.random.default_rng([patient, number, 1]))
            write_picture(folder / (file := f"images/{patient}_{number}.png"), still)
            rows.append(f"{file},p{patient},{view * (patient < LABELLED)}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def run_id(job):
    return job.wait_until(lambda: re.search(r"Run ([0-9a-f]{32})", job.log))[1]


def newest_step(lab, run):
    """Of the checkpoints that Ray Train has, in a folder for each of its runs."""
    stage = f"runs/checkpoints/{run}/main"
    names = [name for folder in lab.files(stage) for name in lab.files(f"{stage}/{folder}")]
    return max((int(found[1]) for name in names if (found := re.match(r"checkpoint_(\d+)_", name))), default=0)


def steps_logged(lab, run):
    curve = lab.mlflow(f"metrics/get-history?run_id={run}&metric_key=train/loss&max_results=1000")
    return sorted(point["step"] for point in curve["metrics"])


@pytest.fixture(scope="module")
def ingest_job(lab, tmp_path_factory):
    lab.upload(write_scans(tmp_path_factory.mktemp("lab") / "scans"))
    return lab.submit("ingest", "jobs/ingest.py", SOURCE, DATA)


@pytest.fixture(scope="module")
def ingested(ingest_job):
    return ingest_job.result()


def test_ray_data_keeps_every_file_and_view_and_the_ledger_outlives_the_head(lab, ingest_job, ingested):
    assert (ingested["images"], ingested["patients"]) == (PATIENTS * len(VIEWS), PATIENTS), ingested
    assert set(ingested["labels"]["view"]) == set(VIEWS.values())
    assert "Ray Data works in 2 Ray worker(s)" in ingest_job.log
    (folder,) = lab.files("ledgers")
    assert [name for name in lab.files(f"ledgers/{folder}") if ingested["ledger"].endswith(name)]


def test_a_wrong_key_or_bucket_is_named(lab, ingested):
    wrong = lab.cineloop("inspect", DATA, status=1, AWS_SECRET_ACCESS_KEY="not-the-secret").stderr
    assert "signature" in wrong
    assert "not-the-secret" not in wrong
    assert "bucket does not exist" in lab.cineloop("ingest", SOURCE, "s3://lob/views", status=1).stderr


def test_doctor_finds_all_that_a_second_node_would_break(lab):
    unset = dict.fromkeys(["CINELOOP_STORAGE", "CINELOOP_ID_KEY", "CINELOOP_LEDGERS", "MLFLOW_TRACKING_URI"])
    room, storage, *lost = json.loads(lab.cineloop("doctor", "--workers=3", "--json", status=1, **unset).stdout)[
        "problems"
    ]
    assert "Ray has 2" in room
    assert re.match(r"On node second .* Cannot see .*CINELOOP_STORAGE", storage)
    fixes = [re.search(r"Set (\w+)", problem)[1] for problem in lost]
    assert fixes == ["MLFLOW_TRACKING_URI", "CINELOOP_ID_KEY", "CINELOOP_LEDGERS"]


@full_only
def test_every_other_job_runs_on_two_nodes(lab, ingested, tmp_path):
    short = ["--steps=30", "--validations=2"]
    cineloop.phantom(tmp_path / "videos", layout="echocp", patients=3)
    masked = lab.upload(cineloop.ingest(tmp_path / "videos", tmp_path / "masked").dataset)
    outlined = lab.submit("outline", "jobs/segmentation.py", f"--data={masked}", "--workers=2", *short).result()
    predicted = lab.submit("predict", "jobs/predict.py", outlined["model"], f"{SOURCE}/images", "--out=s3://lab/out")
    assert predicted.result()["counts"] == {"ok": ingested["images"]}
    assert "in 2 Ray worker(s)" in predicted.log
    swept = lab.submit("sweep", "jobs/sweep.py", "labeled-size", f"--data={DATA}", "--trials=4", *short).result()
    assert (swept["trials"], swept["failed"]) == (4, 0)

    cineloop.phantom(tmp_path / "phantom", layout="tmed2", patients=30)
    phantom = lab.upload(cineloop.ingest(tmp_path / "phantom", tmp_path / "dataset").dataset)
    words = ["python", "diagnosis.py", f"--data={phantom}", "--workers=2", *short]
    assert lab.submit("diagnosis", *words, flags=["--runtime-env=infra/runtime-env.yaml"]).result()["steps"] == 30


def test_a_stopped_job_resumes_outlives_a_worker_mlflow_and_a_node_and_ends_in_a_champion(lab, ingested):
    """Each worker holds a quarter of its share of the pool at a time."""

    def trains_on(job):
        reached = newest_step(lab, run)
        job.wait_until(lambda: newest_step(lab, run) > reached)

    flags = ["--workers=2", "--pool-gigabytes=0.0015", "--validations=20", *["--steps=400"] * (not FULL)]
    job = lab.submit("stopped", "jobs/fixmatch.py", f"--data={DATA}", *flags)
    run = run_id(job)
    trains_on(job)
    job.stop()
    wait_until(lambda: not lab.head.processes(WORKER) and not lab.second.processes(WORKER), 60)

    trains_on(job := lab.submit("resumed", "jobs/fixmatch.py", f"--resume={run}"))
    (worker,) = lab.second.processes(WORKER)
    worker.kill()
    lab.kill_mlflow()
    job.wait_until(lambda: "restart 1" in job.log)
    trains_on(job)
    lab.second.power_off()
    lab.start_mlflow()
    trained = job.result()

    print(trained["metrics"]["balanced_accuracy"], trained["train_seconds"])
    assert "1 of 2 workers" in job.log
    assert (trained["run_id"], trained["model"]) == (run, "models:/view/1")
    assert trained["metrics"]["balanced_accuracy"]["value"] > 0.9
    stretch = trained["steps"] // 100
    assert steps_logged(lab, run) == list(range(stretch, trained["steps"] + 1, stretch))
    recorded = lab.mlflow(f"runs/get?run_id={run}")
    assert recorded["run"]["info"]["status"] == "FINISHED"
    lab.assert_no_secret(json.dumps(recorded))
    assert {f"recall/{view}" for view in VIEWS.values()} <= set(trained["metrics"])
    shown = [each["status"] for each in lab.train_runs() if run in each["name"]]
    assert (len(shown), shown.count("FINISHED")) == (2, 1)
    assert lab.submit("promote", "cineloop", "promote", trained["model"], f"--data={DATA}").result()["promoted"]
