"""One update: a batch, its gradients averaged over workers, the optimiser and the EMA."""

import shutil
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cineloop.methods.method import Method
from cineloop.training.graph import CudaGraphed
from cineloop.training.schedule import Schedule
from cineloop.training.state import State

STEPS_TO_REPAY_A_GRAPH = 100
STEPS_TO_REPAY_COMPILING = 10_000  # compiling takes about a minute


class Step:
    """Nothing here waits for the device until `statistics` is called."""

    def __init__(self, method: Method, state: State, schedule: Schedule) -> None:
        self._method, self._state, self._schedule = method, state, schedule
        self._gradients = _flat_gradients(state.trained)
        self._names: list[str] = []
        self._sums, self._summed = torch.empty(0), 0
        self._backward: Callable[[], None] = self._find_gradients
        if method.worker.device.type == "cuda" and method.static_shapes:
            steps_left = schedule.steps - state.step
            torch.backends.cudnn.benchmark = steps_left >= STEPS_TO_REPAY_A_GRAPH
            if steps_left >= STEPS_TO_REPAY_COMPILING and shutil.which("gcc"):  # Triton needs a C compiler
                state.network.compile(dynamic=False)
            if steps_left >= STEPS_TO_REPAY_A_GRAPH:
                self._backward = CudaGraphed(self._find_gradients)

    def __call__(self) -> None:
        state, schedule = self._state, self._schedule
        self._method.advance(state.step, schedule.steps)
        self._backward()
        state.worker.mean(self._gradients)
        state.optimizer.step(schedule.learning_rate_at(state.step))
        state.update_ema(schedule.ema_at(state.step))
        state.step += 1
        self._summed += 1

    def statistics(self) -> dict[str, float]:
        """Means over all workers, and over the steps since the last call."""
        means = self._state.worker.mean(self._sums / self._summed).tolist()
        self._sums.zero_()
        self._summed = 0
        return dict(zip(self._names, means, strict=True))

    def _find_gradients(self) -> None:
        self._gradients.zero_()
        loss, statistics = self._method.loss(self._method.draw(), self._state.ema)
        loss.backward()
        values = torch.stack([value.detach().float() for value in (loss, *statistics.values())])
        if not self._names:
            self._names, self._sums = ["loss", *statistics], torch.zeros_like(values)
        self._sums += values


def _flat_gradients(weights: list[nn.Parameter]) -> Tensor:
    """Make every gradient a view of one buffer, which is cleared by one kernel and averaged by one message."""
    flat = weights[0].new_zeros(sum(weight.numel() for weight in weights))
    for weight, part in zip(weights, flat.split([weight.numel() for weight in weights]), strict=True):
        weight.grad = part.as_strided(weight.shape, weight.stride())
    return flat
