import numpy as np
import pytest

from cineloop.analysis.class_scores import ClassAnswers
from cineloop.analysis.gate import Rules, compare, objections
from cineloop.analysis.number_scores import NumberAnswers
from cineloop.labels import VIEW


def scores(first, second, patients=100):
    """Each patient has one image of each class, and the first `first` and `second` patients' are called rightly."""
    patient, truth = np.tile(np.arange(patients), 2), np.repeat([0, 1], patients)
    predicted = np.where(patient < np.where(truth, second, first), truth, 1 - truth)
    return ClassAnswers(VIEW, ["A2C", "A4C"], ["A2C", "A4C"], patient, truth, predicted).scores()


def gate(candidate, champion=None, patients=100, **rules):
    found = compare(scores(*candidate, patients), champion and scores(*champion, patients))
    return objections(found, patients, Rules(**rules))


@pytest.mark.parametrize(
    ("candidate", "champion", "rules", "expected"),
    [
        ((90, 90), None, {}, []),
        ((90, 90), (80, 80), {}, []),
        ((81, 89), (83, 87), {}, []),  # a tie, whatever the rounding
        ((89, 90), (90, 90), {}, ["lower than the champion's"]),
        ((89, 90), (90, 90), {"tolerance": 0.005}, []),
        ((100, 60), (55, 90), {}, ["recall/A4C"]),
        ((100, 60), (55, 90), {"class_tolerance": 0.3}, []),
        ((53, 53), None, {}, ["constant"]),
        ((53, 53), None, {"beat_constant": "value"}, []),
        ((100, 0), None, {"beat_constant": "value"}, ["constant"]),
        ((100, 0), None, {"beat_constant": "no"}, []),
        ((100, 0), (90, 90), {"min_patients": 101}, ["101 are needed", "constant", "lower than", "recall/A4C"]),
    ],
)
def test_each_rule_objects_by_itself(candidate, champion, rules, expected):
    found = gate(candidate, champion, **rules)
    assert len(found) == len(expected)
    assert all(part in objection for part, objection in zip(expected, found, strict=True))


def test_ten_patients_are_enough_and_nine_are_not():
    assert gate((10, 10), patients=10) == []
    assert "9 labelled validation patient(s)" in gate((9, 9), patients=9)[0]


def test_the_difference_is_paired():
    found = compare(scores(72, 72), scores(70, 70))["balanced_accuracy"]
    # Two patients in a hundred differ, so the difference is binomial(100, 0.02) / 100.
    assert (found.difference.low, found.difference.high) == pytest.approx((0, 0.05), abs=0.011)
    assert found.candidate.high - found.candidate.low > 0.15


@pytest.mark.parametrize(
    ("noise", "rules", "expected"),
    [(2, {}, []), (4, {}, ["higher than the champion's"]), (4, {"tolerance": 2}, []), (12, {}, ["constant", "higher"])],
)
def test_an_error_must_be_lower(noise, rules, expected):
    rng, none = np.random.default_rng(0), np.full(60, np.nan)
    truth, errors = rng.normal(50, 10, 60), rng.normal(size=60)
    candidate, champion = (NumberAnswers(np.arange(60), truth, truth + n * errors, none, none) for n in (noise, 3))
    found = objections(compare(candidate.scores(), champion.scores()), 60, Rules(**rules))
    assert all(part in objection for part, objection in zip(expected, found, strict=True))
