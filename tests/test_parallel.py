import os
import signal
import subprocess
import sys
import time

import av
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop import parallel
from cineloop.errors import CineloopError, InputError
from cineloop.sources.formats import video

# No main guard, and a function that only the script knows.
SCRIPT = """
import os, sys, tempfile, time
from cineloop import parallel

def hold_a_copy(_):
    with tempfile.NamedTemporaryFile(dir=sys.argv[1], suffix=f".{os.getpid()}"):
        time.sleep(60)

parallel.core_count = lambda: 2
try:
    list(parallel.map_in_processes(hold_a_copy, range(9)))
except KeyboardInterrupt:
    sys.exit(130)
"""


@given(st.lists(st.integers(), max_size=12), st.integers(1, 5))
def test_results_come_in_order(items, cores):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "core_count", lambda: cores)
        assert parallel.map_in_threads(str, items) == list(map(str, items))


@pytest.mark.parametrize("name", ["clip.avi", "clip.mov"])
@pytest.mark.parametrize(("frames", "cores"), [(130, 2), (131, 3), (193, 3), (140, 8)])
def test_motion_jpeg_decodes_in_threads_as_ffmpeg_does_in_one(name, frames, cores, tmp_path, monkeypatch):
    with av.open(path := tmp_path / name, "w") as container:
        stream = container.add_stream("mjpeg", 50)
        stream.height, stream.width, stream.pix_fmt = 16, 32, "yuvj420p"
        for picture in np.random.default_rng(0).integers(0, 256, (frames, 16, 32), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
        container.mux(stream.encode())
    with av.open(path) as container:
        expected = [frame.to_ndarray()[:16] for frame in container.decode(video=0)]
    monkeypatch.setattr(parallel, "core_count", lambda: cores)
    np.testing.assert_array_equal(list(video.read(path).greys()), expected)
    assert len(expected) == frames


def test_the_user_can_ask_for_fewer_cores(monkeypatch):
    monkeypatch.setattr(parallel, "_usable_cores", lambda: 8)
    for limit, count in (("3", 3), ("64", 8), ("", 8), ("0", 1)):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert parallel.core_count() == count


def test_a_pool_of_one_is_this_process():
    assert list(parallel.map_in_processes(lambda _: os.getpid(), range(3), most=1)) == [os.getpid()] * 3
    assert list(parallel.map_in_processes(str, [])) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "error", "message"),
    [("works", None, None), ("refuses", InputError, "^Bad file.$"), ("dies", CineloopError, "lack of memory")],
)
def test_workers_do_the_work_and_end_with_it(outcome, error, message, tmp_path, monkeypatch, capfd):
    def square(number):
        print("a library's chatter", flush=True)
        (tmp_path / str(os.getpid())).touch()
        if number == 7 and outcome == "refuses":
            raise InputError("Bad file.")
        if number == 7 and outcome == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    results = parallel.map_in_processes(square, range(50))
    if error:
        with pytest.raises(error, match=message):
            list(results)
    else:
        assert list(results) == [number**2 for number in range(50)]
    workers = [int(path.name) for path in tmp_path.iterdir()]
    assert workers
    assert not any(map(psutil.pid_exists, workers))
    assert not capfd.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_script_leaves_no_process_and_no_copy_of_a_file(ending, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    (copies := tmp_path / "copies").mkdir()
    caller = psutil.Popen([sys.executable, script, copies], stderr=subprocess.PIPE, start_new_session=True)
    while len(list(copies.iterdir())) < 2 and caller.poll() is None:
        time.sleep(0.05)
    family = caller.children(recursive=True)
    (os.killpg if ending == signal.SIGINT else os.kill)(caller.pid, ending)
    said = caller.communicate(timeout=20)[1]  # which ends once no process holds the pipe
    _, left = psutil.wait_procs(family, timeout=0.5)
    assert len(family) >= 2
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    assert not list(copies.iterdir())
    assert ending == signal.SIGKILL or (caller.returncode, said) == (130, b"")


def test_no_caller_lifts_the_limit_on_processes(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    monkeypatch.setattr(parallel, "MOST_PROCESSES", 1)
    assert list(parallel.map_in_processes(lambda _: os.getpid(), range(3), most=9)) == [os.getpid()] * 3
