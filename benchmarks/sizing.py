"""The estimated sizing table of docs/cluster.md, which gives its sources: `python -m benchmarks.sizing`."""

from cineloop.networks.classifier import Classifier
from cineloop.networks.shapes import SHAPES
from cineloop.tasks.image.budget import Budget, image_budget

GPUS = (1, 2, 8, 16, 64)
# Measured on one H100: milliseconds for a step of 250 images, and for launching a step without a CUDA graph.
# The wide network's launch time is the line through the other two, by their numbers of blocks.
STEP_MS = {"small": 2.1, "medium": 4.2, "wide": 51.8}
LAUNCH_MS = {"small": 4.5, "medium": 6.1, "wide": 11.4}
# Assumed.
GPUS_A_NODE, IMAGES_A_GPU = 8, 2_000
BYTES_A_MS_IN_A_NODE, BYTES_A_MS_BETWEEN_NODES, MS_A_HOP = 100e6, 10e6, 0.01

RUNS = {stills: image_budget(stills, gpu=True) for stills in (5_000, 50_000, 353_500)} | {
    10_000_000: Budget("wide", 40_000, 512, 1_024),
    100_000_000: Budget("wide", 100_000, 2_048, 4_096),
}


def gradient_bytes(budget: Budget) -> int:
    return 4 * sum(weight.numel() for weight in Classifier(SHAPES[budget.network], 4).parameters())


def duration(budget: Budget, gpus: int) -> str:
    images = (budget.labelled + 2 * budget.unlabelled) / gpus
    if images > IMAGES_A_GPU:
        return "no room"
    ms = STEP_MS[budget.network] * images / 250
    if gpus > 1:  # a ring all-reduce, which is not overlapped with the backward pass
        speed = BYTES_A_MS_IN_A_NODE if gpus <= GPUS_A_NODE else BYTES_A_MS_BETWEEN_NODES
        ms = max(ms, LAUNCH_MS[budget.network]) + 2 * (gpus - 1) * (gradient_bytes(budget) / gpus / speed + MS_A_HOP)
    seconds = ms * budget.steps / 1000
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


if __name__ == "__main__":
    print(f"| Stills | Pixels | Network, batch, steps | Gradients | {' | '.join(f'{n} GPU' for n in GPUS)} |")
    print("| --- " * (4 + len(GPUS)) + "|")
    for stills, budget in RUNS.items():
        run = f"{budget.network}, {budget.labelled:,} + {budget.unlabelled:,}, {budget.steps:,}"
        sizes = f"{stills:,} | {stills * 112**2 / 1e9:,.1f} GB | {run} | {gradient_bytes(budget) / 1e6:.1f} MB"
        print(f"| {sizes} | {' | '.join(duration(budget, gpus) for gpus in GPUS)} |")
