import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix, recall_score

from cineloop.analysis.metrics import classification_scores, confusion


@given(st.integers(0, 1000))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = np.r_[0, 1, 2, rng.integers(3, size=40)], rng.integers(3, size=43)
    values = classification_scores(rng.integers(9, size=43), truth, truth == predicted, "abc").values()
    assert values["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, predicted))
    assert values["accuracy"] == pytest.approx(accuracy_score(truth, predicted))
    assert [values[f"recall/{label}"] for label in "abc"] == pytest.approx(recall_score(truth, predicted, average=None))
    assert np.array_equal(confusion(truth, predicted, 3, 3), confusion_matrix(truth, predicted))


@pytest.mark.parametrize("copies", [1, 30])
def test_the_interval_is_binomial_in_patients_however_many_images_each_has(copies):
    patient = np.repeat(np.arange(100), copies)
    estimate = classification_scores(patient, np.zeros_like(patient), patient < 80, "a").estimates()["accuracy"]
    assert [estimate.low, estimate.high] == pytest.approx(binom.ppf([0.025, 0.975], 100, 0.8) / 100, abs=0.011)


def test_all_right_or_all_wrong_gets_the_exact_interval_of_its_patients():
    patient = np.repeat(np.arange(24), 3)
    rare = (patient < 4).astype(int)
    mixed = classification_scores(patient, rare, rare == 1, "ab").estimates()
    perfect = classification_scores(patient, rare, rare >= 0, "ab").estimates()
    cases = [(mixed["recall/a"], 0, 20), (mixed["recall/b"], 4, 4), (perfect["accuracy"], 24, 24)]
    for estimate, right, patients in [*cases, (perfect["balanced_accuracy"], 8, 8)]:
        assert (estimate.low, estimate.high) == pytest.approx(binomtest(right, patients).proportion_ci())


def test_a_high_recall_of_ten_patients_is_covered_as_often_as_claimed():
    tens = [classification_scores(np.arange(10), np.zeros(10, int), np.arange(10) < right, "a") for right in range(11)]
    covers = [(found := each.estimates()["recall/a"]).low <= 0.9 <= found.high for each in tens]
    assert binom.pmf(range(11), 10, 0.9) @ covers >= 0.95


def test_resampling_in_parts_changes_no_interval(monkeypatch):
    rows = np.arange(30), np.arange(30) % 2, np.arange(30) % 5 > 0, "ab"
    whole = classification_scores(*rows).estimates()
    monkeypatch.setattr("cineloop.analysis.intervals._CELLS_AT_ONCE", 30 * 700)
    assert classification_scores(*rows).estimates() == whole


def test_a_label_that_nobody_has_is_left_out():
    estimates = classification_scores(np.arange(4), np.zeros(4, int), np.arange(4) < 3, "ab").estimates()
    assert estimates["balanced_accuracy"].value == 0.75
    assert "recall/b" not in estimates


def test_a_paired_difference_cancels_what_both_models_share():
    patient, truth = np.arange(60), np.zeros(60, int)
    better, worse = (classification_scores(patient, truth, patient < right, "a") for right in (36, 30))
    assert better.estimates()["accuracy"].low < worse.estimates()["accuracy"].value
    assert better.minus(worse)["accuracy"].low > 0


@pytest.mark.parametrize("right", [[3, 3], [3, 2], [3] * 8])
def test_two_patients_or_equal_ones_give_no_interval(right):
    patient = np.repeat(np.arange(len(right)), 4)
    correct = np.tile(np.arange(4), len(right)) < np.repeat(right, 4)
    estimate = classification_scores(patient, np.zeros_like(patient), correct, "a").estimates()["accuracy"]
    assert (estimate.low, estimate.high, str(estimate)) == (None, None, f"{np.mean(right) / 4:.3f} (not estimable)")


def test_two_groups_of_other_patients_differ_as_two_binomials_do():
    first, second = (
        classification_scores(np.arange(200) + start, np.zeros(200, int), np.arange(200) < right, "a")
        for start, right in ((0, 160), (200, 120))
    )
    found, half = first.minus(second)["accuracy"], 1.96 * np.sqrt((0.8 * 0.2 + 0.6 * 0.4) / 200)
    assert (found.value, found.low, found.high) == pytest.approx((0.2, 0.2 - half, 0.2 + half), abs=0.01)
