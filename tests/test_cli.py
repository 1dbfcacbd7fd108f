import errno
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from functools import partial
from unittest import mock

import pytest

import cineloop
from cineloop.workflows.jobs import training_words
from tests.builders import build_dataset
from tests.commands import run_here
from tests.untrained import untrained


@pytest.fixture
def run(capsys):
    return partial(run_here, capsys)


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """What the capitals in a command stand for."""
    folder = tmp_path_factory.mktemp("Zoë's lab")
    places = {"DATA": build_dataset(folder, unlabelled=1).location, "FULL": folder, "NEW": folder / "new"}
    places["ONE_CLASS"] = build_dataset(folder / "one", views=("PLAX",), diagnoses=["none"]).location
    places["ONE_PATIENT"] = build_dataset(folder / "few", 1).location
    for kind in ("view", "stenosis", "chambers"):
        untrained(kind, ("A2C", "A4C")).save(places.setdefault(kind.upper(), folder / kind))
    return places


@pytest.mark.parametrize("command", cineloop.COMMANDS)
def test_every_command_is_a_function_with_help(run, command):
    status, out, _ = run(command, "--help")
    assert (status, getattr(cineloop, command).__name__) == (0, command)
    assert "--json" in out


def test_json_is_all_that_standard_output_holds(run, places):
    status, out, _ = run("inspect", places["DATA"], "--json")
    assert (status, json.loads(out)["patients"]) == (0, 11)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "no command 'trian'. Did you mean train?"),
        ("train", "The recipes are fixmatch"),
        ("train fixmatch", "--data DATASET"),
        ("train mixmatch --data DATA", "no recipe 'mixmatch'. Did you mean fixmatch?"),
        ("train fixmatch --data /no/such/place", "/no/such/place is not a dataset"),
        ("train fixmatch --data DATA --stepz 3", "--steps"),
        ("train fixmatch --data DATA --steps 0", "--steps is 0"),
        ("train fixmatch --data DATA --workers 0", "--workers is 0"),
        ("train fixmatch --data DATA --labeled-studies 99", "only 6 training studies"),
        ("train fixmatch --data DATA --fold 2", "has no --dev-size 479 with --fold 2"),
        ("train fixmatch --data DATA --name a/b", "cannot name a model"),
        ("train --resume 123", "no training run"),
        ("evaluate DATA --data DATA", "is not a model"),
        ("train fixmatch --data DATA --config FULL", "Is a directory"),
        ("train supervised --data ONE_CLASS", "at least two classes"),
        ("train diagnosis --data ONE_CLASS", "at least two grades"),
        ("train supervised --data ONE_PATIENT", "no view label in the val split"),
        ("train diagnosis --data DATA", "no diagnosis label in the train split"),
        ("train segmentation --data DATA", "no mask"),
        ("evaluate VIEW --data DATA --by maker", "--keep-columns site maker"),
        ("evaluate VIEW --data ONE_PATIENT", "no view label in the test split"),
        ("evaluate VIEW --data ONE_CLASS", "The model knows A2C, A4C"),
        ("evaluate STENOSIS --data DATA", "no diagnosis label in the test split"),
        ("evaluate CHAMBERS --data DATA", "no mask of LV"),
        ("evaluate VIEW CHAMBERS --data DATA", "is a chambers model, and this needs a view model"),
        ("evaluate VIEW --data DATA --out FULL", "is not empty"),
        ("promote VIEW --data DATA --tolerance -1", "from 0 to 1"),
        ("promote VIEW --data DATA --force", "--reason"),
        ("models models:/view/1", "name alone: view"),
        ("suggest VIEW --data DATA --out NEW --count 0", "--count is 0"),
        ("suggest VIEW --data DATA --out FULL", "is not empty"),
    ],
)
def test_bad_input_is_a_message_and_status_2(run, places, words, message):
    status, out, error = run(*(places.get(word, word) for word in words.split()))
    assert (status, out) == (2, "")
    assert message in error


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--name diagnosis fixmatch", False),
        ("--name=fixmatch --json diagnosis", True),
        ("--data supervised --steps 3 diagnosis", True),
        ("--name diagnosis", False),
    ],
)
def test_only_the_recipe_itself_decides_which_flags_there_are(run, words, shown):
    assert ("--pooling" in run("train", *words.split(), "--help")[1]) == shown


def test_verbose_adds_details_and_the_traceback(run, places, monkeypatch, caplog):
    monkeypatch.setenv("CINELOOP_VERBOSE", "")  # both are put back afterwards
    caplog.set_level("INFO", "cineloop")
    assert "Traceback" not in run("inspect", places["NEW"])[2]
    assert "Writing" not in run("inspect", places["DATA"])[2]
    status, out, error = run("inspect", places["DATA"], "--verbose", "--json")
    assert (status, json.loads(out)["patients"], "cineloop.dataset.storage: Writing" in error) == (0, 11, True)
    assert "Traceback" in run("inspect", places["NEW"], "--verbose")[2]


def test_help_is_a_command_too(run):
    assert run("help") == run("--help")
    assert "--by NAME [NAME ...]" in run("help", "evaluate")[1]
    assert run("help", "rollback") == run("rollback", "--help")


def test_more_models_follow_the_first(run, places):
    status, out, _ = run("evaluate", *[places["VIEW"]] * 3, "--data", places["DATA"], "--json")
    assert (status, len(json.loads(out)["models"])) == (0, 3)


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Stopped."),
        (OSError(errno.ENOSPC, "No space left"), 1, "Free some space"),
        (OSError(errno.EACCES, "Permission denied", "there"), 2, "there: Permission denied"),
    ],
)
def test_what_stops_a_command_leaves_its_folder_empty(run, places, tmp_path, error, status, message):
    with mock.patch("cineloop.workflows.evaluate.scores_workbook", side_effect=error):
        found = run("evaluate", places["VIEW"], places["VIEW"], "--data", places["DATA"], "--out", tmp_path)
    assert (found[0], list(tmp_path.iterdir())) == (status, [])
    assert message in found[2]


def test_a_reader_that_has_left_is_no_error(run, places):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as closed, redirect_stdout(closed):
        assert run("evaluate", places["VIEW"], places["VIEW"], "--data", places["DATA"]) == (0, "", "")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--data here --steps 3", "train fixmatch --data here --steps 3"),
        ("--steps 3", "train fixmatch --data usual --steps 3"),
        ("fixmatch-paper --data=here", "train fixmatch-paper --data=here"),
        ("--resume 12ab", "train --resume 12ab"),
    ],
)
def test_a_job_takes_its_commands_flags(monkeypatch, flags, words):
    monkeypatch.setenv("CINELOOP_DATA", "usual")
    assert training_words("fixmatch", flags.split()) == words.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "absent"), [("cli", "torch numpy pydantic"), ("workflows.predict", "ray mlflow monai")]
)
def test_start_up_imports_only_what_it_needs(module, absent):
    code = f"import sys, cineloop.{module}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not set(absent.split()) & set(imported)
