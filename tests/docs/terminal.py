"""A terminal for the docs' commands. They run in this process, on less data and for fewer steps than they ask."""

import ast
import functools
import os
import re
import runpy
import subprocess
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec

import pytest

import cineloop
from cineloop.cli import main
from cineloop.tasks.catalog import settings_for
from tests.commands import CHECKOUT, as_a_guest, free_port

FEW_STEPS = {"steps": 30, "validations": 1}
MODEL_PORT = "5001"
# These have no parser to ask, so only the files of the checkout that they name are checked.
OTHER_PROGRAMS = {"7z", "cd", "docker", "git", "infra/make-secrets", "kubectl", "mv", "pip", "pytest", "python3"}


class Parsed(Exception):
    """Raised in place of a command's work."""


class Terminal(ExitStack):
    """`supply(text)` provides whatever a command or a Python block names and the page takes for granted."""

    def __init__(self, patch, supply=None):
        super().__init__()
        self.patch, self.supply = patch, supply
        self.runs, self.names, self.placeholders = False, {}, {}
        for name in cineloop.COMMANDS:
            command = getattr(cineloop, name)
            patch.setattr(sys.modules[command.__module__], name, self._guarded(command))

    def type(self, words, runs=False):
        self.runs = runs
        program, *rest = map(self._filled_in, words)
        assert not {"|", "&&", ";", ">"} & set(rest), "one command a line"
        if program in OTHER_PROGRAMS:
            assert not runs, f"{program} is not run by this test: mark its block as parsed only"
            return self._other(rest)
        if program.startswith("jobs/"):
            return self._python([program, *rest])
        assert hasattr(self, f"_{program}"), f"this test does not know the program {program}"
        return getattr(self, f"_{program}")(rest)

    def python(self, text, place, runs):
        self.runs, text = runs, self._filled_in(text)
        tree = ast.parse(text, place)
        if runs:
            self.supply(text)
        else:
            tree.body = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(tree, place, "exec"), self.names)

    def _filled_in(self, text):
        text = re.sub(r"(?<![\w.:/])/(exports|data)/", r"\1/", text)
        for placeholder, value in self.placeholders.items():
            text = text.replace(placeholder, value)
        return text

    def _guarded(self, command):
        @functools.wraps(command)
        def guarded(*arguments, **options):
            if not self.runs:
                if command.__name__ == "train" and arguments[0]:
                    settings_for(arguments[0])
                raise Parsed
            result = command(*arguments, **options | self._less(command.__name__, options, *arguments))
            if run_id := getattr(result, "run_id", None):
                self.placeholders["RUN_ID"] = run_id
            return result

        return guarded

    def _less(self, command, options, subject=None, *_):
        if command == "sweep":
            from cineloop.cluster.session import connect

            self.enter_context(connect())  # one Ray for the page
        match command, subject:
            case "train" | "sweep", None:  # --resume
                return {}
            case "train", "segmentation":
                return FEW_STEPS | {"steps": 4, "workers": None}
            case "train", "diagnosis" if options.get("label", "diagnosis") != "diagnosis":  # enough for the gate
                return FEW_STEPS | {"steps": 80, "members": 1, "network": "tiny", "learning_rate": 0.02}
            case "train", _:
                return FEW_STEPS | {"augmentation": "none", "workers": None}
            case "sweep", "labeled-size" | "gamma" | "settings":
                return FEW_STEPS | {"steps": 4, "network": "tiny", "trials": 2 if subject == "labeled-size" else 1}
            case "sweep", _:
                return {"trials": 16}
            case "reproduce", _:
                self.patch.setitem(import_module(f"cineloop.papers.{subject}").QUICK_SETTINGS, "steps", 2)
            case "phantom", _:
                return {"patients": 24}
        assert command not in ("up", "demo"), f"{command} has a test of its own: mark its block as parsed only"
        return {}

    def _cineloop(self, words):
        if self.runs:
            made = words[2:3] if words[0] == "ingest" else []
            self.supply(" ".join(word for word in words if word not in made))
        _expect_success(lambda: main(words))

    def _ray(self, words):
        """The entry point runs here. test_main_job.py sends one through a real head."""
        from ray.dashboard.modules.job.cli import submit

        assert words[:2] == ["job", "submit"]
        options = submit.make_context("submit", words[2:]).params
        entry_point = list(options["entrypoint"])
        if options["runtime_env"]:
            assert (CHECKOUT / options["runtime_env"]).is_file()
            entry_point[1] = f"jobs/{entry_point[1]}"  # its working directory
        self.type(entry_point, self.runs)

    def _python(self, words):
        is_module = words[0] == "-m"
        script, *flags = words[is_module:]
        if script.startswith("jobs/"):
            if self.runs:
                self.supply(" ".join(flags))
            self.patch.setattr(sys, "argv", [script, *flags])
            return _expect_success(lambda: runpy.run_path(str(CHECKOUT / script), run_name="__main__"))
        assert not self.runs, "mark a benchmark's block as parsed only"
        return check_script(script if is_module else CHECKOUT / script, flags)

    def _mlflow(self, words):
        from mlflow.models.cli import serve

        from cineloop.cluster.servers import Server, serving

        assert words[:2] == ["models", "serve"]
        assert serve.make_context("serve", words[2:]).params["port"] == int(MODEL_PORT)
        if self.runs:
            self.supply(" ".join(words))
            port = self.placeholders[MODEL_PORT] = str(free_port())
            self.patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
            self.enter_context(serving([Server("The model", ["mlflow", *map(self._filled_in, words)], int(port))]))

    def _export(self, words):
        for name, value in (word.split("=", 1) for word in words if self.runs):
            self.patch.setenv(name, value.replace("$HOME/.cineloop", os.environ["CINELOOP_HOME"]))

    def _source(self, words):
        assert words[0].endswith("/bin/activate")

    def _make(self, words):
        assert not self.runs, "mark a block of make as parsed only"
        subprocess.run(["make", "--dry-run", *words], cwd=CHECKOUT, check=True, capture_output=True)

    def _other(self, words):
        if "ray" in words:
            self.type(words[words.index("ray") :])
        for word in words:
            assert not word.startswith(("infra/", "jobs/", "tests/")) or (CHECKOUT / word).exists(), word


def check_script(script, words):
    """A benchmark would start if it were asked to parse, so its source is searched for each flag."""
    if isinstance(script, str):
        spec = find_spec(script.removesuffix(".NAME"))
        assert spec, f"there is no module {script}"
        script = CHECKOUT / spec.origin
    assert script.is_file(), f"there is no {script}"
    source = script.read_text(encoding="utf-8").replace("_", "-")
    for flag in (word for word in words if word.startswith("--")):
        assert flag.lstrip("-") in source, f"{script.name} has no {flag}"


def _expect_success(program):
    with as_a_guest(), pytest.raises((Parsed, SystemExit)) as ended:
        program()
    assert ended.type is Parsed or not ended.value.code, f"exit status {ended.value.code}"
