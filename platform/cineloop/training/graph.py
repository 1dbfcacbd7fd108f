"""Replay of a fixed sequence of GPU work with one launch."""

from collections.abc import Callable

import torch

WARM_UP_CALLS = 3


class CudaGraphed:
    """Calls `work` as it is a few times, so that libraries choose their kernels, then captures and replays it.

    `work` must read and write the same tensors at every call. Each call does the work exactly once.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._calls = work, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._work()
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._calls == WARM_UP_CALLS + 1:
            # NCCL's watchdog thread makes CUDA calls that a global capture would reject.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._work()
        self._graph.replay()
