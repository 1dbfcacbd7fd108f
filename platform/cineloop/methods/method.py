"""What the loop asks of a method."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from cineloop.batches.precision import mixed_precision
from cineloop.batches.worker import Worker

Batch = TypeVar("Batch")


class Method(ABC, Generic[Batch]):
    """How to draw a batch, its loss, and how to validate. The loop owns everything else.

    `draw` and `loss` are captured as one CUDA graph, so their shapes must be fixed and they must not wait for the
    host (no `.item()`, no boolean indexing). A method that cannot keep to that sets `static_shapes` to False.
    """

    static_shapes = True
    # The validation metric that picks the weights to keep. Higher is better.
    goal = "balanced_accuracy"

    def __init__(self, network: nn.Module, worker: Worker) -> None:
        self.network, self.worker = network, worker

    def advance(self, step: int, steps: int) -> None:
        """Runs on the host before each step, to refill a pool or ramp a weight in place."""

    @abstractmethod
    def draw(self) -> Batch:
        """This worker's part of the next batch, augmented, from PyTorch's global generator."""

    @abstractmethod
    def loss(self, batch: Batch, ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        """The mean loss, and scalars to plot. `ema` is the network with its EMA weights, in eval mode."""

    @abstractmethod
    def validate(self, network: nn.Module) -> dict[str, float]:
        """Metrics over the whole validation split, the same on every worker."""

    def run(self, network: nn.Module, *inputs: Tensor) -> Any:
        """A pass through `network`, in the hardware's best precision."""
        with mixed_precision(self.worker.device):
            return network(*inputs)


class Wrapper(Method[Any]):
    """Does what `inner` does. Override the parts that differ."""

    def __init__(self, inner: Method[Any]) -> None:
        super().__init__(inner.network, inner.worker)
        self.inner, self.goal, self.static_shapes = inner, inner.goal, inner.static_shapes

    def advance(self, step: int, steps: int) -> None:
        self.inner.advance(step, steps)

    def draw(self) -> Any:
        return self.inner.draw()

    def loss(self, batch: Any, ema: nn.Module) -> tuple[Tensor, dict[str, Tensor]]:
        return self.inner.loss(batch, ema)

    def validate(self, network: nn.Module) -> dict[str, float]:
        return self.inner.validate(network)
