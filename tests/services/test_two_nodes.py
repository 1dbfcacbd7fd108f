"""From files on S3 to a champion, on two nodes, while things die. The tests share a lab; the last ends a node.

CINELOOP_TEST_FULL=1 trains for the default number of steps, and adds every other kind of job.
"""

import json
import os
import re

import pytest

import cineloop
from tests.commands import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
FULL = bool(os.environ.get("CINELOOP_TEST_FULL"))
full_only = pytest.mark.skipif(not FULL, reason="takes minutes more: set CINELOOP_TEST_FULL=1")
SOURCE, DATA, WORKER = "s3://lab/camus_224", "s3://lab/camus", "RayTrainWorker"


def run_id(job):
    return job.wait_until(lambda: re.search(r"Run ([0-9a-f]{32})", job.log))[1]


def newest_step(lab, run):
    return max((int(name[:9]) for name in lab.files(f"runs/checkpoints/{run}/main")), default=0)


def steps_logged(lab, run):
    curve = lab.mlflow(f"metrics/get-history?run_id={run}&metric_key=train/loss&max_results=1000")
    return sorted(point["step"] for point in curve["metrics"])


@pytest.fixture(scope="module")
def ingested(shared_data, lab):
    lab.upload(shared_data / "camus_224")
    return lab.submit("ingest", "jobs/ingest.py", SOURCE, DATA, "--mask-classes", "LV", "MYO", "LA").result()


def test_ingest_keeps_every_file_and_its_ledger_outlives_the_head(lab, ingested):
    assert (ingested["images"], ingested["masks"], ingested["patients"]) == (1600, 1600, 400)
    (folder,) = lab.files("ledgers")
    assert [name for name in lab.files(f"ledgers/{folder}") if ingested["ledger"].endswith(name)]


def test_a_wrong_key_or_bucket_is_named(lab, ingested):
    wrong = lab.cineloop("inspect", DATA, status=1, AWS_SECRET_ACCESS_KEY="not-the-secret").stderr
    assert "signature" in wrong
    assert "not-the-secret" not in wrong
    assert "bucket does not exist" in lab.cineloop("ingest", SOURCE, "s3://lob/camus", status=1).stderr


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
    outlined = lab.submit("outline", "jobs/segmentation.py", f"--data={DATA}", "--workers=2", *short).result()
    predicted = lab.submit("predict", "jobs/predict.py", outlined["model"], f"{SOURCE}/images", "--out=s3://lab/out")
    assert predicted.result()["counts"] == {"ok": 1600}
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

    flags = ["--workers=2", "--pool-gigabytes=0.002", "--validations=20", *["--steps=400"] * (not FULL)]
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
    assert json.loads(lab.cineloop("promote", trained["model"], f"--data={DATA}", "--json").stdout)["promoted"]
