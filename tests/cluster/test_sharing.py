import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop.cluster.sharing import share
from cineloop.errors import InputError


@pytest.mark.parametrize(
    ("nodes", "trials", "workers", "per_gpu", "expected"),
    [
        ([{"CPU": 2}], 12, 1, 4, (2, 1, 0)),
        ([{"CPU": 2}], 12, 2, 4, (1, 1, 0)),
        ([{"CPU": 16}], 4, 1, 4, (4, 4, 0)),
        ([{"CPU": 16, "GPU": 1}], 12, 1, 4, (4, 4, 0.25)),
        ([{"CPU": 16, "GPU": 1}], 12, 1, 3, (3, 4, 0.3333)),
        ([{"CPU": 2, "GPU": 1}], 12, 1, 4, (2, 1, 0.25)),
        ([{"CPU": 16, "GPU": 4}], 4, 1, 4, (4, 4, 1)),
        ([{"CPU": 4}, {"CPU": 16, "GPU": 4}], 12, 2, 4, (2, 4, 1)),
    ],
)
def test_worked_examples(nodes, trials, workers, per_gpu, expected):
    at_once, placement = share(nodes, trials, workers, per_gpu)
    assert (at_once, placement.cpus, placement.gpus) == expected
    assert placement.workers == workers


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(0, 4)), min_size=1, max_size=4), st.integers(1, 40), st.data()
)
def test_all_the_trials_that_run_at_once_fit(machines, trials, data):
    nodes = [{"CPU": cpus, "GPU": gpus} for cpus, gpus in machines]
    at_once, each = share(nodes, trials, 1, data.draw(st.integers(1, 7)))
    room = sum(min(cpus // each.cpus, gpus / each.gpus + 1e-9 if each.gpus else cpus) // 1 for cpus, gpus in machines)
    assert 1 <= at_once <= min(trials, room)


def test_a_trial_that_could_never_start_is_refused():
    with pytest.raises(InputError, match="Ray has 2"):
        share([{"CPU": 2}], 12, 3, 1)
