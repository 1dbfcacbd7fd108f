"""Every command on a small phantom and on one ten times as large, by each way of calling it.

python -m benchmarks.commands [--ways cli python job served] [--sizes small large]

Training is cut to a few steps, so that what is left is the cost of starting, reading, scoring and registering.
"""

import argparse
import base64
import io
import os
import shutil
import statistics
import sys
import sysconfig
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import psutil
import requests

import cineloop
from benchmarks.timing import print_table, seconds
from cineloop.cluster.servers import LOOPBACK, Server, free_port, serving
from cineloop.tracking.store import tracking_uri

SCRIPTS, JOBS = Path(sysconfig.get_path("scripts")), Path(__file__).resolve().parents[1] / "jobs"
SIZES = {"small": 1, "large": 10}
WAYS = {
    "cli": "The command line",
    "python": "Python, in a warm process",
    "job": "A Ray job",
    "served": "A served model",
}
PATIENTS, A_REQUEST = 15, 100
SHORT = {"steps": 10, "validations": 1}


@dataclass(frozen=True)
class Command:
    title: str
    arguments: list[Any]
    options: dict[str, Any]
    job: str = ""  # its script in jobs/

    @property
    def name(self) -> str:
        return self.title.split()[0].rstrip(",")

    @property
    def words(self) -> list[str]:
        flags = [
            [f"--{name.replace('_', '-')}", *[value] * (value is not True)] for name, value in self.options.items()
        ]
        return [*map(str, self.arguments), *(str(word) for flag in flags for word in flag)]


def commands(folder: Path, times: int, videos: Path) -> Iterator[Command]:
    """In order, from an empty home. The large input has ten times the stills, and ten videos to grade for one."""
    stills, data, view = folder / "stills", {"data": folder / "data"}, "models:/view/1"
    outlined = {"data": videos / "data"}
    yield Command("phantom", [stills], {"patients": PATIENTS * times})
    yield Command("ingest", [stills, data["data"]], {}, "ingest")
    yield Command("inspect", [data["data"]], {})
    yield Command("export", [data["data"], folder / "exported"], {})
    yield Command("train supervised, in an empty home", ["supervised"], data | SHORT)
    yield Command("train fixmatch", ["fixmatch"], data | SHORT, "fixmatch")
    yield Command("train diagnosis", ["diagnosis"], data | SHORT | {"view_model": view}, "diagnosis")
    yield Command("evaluate", [view], data)
    yield Command("predict, views", [view, stills], {"out": folder / "views"}, "predict")
    yield Command("predict, stenosis", ["models:/stenosis/1", stills], {"out": folder / "grades"})
    yield Command("predict, bubble studies", [videos / "model", videos / str(times)], {"out": folder / "shunts"})
    yield Command("suggest", [view], data | {"out": folder / "suggested"})
    yield Command("sweep view-thresholds", ["view-thresholds"], data, "sweep")
    if times == 1:
        yield Command("train segmentation", ["segmentation"], outlined | SHORT, "segmentation")
        yield Command("sweep bubble-thresholds", ["bubble-thresholds"], outlined)
        yield Command("sweep gamma, 4 trials", ["gamma"], data | SHORT | {"trials": 4, "model": view})
        yield Command("sweep labeled-size, 4 trials", ["labeled-size"], data | SHORT | {"trials": 4})
        yield Command("reproduce echocp --quick", ["echocp"], outlined | {"quick": True})
    for title, version in (("promote, the first", 1), ("promote, against a champion", 2)):
        yield Command(title, [f"models:/view/{version}"], data | {"force": True, "reason": "a benchmark"})
    if times == 1:
        yield Command("rollback", ["view"], {})
        yield Command("models", [], {})
        yield Command("package", [view, folder / "packaged"], {})
        yield Command("predict, views, packaged", [folder / "packaged", stills], {"out": folder / "views"})
        yield Command("doctor", [], {})


def run(words: list[Any], **variables: str) -> tuple[float, float]:
    """Seconds, and the peak in MB of the memory that the command's processes hold together."""
    with TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0.0
        with psutil.Popen(words, stdout=log, stderr=log, env=os.environ | variables) as process:
            waiting = threading.Thread(target=process.wait)
            waiting.start()
            while waiting.is_alive():
                peak = max(peak, megabytes(process))
                waiting.join(0.3)
        taken = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            sys.exit(f"{words} failed:\n{log.read()}")
    return taken, peak


def megabytes(parent: psutil.Process) -> float:
    """Proportional set size, which counts shared libraries once."""
    total = 0
    with suppress(psutil.Error):
        for process in (parent, *parent.children(recursive=True)):
            total += process.memory_full_info().pss
    return total / 1e6


def by_cli(listed: list[Command]) -> Iterator[tuple[str, str]]:
    for command in listed:
        taken, peak = run([SCRIPTS / "cineloop", command.name, *command.words])
        yield command.title, f"{taken:.1f} s, {peak:,.0f} MB"


def by_python(listed: list[Command]) -> Iterator[tuple[str, str]]:
    for command in listed:
        with redirect_stderr(io.StringIO()):
            taken = seconds(partial(getattr(cineloop, command.name), *command.arguments, **command.options))
        yield command.title, f"{taken:.1f} s"


def by_job(listed: list[Command]) -> Iterator[tuple[str, str]]:
    """From typing `ray job submit` to its return, on a head that is up."""
    from cineloop.cluster.head import local_head, wait_for_jobs

    port = free_port()
    with local_head(port, free_port()) as head, serving([head]) as running:
        wait_for_jobs(port, running)

        def submit(*words: Any) -> str:
            command = [SCRIPTS / "ray", "job", "submit", f"--address={head.address}", "--", *words]
            return f"{run(command, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER='0')[0]:.1f} s"

        submit("true")
        yield "a job that does nothing", submit("true")
        for command in listed:
            if command.job:
                yield command.title, submit(JOBS / f"{command.job}.py", *command.words)


def by_server(stills: Path) -> Iterator[tuple[str, str]]:
    port, files = free_port(), sorted(stills.rglob("*.png"))
    command = ["mlflow", "models", "serve", "-m", "models:/view/1", "--env-manager", "local", "--host", LOOPBACK]
    server = Server("The model", [*command, "--port", str(port)], port, {"MLFLOW_TRACKING_URI": tracking_uri()})

    def post(some: list[Path]) -> None:
        inputs = [base64.b64encode(path.read_bytes()).decode() for path in some]
        requests.post(f"{server.address}/invocations", json={"inputs": inputs}).raise_for_status()

    started = time.perf_counter()
    with serving([server]) as running:
        post(files[:1])
        yield "from its start to the first answer", f"{time.perf_counter() - started:.1f} s"
        yield (
            "one still a request",
            f"{statistics.median(seconds(partial(post, [f])) for f in files[:20]) * 1e3:.0f} ms",
        )
        taken = sum(seconds(partial(post, files[at : at + A_REQUEST])) for at in range(0, len(files), A_REQUEST))
        yield "predict, views", f"{taken:.1f} s, {megabytes(running.processes[0][1]):,.0f} MB"


def prepare(folder: Path) -> None:
    """Bubble studies and a chambers model. Making them also warms this process up."""
    os.environ["CINELOOP_HOME"] = str(folder / "home")
    with redirect_stderr(io.StringIO()):
        cineloop.phantom(folder / "source", layout="echocp", patients=3)
        cineloop.ingest(folder / "source", folder / "data")
        cineloop.package(cineloop.train("segmentation", data=folder / "data", **SHORT).model, folder / "model")
    videos = cycle(sorted((folder / "source").rglob("*_image.nii.gz")))
    for times in SIZES.values():
        (folder / str(times)).mkdir()
        for number in range(times):
            shutil.copy(next(videos), folder / str(times) / f"{number}.nii.gz")


def measure(way: str, times: int, root: Path) -> Iterator[tuple[str, str]]:
    """A job or a server uses the data and the models that the command line made."""
    folder = root / f"{'python' if way == 'python' else 'cli'}-{times}"
    os.environ["CINELOOP_HOME"] = str(folder / "home")
    listed = list(commands(folder, times, root / "videos"))
    if way == "served":
        return by_server(folder / "stills")
    if way == "job":
        shutil.rmtree(folder / "data")
    return {"cli": by_cli, "python": by_python, "job": by_job}[way](listed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS, help="job and served need cli")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "CINELOOP_STORAGE", "CINELOOP_LEDGERS"):
        os.environ.pop(name, None)
    with TemporaryDirectory() as root:
        prepare(Path(root, "videos"))
        for way in sorted(options.ways, key=list(WAYS).index):
            rows: dict[str, dict[str, str]] = defaultdict(dict)
            for size in options.sizes:
                for title, figure in measure(way, SIZES[size], Path(root)):
                    rows[title][size] = figure
            table = [[title, *(row.get(size, "") for size in options.sizes)] for title, row in rows.items()]
            print_table(WAYS[way], ["", *options.sizes], table)


if __name__ == "__main__":
    main()
