"""Whole FixMatch steps, ours beside the published baseline, in one run: `python benchmarks/fixmatch_step.py`.

A step's time does not depend on what the images show, so they are noise. Only PyTorch, pydantic and Pillow are needed.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from published_fixmatch import LABELLED, UNLABELLED, published_step

from cineloop.batches import augment
from cineloop.batches.pool import Pool
from cineloop.batches.precision import best_device
from cineloop.batches.randaugment import randaugment
from cineloop.batches.worker import Worker
from cineloop.methods.fixmatch import FixMatch
from cineloop.methods.supervised import Labelled, LabelScheme, Supervised
from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import SHAPES
from cineloop.recipes.budget import Budget, view_budget
from cineloop.training.schedule import Schedule
from cineloop.training.state import State
from cineloop.training.step import Step

STILLS = 1_200  # CAMUS's training split
WARM_UP = {"cpu": 1, "cuda": 10}


def our_step(stills: np.ndarray, labels: np.ndarray, budget: Budget, worker: Worker) -> Step:
    paper, device = budget.network == "published", worker.device
    labelled = Labelled(torch.tensor(stills[: len(labels)], device=device), torch.tensor(labels, device=device))
    supervised = Supervised(
        Classifier(SHAPES[budget.network], 2),
        worker,
        train=labelled,
        validation=labelled,
        scheme=LabelScheme(torch.eye(2, device=device).bool(), torch.ones(2), torch.ones(2, device=device)),
        batch_size=budget.labelled,
        augment=augment.flip if paper else augment.narrowed,
    )
    method = FixMatch(
        supervised,
        Pool(stills.__getitem__, len(stills), len(stills), device),
        classes=("A2C", "A4C"),
        batch_size=budget.unlabelled,
        weak=augment.flip if paper else augment.shift,
        strong=randaugment if paper else augment.narrowed,
        threshold=0.95,
        weight=1.0,
        teacher="same-pass" if paper else "average",
        quotas=None if paper else torch.full((2,), 0.45, device=device),
    )
    schedule = Schedule(steps=budget.steps, optimizer="sgd" if paper else "adamw", learning_rate=1e-3)
    return Step(method, State(method.network, schedule, worker), schedule)


def steps_a_second(step: Callable[[], None], seconds: float) -> float:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        step()
        steps += 1
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return steps / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="the least time of each repeat")
    options = parser.parse_args()
    device, rng = best_device(), np.random.default_rng(0)
    stills, labels = rng.integers(0, 256, (STILLS, 112, 112), dtype=np.uint8), np.arange(20) % 2
    # The published batch needs 17 GiB, so a CPU takes a tenth of it, in both versions.
    share = 1.0 if device.type == "cuda" else 0.1
    paper = Budget("published", 53_250, round(LABELLED * share), round(UNLABELLED * share))
    default = view_budget(STILLS, device.type == "cuda")
    contenders = {
        "published baseline": (paper, published_step(stills, labels, share, device)),
        "fixmatch-paper": (paper, our_step(stills, labels, paper, Worker(device=device))),
        f"fixmatch ({default.network})": (default, our_step(stills, labels, default, Worker(device=device))),
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _, step in contenders.values():
        for _ in range(WARM_UP[device.type]):
            step()
    for _ in range(options.repeats):
        for name, (budget, step) in contenders.items():
            rates[name].append(steps_a_second(step, options.seconds) * (budget.labelled + 2 * budget.unlabelled))

    print(f"{device.type}, {torch.get_num_threads()} threads. Images a second, and times the baseline (median, range):")
    for name, found in rates.items():
        ratios = [ours / theirs for ours, theirs in zip(found, rates["published baseline"], strict=True)]
        spread = f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"{name:<22}{statistics.median(found):>10,.1f}  {spread}")


if __name__ == "__main__":
    main()
