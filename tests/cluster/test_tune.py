import os
import sys
from types import ModuleType, SimpleNamespace

import pytest
from ray import tune

from cineloop import own_code
from cineloop.analysis.trials import Range
from cineloop.cluster.session import connect
from cineloop.cluster.study import Study
from cineloop.cluster.tune import Progress, Slots, run_trials
from cineloop.errors import InputError

pytestmark = pytest.mark.slow

FATES = ["good", "raises", "weak", "better", "refused", "dies"]
SPACE = {"gamma": Range(0.1, 10.0, log=True), "bag_size": Range(2, 9), "fate": FATES}


@pytest.fixture(scope="module", autouse=True)
def _ray():
    with connect():
        yield


def search(fates, count, reported=lambda trial, progress: None):
    def work(fate, report):
        if fate == "dies":
            os._exit(1)
        score = {"weak": 0.1, "better": 0.9}.get(fate, 0.5) / (fate != "raises")
        notes = {
            "pid": os.getpid(),
            "code": [code() for code in own_code.all_named()[:1]],
            "tune": tune.get_context().get_trial_id(),
        }
        for percent in (10, 20, 60):
            report(Progress(score, percent, notes | {"percent": percent}))
        return Progress(score)

    def begin(trial):
        return InputError("Refused.") if trial.params["fate"] == "refused" else trial.params["fate"]

    study = Study("test", SPACE)
    recorder = SimpleNamespace(begin=begin, reported=reported, ending=lambda *_: None)
    run_trials(study, work, recorder, Slots(1, cpus=1), count, [{"fate": fate} for fate in fates])
    return study.trials()


def test_tune_runs_the_trials_and_one_that_raises_dies_or_is_stopped_costs_only_itself(monkeypatch):
    """The process has also met code that no worker can import, which must cost nothing."""
    monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
    module.Net = type("Net", (), {"__module__": "only_here"})
    monkeypatch.setattr(own_code, "_met", [("only_here:Net", module.Net), ("(<lambda>)", lambda: "travelled")])
    good, raises, weak, better, refused, dies, last = search([*FATES, "better"], 7)
    assert [trial.state for trial in (good, weak, better, last)] == ["complete", "stopped", "complete", "complete"]
    assert {trial.state for trial in (raises, refused, dies)} == {"failed"}
    assert (
        "ZeroDivisionError" in raises.reason,
        refused.reason,
        "died or could not start. Ray says: " in dies.reason,
    ) == (True, "Refused.", True)
    assert (weak.score, weak.notes["percent"], better.notes["percent"]) == (0.1, 20, 60)
    assert len({trial.notes["tune"] for trial in (good, weak, better, last)}) == 4
    assert good.notes["code"] == ["travelled"]
    assert os.getpid() != weak.notes["pid"] == better.notes["pid"]


def test_a_search_goes_on_with_the_trial_that_was_cut_off_and_then_draws_new_ones(monkeypatch):
    monkeypatch.setattr(own_code, "_met", [])

    def cut_off(trial, progress):
        if trial.number == 0:
            raise InputError("Cut off.")

    with pytest.raises(InputError, match=r"^Cut off\.$"):
        search(["good"] * 2, 2, cut_off)
    (first,) = Study("test", SPACE).trials()
    after = search(["good"] * 2, 2)
    assert (first.state, after[0].params) == ("running", first.params)
    assert [trial.state for trial in after] == ["complete"] * 2
    assert after[1].params["gamma"] != first.params["gamma"]
    assert search(["good"] * 2, 2, cut_off) == after
    assert all(isinstance(trial.params["bag_size"], int) for trial in after)
