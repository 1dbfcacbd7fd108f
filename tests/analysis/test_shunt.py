from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from cineloop.analysis.shunt import Grader, NonDiagnostic, grade_study
from tests.bubble_studies import BEAT, FILLED, planted


@pytest.mark.parametrize(("bubbles", "grade"), [(0, 0), (1, 1), (10, 1), (11, 2), (30, 2), (31, 3)])
def test_the_clinical_table(bubbles, grade):
    finding = grade_study(planted(bubbles), Grader())
    assert (finding.grade, finding.bubbles) == (grade, bubbles)
    assert finding.window == slice(FILLED, FILLED + 3 * BEAT)


@pytest.mark.parametrize("cycle", range(1, 9))
def test_bubbles_after_the_third_cycle_are_delayed_and_never_none(cycle):
    finding = grade_study(planted(15, cycle=cycle), Grader())
    assert (finding.grade, finding.arrival_cycle, finding.delayed) == (2, cycle, cycle > 3)
    assert finding.window_grade == (0 if cycle > 3 else 2)
    assert finding.counts[finding.busiest_frame] == 15


def test_a_cloud_is_severe_even_where_it_hides_the_walls():
    study = planted(cloud=0.5)
    finding = grade_study(replace(study, lv_followed=study.lv_filling == 0), Grader())
    assert (finding.grade, finding.cloud) == (3, True)


def test_one_noisy_frame_is_not_a_shunt():
    study = planted(40)
    flash = study.spots[study.spots["frame"] == FILLED + BEAT + 3]
    assert grade_study(replace(study, spots=flash), Grader()).grade == 0


@pytest.mark.parametrize("tissue", [{"free": 0.04}, {"lasting": 0.25}, {"returning": 0.25}])
def test_new_spots_that_are_attached_or_last_or_return_are_tissue(tissue):
    study = planted(8)
    for name, value in tissue.items():
        study.spots[name] = value
    finding = grade_study(study, Grader())
    assert (finding.grade, finding.doubtful) == (0, False)


@pytest.mark.parametrize(("specks", "grade"), [(1, 0), (2, 0), (5, 1)])
def test_one_or_two_faint_specks_are_pointed_out_and_not_graded(specks, grade):
    study = planted(specks, clutter=0)
    study.spots["free"] = study.spots["height"] = Grader().height_needed(study.spots["returning"]) + 0.011
    finding = grade_study(study, Grader())
    assert (finding.grade, finding.bubbles, finding.doubtful) == (grade, grade * specks, not grade)
    assert np.sum(finding.circled["frame"] == finding.busiest_frame) == specks


def test_spots_in_the_wall_are_not_bubbles():
    study = planted(20)
    study.spots["depth"] = -0.03
    assert grade_study(study, Grader()).grade == 0


@pytest.mark.parametrize(("grey", "grade"), [(19, 0), (20, 1), (35, 2), (90, 3)])
def test_the_baseline_reads_the_peak_of_three_cycles(grey, grade):
    baseline = Grader(method="intensity", lv_thresholds=(20, 30, 40))
    assert grade_study(planted(lv_grey=grey, cycle=3), baseline).grade == grade
    assert grade_study(planted(lv_grey=grey, cycle=4), baseline).grade == 0


TIME = np.arange(12 * BEAT)


@pytest.mark.parametrize("method", ["counter", "intensity"])
@pytest.mark.parametrize(
    ("study", "problem"),
    [
        (planted(filling=0.1), NonDiagnostic.NO_CONTRAST),
        (planted(beats=5), NonDiagnostic.TOO_FEW_CYCLES),
        (replace(planted(), onset=None), NonDiagnostic.TOO_FEW_CYCLES),
        (replace(planted(), end_diastoles=np.array([], int)), NonDiagnostic.TOO_FEW_CYCLES),
        (replace(planted(), lv_followed=TIME < FILLED + BEAT), NonDiagnostic.LV_LOST),
        (replace(planted(filling=0), lv_followed=TIME < 0), NonDiagnostic.LV_LOST),
        (replace(planted(), lv_filling=0.6 * (TIME > BEAT)), NonDiagnostic.LEFT_FILLS_FIRST),
    ],
)
def test_a_study_that_cannot_tell_has_a_reason_and_no_grade(study, problem, method):
    finding = grade_study(study, Grader(method=method))
    assert (finding.grade, finding.window_grade, finding.problem) == (None, None, problem)


def test_thresholds_must_rise():
    with pytest.raises(ValidationError, match="rising order"):
        Grader(lv_thresholds=(3, 2, 4))


def test_the_count_allows_for_the_share_of_the_lv_that_clutter_hides():
    study = planted(24)
    study.clutter[:, -4:] = 0.5  # a quarter
    finding = grade_study(study, Grader())
    assert (finding.bubbles, finding.grade) == (32, 3)
    assert np.sum(finding.circled["frame"] == finding.busiest_frame) == 24
