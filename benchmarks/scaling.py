"""FixMatch on one and on two one-core Ray Train workers, in turn, at one global batch: `python benchmarks/scaling.py`.

The bytes are the kernel's count for the loopback interface, so run it on an idle machine.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import psutil
import torch
from fixmatch_step import STILLS, our_step

from cineloop.batches.worker import Worker
from cineloop.cluster.placement import Placement
from cineloop.cluster.session import connect
from cineloop.cluster.train import run_workers
from cineloop.recipes.budget import ON_A_CPU, Budget

REPEATS, SECONDS = 5, 1.0
BUDGETS = (ON_A_CPU[5_000], ON_A_CPU[None])  # the defaults for CAMUS and for TMED-2


def seconds_a_step(step: Callable[[], None], steps: int) -> float:
    started = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - started) / steps


def bytes_sent() -> int:
    return sum(counts.bytes_sent for name, counts in psutil.net_io_counters(pernic=True).items() if name[:2] == "lo")


def compare(budget: Budget, worker: Worker) -> str:
    stills, labels = np.random.default_rng(0).integers(0, 256, (STILLS, 112, 112), dtype=np.uint8), np.arange(20) % 2
    alone, together = our_step(stills, labels, budget, Worker()), our_step(stills, labels, budget, worker)
    for warming_up in (alone, together):
        seconds_a_step(warming_up, 2)
    steps = int(SECONDS / worker.mean(torch.tensor(seconds_a_step(together, 2)))) + 1
    one, two, sent = [], [], []
    for _ in range(REPEATS):
        one.append(seconds_a_step(alone, steps) if worker.rank == 0 else math.nan)  # the other waits
        torch.distributed.barrier()
        before = bytes_sent()
        two.append(seconds_a_step(together, steps))
        sent.append((bytes_sent() - before) / steps / worker.count)
    images, ratios = budget.labelled + 2 * budget.unlabelled, np.divide(one, two)
    return (
        f"{budget.network}, {budget.labelled} + {budget.unlabelled}: "
        f"{images / statistics.median(one):,.0f} images a second, {images / statistics.median(two):,.0f} on two: "
        f"{np.median(ratios):.2f} times ({ratios.min():.2f} to {ratios.max():.2f}); "
        f"a worker sends {statistics.median(sent) / 1e6:.2f} MB a step"
    )


def work(worker: Worker) -> Iterator[str]:
    return (compare(budget, worker) for budget in BUDGETS)


if __name__ == "__main__":
    with connect():
        for line in run_workers(work, Placement(workers=2, cpus=1, gpus=0, on_ray=True)):
            print(line, flush=True)
