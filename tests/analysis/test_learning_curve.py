import numpy as np
import pytest
from scipy.optimize import curve_fit

from cineloop.analysis.learning_curve import PowerLaw

SIZES = np.repeat([5.0, 15, 40, 110, 300], 3)


def fit(scores, sizes=SIZES, patient_noise=0.0):
    shifts = patient_noise * np.random.default_rng(1).normal(size=(200, 1))
    return PowerLaw.fit(sizes, scores, scores + shifts)


def noisy(alpha, beta, noise, seed=0):
    return 1 - alpha * SIZES**-beta + noise * np.random.default_rng(seed).normal(size=len(SIZES))


def test_the_fit_is_scipys_least_squares():
    scores = noisy(0.6, 0.45, 0.02)
    expected, _ = curve_fit(lambda n, alpha, beta: 1 - alpha * n**-beta, SIZES, scores)
    law = fit(scores)
    assert (law.alpha.value, law.beta.value) == pytest.approx(expected, abs=0.005)


def test_the_forecast_inverts_the_law():
    more = fit(noisy(0.6, 0.5, 0)).forecast(0.98, 300).more_studies
    assert more.value == pytest.approx((0.6 / 0.02) ** 2 - 300, abs=1)


def test_intervals_hold_the_planted_answer_about_as_often_as_they_claim():
    needed = (0.6 / 0.025) ** 2 - 300
    forecasts = [fit(noisy(0.6, 0.5, 0.005, seed)).forecast(0.975, 300).more_studies for seed in range(60)]
    assert np.mean([each.low <= needed <= each.high for each in forecasts]) >= 0.85


def test_few_validation_patients_widen_the_interval():
    scores = noisy(0.6, 0.5, 0.003)
    narrow, wide = (fit(scores, patient_noise=noise).at(300) for noise in (0, 0.02))
    assert wide.high - wide.low > 3 * (narrow.high - narrow.low)


@pytest.mark.parametrize(
    ("scores", "target", "words"),
    [
        (noisy(0.3, 0, 0.02), 0.9, "cannot tell: these runs do not show"),
        (noisy(0.1, -0.2, 0.01), 0.95, "cannot tell: these runs do not show"),
        (noisy(0.6, 0.2, 0.005), 0.99, "cannot tell: at least 2,701 more"),
        (noisy(0.6, 0.5, 0.005), 0.9, "reached already"),
        (np.ones(len(SIZES)), 0.99, "reached already"),
    ],
)
def test_it_says_when_it_cannot_tell(scores, target, words):
    forecast = fit(scores).forecast(target, 300)
    assert forecast.in_words.startswith(words)
    assert (forecast.more_studies is None) == words.startswith("cannot")


def test_two_sizes_give_no_law():
    assert fit(np.array([0.7, 0.72, 0.9, 0.91]), np.array([5.0, 5, 50, 50])) is None


def test_an_error_in_a_labels_own_units_falls_toward_zero():
    errors = 20 * SIZES**-0.25
    law = PowerLaw.fit(SIZES, errors, np.tile(errors, (50, 1)), sign=-1)
    assert law.at(16).value == pytest.approx(10)
    assert law.forecast(4, 300).more_studies.value == pytest.approx(625 - 300, abs=1)
    assert law.forecast(6, 300).in_words == "reached already"
