"""What the loop does at each step, as functions of the step."""

import math
from dataclasses import dataclass
from typing import Literal

Optimizer = Literal["sgd", "adam", "adamw", "muon"]
Decay = Literal["constant", "cosine", "fixmatch"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    seed: int = 0
    optimizer: Optimizer = "sgd"
    learning_rate: float = 0.03
    weight_decay: float = 0.0
    decay: Decay = "cosine"
    warmup: float = 0.0
    ema: float = 0.999
    validations: int = 10
    start_share: float | None = None  # of the first weights in a fine-tune's result; None for any other run

    def learning_rate_at(self, step: int) -> float:
        done = step / self.steps
        decayed = {
            "constant": 1.0,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "fixmatch": math.cos(7 * math.pi * done / 16),
        }[self.decay]
        return self.learning_rate * decayed * min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))

    def ema_at(self, step: int) -> float:
        """Warmed up, so that a short run's EMA does not remember its random start."""
        return min(self.ema, step / (step + 10))

    def validates_at(self, steps_done: int) -> bool:
        """At even intervals, the last of which ends the run."""
        return steps_done * self.validations // self.steps > (steps_done - 1) * self.validations // self.steps
