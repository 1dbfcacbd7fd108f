import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.labels import READY_MADE, find_label
from cineloop.sources.spelling import FORMULA_STARTS, SPLIT, as_text, class_reader, from_text, plain_id


@pytest.mark.parametrize(
    ("column", "expected", "spellings"),
    [
        ("view", "A4C", ["a4c", "4CH", "Apical 4-chamber view", "apical four chamber"]),
        ("view", "PLAX", ["Parasternal long axis", " plax "]),
        ("view", "A4CorA2CorOther", ["A4CorA2CorOther"]),
        ("view", "A3C", ["a3c", "3CH", "Apical long axis", "APLAX"]),
        ("view", "A5C", ["A5C", "apical five-chamber"]),
        ("view", None, ["A4C?", "apical", "PLAX/PSAX"]),
        ("diagnosis", "none", ["no_AS", "None", "no aortic stenosis"]),
        ("diagnosis", "early", ["mild_as", "mildtomod_AS", "mildtomoderate_AS", "Mild to moderate", "mild-moderate"]),
        ("diagnosis", "significant", ["moderate_AS", "SEVERE", "Moderate to severe"]),
        ("diagnosis", None, ["2", "AS", "not severe", "mild?"]),
        ("grade", "0", ["0", "o", "0.0", "negative"]),
        ("grade", "2", ["2", "2.0", "II", "Grade 2"]),
        ("grade", None, ["-1", "0.1", "1-2", "4", "1/2", ">1", "2.5"]),
        ("maneuver", "valsalva", ["V", "Valsalva manoeuvre"]),
        ("split", "val", ["VAL", "Validation set"]),
    ],
)
def test_labels_are_read_or_unknown_never_guessed(column, expected, spellings):
    assert list(map(class_reader(find_label([*READY_MADE, SPLIT], column)), spellings)) == [expected] * len(spellings)


def test_an_id_survives_a_spreadsheet():
    assert {plain_id(text) for text in ("007", "7", "7.0", " 7 ")} == {"7"}
    assert len({plain_id(text) for text in ("7", "70", "7.1", "7.000", "A7", "A07", "1.2.0")}) == 7


@given(st.text(alphabet="='+-@a1 "))
def test_any_cell_is_written_as_text_and_read_back(cell):
    assert not as_text(cell).startswith(FORMULA_STARTS)
    assert from_text(as_text(cell)) == cell
