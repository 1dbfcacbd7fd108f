import subprocess
import sys

import pytest

from cineloop.cluster.placement import place_on
from cineloop.errors import InputError
from tests.builders import write_source

WITHOUT_RAY = """
import sys, cineloop
cineloop.ingest("source", "data")
model = cineloop.train("fixmatch", data="data", steps=2, network="tiny").model
cineloop.predict(model, "source/images", out="out")
assert "ray" not in sys.modules
"""


@pytest.mark.parametrize(
    ("nodes", "workers", "cpus", "gpus"),
    [
        ([{"CPU": 2}], 1, 2, 0),
        ([{"CPU": 2}], 2, 1, 0),
        ([{"CPU": 8}, {"CPU": 2}], 2, 4, 0),
        ([{"CPU": 8}, {"CPU": 8}], 3, 4, 0),
        ([{}, {"CPU": 64, "GPU": 4}], 4, 4, 1),
        ([{"CPU": 16}, {"CPU": 4, "GPU": 2}], 2, 2, 1),
    ],
)
def test_every_worker_fits_a_node(nodes, workers, cpus, gpus):
    placement = place_on(nodes, workers)
    assert (placement.cpus, placement.gpus) == (cpus, gpus)


@pytest.mark.parametrize(("nodes", "lacks"), [([{"CPU": 2}], "CPU cores"), ([{"CPU": 16, "GPU": 2}], "GPUs")])
def test_what_could_never_be_placed_is_refused(nodes, lacks):
    with pytest.raises(InputError, match=f"as many {lacks}, and Ray has 2"):
        place_on(nodes, 3)


@pytest.mark.slow
def test_one_machine_with_one_worker_never_imports_ray(tmp_path):
    write_source(tmp_path / "source", 12)
    subprocess.run([sys.executable, "-c", WITHOUT_RAY], cwd=tmp_path, check=True)
