import math
from dataclasses import replace
from functools import partial

import pytest
import torch

from cineloop.batches.worker import Worker
from cineloop.errors import InputError
from cineloop.training.loop import Report, fit
from cineloop.training.schedule import Schedule
from cineloop.training.state import Checkpoint, State
from cineloop.training.step import Step
from tests import toy

SHORT = Schedule(steps=12, validations=3, weight_decay=1e-3)


def checkpoints(schedule, start=None, build=toy.fixmatch):
    return [record for record in fit(build, schedule, Worker(), start) if isinstance(record, Checkpoint)]


def assert_same_weights(first, second):
    for group in ("network/", "average/", "best/"):
        torch.testing.assert_close(first.group(group), second.group(group), rtol=0, atol=0)


def test_it_learns_a_planted_rule():
    reports = [
        each for each in fit(toy.fixmatch, Schedule(steps=60, validations=2), Worker()) if isinstance(each, Report)
    ]
    assert reports[-1].metrics["val/balanced_accuracy"] == 1
    assert reports[-1].metrics["train/pseudo_label_rate/lying"] > 0


def test_a_seed_fixes_the_result():
    first, other = checkpoints(SHORT)[-1], checkpoints(replace(SHORT, seed=1))[-1]
    assert_same_weights(first, checkpoints(SHORT)[-1])
    assert not torch.equal(first.best_weights()["head.weight"], other.best_weights()["head.weight"])


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_resumed_run_equals_an_uninterrupted_one(optimizer):
    schedule = replace(SHORT, optimizer=optimizer)
    whole = checkpoints(schedule)
    resumed = checkpoints(schedule, start=whole[0])
    assert [each.step for each in resumed] == [8, 12]
    assert_same_weights(whole[-1], resumed[-1])
    assert [step for step, _ in resumed[-1].notes()["history"]] == list(range(1, 13))


def test_a_resumed_run_remembers_its_best_score():
    def scoring(scores, worker):
        method = toy.supervised(worker)
        method.validate = lambda network: {"balanced_accuracy": scores.pop(0)}
        return method

    first = checkpoints(SHORT, build=partial(scoring, [0.9, 0, 0]))[0]
    last = checkpoints(SHORT, first, partial(scoring, [0.5, 0.8]))[-1]
    torch.testing.assert_close(last.best_weights(), first.group("average/"))


def test_nan_stops_the_run_before_it_is_saved():
    records = fit(toy.supervised, replace(SHORT, learning_rate=1e30), Worker())
    with pytest.raises(InputError, match="NaN"):
        next(record for record in records if isinstance(record, Checkpoint))


def test_the_ema_follows_its_formula_for_weights_and_batch_norm():
    method, schedule = toy.supervised(Worker()), replace(SHORT, ema=0.2)
    state = State(method.network, schedule, Worker())
    step, names = Step(method, state, schedule), ("head.weight", "encoder.last.0.running_var")
    expected = dict.fromkeys(names, 0)
    for decay in (0, 1 / 11, 2 / 12, 0.2, 0.2):
        step()
        expected = {name: decay * expected[name] + (1 - decay) * method.network.state_dict()[name] for name in names}
    torch.testing.assert_close({name: state.ema.state_dict()[name] for name in names}, expected)


def test_norms_and_biases_do_not_decay():
    method, schedule = toy.supervised(Worker()), Schedule(steps=2, weight_decay=1.0)
    method.labelled_loss = lambda logits, labels: logits.sum() * 0
    before = {name: weight.detach().clone() for name, weight in method.network.named_parameters()}
    Step(method, State(method.network, schedule, Worker()), schedule)()
    for name, weight in method.network.named_parameters():
        assert torch.equal(weight, before[name]) == (weight.ndim == 1), name


def test_the_published_decay():
    schedule = Schedule(steps=1000, learning_rate=0.01, decay="fixmatch")
    assert schedule.learning_rate_at(400) == pytest.approx(0.01 * math.cos(7 * math.pi * 400 / 16_000))


@pytest.mark.parametrize(("steps", "validations"), [(1, 10), (7, 3), (1000, 10), (53_250, 50)])
def test_the_last_step_is_always_validated(steps, validations):
    schedule = Schedule(steps=steps, validations=validations)
    at = [done for done in range(1, steps + 1) if schedule.validates_at(done)]
    assert (len(at), at[-1]) == (min(steps, validations), steps)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_it_learns_as_a_cuda_graph():
    records = fit(toy.fixmatch, Schedule(steps=200), Worker(device=torch.device("cuda")))
    reports = [each for each in records if isinstance(each, Report)]
    assert reports[-1].metrics["val/balanced_accuracy"] == 1


def test_a_fine_tune_is_drawn_back_toward_its_start_and_must_beat_it():
    def result(scores):
        def build(worker):
            method, left = toy.supervised(worker), iter(scores)
            method.validate = lambda network: {method.goal: next(left)}
            first.update({name: value.clone() for name, value in method.network.state_dict().items()})
            return method

        *_, last = fit(build, Schedule(steps=4, validations=1, start_share=0.75), Worker())
        return last.best_weights()["head.weight"], last.group("average/")["head.weight"]

    first = {}
    assert torch.equal(result([0.5, 0.5])[0], first["head.weight"])
    best, ema = result([0.5, 0.6])
    torch.testing.assert_close(best, 0.75 * first["head.weight"] + 0.25 * ema)
