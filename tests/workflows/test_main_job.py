"""The main job as typed, from an empty home, in a network namespace that has only loopback."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.builders import build_dataset
from tests.commands import CHECKOUT, SCRIPTS, wait_until

TRAIN_RUNS = "http://127.0.0.1:8265/api/train/v2/runs/v1"  # what the dashboard's Train page shows
ISOLATE = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])


def in_this_namespace():
    def namespace(pid):
        try:
            return Path(f"/proc/{pid}/ns/net").readlink()
        except OSError:
            return None

    return [
        each for each in psutil.process_iter() if each.pid != os.getpid() and namespace(each.pid) == namespace("self")
    ]


def attempts_to_leave():
    """The kernel counts each packet or connection that had no route, which here is all but loopback."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


def watch(process, listening):
    while process.poll() is None:
        listening |= {each.laddr.ip for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)


def observe(dataset, log):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    listening, flags = set(), ["--data", dataset, "--steps", "40", "--workers", "2"]
    bare = {name: os.environ[name] for name in ("HOME", "PATH")}  # without what importing cineloop has set
    client = bare | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Ray's own program would look up its outward route
    with (
        log.open("w") as output,
        subprocess.Popen([SCRIPTS / "cineloop", "up"], stderr=output, stdout=output, env=bare) as up,
    ):
        try:
            wait_until(lambda: "Ready" in log.read_text() or up.poll() is not None)
            submit = [SCRIPTS / "ray", "job", "submit", "--", "jobs/fixmatch.py", *flags]
            watch(subprocess.Popen(submit, stdout=output, stderr=output, env=client), listening)
            with urllib.request.urlopen("http://127.0.0.1:5000/api/2.0/mlflow/model-versions/search") as reply:
                shown = [each["name"] for each in json.load(reply).get("model_versions", [])]
            token = {"Authorization": f"Bearer {(Path.home() / '.ray/auth_token').read_text()}"}
            with urllib.request.urlopen(urllib.request.Request(TRAIN_RUNS, headers=token)) as reply:
                runs = [
                    (each["status"], len(each["attempts"][0]["workers"])) for each in json.load(reply)["train_runs"]
                ]
        finally:
            up.send_signal(signal.SIGINT)
    left = [each.cmdline() for each in in_this_namespace()]
    return {
        "listening": sorted(listening),
        "shown": shown,
        "runs": runs,
        "left": left,
        "attempts": attempts_to_leave(),
        "up": up.returncode,
    }


@pytest.mark.slow
def test_two_workers_train_through_ray_job_submit_and_stay_on_loopback(tmp_path):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*ISOLATE, "true"]).returncode:
        pytest.skip("needs Linux network namespaces and iproute2")
    (tmp_path / "home").mkdir()
    log = tmp_path / "log.txt"
    done = subprocess.run(
        [*ISOLATE, sys.executable, "-m", "tests.workflows.test_main_job", build_dataset(tmp_path).location, log],
        env={"HOME": str(tmp_path / "home"), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr + log.read_text()
    seen = json.loads(done.stdout)
    assert "2 Ray Train worker(s)" in log.read_text()
    assert seen["runs"] == [["FINISHED", 2]]
    assert seen["shown"] == ["view"], log.read_text()
    assert set(seen["listening"]) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert (seen["attempts"], seen["left"], seen["up"]) == (0, [], 0)


if __name__ == "__main__":
    print(json.dumps(observe(sys.argv[1], Path(sys.argv[2]))))
