import numpy as np
import pytest

from cineloop.analysis.candidates import Landscape, held_out_choices

POINTS = np.random.default_rng(0).random((1500, 2))


def test_the_middle_of_a_plateau_beats_a_lucky_spike():
    scores = np.where(np.abs(POINTS - [0.3, 0.6]).max(axis=1) < 0.2, 0.8, 0.6)
    scores[np.abs(POINTS - [0.9, 0.1]).sum(axis=1).argmin()] = 1
    assert POINTS[Landscape(POINTS).middle(scores)] == pytest.approx([0.3, 0.6], abs=0.04)


def test_on_a_grid_too_the_middle_of_a_plateau_beats_a_spike():
    scores, grid = np.full((12, 12), 0.5), np.argwhere(np.ones((12, 12)))
    scores[1:8, 4:11], scores[10, 1] = 0.8, 0.9
    assert grid[Landscape(grid).middle(scores.ravel())].tolist() == [4, 7]
    ridge = np.abs(grid[:, 0] - 3) <= 1
    assert grid[Landscape(grid).middle(ridge.astype(float))].tolist() in ([3, 5], [3, 6])
    assert Landscape(np.arange(5)[:, None]).middle(np.ones(5)) == 2


def test_a_flat_landscape_gives_its_centre_whatever_the_scales():
    chosen = Landscape(np.column_stack([np.exp(9 * POINTS[:, 0]), POINTS[:, 1]])).middle(np.ones(len(POINTS)))
    assert POINTS[chosen] == pytest.approx([0.5, 0.5], abs=0.04)


@pytest.mark.parametrize("scores", [[0.4], [0.2, 0.9, 0.3]])
def test_among_a_few_candidates_the_best_wins(scores):
    assert Landscape(POINTS[: len(scores)]).middle(np.array(scores)) == np.argmax(scores)


def test_no_study_of_a_patient_has_a_say_in_that_patients_choice():
    patient = np.random.default_rng(0).integers(25, size=80).astype(str)
    voters = held_out_choices(lambda studies: set(patient[studies]), patient, seed=0)
    assert all(name not in others and len(others) >= 20 for name, others in zip(patient, voters, strict=True))


def test_on_pure_noise_the_winner_looks_good_and_the_nested_estimate_does_not():
    landscape, own, nested = Landscape(POINTS[:200]), [], []
    for seed in range(20):
        hits = np.random.default_rng(seed).random((200, 30)) < 0.5

        def choose(studies, hits=hits):
            return landscape.middle(hits[:, studies].mean(axis=1))

        own.append(hits[choose(np.ones(30, bool))].mean())
        nested.append(hits[held_out_choices(choose, np.arange(30), seed), np.arange(30)].mean())
    assert np.mean(nested) == pytest.approx(0.5, abs=0.05)
    assert np.mean(own) > np.mean(nested) + 0.05
