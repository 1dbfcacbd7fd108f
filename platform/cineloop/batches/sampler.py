"""Draws of labelled rows, with each label's share of the batch fixed."""

import torch
from torch import Tensor

from cineloop.batches.worker import Worker


class LabelSampler:
    """`labels` is (rows,) of indices into `shares`, which need not sum to one. A label with no rows is left out."""

    def __init__(self, labels: Tensor, shares: Tensor) -> None:
        self._order = labels.argsort(stable=True)
        chance = (shares.to(labels.device).double() / labels.bincount(minlength=len(shares)))[labels[self._order]]
        self._edges = (chance.cumsum(0) / chance.sum())[:-1].contiguous()

    def draw(self, batch_size: int, worker: Worker) -> Tensor:
        """This worker's rows of a global batch.

        One row comes from each equal slice of the probability, so a share of 14 in 50 gives exactly 14 rows. Workers
        take the slices in turn, so that batch norm on each sees every label.
        """
        slices = torch.arange(worker.count - 1 - worker.rank, batch_size, worker.count, device=self._edges.device)
        chance = (slices + torch.rand(len(slices), dtype=torch.float64, device=slices.device)) / batch_size
        return self._order[torch.searchsorted(self._edges, chance, right=True)]
