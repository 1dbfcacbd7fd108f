import polars as pl
import pytest

from cineloop.tasks.groups import grouped


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["GE", "ge", "GE", "G E", "Philips", None], {"GE": 4, "Philips": 1, "(not given)": 1}),
        (
            [*map(str, range(8, 20)), None],
            {"8 to 10": 3, "11 to 13": 3, "14 to 16": 3, "17 to 19": 3, "(not given)": 1},
        ),
        (["1", "2", "2"], {"1": 1, "2": 2}),
    ],
)
def test_spellings_merge_and_many_numbers_are_binned(cells, expected):
    found = grouped(pl.DataFrame({"by": cells, "patient": range(len(cells))}), "by")
    assert [(name, len(rows)) for name, rows in found.items()] == list(expected.items())
