import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from cineloop.analysis.calibration import softmax
from cineloop.analysis.class_scores import ClassAnswers
from cineloop.analysis.number_scores import NumberAnswers
from cineloop.labels import VIEW, Label

QUALITY = Label(name="quality", kind="ordered", classes=("poor", "medium", "good"))


@given(st.integers(0, 1000))
def test_a_resample_of_classes_scores_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    patient, truth, draws = np.arange(40) // 2, np.minimum(np.arange(40) % 4, 2), rng.integers(1, 4, 20)
    chances = softmax(rng.integers(3, size=(40, 3)) + np.eye(3)[truth])  # with ties
    said, weight = chances.argmax(1), {"sample_weight": draws[patient]}
    scores = ClassAnswers(QUALITY, QUALITY.classes, QUALITY.classes, patient, truth, said, chances).scores()
    expected = {
        "auroc": metrics.roc_auc_score(truth, chances, multi_class="ovr", **weight),
        "auroc/good": metrics.roc_auc_score(truth == 2, chances[:, 2], **weight),
        "f1": metrics.f1_score(truth, said, average="macro", **weight),
        "f1/poor": metrics.f1_score(truth == 0, said == 0, **weight),
        "sensitivity/medium": metrics.recall_score(truth == 1, said == 1, **weight),
        "specificity/medium": metrics.recall_score(truth != 1, said != 1, **weight),
        "weighted_kappa": metrics.cohen_kappa_score(truth, said, weights="quadratic", **weight),
        "brier": metrics.brier_score_loss(truth, chances, **weight),
    }
    ours = scores.statistic(draws[None])
    assert {name: ours[name][0] for name in expected} == pytest.approx(expected)
    trivial = {"balanced_accuracy": 1 / 3, "accuracy": 1 / 2, "auroc": 1 / 2, "weighted_kappa": 0, "brier": 5 / 8}
    assert {name: scores.baseline.values()[name] for name in trivial} == pytest.approx(trivial)


def test_a_super_class_is_neither_for_nor_against_its_members():
    values, truth = ("PLAX", "A4C", "A4CorA2CorOther"), np.array([0, 1, 2, 2])
    scores = ClassAnswers(VIEW, values, VIEW.classes, np.arange(4), truth, np.array([0, 3, 3, 0])).scores()
    found = scores.values()
    assert (found["specificity/A4C"], found["f1/A4C"], found["specificity/PLAX"]) == pytest.approx((1, 1, 2 / 3))
    assert scores.baseline.values()["balanced_accuracy"] == pytest.approx(2 / 3)  # A4C meets two labels


@given(st.integers(0, 1000))
def test_a_resample_of_numbers_scores_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    patient, truth, draws = np.arange(40) // 2, rng.normal(1e6, 10, 40), rng.integers(1, 4, 20)
    said, weight = truth + rng.normal(1, 5, 40), draws[patient]
    scores = NumberAnswers(patient, truth, said, said - 4, said + 4).scores()
    expected = {
        "mae": metrics.mean_absolute_error(truth, said, sample_weight=weight),
        "rmse": metrics.root_mean_squared_error(truth, said, sample_weight=weight),
        "r2": metrics.r2_score(truth, said, sample_weight=weight),
        "correlation": np.corrcoef(truth.repeat(weight), said.repeat(weight))[0, 1],
        "bias": np.average(said - truth, weights=weight),
        "interval_coverage": np.average(abs(said - truth) <= 4, weights=weight),
        "interval_width": 8,
    }
    ours, trivial = scores.statistic(draws[None]), scores.baseline.values()
    assert {name: ours[name][0] for name in expected} == pytest.approx(expected)
    assert (trivial["mae"], trivial["r2"]) == pytest.approx((abs(truth - np.median(truth)).mean(), 0), abs=1e-6)


def test_no_number_counts_as_guessing_the_median():
    truth, none = np.array([10.0, 20, 60]), np.full(3, np.nan)
    found = NumberAnswers(np.arange(3), truth, np.array([10, 20, np.nan]), none, none).scores().values()
    assert (found["mae"], found["coverage"]) == pytest.approx((40 / 3, 2 / 3))
