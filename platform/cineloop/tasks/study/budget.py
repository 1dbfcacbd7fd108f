"""The default network and length of a run, which grow with the data and the device."""

from dataclasses import dataclass

from cineloop.networks.shapes import ShapeName


@dataclass(frozen=True)
class DiagnosisBudget:
    network: ShapeName
    steps: int
    images: int
    studies: int
    bag_size: int


def diagnosis_budget(stills: int, gpu: bool) -> DiagnosisBudget:
    """By the stills of the diagnosed training studies: TMED-2 has 26,534. Only `tiny` was tuned, on the phantom."""
    if stills <= 5_000:
        return DiagnosisBudget("small", 2_000, 32, 12, 6) if gpu else DiagnosisBudget("tiny", 1_500, 16, 6, 3)
    return DiagnosisBudget("wide", 15_000, 64, 12, 12) if gpu else DiagnosisBudget("small", 5_000, 32, 6, 8)


@dataclass(frozen=True)
class PairsBudget:
    network: ShapeName
    steps: int
    members: int
    pairs: int  # that each member sees in a step
    bag_size: int


def pairs_budget(studies: int, pairs_a_study: int, gpu: bool) -> PairsBudget:
    """By the labelled training studies. Only `small` at 300 studies was tuned, on CAMUS."""
    bag_size = min(4, -(-pairs_a_study // 2))
    if studies <= 1_000:
        return PairsBudget("small", 900, 5, 32, bag_size)
    if gpu:
        return PairsBudget("medium", min(3 * studies, 30_000), 3, 128, bag_size)
    return PairsBudget("small", min(studies, 10_000), 3, 64, bag_size)
