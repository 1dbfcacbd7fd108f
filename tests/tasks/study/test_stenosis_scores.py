import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from cineloop.analysis.calibration import fit_scaling, reliability, softmax
from cineloop.analysis.class_scores import ClassAnswers
from cineloop.labels import DIAGNOSIS
from cineloop.tasks.study import scores
from cineloop.tasks.study.baselines import Baselines
from cineloop.tasks.study.pooling import diagnose


def stenosis_scores(patient, truth, chances, counts, baselines):
    answers = ClassAnswers(DIAGNOSIS, DIAGNOSIS.classes, DIAGNOSIS.classes, patient, truth, diagnose(chances), chances)
    return scores.stenosis_scores(answers, counts, baselines)


def studies(seed, count=40):
    rng = np.random.default_rng(seed)
    truth = np.minimum(np.arange(count) % 4, 2)
    probabilities = softmax(rng.integers(3, size=(count, 3)) + np.eye(3)[truth])  # with ties
    return np.arange(count) // 2, truth, probabilities, rng.integers(5, 20, count) * (1 + truth)


@given(st.integers(0, 1000))
def test_a_resample_scores_as_scikit_learn_does(seed):
    patient, truth, probabilities, counts = studies(seed)
    draws = np.random.default_rng(seed).integers(1, 4, 20)
    ours = stenosis_scores(patient, truth, probabilities, counts, Baselines.fit(counts, truth)).statistic(draws[None])
    by_count = LinearDiscriminantAnalysis(priors=[1 / 3] * 3).fit(np.log(counts)[:, None], truth)
    weight = {"sample_weight": draws[patient]}
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, probabilities.argmax(1), **weight),
        "auc/any": metrics.roc_auc_score(truth > 0, probabilities[:, 1:].sum(1), **weight),
        "auc/significant": metrics.roc_auc_score(truth > 1, probabilities[:, 2], **weight),
        "brier": metrics.brier_score_loss(truth, probabilities, **weight),
        "commonest_class_accuracy": metrics.accuracy_score(truth, np.full(40, 2), **weight),
        "commonest_class_balanced_accuracy": 1 / 3,
        "image_count_accuracy": metrics.accuracy_score(truth, by_count.predict(np.log(counts)[:, None]), **weight),
    }
    assert {name: ours[name][0] for name in expected} == pytest.approx(expected)


def test_non_diagnostic_studies_count_as_wrong():
    truth, counts = np.array([0, 0, 1, 1, 2, 2]), np.ones(6)
    probabilities = np.eye(3)[truth]
    probabilities[0] = np.nan
    values = stenosis_scores(np.arange(6), truth, probabilities, counts, Baselines.fit(counts, truth)).values()
    assert (values["balanced_accuracy"], values["coverage"], values["auc/any"]) == pytest.approx((5 / 6, 5 / 6, 0.5))


def test_one_class_and_no_usable_study_leave_out_what_is_undefined():
    truth, counts = np.full(3, 2), np.ones(3)
    scores = stenosis_scores(np.arange(3), truth, np.full((3, 3), np.nan), counts, Baselines.fit(counts, truth))
    estimates = scores.estimates()
    assert estimates["balanced_accuracy"].value == estimates["coverage"].value == 0
    assert estimates["coverage"].high == pytest.approx(0.708, abs=0.001)  # none of three, by Clopper and Pearson
    assert not {"auc/any", "brier", "recall/none"} & set(estimates)


def test_reliability_is_scikit_learns_curve():
    rng = np.random.default_rng(0)
    probabilities, truth = softmax(2 * rng.normal(size=(300, 3))), rng.integers(3, size=300)
    ours = reliability(probabilities, truth, np.ones(300))
    accuracy, confidence = calibration_curve(probabilities.argmax(1) == truth, probabilities.max(1), n_bins=10)
    used = ours.counts > 0
    assert ours.hits[used] / ours.counts[used] == pytest.approx(accuracy)
    assert ours.error == pytest.approx(np.average(np.abs(accuracy - confidence), weights=ours.counts[used]))


def test_a_planted_temperature_and_shift_are_found_through_super_class_labels():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(2000, 4))
    allowed = np.eye(4, dtype=bool)[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    allowed[::2, 2:] = allowed[::2, 2:].any(axis=1, keepdims=True)
    assert fit_scaling(3 * logits, allowed) == pytest.approx((3, 0), rel=0.1)
    first_two = np.arange(4) < 2
    assert fit_scaling(3 * (logits + 2 * first_two), allowed, first_two) == pytest.approx((3, -2), rel=0.1)
    assert fit_scaling(logits, np.zeros_like(allowed)) == (1, 0)
