import numpy as np
import polars as pl
import pytest

from cineloop.analysis.metrics import classification_scores
from cineloop.labels import Split
from cineloop.tasks.chambers.shunt_scores import GradedStudy, score_given
from cineloop.tasks.constant import constant_scores
from cineloop.tasks.evaluation import Evaluation, evaluate_model
from cineloop.tasks.selection import Selection
from tests.builders import build_dataset
from tests.untrained import untrained


@pytest.mark.parametrize(
    ("labels", "present", "expected"),
    [
        (["none", "early", "significant"], 3, 1 / 3),
        (["none", "early", "significant"], 2, 1 / 2),
        (["A4C"], 1, 1),
        (["PLAX", "PSAX", "A4C", "A4CorA2CorOther"], 4, 2 / 4),
    ],
)
def test_one_answer_for_all_meets_one_label_and_its_super_class(labels, present, expected):
    scores = classification_scores(np.arange(12), np.arange(12) % present, np.ones(12, bool), labels)
    constant = constant_scores(Evaluation(pl.DataFrame(), "images", lambda rows: scores, None), None)
    assert constant.values() == {"balanced_accuracy": pytest.approx(expected)}


def test_one_grade_for_all_is_the_commonest():
    studies = [GradedStudy(None, grade, f"p{place}") for place, grade in enumerate([0, 3, 3, 3, 1])]
    scores = score_given(studies, np.zeros(5, int)).scores
    constant = constant_scores(Evaluation(pl.DataFrame(), "videos", lambda rows: scores, None), None)
    assert constant.values() == {"grade_accuracy": pytest.approx(3 / 5)}


@pytest.mark.parametrize(("views", "expected"), [(("A2C",), 1), (("A2C", "A4C"), 2 / 3)])
def test_one_outline_for_all_covers_what_is_usually_drawn(tmp_path, views, expected):
    """The two views' masks are equal squares that do not overlap, so the best single outline is both."""
    dataset = build_dataset(tmp_path, views=views, masks=True)
    evaluation = evaluate_model(untrained("chambers"), Selection(dataset), [Split.VAL])
    assert constant_scores(evaluation, dataset).values()["dice"] == pytest.approx(expected, abs=0.01)
