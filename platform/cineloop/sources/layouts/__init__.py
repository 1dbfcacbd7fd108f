"""Public data sets as they are distributed. Each module's `read` gives a Layout, or None for another layout."""

from dataclasses import dataclass, field

import polars as pl

from cineloop.labels import Label
from cineloop.sources.problems import Problem


@dataclass(frozen=True)
class Layout:
    """What a source's own structure says.

    Attributes:
        scans: One row a file to decode: `file`, and any of `patient`, `study`, `mask`, `split` and the labels.
        folds: Named split schemes: `scheme`, `file`, its `split` there, and `hide_NAME` for a label that it may hide.
        own_ids: Whether patient ids are the data set's own numbers, which mean someone else in any other source.
    """

    name: str
    scans: pl.DataFrame
    problems: list[Problem] = field(default_factory=list)
    mask_classes: tuple[str, ...] = ()
    folds: pl.DataFrame | None = None
    own_ids: bool = False
    whole_cines: bool = False
    labels: tuple[Label, ...] = ()


def mask_if_present(mask: pl.Expr, files: pl.DataFrame) -> pl.Expr:
    return pl.when(mask.is_in(files["file"].implode())).then(mask).alias("mask")
