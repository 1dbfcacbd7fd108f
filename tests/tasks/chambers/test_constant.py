import numpy as np
import pytest

from cineloop.labels import Split
from cineloop.tasks.chambers.shunt_scores import GradedStudy, score_given
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.selection import Selection
from tests.builders import build_dataset
from tests.untrained import untrained


def test_one_grade_for_all_is_the_commonest():
    studies = [GradedStudy(None, grade, f"p{place}") for place, grade in enumerate([0, 3, 3, 3, 1])]
    scores = score_given(studies, np.zeros(5, int)).scores
    assert scores.baseline.values()["grade_accuracy"] == pytest.approx(3 / 5)


@pytest.mark.parametrize(("views", "expected"), [(("A2C",), 1), (("A2C", "A4C"), 2 / 3)])
def test_one_outline_for_all_covers_what_is_usually_drawn(tmp_path, views, expected):
    """The two views' masks are equal squares that do not overlap, so the best single outline is both."""
    dataset = build_dataset(tmp_path, views=views, masks=True)
    evaluation = evaluate_model(untrained("chambers"), Selection(dataset), [Split.VAL])
    assert evaluation.scores.baseline.values()["dice"] == pytest.approx(expected, abs=0.01)
