"""One training process: its device, and its part of the data and of each batch."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Worker:
    rank: int = 0
    count: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def shard(self, total: int) -> slice:
        """This worker's run of `total` rows. The workers' runs cover them exactly once."""
        return slice(total * self.rank // self.count, total * (self.rank + 1) // self.count)

    def share(self, batch_size: int) -> int:
        """This worker's part of a global batch."""
        rows = self.shard(batch_size)
        return rows.stop - rows.start

    def total(self, values: Tensor) -> Tensor:
        """The sum over all workers, in place. Every worker must call it."""
        if self.count > 1:
            torch.distributed.all_reduce(values)
        return values

    def gathered(self, rows: Tensor, total: int) -> Tensor:
        """All workers' shards of `total` rows, in order. Every worker must call it."""
        if self.count == 1:
            return rows
        whole = rows.new_zeros(total, *rows.shape[1:])
        whole[self.shard(total)] = rows
        return self.total(whole)

    def mean(self, values: Tensor) -> Tensor:
        return self.total(values).div_(self.count) if self.count > 1 else values
