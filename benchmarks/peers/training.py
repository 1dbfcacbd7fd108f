"""What both tuned peers share: the update, and the curve that a run prints."""

import copy
import csv
import json
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from cineloop.batches.precision import best_device, mixed_precision, place
from cineloop.networks import layers

Network = TypeVar("Network", bound=nn.Module)

DEVICE, CORES = best_device(), len(os.sched_getaffinity(0))
ON_A_GPU = DEVICE.type == "cuda"
VALIDATIONS = 20


class Learner:
    """Channels-last, bf16 where the hardware has it, fused AdamW with cosine decay, and an EMA."""

    def __init__(self, network: nn.Module, steps: int, learning_rate: float, compiling: str | None = None) -> None:
        place(network, DEVICE)
        self.steps, self.done, self.ema = steps, 0, copy.deepcopy(network).eval()
        self._live, self._ema = (
            [value for value in each.state_dict().values() if value.is_floating_point()] for each in (network, self.ema)
        )
        self._network = torch.compile(network, dynamic=False, mode=compiling) if compiling else network
        self._optimizer = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=0.05, fused=True)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._optimizer,
            lambda step: min(1, (step + 1) / (0.05 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2,
        )
        torch.backends.cudnn.benchmark = True

    def update(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> None:
        with mixed_precision(DEVICE):
            outputs = self._network(images)
        self._optimizer.zero_grad()
        loss(outputs.float()).backward()
        self._optimizer.step()
        self._schedule.step()
        torch._foreach_lerp_(self._ema, self._live, max(0.001, 10 / (self.done + 10)))
        self.done += 1

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        with mixed_precision(DEVICE):
            return self.ema(images.to(DEVICE)).float()

    def train(self, step: Callable[[], None], validate: Callable[[], float]) -> None:
        """Prints a line of JSON at each validation. Its `time` leaves out the validations before it."""
        validating = 0.0
        while self.done < self.steps:
            step()
            if self.done % max(1, self.steps // VALIDATIONS) == 0:
                if ON_A_GPU:
                    torch.cuda.synchronize()
                started, score = time.time(), validate()
                print(json.dumps({"step": self.done, "score": score, "time": time.time() - validating}), flush=True)
                validating += time.time() - started


def with_stock_layers(network: Network) -> Network:
    """One of our networks as anyone would write it, with PyTorch's own batch norm."""
    for module in network.modules():
        if isinstance(module, layers.BatchNorm):
            module.__class__ = type(module).__base__
    return network


def camus_rows(folder: Path, split: str) -> list[dict[str, str]]:
    with (folder / "labels.csv").open(newline="") as sheet:
        return [row for row in csv.DictReader(sheet) if row["split"] == split]
