import pytest

from cineloop.batches.worker import Worker
from cineloop.dataset.storage import Store
from cineloop.tasks.checkpoints import Checkpoints
from cineloop.training.loop import fit
from cineloop.training.schedule import Schedule
from cineloop.training.state import Checkpoint
from tests import toy


@pytest.fixture
def checkpoints(tmp_path):
    saved = Checkpoints(Store(str(tmp_path)), "main")
    for record in fit(toy.supervised, Schedule(steps=3), Worker()):
        if isinstance(record, Checkpoint):
            saved.save(record)
    return saved


def test_the_newest_two_are_kept(checkpoints, tmp_path):
    assert [int(path.stem) for path in sorted((tmp_path / "main").iterdir())] == [2, 3]
    assert checkpoints.latest().step == 3


@pytest.mark.parametrize("kept_bytes", [0, 100, -1])
def test_a_cut_off_checkpoint_gives_way_to_the_one_before(checkpoints, tmp_path, kept_bytes):
    newest = max((tmp_path / "main").iterdir())
    newest.write_bytes(newest.read_bytes()[:kept_bytes])
    assert checkpoints.latest().step == 2


def test_those_of_ray_train_count_and_those_of_another_stage_do_not(checkpoints, tmp_path):
    content = checkpoints.latest().content
    checkpoints.under("run-1/checkpoint_4").save(Checkpoint(4, content))
    checkpoints.under("views").save(Checkpoint(9, content))
    assert checkpoints.latest().step == 4
    checkpoints.save(Checkpoint(5, content))
    assert sorted(int(path.stem) for path in tmp_path.rglob("*.safetensors")) == [4, 5, 9]
