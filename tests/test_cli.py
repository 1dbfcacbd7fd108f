import json
import signal
import subprocess
import sys

import pytest

import cineloop
from cineloop.cli import main
from cineloop.workflows.jobs import training_words
from tests.builders import build_dataset


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)

    def run(*words):
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in words])
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", cineloop.COMMANDS)
def test_every_command_is_a_function_with_help(run, command):
    status, out, _ = run(command, "--help")
    assert (status, getattr(cineloop, command).__name__) == (0, command)
    assert "--json" in out


def test_json_is_all_that_standard_output_holds(run, tmp_path):
    status, out, _ = run("inspect", build_dataset(tmp_path).location, "--json")
    assert (status, json.loads(out)["patients"]) == (0, 10)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "no command 'trian'"),
        ("train fixmatch", "--data DATASET"),
        ("train mixmatch --data DATA", "no recipe 'mixmatch'"),
        ("train fixmatch --data /no/such/place", "/no/such/place is not a dataset"),
        ("train fixmatch --data DATA --stepz 3", "--steps"),
        ("train fixmatch --data DATA --steps 0", "--steps is 0"),
        ("train fixmatch --data DATA --workers 0", "--workers is 0"),
        ("train fixmatch --data DATA --labeled-studies 99", "only 6 training studies"),
        ("train fixmatch --data DATA --fold 2", "has no --dev-size 479 with --fold 2"),
        ("train fixmatch --data DATA --name a/b", "cannot name a model"),
        ("train --resume 123", "no training run"),
        ("evaluate DATA --data DATA", "is not a model"),
        ("evaluate models:/view/1 --data DATA --by maker", "--keep-columns maker"),
    ],
)
def test_bad_input_is_a_message_and_status_2(run, tmp_path, words, message):
    data = build_dataset(tmp_path).location if "DATA" in words else ""
    status, out, error = run(*words.replace("DATA", data).split())
    assert (status, out) == (2, "")
    assert message in error


def test_one_class_cannot_be_trained_on(run, tmp_path):
    status, _, error = run("train", "supervised", "--data", build_dataset(tmp_path, views=("A4C",)).location)
    assert status == 2
    assert "at least two views" in error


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
