from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.errors import InputError
from cineloop.tasks.selection import first_studies

ROWS = pl.DataFrame(
    [(f"s{study}", "PSAX" if study % 10 == 0 else "A4C") for study in range(20) for _ in range(1 + study % 3)],
    ["study", "view"],
    orient="row",
)


@given(st.integers(0, 1000), st.sampled_from(["view", None]))
def test_subsets_are_nested_whole_studies(seed, label):
    subsets = [first_studies(ROWS, label, count, seed) for count in (1, 2, 7, 20)]
    assert [subset["study"].n_unique() for subset in subsets] == [1, 2, 7, 20]
    assert all(set(small["study"]) < set(large["study"]) for small, large in pairwise(subsets))
    assert subsets[2].equals(ROWS.filter(pl.col("study").is_in(subsets[2]["study"].implode())))


@given(st.integers(0, 1000))
def test_a_small_subset_has_the_rare_class(seed):
    assert set(first_studies(ROWS, "view", 2, seed)["view"]) == {"PSAX", "A4C"}


def test_the_seed_alone_picks_the_subset():
    renamed = ROWS.with_columns(pl.col("study").str.reverse())
    assert (
        first_studies(ROWS, "view", 5, 0)["study"].str.reverse().equals(first_studies(renamed, "view", 5, 0)["study"])
    )
    assert not first_studies(ROWS, "view", 5, 0).equals(first_studies(ROWS, "view", 5, 1))


def test_more_studies_than_there_are():
    with pytest.raises(InputError, match="only 20"):
        first_studies(ROWS, "view", 21, 0)
