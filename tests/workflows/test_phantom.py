import json

import pytest

import cineloop
from cineloop.errors import InputError


def test_a_phantom_says_what_it_is(tmp_path):
    result = cineloop.phantom(str(tmp_path / "new"), patients=2, seed=4)
    assert json.loads((result.out / "PHANTOM.json").read_text()) == {"layout": "tmed2", "patients": 2, "seed": 4}
    assert sorted(path.name for path in result.out.iterdir()) == ["PHANTOM.json", "approved_users_only"]
    assert result.files == len(list(result.out.rglob("*.png"))) + 21


@pytest.mark.parametrize("out", [".", "notes.txt"])
def test_a_users_files_are_left_alone(tmp_path, out):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="new or empty folder"):
        cineloop.phantom(tmp_path / out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("flags", [{"patients": 0}, {"patients": 10**9}, {"seed": -1}, {"layout": "camus"}])
def test_bad_flags_write_nothing(tmp_path, flags):
    with pytest.raises(InputError):
        cineloop.phantom(tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()
