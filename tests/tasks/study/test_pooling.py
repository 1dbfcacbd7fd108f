from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.analysis.metrics import NO_ANSWER
from cineloop.tasks.study.pooling import Decision, Evidence, diagnose, image_weights, study_probabilities
from cineloop.tasks.study.thresholds import best_decision, calibrate_studies, hit_scores, search_grid, threshold_hits

VALVE_VIEWS = np.array([True, True, False, False])
# Relevance 0.9, 0.8, 0.1 and 0.2; entropy 0.64, 1.19, 0.59 and 1.19 nats.
WORKED = Evidence(
    study=np.array([0, 0, 0, 1]),
    view_logits=np.log([[0.8, 0.1, 0.1, 1e-12], [0.4, 0.4, 0.1, 0.1], [0.05, 0.05, 0.85, 0.05], [0.1, 0.1, 0.4, 0.4]]),
    valve_views=VALVE_VIEWS,
    diagnosis_logits=np.log([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.05, 0.05, 0.9], [0.1, 0.1, 0.8]]),
    attention=np.log([1.0, 3.0, 50.0, 1.0]),
)


def random_evidence(seed, studies=6, images=40):
    rng = np.random.default_rng(seed)
    study = rng.permutation(np.arange(images) % studies)
    views, diagnoses = 3 * rng.normal(size=(images, 4)), rng.normal(size=(images, 3))
    return Evidence(study, views, VALVE_VIEWS, diagnoses, rng.normal(size=images))


def test_equation_2_worked_example():
    expected = np.array([0.63 + 0.16 + 0.005, 0.18 + 0.48 + 0.005, 0.09 + 0.16 + 0.09]) / 1.8
    assert study_probabilities(WORKED, Decision()) == pytest.approx(np.array([expected, [0.1, 0.1, 0.8]]))


def test_the_simple_average_ignores_views_and_thresholds():
    probabilities = study_probabilities(WORKED, Decision(pooling="simple", tau1=0.99))
    assert probabilities[0] == pytest.approx([0.95 / 3, 0.85 / 3, 1.2 / 3])


@pytest.mark.parametrize(
    ("tau1", "tau2", "weights"),
    [(0.5, 2, [9 / 17, 8 / 17, 0, 0]), (0.85, 2, [1, 0, 0, 0]), (0, 1, [0.9, 0, 0.1, 0]), (0.5, 1, [1, 0, 0, 0])],
)
def test_equation_3_worked_examples(tau1, tau2, weights):
    decision = Decision(tau1=tau1, tau2=tau2)
    assert image_weights(WORKED, decision) == pytest.approx(weights)
    assert diagnose(study_probabilities(WORKED, decision)).tolist() == [0, NO_ANSWER]


def test_attention_pools_the_logits_of_the_images_that_pass():
    odds = np.array([0.7, 0.2, 0.1]) ** 0.25 * np.array([0.2, 0.6, 0.2]) ** 0.75
    assert study_probabilities(WORKED, Decision(pooling="attention", tau1=0.5))[0] == pytest.approx(odds / odds.sum())


@given(st.integers(0, 1000), st.sampled_from(["simple", "weighted", "attention"]))
def test_a_batch_of_candidates_equals_each_alone_on_each_study_alone(seed, pooling):
    evidence, (tau1, tau2) = random_evidence(seed), np.random.default_rng(seed).random((2, 3))
    together = study_probabilities(evidence, Decision(pooling=pooling), tau1, tau2)
    for candidate, study in np.ndindex(3, 6):
        decision = Decision(pooling=pooling, tau1=tau1[candidate], tau2=tau2[candidate])
        rows = {name: value[evidence.study == study] for name, value in vars(evidence).items() if name != "valve_views"}
        alone = study_probabilities(replace(evidence, **rows | {"study": 0 * rows["study"]}), decision)
        np.testing.assert_allclose(together[candidate, study], alone[0])


def test_a_study_with_no_usable_image_stays_in_the_denominator():
    truth = np.array([0, 2])
    hits = threshold_hits(WORKED, truth, Decision(), [{"tau1": tau1, "tau2": 2} for tau1 in (0, 0.5, 1)])
    assert hit_scores(hits, truth).tolist() == [1, 0.5, 0]


def test_the_grid_finds_a_planted_threshold_and_calibration_keeps_its_grades():
    """Each study has one true image of relevance 0.9, outvoted by two misleading ones of 0.7."""
    truth = np.arange(12) % 3
    relevance, says = np.tile([0.9, 0.7, 0.7], 12), (np.repeat(truth, 3) + np.tile([0, 1, 1], 12)) % 3
    views = np.log(np.stack([relevance, 1 - relevance], axis=1))
    evidence = Evidence(np.repeat(np.arange(12), 3), views, np.array([True, False]), np.eye(3)[says], np.zeros(36))
    found = search_grid(evidence, truth, Decision(), "wide")
    assert 0.75 < found.tau1 < 0.85
    calibrated = calibrate_studies(evidence, truth, found)
    assert study_probabilities(evidence, calibrated)[np.arange(12), truth] == pytest.approx(13 / 14, abs=0.01)
    assert best_decision(evidence, truth, [Decision(), found, calibrated]) == calibrated
