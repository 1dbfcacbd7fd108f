from itertools import combinations_with_replacement

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from cineloop.analysis.shunt import Grader
from cineloop.report.page import write_page
from cineloop.tasks.chambers.shunt_fit import cross_validated_baseline, fit_grader
from cineloop.tasks.chambers.shunt_scores import GradedStudy, given_grades, score_given
from tests.bubble_studies import planted

BUBBLES = (0, 4, 15, 33)


def cohort(grades, bubbles, greys):
    return [
        GradedStudy(
            planted(count, lv_grey=grey, beats=6, clutter=0), grade, f"p{index // 2}", ("rest", "valsalva")[index % 2]
        )
        for index, (grade, count, grey) in enumerate(zip(grades, bubbles, greys, strict=True))
    ]


def test_thresholds_fall_midway_between_the_grades():
    grades = np.arange(16) % 4
    grader = fit_grader(cohort(grades, [0] * 16, 20 + 20 * grades), real=False, method="intensity")
    assert grader.lv_thresholds == pytest.approx((30, 50, 70), abs=2)
    assert not grader.scored_on_real_grades


def test_the_grid_is_nearly_as_good_as_trying_every_cut():
    rng = np.random.default_rng(0)
    grades = rng.integers(0, 4, 30)
    greys = 40 + 10 * grades + rng.normal(0, 5, 30)
    studies = cohort(grades, [0] * 30, greys)
    best = max(np.sum(np.digitize(greys, cuts) == grades) for cuts in combinations_with_replacement(sorted(greys), 3))
    assert np.sum(given_grades(studies, fit_grader(studies, real=False, method="intensity")) == grades) >= best - 1


def test_only_real_grades_can_choose_the_baseline():
    grades = np.arange(16) % 4
    misleads_the_counter = cohort(grades, [0] * 16, 20 + 20 * grades)
    assert fit_grader(misleads_the_counter, real=False).method == "counter"
    chosen = fit_grader(misleads_the_counter, real=True)
    assert (chosen.method, chosen.scored_on_real_grades) == ("intensity", True)
    assert fit_grader([], real=True) == Grader()


def test_cross_validation_does_not_reward_memorising():
    grades = np.arange(4)
    studies = cohort(grades, BUBBLES, 20 + 20 * grades)
    assert np.all(given_grades(studies, fit_grader(studies, real=False, method="intensity")) == grades)
    assert np.any(cross_validated_baseline(studies) != grades)
    assert fit_grader(studies, real=True).method == "counter"


def test_scores_match_scikit_learn_and_count_the_non_diagnostic_as_wrong(tmp_path):
    rng = np.random.default_rng(1)
    truth, said = rng.integers(0, 4, (2, 30))
    studies = cohort(truth, np.take(BUBBLES, said), [30] * 30)
    studies[0], said[0] = GradedStudy(planted(filling=0), truth[0], "p0", "rest"), 4
    graded = score_given(studies, given_grades(studies, Grader()))
    values = graded.scores.values()
    for group, suffix, rows in (
        ("all", "", np.s_[:]),
        ("rest", "/rest", np.s_[::2]),
        ("valsalva", "/valsalva", np.s_[1::2]),
    ):
        pair = truth[rows], said[rows]
        np.testing.assert_array_equal(graded.confusions[group], confusion_matrix(*pair, labels=range(5))[:4])
        assert values[f"grade_accuracy{suffix}"] == pytest.approx(np.mean(pair[0] == pair[1]))
        assert values[f"commonest_grade_accuracy{suffix}"] == pytest.approx(np.bincount(pair[0]).max() / len(pair[0]))
        for name, score in (("precision", precision_score), ("recall", recall_score)):
            expected = score(*pair, labels=range(4), average=None, zero_division=np.nan)
            np.testing.assert_allclose([values[f"grade_{name}/{grade}{suffix}"] for grade in range(4)], expected)

    estimates = graded.scores.estimates()
    page = write_page(
        tmp_path / "a.html", "chambers/templates/grade_scores.html", confusions=graded.confusions, estimates=estimates
    )
    assert str(estimates["grade_accuracy/valsalva"]) in page.read_text()
