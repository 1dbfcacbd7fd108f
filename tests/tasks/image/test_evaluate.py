import numpy as np
import pytest

from cineloop.errors import InputError
from cineloop.labels import VIEW, Split
from cineloop.networks.shapes import SHAPES
from cineloop.tasks.evaluation import evaluate_model
from cineloop.tasks.image.model import ImageModel, ImageSpec
from cineloop.tasks.model import Seen, short_hashes
from cineloop.tasks.selection import Selection
from tests.builders import build_dataset

FIVE = ("PLAX", "PSAX", "A2C", "A4C", "Other")


def always(view, classes=FIVE):
    model = ImageModel(ImageSpec(classes=classes, network=SHAPES["tiny"]))
    model.logits = lambda stills: np.eye(len(classes))[[classes.index(view)] * len(stills)]
    return model


def test_classes_come_from_the_labels():
    assert VIEW.classes_of(["A4C", "A2C"]) == ("A2C", "A4C")
    assert VIEW.classes_of(["PLAX", "PSAX", "A4C", "A4CorA2CorOther"]) == FIVE


@pytest.mark.parametrize(("view", "recalls"), [("A4C", [0, 1, 1]), ("Other", [0, 0, 1]), ("PLAX", [1, 0, 0])])
def test_any_member_meets_a_super_class_label(tmp_path, view, recalls):
    labels = ("PLAX", "A4C", "A4CorA2CorOther")
    selection = Selection(build_dataset(tmp_path, views=labels))
    values = evaluate_model(always(view), selection, [Split.TEST]).scores.values()
    assert [values[f"recall/{label}"] for label in labels] == recalls
    assert values["balanced_accuracy"] == pytest.approx(np.mean(recalls))


def test_an_outside_set_of_one_class(tmp_path):
    selection = Selection(build_dataset(tmp_path, views=("A4C",)))
    assert evaluate_model(always("A4C"), selection, list(Split)).scores.values()["accuracy"] == 1
    with pytest.raises(InputError, match="knows PLAX, PSAX"):
        evaluate_model(always("PLAX", FIVE[:2]), selection, list(Split))


def test_a_patient_that_was_trained_on_is_refused_in_any_dataset(tmp_path, monkeypatch):
    first = Selection(build_dataset(tmp_path / "first"))
    model = always("A4C")
    model.seen = Seen(trained=short_hashes(first.stills(Split.TRAIN)["pixel_hash"][:1]))
    monkeypatch.setenv("CINELOOP_ID_KEY", "the key of another lab, so that no id is shared")
    second = Selection(build_dataset(tmp_path / "second"))
    with pytest.raises(InputError, match="trained on 1 of the 10 patients"):
        evaluate_model(model, second, list(Split))
