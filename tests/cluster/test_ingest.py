import os
import subprocess
import sys
import time

import pytest

from cineloop.dataset.reader import Dataset
from cineloop.workflows.ingest import ingest
from tests.builders import write_source

# One file a chunk, so that a kill lands among them.
INGEST = "import sys, cineloop.cli, cineloop.dataset.plan as plan; plan.CHUNK_WEIGHT = 1; cineloop.cli.main()"
NEVER_DONE = "import time, cineloop.dataset.ingestion as it; it.write_version = lambda *_, **__: time.sleep(600); "


def start_ingest(source, dataset, first=""):
    alone = os.environ | {"OMP_NUM_THREADS": "1"}  # a worker would finish its chunk after the kill
    return subprocess.Popen(
        [sys.executable, "-c", first + INGEST, "ingest", source, dataset], env=alone, stdout=subprocess.DEVNULL
    )


@pytest.mark.slow
def test_a_killed_ingest_goes_on_and_two_at_once_both_land(tmp_path):
    dataset = tmp_path / "dataset"
    for seed, patients in enumerate((2, 40, 5, 5)):
        write_source(tmp_path / f"source{seed}", patients, seed=seed)
    first = ingest(tmp_path / "source0", dataset)
    with start_ingest(tmp_path / "source1", dataset, NEVER_DONE) as process:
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
