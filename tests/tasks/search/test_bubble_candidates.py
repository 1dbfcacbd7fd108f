import numpy as np

from cineloop.analysis.shunt import Grader
from cineloop.analysis.trials import Range
from cineloop.tasks.chambers.bubble_candidates import LV_THRESHOLDS, SPACES, bubble_hits, candidates_for
from cineloop.tasks.chambers.shunt_scores import GradedStudy
from tests.bubble_studies import planted

# Grades 0 to 2 lie within a few grey levels, far below grade 3.
GREYS = {20: 0, 21: 0, 22: 1, 23: 1, 24: 2, 25: 2, 120: 3, 200: 3}
STUDIES = [GradedStudy(planted(lv_grey=grey), grade, str(grey)) for grey, grade in GREYS.items()]


def test_rising_lv_thresholds_are_found_however_close_the_grades_lie():
    candidates = [each for each in candidates_for(STUDIES, 400) if each["method"] == "intensity"]
    assert (np.diff([[each[name] for name in LV_THRESHOLDS] for each in candidates]) >= 0).all()
    assert bubble_hits(STUDIES, Grader(), candidates).all(axis=1).any()


def test_candidates_depend_on_no_grade():
    regraded = [GradedStudy(study.measurement, 0, study.patient) for study in STUDIES]
    assert candidates_for(regraded, 20) == candidates_for(STUDIES, 20)


def test_every_setting_of_the_counter_is_searched_around_its_default():
    defaults = Grader().model_dump(exclude={"method", "lv_thresholds", "scored_on_real_grades"})
    assert set(SPACES["counter"]) == set(defaults)
    for name, values in SPACES["counter"].items():
        assert isinstance(values, Range)
        assert values.low <= defaults[name] <= values.high
