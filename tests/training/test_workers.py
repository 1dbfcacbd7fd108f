"""Two real processes, joined by gloo."""

import os
from unittest.mock import patch

import pytest
import safetensors.torch
import torch
import torch.multiprocessing

from cineloop.batches.worker import Worker
from cineloop.training.schedule import Schedule
from cineloop.training.state import State
from cineloop.training.step import Step
from tests import toy


def update(worker):
    """Three steps on the same whole batches, of which this worker takes its part, with batch norm held fixed."""
    torch.manual_seed(0)
    whole = toy.fixmatch(Worker())
    batches = iter([whole.draw() for _ in range(3)])
    method, schedule = (
        toy.fixmatch(worker, threshold=0.5, quotas=torch.tensor([0.3, 0.3])),
        Schedule(steps=3, weight_decay=1e-3),
    )
    method.draw = lambda: tuple(part[worker.shard(len(part))] for part in next(batches))
    state = State(method.network, schedule, worker)
    state.network.eval()
    first = state.network.head.weight.detach().clone()
    step = Step(method, state, schedule)
    with patch("cineloop.batches.precision.has_fast_bf16", return_value=False):
        for _ in range(3):
            step()
        score = method.validate(state.ema)["balanced_accuracy"]
    assert (state.network.head.weight - first).abs().max() > 1e-3
    weights = {name: value.contiguous() for name, value in state.network.state_dict().items()}
    return weights | {"loss": torch.tensor(step.statistics()["loss"]), "score": torch.tensor(score)}


def join_and_update(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    safetensors.torch.save_file(update(Worker(rank, 2)), folder / f"{rank}.safetensors")
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_workers_make_the_update_of_one(tmp_path):
    torch.multiprocessing.spawn(join_and_update, (tmp_path,), nprocs=2)
    alone = update(Worker())
    for rank in (0, 1):
        torch.testing.assert_close(safetensors.torch.load_file(tmp_path / f"{rank}.safetensors"), alone)
