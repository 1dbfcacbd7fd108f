"""A kill, or a rival's whole promotion, is put before each write to MLflow in turn."""

import itertools
import uuid

import pytest
from mlflow import MlflowClient

import cineloop
from cineloop.errors import CineloopError, InputError
from cineloop.tracking import history
from cineloop.tracking.decisions import Entry
from cineloop.tracking.history import History
from cineloop.tracking.store import tracking

pytestmark = pytest.mark.slow

WRITES = ("create_run", "create_experiment", "log_param", "set_registered_model_alias", "set_registered_model_tag")


class Killed(BaseException):
    pass


@pytest.fixture(scope="module", autouse=True)
def cineloop_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CINELOOP_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr(history, "SECONDS_TO_SETTLE", 0)
        yield


@pytest.fixture
def client():
    with tracking() as client:
        yield client


def new_model(client, versions=3):
    client.create_registered_model(name := uuid.uuid4().hex)
    for _ in range(versions):
        client.create_model_version(name, "nowhere")
    return name


def promote(name, version):
    log = History(name)
    while not log.append(Entry(action="promoted", version=version, previous=log.champion)):
        pass


def story(name):
    return [(entry.action, entry.previous, entry.version) for entry in History(name).entries]


def alias(client, name):
    return int(client.get_registered_model(name).aliases.get("champion", 0))


def interrupted(work, place, interruption):
    """Whether `work` got as far as write number `place`, before which `interruption` ran."""
    count = itertools.count()

    def watched(write):
        def call(*arguments, **options):
            if next(count) == place:
                patch.undo()
                interruption()
            return write(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for method in WRITES:
            patch.setattr(MlflowClient, method, watched(getattr(MlflowClient, method)))
        try:
            work()
        except Killed:
            return True
    return next(count) > place


def kill():
    raise Killed


def test_a_kill_anywhere_leaves_the_old_champion_or_the_new_and_a_true_history(client):
    outcomes = set()
    for place in itertools.count():
        promote(name := new_model(client), 1)
        if not interrupted(lambda name=name: promote(name, 2), place, kill):
            break
        before = alias(client, name)
        told = story(name)
        assert told == [("promoted", None, 1), ("promoted", 1, 2)][: alias(client, name)]
        assert all(client.get_run(entry.run_id).info.status == "FINISHED" for entry in History(name).entries)
        outcomes.add((before, alias(client, name)))
    assert outcomes == {(1, 1), (1, 2), (2, 2)}


def test_a_rival_anywhere_in_a_first_promotion_leaves_one_chain(client):
    winners = set()
    for place in itertools.count():
        name = new_model(client)
        if not interrupted(lambda name=name: promote(name, 1), place, lambda name=name: promote(name, 2)):
            break
        last = alias(client, name)
        assert story(name) == [("promoted", None, 3 - last), ("promoted", 3 - last, last)]
        winners.add(last)
    assert winners == {1, 2}


def test_rollbacks_walk_back_and_pass_over_refused_and_deleted_versions(client):
    name = new_model(client, 5)
    for version in (1, 2, 3):
        promote(name, version)
    History(name).append(Entry(action="refused", version=4, previous=3))
    assert cineloop.rollback(name, reason="It fails\non obese patients").champion == 2
    assert History(name).entries[-1].reason == "It fails on obese patients"
    promote(name, 5)
    client.delete_model_version(name, "2")
    assert cineloop.rollback(name).champion == alias(client, name) == 1
    with pytest.raises(InputError, match="no earlier champion"):
        cineloop.rollback(name)


def test_two_rollbacks_at_once_go_back_once(client):
    name = new_model(client)
    for version in (1, 2, 3):
        promote(name, version)
    with pytest.raises(CineloopError, match="changed meanwhile"):
        interrupted(lambda: cineloop.rollback(name), 1, lambda: cineloop.rollback(name))
    assert (alias(client, name), len(story(name))) == (2, 4)


def test_moves_by_hand_are_recorded_and_can_be_rolled_back(client):
    promote(name := new_model(client), 1)
    client.set_registered_model_alias(name, "champion", "3")
    assert story(name)[1:] == [("moved by hand", 1, 3)]
    client.delete_model_version(name, "3")
    assert cineloop.rollback(name).champion == alias(client, name) == 1
    assert story(name)[2:] == [("moved by hand", 3, None), ("rolled back", None, 1)]


def test_the_history_outlives_tidying_and_renaming_but_not_its_model(client):
    promote(name := new_model(client), 1)
    experiment = client.get_experiment(client.get_registered_model(name).tags[history.EXPERIMENT_TAG])
    client.delete_run(experiment.tags[history.LOG_TAG])
    client.delete_experiment(experiment.experiment_id)
    client.rename_registered_model(name, renamed := f"{name} renamed")
    promote(renamed, 2)
    assert story(renamed) == [("promoted", None, 1), ("promoted", 1, 2)]
    client.create_registered_model(name)
    assert story(name) == []
