"""Each way of running work on Ray, on one private cluster."""

import os
from types import SimpleNamespace

import polars as pl
import pytest

import cineloop
from cineloop.cluster import ingest as cluster
from cineloop.cluster import mapping
from cineloop.cluster.placement import Placement
from cineloop.cluster.session import connect
from cineloop.cluster.train import run_workers
from cineloop.cluster.tune import Slots, run_trials
from cineloop.dataset import plan
from cineloop.dataset.decode import Decoder
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.dataset.reader import Dataset
from cineloop.dataset.storage import Store
from cineloop.errors import InputError
from cineloop.sources.listing import list_source
from cineloop.tasks import prediction
from tests.builders import write_source
from tests.untrained import untrained

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _ray():
    with connect():
        yield


def test_ingest_gives_the_same_dataset_and_a_workers_error_stays_plain(tmp_path, monkeypatch):
    rows = write_source(tmp_path / "source", 20, masks=True)
    (tmp_path / "source" / rows[-1]["file"]).write_text("damaged")
    here = cineloop.ingest(tmp_path / "source", tmp_path / "here")
    monkeypatch.setattr(mapping, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(cluster, "SECONDS_TO_JOIN_RAY", 0)
    monkeypatch.setattr(cluster, "cluster_is_configured", lambda: True)
    monkeypatch.setattr(plan, "CHUNK_WEIGHT", 200_000)
    on_ray = cineloop.ingest(tmp_path / "source", tmp_path / "on ray")
    decoder = Decoder(Store(on_ray.dataset), Pseudonyms.load(), str(tmp_path / "on another node"), {}, False)
    chunk = plan.list_jobs(list_source(tmp_path / "source"), decoder)
    with pytest.raises(InputError, match=r"^A worker cannot see"):
        list(mapping.map_on_ray(decoder, [chunk]))
    assert (on_ray.fingerprint, on_ray.skipped, on_ray.decoded) == (here.fingerprint, here.skipped, 40)
    ours, theirs = Dataset.open(here.dataset), Dataset.open(on_ray.dataset)
    assert (ours.pixels(ours.images["image"]) == theirs.pixels(ours.images["image"])).all()


def test_predict_gives_the_same_answers_and_ray_says_nothing(tmp_path, monkeypatch, capfd):
    def probabilities(**options):
        done = cineloop.predict(tmp_path / "model", tmp_path / "source/images", out=tmp_path / "out", **options)
        return pl.read_csv(done.predictions)["p_PLAX"].to_list()

    write_source(tmp_path / "source", 2)
    untrained().save(tmp_path / "model")
    here = probabilities()
    monkeypatch.setattr(mapping, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(prediction, "SECONDS_TO_START_RAY", 0)
    monkeypatch.setattr(prediction, "FILES_A_CHUNK", 1)
    capfd.readouterr()
    assert probabilities(ray=True) == pytest.approx(here, abs=2e-6)
    lines = capfd.readouterr().err.splitlines()
    assert "Ray worker(s)" in lines[0]
    assert all(line.startswith("Predicting") for line in lines[1:])


def test_a_lone_worker_that_dies_is_replaced_and_our_own_error_is_not_tried_again(tmp_path):
    def work(worker):
        with (tmp_path / "attempts").open("a") as attempts:
            attempts.write("x")
        if (tmp_path / "attempts").read_text() == "x":
            os._exit(1)
        yield worker.count
        raise InputError("Plain.")

    records = run_workers(work, Placement(workers=1, cpus=1, gpus=0, on_ray=True))
    assert next(records) == 1
    with pytest.raises(InputError, match=r"^Plain\.$"):
        next(records)
    assert (tmp_path / "attempts").read_text() == "xx"


def test_trials_that_raise_die_or_are_stopped_do_not_end_the_search():
    def work(ticket, report):
        if ticket == "dies":
            os._exit(1)
        for step in range(3):
            report({"value": 1 / (ticket != "raises")}, step)
        return os.getpid()

    heard = {}

    def goes_on(ticket, metrics, step):
        heard[ticket] = step
        return ticket != "weak"

    tickets = ["raises", "weak", "first", "second", "dies", "last"]
    trials = SimpleNamespace(
        tickets=lambda: iter(tickets), goes_on=goes_on, finished=heard.__setitem__, failed=heard.__setitem__
    )
    run_trials(work, trials, Slots(1, cpus=1))
    assert "ZeroDivisionError" in heard["raises"]
    assert "died" in heard["dies"]
    assert heard["weak"] == 0
    assert heard["first"] == heard["second"] != heard["last"] > 2
