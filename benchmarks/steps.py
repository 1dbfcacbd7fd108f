"""Whole training steps beside the tuned peer's and the machine's limit.

python -m benchmarks.steps

A step's time does not depend on what the images show, so they are noise. PyTorch, pydantic and Pillow are enough.
"""

import argparse
import copy
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.peers.fixmatch import peer_step
from benchmarks.peers.training import DEVICE, ON_A_GPU, Learner, with_stock_layers
from benchmarks.timing import print_table, ratios, spread
from cineloop.batches import augment
from cineloop.batches.pool import Pool
from cineloop.batches.precision import mixed_precision
from cineloop.batches.worker import Worker
from cineloop.methods.fixmatch import FixMatch
from cineloop.methods.supervised import Labelled, LabelScheme, Supervised
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import SHAPES
from cineloop.tasks.image.budget import Budget, image_budget
from cineloop.training.schedule import Schedule
from cineloop.training.state import State
from cineloop.training.step import Step

STILLS = np.random.default_rng(0).integers(0, 256, (1_200, 112, 112), dtype=np.uint8)  # as many as CAMUS trains on
LABELS = np.arange(20) % 2
WARM_UP = 10 if ON_A_GPU else 1
COMPILING = (None, "default", "reduce-overhead") if ON_A_GPU else (None, "default")


@dataclass(frozen=True)
class Contender:
    step: Callable[[], None]
    operations: float  # of its networks, in a step

    def steps_a_second(self, seconds: float) -> float:
        for _ in range(WARM_UP):
            self.step()
        return calls_a_second(self.step, seconds)


def calls_a_second(work: Callable[[], object], seconds: float) -> float:
    def now() -> float:
        if ON_A_GPU:
            torch.cuda.synchronize()
        return time.perf_counter()

    started, calls = now(), 0
    while time.perf_counter() - started < seconds:
        work()
        calls += 1
    return calls / (now() - started)


def matrix_rate() -> float:
    """Operations a second in one large product, in the precision that training uses."""
    side = 8_192 if ON_A_GPU else 2_048
    with mixed_precision(DEVICE):
        matrix = torch.randn(side, side, device=DEVICE) @ torch.eye(side, device=DEVICE)
    return 2 * side**3 * calls_a_second(lambda: matrix @ matrix, 0.5)


def operations(network: torch.nn.Module, side: int, learning: int, forward_only: int = 0) -> float:
    """For images that go forwards and backwards, and images that only go forwards."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        with_stock_layers(copy.deepcopy(network))(torch.zeros(2, 1, side, side))
    return counter.get_total_flops() / 2 * (3 * learning + forward_only)


def ours(budget: Budget, worker: Worker | None = None) -> Contender:
    shape, worker = SHAPES[budget.network], worker or Worker(device=DEVICE)
    network = Classifier(shape, 2)
    work = operations(network, shape.input_size, budget.labelled + budget.unlabelled, budget.unlabelled)
    labelled = Labelled(
        torch.tensor(STILLS[: len(LABELS)], device=worker.device), torch.tensor(LABELS, device=worker.device)
    )
    supervised = Supervised(
        network,
        worker,
        train=labelled,
        validation=labelled,
        scheme=LabelScheme(
            torch.eye(2, device=worker.device).bool(), torch.ones(2), torch.ones(2, device=worker.device)
        ),
        batch_size=budget.labelled,
        augment=augment.narrowed,
    )
    method = FixMatch(
        supervised,
        Pool(STILLS.__getitem__, len(STILLS), len(STILLS), worker.device),
        classes=("A2C", "A4C"),
        batch_size=budget.unlabelled,
        weak=augment.shift,
        strong=augment.narrowed,
        threshold=0.95,
        weight=1.0,
        teacher="average",
        quotas=torch.full((2,), 0.45, device=worker.device),
    )
    schedule = Schedule(steps=budget.steps, optimizer="adamw", learning_rate=1e-3)
    return Contender(Step(method, State(network, schedule, worker), schedule), work)


def tuned_peer(budget: Budget, compiling: str | None) -> Contender:
    """With our network and batch, and its pictures already at that network's size."""
    network = with_stock_layers(Classifier(SHAPES[budget.network], 2))
    side = network.encoder.input_size
    work = operations(network, side, budget.labelled + 2 * budget.unlabelled)
    pictures = [Image.fromarray(still).resize((side, side)) for still in STILLS]
    learner = Learner(network, budget.steps, 1e-3, compiling)
    return Contender(peer_step(learner, pictures, LABELS, budget.labelled, budget.unlabelled), work)


_BUILT: dict[str, Contender] = {}


def _measure(name: str, build: Callable[[], Contender], seconds: float) -> tuple[float, float]:
    """In the contender's own process. Steps a second, and operations a second."""
    if name not in _BUILT:
        _BUILT[name] = build()
    rate = _BUILT[name].steps_a_second(seconds)
    return rate, rate * _BUILT[name].operations


def compare(title: str, builds: dict[str, Callable[[], Contender]], options: argparse.Namespace) -> None:
    """Our recipes' names are in backticks. Each has a process, so that none gains from another's memory or kernels."""
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in builds}

        def measure(name: str) -> tuple[float, float]:
            return pools[name].submit(_measure, name, builds[name], options.seconds).result()

        rounds = [({name: measure(name) for name in builds}, matrix_rate()) for _ in range(options.repeats)]
    rates = {name: [found[name][0] for found, _ in rounds] for name in builds}
    rows, tuned = [], [name for name in builds if name.startswith("`")]
    for name in builds:
        gains = ["" if name in tuned else spread(ratios(rates[each], rates[name])) for each in tuned]
        shares = [100 * found[name][1] / limit for found, limit in rounds]
        rows.append((name, spread(rates[name]), spread(shares, 0), *gains))
    limit = f"% of the matrix rate, {spread([limit / 1e9 for _, limit in rounds], 0)} GFLOP/s"
    print_table(title, ("", "Steps a second", limit, *(f"{each} is faster by" for each in tuned)), rows)


def against_the_peer(budget: Budget, options: argparse.Namespace) -> None:
    builds = {f"Peer{f', compiled ({mode})' if mode else ''}": partial(tuned_peer, budget, mode) for mode in COMPILING}
    title = f"The `{budget.network}` network, {budget.labelled} + {budget.unlabelled} images"
    compare(title, builds | {"`fixmatch`": partial(ours, budget)}, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="the least time of each repeat")
    parser.add_argument("--stills", type=int, nargs="*", default=[1_200, 353_500], help="choose the default networks")
    options = parser.parse_args()
    for stills in options.stills:
        against_the_peer(image_budget(stills, ON_A_GPU), options)


if __name__ == "__main__":
    main()
