"""Faults that need no server: each ends in a few clear lines, and loses nothing."""

import errno
import os
import socket

import pytest
import torch

import cineloop
from cineloop.cluster.placement import Placement, in_this_process
from cineloop.cluster.visit import Visit
from cineloop.dataset.storage import Store
from cineloop.errors import CineloopError, InputError
from cineloop.tasks import readiness
from cineloop.tasks.checkpoints import Checkpoints
from cineloop.tasks.trainer import Trainer
from cineloop.training.schedule import Schedule
from tests import toy
from tests.builders import write_source

SECRET = "hunter2-hunter2"
SCHEDULE = Schedule(steps=6, validations=3)


def train(folder, build=toy.fixmatch, log=lambda metrics, step: None):
    folder.mkdir(exist_ok=True)
    return Trainer(in_this_process(), Store(str(folder)), log).fit(build, SCHEDULE)


@pytest.fixture
def dead_address():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_full_disk_and_then_a_cut_off_checkpoint_lose_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(CineloopError, match=r"disk .* is full"):
        train(run, log=lambda _, step: step == 5 and patch.setattr(os, "fsync", full))
    older, newer = sorted((run / "main").iterdir())
    newer.write_bytes(newer.read_bytes()[:-9])
    assert Checkpoints(Store(str(run)), "main").latest().step == int(older.stem) == 2
    torch.testing.assert_close(train(run), train(tmp_path / "untroubled"), rtol=0, atol=0)


def test_a_batch_that_does_not_fit_the_gpu_is_refused_and_never_shrunk(tmp_path):
    batches = []

    def loss(batch, ema):
        batches.append(batch)
        raise torch.OutOfMemoryError("CUDA out of memory")

    def build(worker):
        method = toy.fixmatch(worker)
        method.loss = loss
        return method

    with pytest.raises(InputError, match=r"does not fit the GPU.*--workers.*--batch-size"):
        train(tmp_path, build)
    assert len(batches) == 1


@pytest.mark.slow
def test_doctor_names_each_service_that_is_down_and_shows_no_secret(dead_address, monkeypatch):
    variables = {"AWS_ACCESS_KEY_ID": "someone", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
    variables["AWS_ENDPOINT_URL_S3"] = f"http://{dead_address}"
    variables["MLFLOW_TRACKING_URI"] = f"http://someone:{SECRET}@{dead_address}"
    for name, value in (variables | {"CINELOOP_STORAGE": "s3://lab", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}).items():
        monkeypatch.setenv(name, value)
    examined = cineloop.doctor()
    tracking, storage = examined.problems
    assert "Check MLFLOW_TRACKING_URI" in tracking
    assert "Cannot use s3://lab/checkpoints: Could not connect" in storage
    assert examined.exit_status == 1
    assert SECRET not in examined.model_dump_json()


@pytest.mark.slow
def test_doctor_passes_a_plain_machine_and_leaves_nothing_behind(cineloop_home, tmp_path):
    assert cineloop.doctor().problems == []
    assert list(cineloop_home.rglob(".check-*")) == []
    (problem,) = cineloop.doctor(data=tmp_path).problems
    assert "is not a dataset" in problem


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Visit("ours", "cu130", True, []), None),
        (Visit("older", "cu130", True, []), "It has older, and this command has ours"),
        (Visit("ours", "cpu", True, []), "Install a CUDA build"),
        (RuntimeError("Traceback\nNo module named 'cineloop'"), "cannot run cineloop (No module named 'cineloop')"),
    ],
)
def test_a_gpu_node_must_have_our_code_and_a_cuda_build(answer, expected):
    found = [str(problem) for problem in readiness.node_problems(answer, "ours", has_gpu=True)]
    assert [expected in problem for problem in found] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("nodes", "gpus", "room"),
    [([{"CPU": 9}] * 3, 0, 4), ([{"CPU": 5}, {}], 0, 2), ([{"CPU": 64}, {"CPU": 8, "GPU": 1}], 1, 1), ([], 1, 0)],
)
def test_workers_go_on_only_where_they_still_fit(nodes, gpus, room):
    assert Placement(workers=4, cpus=2, gpus=gpus, on_ray=True).room_on(nodes) == room


def test_a_ledger_is_copied_only_where_the_user_says(tmp_path, monkeypatch):
    write_source(tmp_path / "source", 2)
    monkeypatch.setenv("CINELOOP_LEDGERS", str(tmp_path / "kept"))
    ledger = cineloop.ingest(tmp_path / "source", tmp_path / "dataset").ledger
    assert [copy.read_bytes() for copy in (tmp_path / "kept").rglob("*.csv")] == [ledger.read_bytes()]
