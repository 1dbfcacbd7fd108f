"""Promotion as a user meets it, on the embedded store and against a server."""

import copy
import json

import pytest
import torch

import cineloop
from cineloop.cluster.servers import LOOPBACK, Server, serving
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.report.markdown import as_text
from cineloop.tasks.model import Seen, short_hashes
from cineloop.tracking.store import tracking
from tests.builders import build_dataset
from tests.commands import free_port, run_here
from tests.untrained import registered, untrained

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_home")]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("lab"), patients=60)


@pytest.fixture(scope="module")
def data(dataset):
    return dataset.location


@pytest.fixture(scope="module")
def trained(data):
    return cineloop.train("supervised", data=data, steps=80, network="tiny", augmentation="none", name="first")


@pytest.fixture
def good(trained):
    return cineloop.load_model(trained.model)


@pytest.fixture
def constant(good):
    model = copy.deepcopy(good)
    with torch.no_grad():
        model.network.head.weight.zero_()
    return model


@pytest.fixture
def server(good, constant, tmp_path, monkeypatch):
    port = free_port()
    command = ["mlflow", "server", "--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--artifacts-destination", str(tmp_path)]
    mlflow = Server("MLflow", command, port, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    with serving([mlflow]):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.address)
        yield


def story(name):
    (model,) = cineloop.models(name).models
    return model.champion, [(entry.action, entry.version) for entry in model.history]


@pytest.mark.parametrize("store", ["cineloop_home", "server"])
def test_promote_refuse_replace_and_roll_back(request, store, data, good, constant, tmp_path):
    request.getfixturevalue(store)
    first, worse, equal = (registered(model, "view") for model in (good, constant, good))
    assert cineloop.promote(first, data=data).promoted
    refused = cineloop.promote(worse, data=data)
    assert "-0.500 (not estimable)" in refused.summary().splitlines()[1]
    assert (refused.promoted, refused.exit_status, len(refused.reasons)) == (False, 3, 3)
    replaced = cineloop.promote("models:/view/latest", data=data)
    assert (replaced.model, replaced.previous, replaced.champion, replaced.patients) == (equal, 1, 3, 12)
    assert "12 of these patients also chose the candidate's checkpoint" in replaced.notes[0]
    assert cineloop.promote("models:/view@champion", data=data).promoted
    assert cineloop.rollback("view").model == cineloop.package("models:/view@champion", tmp_path / "out").model == first
    assert story("view") == (1, [("promoted", 1), ("refused", 2), ("promoted", 3), ("rolled back", 1)])

    entry = cineloop.models("view").models[0].history[1]
    with tracking() as client:
        run = client.get_run(entry.run_id)
        record = (tmp_path / client.download_artifacts(entry.run_id, "decision.json", str(tmp_path))).read_text()
        assert refused.reasons[0] in client.get_model_version("view", "2").tags["decision 0002"]
    assert (run.info.run_name, run.data.metrics["candidate/balanced_accuracy"]) == ("0002: version 2 refused", 0.5)
    assert json.loads(record)["objections"] == refused.reasons
    assert data not in record + str(run.data.tags)


def test_every_reason_is_given_and_force_needs_one_of_its_own(dataset, data, good):
    cineloop.promote(registered(good, "strict"), data=data)
    odd = untrained(views=("A2C", "A4C", "PLAX"))
    odd.origin = odd.origin.model_copy(update={"synthetic": True})
    odd.seen = Seen(short_hashes(dataset.stills().filter(split="val")["pixel_hash"][:1]))
    uri = registered(odd, "strict")
    reasons = " ".join(cineloop.promote(uri, data=data, min_patients=13).reasons)
    for part in ("phantom", "trained on 1 of", "differ from the champion's", "13 are needed", "constant"):
        assert part in reasons
    for reason in ("", "  ", "x" * 501):
        with pytest.raises(InputError, match="--reason"):
            cineloop.promote(uri, data=data, force=True, reason=reason)
    assert cineloop.promote(uri, data=data, force=True, reason="We need PLAX").forced
    assert story("strict") == (2, [("promoted", 1), ("refused", 2), ("forced", 2)])
    assert "Reason given: We need PLAX" in cineloop.models().summary()

    (unfair,) = (each for each in cineloop.promote(registered(odd, "strict"), data=data).reasons if "champion" in each)
    assert unfair.startswith("The champion was trained on 1 of")


def test_a_phantoms_model_is_promoted_only_under_a_demo_name(data, good):
    good.origin = good.origin.model_copy(update={"synthetic": True})
    promoted = [cineloop.promote(registered(good, name), data=data).promoted for name in ("demo-view", "my-demo-view")]
    assert promoted == [True, False]


def test_a_phantom_is_no_evidence_and_a_first_champion_has_no_way_back(data, good, monkeypatch):
    monkeypatch.setattr(Dataset, "synthetic", True)
    forced = cineloop.promote(registered(good, "drawn"), data=data, force=True, reason="A trial")
    assert forced.reasons == ["The dataset is a phantom, which says nothing about real patients."]
    assert "is the champion, by force" in forced.summary()
    with pytest.raises(InputError, match="no earlier champion"):
        cineloop.rollback("drawn")


def test_other_patients_can_decide_and_unlabelled_ones_cannot(good, tmp_path):
    uri = registered(good, "elsewhere")
    other = build_dataset(tmp_path / "other", patients=50, views=("PLAX", "PSAX"), seed=1).location
    (reason,) = cineloop.promote(uri, data=other).reasons
    assert "cannot be scored" in reason
    assert other not in reason
    done = cineloop.promote(uri, data=build_dataset(tmp_path, patients=50, seed=2).location)
    assert (done.promoted, done.notes) == (True, [])


def test_the_command_exits_3_on_a_refusal(data, constant, capsys):
    status, out, _ = run_here(capsys, "promote", registered(constant, "command"), "--data", data, "--json")
    assert (status, json.loads(out)["promoted"]) == (3, False)


def test_a_version_has_a_card_and_scores(trained, dataset, tmp_path):
    card = (cineloop.package(trained.model, tmp_path).folder / "model_card.md").read_text()
    score = trained.metrics["balanced_accuracy"]
    for part in (dataset.fingerprint, "| val | 12 | 12 | 24 |", "steps: 80", str(score), "Limits", "research only"):
        assert part in card
    with tracking() as client:
        assert card.startswith(client.get_model_version("first", "1").description)
    assert cineloop.models("first").models[0].versions[0].metrics == {"balanced_accuracy": score}
    assert as_text("<b>_a_b_\n[x](y)") == r"\<b\>\_a_b\_ \[x\](y)"
    with pytest.raises(InputError, match="not empty"):
        cineloop.package(trained.model, tmp_path)


def test_a_missing_model_is_named(data):
    with pytest.raises(InputError, match="name alone: view"):
        cineloop.rollback("models:/view@champion")
    with pytest.raises(InputError, match="Did you mean interval"):
        cineloop.promote("models:/view/1", data=data, beat_constant="intervals")
    for command in (cineloop.rollback, cineloop.models, lambda name: cineloop.promote(f"models:/{name}/1", data=data)):
        with pytest.raises(InputError, match="nothing"):
            command("nothing")
