"""All that a run carries from one step to the next, and its checkpoint."""

import copy
import json
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor, nn

from cineloop.batches.precision import place
from cineloop.batches.worker import Worker
from cineloop.training.optimizer import Optimizer
from cineloop.training.schedule import Schedule


@dataclass(frozen=True)
class Checkpoint:
    """`content` is a safetensors file. Random draws follow from the seed and the step, so it holds no generator."""

    step: int
    content: bytes

    def group(self, prefix: str) -> dict[str, Tensor]:
        tensors = safetensors.torch.load(self.content)
        return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

    def best_weights(self) -> dict[str, Tensor]:
        return self.group("best/")

    def notes(self) -> dict:
        """`history` (step and metrics, at each report), `best_score` and `best_step`."""
        return json.loads(self.group("notes")[""].numpy().tobytes())


class State:
    def __init__(self, network: nn.Module, schedule: Schedule, worker: Worker) -> None:
        place(network, worker.device)
        self.network, self.worker = network.train(), worker
        self.ema = copy.deepcopy(network).eval().requires_grad_(False)
        self.trained = [weight for weight in network.parameters() if weight.requires_grad]
        self.optimizer = Optimizer(self.trained, schedule)
        self.step = 0
        self.history: list[tuple[int, dict[str, float]]] = []
        self.best, self.best_score, self.best_step = _copy(self.ema), -torch.inf, 0
        # Buffers too: an EMA with the live network's batch-norm statistics predicts badly.
        self._live, self._ema = _floats(network), _floats(self.ema)
        self._start_share = schedule.start_share
        self._first = [value.clone() for value in self._ema] if schedule.start_share else []

    def update_ema(self, decay: float) -> None:
        torch._foreach_lerp_(self._ema, self._live, 1 - decay)

    def agree_on_buffers(self) -> None:
        """Each worker's batch norm sees its own images only. Afterwards all workers hold the same state."""
        for buffer in (*self.network.buffers(), *self.ema.buffers()):
            if buffer.is_floating_point():
                self.worker.mean(buffer)

    def is_finite(self) -> bool:
        return bool(torch.stack(torch._foreach_norm(self._ema)).isfinite().all())

    def candidate(self) -> nn.Module:
        """The EMA. A fine-tune's is drawn back toward its start (WiSE-FT, Wortsman et al. 2022), so it forgets less."""
        if not self._start_share:
            return self.ema
        blended = copy.deepcopy(self.ema)
        torch._foreach_lerp_(_floats(blended), self._first, self._start_share)
        return blended

    def keep_if_best(self, candidate: nn.Module, score: float) -> None:
        """A tie goes to the later weights, and so does a score of NaN. But a fine-tune must beat its start."""
        ties_with_start = self.best_step == 0 and score == self.best_score
        if not (score < self.best_score or ties_with_start):
            self.best, self.best_score, self.best_step = _copy(candidate), score, self.step

    def checkpoint(self) -> Checkpoint:
        # "average" is the EMA's name in the stored format.
        groups = {"network": self.network.state_dict(), "average": self.ema.state_dict(), "best": self.best}
        groups["optimizer"] = self.optimizer.slots
        tensors = {f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()}
        notes = json.dumps({"history": self.history, "best_score": self.best_score, "best_step": self.best_step})
        tensors["notes"] = torch.frombuffer(bytearray(notes.encode()), dtype=torch.uint8)
        return Checkpoint(self.step, safetensors.torch.save({n: t.cpu().contiguous() for n, t in tensors.items()}))

    def restore(self, checkpoint: Checkpoint) -> None:
        self.network.load_state_dict(checkpoint.group("network/"))
        self.ema.load_state_dict(checkpoint.group("average/"))
        stored = checkpoint.group("optimizer/")
        for name, slot in self.optimizer.slots.items():
            slot.copy_(stored[name])
        notes = checkpoint.notes()
        self.step, self.history = checkpoint.step, [(step, metrics) for step, metrics in notes["history"]]
        self.best, self.best_score, self.best_step = checkpoint.best_weights(), notes["best_score"], notes["best_step"]


def _floats(network: nn.Module) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]


def _copy(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in network.state_dict().items()}
