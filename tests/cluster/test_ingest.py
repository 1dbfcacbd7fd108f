import os
import subprocess
import sys
import time

import pytest

from cineloop.cluster import ingest as cluster
from cineloop.dataset import plan
from cineloop.dataset.decode import Decoder
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.sources.listing import list_source
from cineloop.workflows.ingest import ingest
from tests.builders import write_source

# One file a chunk, so that a kill lands among them.
INGEST = "import sys, cineloop.cli, cineloop.dataset.plan as plan; plan.CHUNK_WEIGHT = 1; cineloop.cli.main()"


def start_ingest(source, dataset):
    alone = os.environ | {"OMP_NUM_THREADS": "1"}  # a helper would finish its chunk after the kill
    return subprocess.Popen(
        [sys.executable, "-c", INGEST, "ingest", source, dataset], env=alone, stdout=subprocess.DEVNULL
    )


def test_a_small_job_does_not_wait_for_the_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "cluster_is_configured", lambda: True)
    monkeypatch.setattr(cluster, "_on_ray", None)
    monkeypatch.setattr(cluster, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(plan, "CHUNK_WEIGHT", 1)
    write_source(tmp_path / "source", 2)
    assert ingest(tmp_path / "source", tmp_path / "dataset").decoded == 4


@pytest.mark.slow
def test_ray_gives_the_same_dataset_and_a_workers_error_stays_plain(tmp_path, monkeypatch):
    from cineloop.cluster.session import connect

    rows = write_source(tmp_path / "source", 20, masks=True)
    (tmp_path / "source" / rows[-1]["file"]).write_text("damaged")
    here = ingest(tmp_path / "source", tmp_path / "here")
    monkeypatch.setattr(cluster, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(cluster, "SECONDS_TO_JOIN_RAY", 0)
    monkeypatch.setattr(cluster, "cluster_is_configured", lambda: True)
    monkeypatch.setattr(plan, "CHUNK_WEIGHT", 200_000)
    with connect():
        on_ray = ingest(tmp_path / "source", tmp_path / "on ray")
        decoder = Decoder(Store(on_ray.dataset), Pseudonyms.load(), str(tmp_path / "on another node"), {}, False)
        chunk = plan.list_jobs(list_source(tmp_path / "source"), decoder)
        with pytest.raises(InputError, match=r"^A worker cannot see"):
            list(cluster._on_ray(decoder, [chunk]))
    assert (on_ray.fingerprint, on_ray.skipped, on_ray.decoded) == (here.fingerprint, here.skipped, 40)
    ours, theirs = Dataset.open(here.dataset), Dataset.open(on_ray.dataset)
    assert (ours.pixels(ours.images["image"]) == theirs.pixels(ours.images["image"])).all()


@pytest.mark.slow
def test_a_killed_ingest_goes_on_and_two_at_once_both_land(tmp_path):
    dataset = tmp_path / "dataset"
    for seed, patients in enumerate((2, 40, 5, 5)):
        write_source(tmp_path / f"source{seed}", patients, seed=seed)
    first = ingest(tmp_path / "source0", dataset)
    with start_ingest(tmp_path / "source1", dataset) as process:
        while len(list(dataset.glob("receipts/*.parquet"))) < 10 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert Dataset.open(dataset).fingerprint == first.fingerprint
    received = len(list(dataset.glob("receipts/*.parquet"))) - 1
    assert ingest(tmp_path / "source1", dataset).decoded == 80 - received

    processes = [start_ingest(tmp_path / f"source{seed}", dataset) for seed in (2, 3, 3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    whole = Dataset.open(dataset)
    assert len({pixels.tobytes() for pixels in whole.pixels(whole.stills()["image"])}) == len(whole.images) == 104
