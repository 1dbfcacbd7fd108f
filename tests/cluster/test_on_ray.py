"""Ray Train and Ray Data do the work, on one private cluster."""

import os
import queue
import re
from contextlib import suppress
from functools import partial

import polars as pl
import pytest
import ray
import torch
from polars.testing import assert_frame_equal

import cineloop
from cineloop.cluster import data
from cineloop.cluster import ingest as cluster
from cineloop.cluster import train as ray_train
from cineloop.cluster.placement import Placement, in_this_process
from cineloop.cluster.session import connect
from cineloop.dataset import plan
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import Store
from cineloop.errors import CineloopError, InputError
from cineloop.tasks import prediction
from cineloop.tasks.trainer import Trainer
from cineloop.training.schedule import Schedule
from tests import toy
from tests.builders import write_source
from tests.commands import CHECKOUT, wait_until
from tests.s3 import Handler, serving_s3
from tests.untrained import untrained

pytestmark = pytest.mark.slow
SCHEDULE = Schedule(steps=10, validations=5)
ONE, TWO = (Placement(workers, cpus=1, gpus=0, on_ray=True) for workers in (1, 2))


@pytest.fixture(scope="module", autouse=True)
def s3():
    """With Ray, whose processes take S3's address from their own variables."""
    with serving_s3() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(CHECKOUT), prepend=os.pathsep)  # the workers import tests.toy
        patch.setattr(ray, "init", partial(ray.init, num_cpus=2, num_gpus=1))
        with connect():
            yield server


@pytest.fixture
def pipelines(monkeypatch):
    """The Ray Data datasets that were run."""
    found, results = [], data._results
    monkeypatch.setattr(data, "_results", lambda dataset: found.append(dataset) or results(dataset))
    return found


def fit(folder, placement, build=toy.fixmatch, until=None):
    """The best weights, and the steps that were logged."""
    steps = []

    def log(metrics, step):
        if step == until:
            raise KeyboardInterrupt
        steps.append(step)

    Store(str(folder)).make()
    with suppress(KeyboardInterrupt):
        return Trainer(placement, Store(str(folder)), log).fit(build, SCHEDULE), steps


def with_fault(fault):
    def build(worker):
        method = toy.fixmatch(worker)
        advance = method.advance
        method.advance = lambda step, steps: fault(worker, step) or advance(step, steps)
        return method

    return build


def test_ray_train_takes_up_a_local_run_replaces_a_dead_worker_and_gives_the_same_weights(tmp_path, capfd):
    def dies_once(worker, step):
        with (tmp_path / "steps").open("a") as file:
            file.write(f"{step} ")
        if step == 7 and (tmp_path / "steps").read_text().count("7") == 1:
            ray.train.get_all_reported_checkpoints()  # waits until Ray has the last one
            os._exit(1)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    expected, _ = fit(tmp_path / "untroubled", in_this_process())
    fit(tmp_path / "run", in_this_process(), until=3)
    torch.set_num_threads(threads)
    weights, steps = fit(tmp_path / "run", ONE, with_fault(dies_once))
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    assert (tmp_path / "steps").read_text() == "2 3 4 5 6 7 6 7 8 9 "
    assert sorted(set(steps)) == list(range(1, 11))
    assert capfd.readouterr().err.count("restart 1 of 3") == 1
    (run,) = (path for path in (tmp_path / "run/main").iterdir() if path.is_dir())
    result = ray.train.Result.from_path(run)
    assert [metrics["step"] for _, metrics in result.best_checkpoints] == [8, 10]
    assert sorted(path.name for path in run.glob("*/*")) == ["000000008.safetensors", "000000010.safetensors"]
    assert result.metrics["val/balanced_accuracy"] > 0


def test_one_workers_error_ends_the_run_plainly_and_it_goes_on_without_ray(tmp_path, s3, monkeypatch):
    """On S3, with a key that may write but not delete."""

    def refuses(worker, step):
        if (worker.rank, worker.count, step) == (1, 2, 9):
            with (tmp_path / "attempts").open("a") as attempts:
                attempts.write("x")
            raise InputError("Plain.")

    refused = []
    monkeypatch.setattr(Handler, "do_POST", Handler.answer, raising=False)  # which deletes several keys
    s3.fault = lambda method, key: method in ("DELETE", "POST") and (refused.append(method) or (403, "AccessDenied"))
    with pytest.raises(InputError, match=r"^Plain\.$"):
        fit("s3://lab/run", TWO, with_fault(refuses))
    assert (tmp_path / "attempts").read_text() == "x"
    assert refused
    taken = []
    _, steps = fit("s3://lab/run", in_this_process(), with_fault(lambda _, step: taken.append(step)))
    assert (taken, steps) == ([8, 9], list(range(1, 11)))
    assert sum(key.endswith(".safetensors") for key in s3.objects) == 5
    wait_until(lambda: ray.available_resources().get("CPU") == 2, 30)


def test_the_watchdog_gives_up_where_no_node_can_hold_a_worker(monkeypatch):
    monkeypatch.setattr(ray_train, "SECONDS_FOR_A_NODE", 0)
    events = ray_train.Queue()
    with pytest.raises(CineloopError, match="no node that can hold a worker"):
        list(ray_train._follow(ray_train.Future(), events, Placement(1, cpus=3, gpus=0, on_ray=True), print))


def test_ingest_gives_the_same_dataset_and_a_workers_error_stays_plain(tmp_path, monkeypatch, pipelines):
    rows = write_source(tmp_path / "source", 20, masks=True)
    (tmp_path / "source" / rows[-1]["file"]).write_text("damaged")
    here = cineloop.ingest(tmp_path / "source", tmp_path / "here")
    assert not pipelines
    monkeypatch.setattr(cluster, "cluster_is_configured", lambda: True)
    monkeypatch.setattr(plan, "CHUNK_WEIGHT", 200_000)
    on_ray = cineloop.ingest(tmp_path / "source", tmp_path / "on ray")
    assert (on_ray.fingerprint, on_ray.skipped, on_ray.decoded) == (here.fingerprint, here.skipped, 40)
    ours, theirs = Dataset.open(here.dataset), Dataset.open(on_ray.dataset)
    assert (ours.pixels(ours.images["image"]) == theirs.pixels(ours.images["image"])).all()
    assert re.search(r"MapBatches\(.*\): ([2-9]|\d\d) tasks executed", pipelines[0].stats())

    def refuse(jobs):
        raise InputError("Plain.")

    with pytest.raises(InputError, match=r"^Plain\.$"):
        list(data.map_blocks(refuse, [data.pa.table({"file": ["a"]})]))


def test_an_actor_pool_predicts_the_same_on_claimed_gpus_and_rays_logs_stay_quiet(
    tmp_path, monkeypatch, capfd, pipelines
):
    def predicted(**options):
        done = cineloop.predict(tmp_path / "model", tmp_path / "source/images", out=tmp_path / "out", **options)
        return pl.read_csv(done.predictions)

    rows = write_source(tmp_path / "source", 2)
    (damaged := tmp_path / "source" / rows[-1]["file"]).write_bytes(damaged.read_bytes()[:300])
    untrained().save(tmp_path / "model")
    here = predicted()
    monkeypatch.setattr(prediction, "FILES_A_CHUNK", 1)
    capfd.readouterr()
    assert_frame_equal(predicted(ray=True), here, abs_tol=2e-6)
    assert here["status"].to_list().count("skipped") == 1
    lines = capfd.readouterr().err.splitlines()
    assert "2 Ray worker(s), on GPUs" in lines[0]
    of_every_actor_pool = "has constructor arguments in the object store"  # from Ray's C++, past all loggers
    assert [line for line in lines[1:] if not line.startswith("Predicting") and of_every_actor_pool not in line] == []
    assert "MapBatches(ModelActor): 4 tasks executed" in pipelines[0].stats()


@pytest.mark.parametrize("in_actors", [False, True])
def test_a_file_that_crashes_every_worker_ends_in_an_error(in_actors, monkeypatch):
    monkeypatch.setattr(data, "RETRIES", 1)
    rows = data.pa.table({"file": ["a"]})
    run = partial(data.map_in_actors, rows=rows) if in_actors else partial(data.map_blocks, blocks=[rows])
    with pytest.raises(CineloopError, match=r"^A Ray worker failed"):
        list(run(lambda _: os._exit(1)))


def test_a_report_that_died_with_its_worker_comes_from_the_checkpoint():
    def started(*steps):
        return 1, {"placement_group": "", "history": [[step, {"loss": step}] for step in steps]}

    events = queue.Queue()
    for event in started(4), (1, {"step": 8, "loss": 8}), (0, {}), started(4, 8, 12), (1, {"step": 16, "loss": 16}):
        events.put(event)
    (run := ray_train.Future()).set_result(None)
    reports = ray_train._follow(run, events, Placement(1, cpus=1, gpus=0, on_ray=True), print)
    assert [(report.step, report.metrics["loss"]) for report in reports] == [(8, 8), (12, 12), (16, 16)]
