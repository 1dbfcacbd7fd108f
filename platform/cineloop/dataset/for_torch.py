"""A dataset's stills for a training loop of the user's own."""

from collections.abc import Callable
from os import PathLike

import polars as pl
import torch
from torch import Tensor
from torch.utils import data

from cineloop.dataset.reader import Dataset
from cineloop.errors import no_such
from cineloop.labels import Split


class TorchDataset(data.Dataset):
    """Grey images (1, 112, 112) in 0-1, held in memory as bytes. `rows` has each one's ids and labels.

    With a `label`, only the stills that have it, each with its target: a number, or its place in `classes`. A
    super-class is no single target, so its stills are left out.
    """

    def __init__(
        self,
        dataset: str | PathLike[str],
        label: str | None = None,
        split: str = "train",
        transform: Callable[[Tensor], Tensor] | None = None,
        **scheme: int,
    ) -> None:
        opened = Dataset.open(dataset)
        if split not in list(Split):
            raise no_such("split", split, list(Split))
        self.rows, self.transform = opened.stills(None, **scheme).filter(split=split), transform
        self.classes: tuple[str, ...] = ()
        self.targets: Tensor | None = None
        if label is not None:
            if label not in opened.labels:
                raise no_such("label", label, opened.labels)
            target = pl.col(label).cast(pl.Float32)
            if (definition := opened.labels[label]).kind != "number":
                # Those of every split, so that a class has the same place in each.
                self.classes = definition.classes_of(opened.images[label].drop_nulls().cast(pl.String).unique())
                target = pl.col(label).cast(pl.String).cast(pl.Enum(self.classes), strict=False).to_physical().cast(int)
            self.rows = self.rows.filter(target.is_not_null())
            self.targets = torch.tensor(self.rows.select(target).to_series().to_list())
        self._pixels = torch.from_numpy(opened.pixels(self.rows["image"]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, Tensor]:
        image = self._pixels[index, None] / 255
        image = self.transform(image) if self.transform else image
        return image if self.targets is None else (image, self.targets[index])
