import numpy as np
import pytest

from cineloop.analysis.conformal import conformal_radius


@pytest.mark.parametrize("patients", [3, 9, 49])
def test_an_interval_covers_nine_new_patients_in_ten(patients):
    errors = np.random.default_rng(0).normal(size=(1500, patients + 1))
    covered = [abs(each[0]) <= conformal_radius(each[1:], np.arange(patients)) for each in errors]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.025)


def test_a_patient_with_many_rows_counts_once():
    errors, patients = -np.arange(1.0, 20), np.arange(19)
    assert conformal_radius(errors, patients) == 18
    assert conformal_radius(np.r_[errors, np.ones(500)], np.r_[patients, np.zeros(500, int)]) == 18
