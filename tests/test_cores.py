import os
import signal
import time
from functools import partial
from unittest.mock import Mock

import psutil
import pytest

from cineloop import cores
from cineloop.errors import CineloopError, InputError


def meet(folder, caller, outcome, number):
    """The caller's chunks wait until a helper has taken one."""
    if os.getpid() != caller:
        print("a library's chatter", flush=True)
        (folder / str(os.getpid())).touch()
        if outcome == "refuses":
            raise InputError("Bad file.")
        if outcome == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
    while not any(folder.iterdir()):
        time.sleep(0.01)
    return number**2


def test_a_small_job_starts_no_process(monkeypatch):
    monkeypatch.setattr(cores, "SECONDS_ALONE", 60)
    monkeypatch.setattr(cores, "core_count", lambda: 2)
    monkeypatch.setattr(cores, "Helper", helper := Mock())
    assert list(cores.map_on_cores(time.sleep, [0.01] * 3)) == [None] * 3
    assert list(cores.map_on_cores(str, [])) == []
    helper.assert_not_called()


def test_the_user_can_ask_for_fewer_cores(monkeypatch):
    monkeypatch.setattr("cv2.getNumberOfCPUs", lambda: 8)
    for limit, count in (("3", 3), ("64", 8), ("", 8), ("0", 1)):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert cores.core_count() == count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "error", "message"),
    [("works", None, None), ("refuses", InputError, "^Bad file.$"), ("dies", CineloopError, "lack of memory")],
)
def test_a_helper_shares_the_work_and_ends_with_it(outcome, error, message, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "SECONDS_ALONE", 0)
    monkeypatch.setattr(cores, "core_count", lambda: 2)
    results = cores.map_on_cores(partial(meet, tmp_path, os.getpid(), outcome), range(50))
    if error:
        with pytest.raises(error, match=message):
            list(results)
    else:
        assert list(results) == [number**2 for number in range(50)]
    [helper] = tmp_path.iterdir()
    assert not psutil.pid_exists(int(helper.name))
