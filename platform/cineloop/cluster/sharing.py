"""How a cluster is divided among trials, so that each one that starts can also finish."""

from dataclasses import replace

from cineloop.cluster.nodes import Node
from cineloop.cluster.placement import Placement, place_on
from cineloop.errors import InputError

Nodes = list[dict[str, float]]


def live_nodes() -> Nodes:
    return [node.resources for node in Node.live()]


def share(nodes: Nodes, trials: int, workers: int, per_gpu: int) -> tuple[int, Placement]:
    """How many trials run at once, and each one's workers. Only one-worker trials share a GPU: NCCL cannot."""
    if min(workers, per_gpu) < 1:
        raise InputError("--workers and --trials-per-gpu must be 1 or more.")
    place_on(nodes, workers)  # refuses what Ray would wait for ever to place
    gpus = sum(node.get("GPU", 0) for node in nodes)
    parts = min(per_gpu, -(-trials // int(gpus))) if gpus and workers == 1 else 1
    nodes = [node | {"GPU": node.get("GPU", 0) * parts} for node in nodes]
    room = sum(int(min(node.get("CPU", 0), node["GPU"]) if gpus else node.get("CPU", 0)) for node in nodes)
    at_once = min(trials, room // workers)
    # Ray counts in ten-thousandths, so a third must be rounded down for three to fit.
    return at_once, replace(
        place_on(nodes, at_once * workers), workers=workers, gpus=bool(gpus) * (10_000 // parts) / 1e4
    )
