"""Running the installed programs as a user would."""

import json
import socket
import subprocess
import sysconfig
import time
from pathlib import Path

SCRIPTS = Path(sysconfig.get_path("scripts"))
CHECKOUT = Path(__file__).resolve().parents[1]


def cineloop_json(*words, **options):
    done = subprocess.run([SCRIPTS / "cineloop", *map(str, words), "--json"], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_until(condition, seconds=240):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
