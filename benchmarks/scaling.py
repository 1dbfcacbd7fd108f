"""FixMatch on one and on two one-core Ray Train workers, in turn, at one global batch.

The bytes are the kernel's count for the loopback interface, so run it on an idle machine.
"""

import math
import statistics
from collections.abc import Callable
from tempfile import TemporaryDirectory

import psutil
import torch

from benchmarks.steps import ours
from benchmarks.timing import print_table, ratios, seconds, spread
from cineloop.batches.worker import Worker
from cineloop.cluster.backend import OneInterfaceConfig
from cineloop.cluster.session import connect
from cineloop.tasks.image.budget import ON_A_CPU, Budget

REPEATS, SECONDS = 5, 1.0
BUDGETS = (ON_A_CPU[5_000], ON_A_CPU[None])  # the defaults for CAMUS and for TMED-2


def seconds_a_step(step: Callable[[], None], steps: int) -> float:
    return sum(seconds(step) for _ in range(steps)) / steps


def bytes_sent() -> int:
    return sum(counts.bytes_sent for name, counts in psutil.net_io_counters(pernic=True).items() if name[:2] == "lo")


def compare(budget: Budget, worker: Worker) -> list[str]:
    alone, together = ours(budget, Worker()), ours(budget, worker)
    one, two, sent = [], [], []
    for warming_up in (alone, together):
        seconds_a_step(warming_up.step, 2)
    steps = int(SECONDS / worker.mean(torch.tensor(seconds_a_step(together.step, 2)))) + 1
    for _ in range(REPEATS):
        one.append(seconds_a_step(alone.step, steps) if worker.rank == 0 else math.nan)  # the other waits
        torch.distributed.barrier()
        before = bytes_sent()
        two.append(seconds_a_step(together.step, steps))
        sent.append((bytes_sent() - before) / steps / worker.count)
    images = budget.labelled + 2 * budget.unlabelled
    return [
        f"{budget.network}, {budget.labelled} + {budget.unlabelled}",
        *(f"{images / statistics.median(each):,.0f}" for each in (one, two)),
        spread(ratios(one, two)),
        f"{statistics.median(sent) / 1e6:.2f} MB",
    ]


def work() -> list[list[str]]:
    import ray.train

    context = ray.train.get_context()
    return [compare(budget, Worker(context.get_world_rank(), context.get_world_size())) for budget in BUDGETS]


def main() -> None:
    from ray.train import RunConfig, ScalingConfig  # after cineloop.cluster, which keeps Ray on loopback
    from ray.train.torch import TorchTrainer

    with connect(dashboard=True), TemporaryDirectory() as folder:
        workers, run = ScalingConfig(num_workers=2), RunConfig(storage_path=folder)
        trainer = TorchTrainer(work, torch_config=OneInterfaceConfig(), scaling_config=workers, run_config=run)
        rows = trainer.fit().return_value
    heads = ["Network and batch", "Images a second, one worker", "Two workers", "Times", "A worker sends, a step"]
    print_table("Ray Train workers of one core each", heads, rows)


if __name__ == "__main__":
    main()
