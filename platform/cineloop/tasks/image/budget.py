"""The default network and length of a run, which grow with the data and the device."""

from dataclasses import dataclass

from cineloop.networks.shapes import ShapeName


@dataclass(frozen=True)
class Budget:
    network: ShapeName
    steps: int
    labelled: int
    unlabelled: int


# By the most training stills that each is for. Only the first CPU row has been tuned, on CAMUS.
ON_A_CPU = {
    5_000: Budget("slim", 2_000, 16, 32),
    50_000: Budget("small", 4_000, 16, 48),
    None: Budget("small", 20_000, 32, 96),
}
ON_A_GPU = {
    5_000: Budget("small", 4_000, 32, 128),
    50_000: Budget("medium", 15_000, 64, 192),
    # Nothing that we could measure shows a smaller network to be enough for TMED-2, so it gets the published one.
    None: Budget("wide", 40_000, 64, 128),
}


def image_budget(stills: int, gpu: bool) -> Budget:
    table = ON_A_GPU if gpu else ON_A_CPU
    return next(budget for most, budget in table.items() if most is None or stills <= most)
