"""An evaluation with its intervals worked out, as a page and as files for a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cineloop.analysis.intervals import Estimate
from cineloop.report.page import data_uri, figure_png, render_page
from cineloop.tasks.evaluation import Evaluation

NOT_GIVEN = "(not given)"


@dataclass(frozen=True)
class Group:
    value: str
    patients: int
    metrics: dict[str, Estimate]


@dataclass(frozen=True)
class Scorecard:
    evaluation: Evaluation
    by: Sequence[str] = ()

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        """The first is the task's headline."""
        return self.evaluation.scores.estimates()

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        return {column: self._groups(column) for column in self.by}

    def files(self, title: str) -> dict[str, bytes]:
        """`report.html`, and each of its figures."""
        rows, details = self.evaluation.rows, self.evaluation.details()
        pictures = {name: figure_png(figure) for name, figure in details.figures.items()}
        page = render_page(
            "evaluation.html",
            title=title,
            subject=f"{len(rows):,} {self.evaluation.unit} of {rows['patient'].n_unique():,} patients.",
            notes=self.evaluation.notes,
            metrics=self.metrics,
            headline=next(iter(self.metrics)),
            figures={name: data_uri(content, "image/png") for name, content in pictures.items()},
            groups_by_column=self.groups,
            details_template=details.template,
            **details.values,
        )
        return {"report.html": page.encode()} | {f"{name}.png": content for name, content in pictures.items()}

    def _groups(self, column: str) -> list[Group]:
        rows = self.evaluation.rows.with_columns(pl.col(column).cast(pl.String).fill_null(NOT_GIVEN))
        return [
            Group(str(value), some["patient"].n_unique(), self.evaluation.score(some).estimates())
            for (value,), some in sorted(rows.partition_by(column, as_dict=True).items(), key=lambda item: item[0])
        ]


def metric_lines(metrics: dict[str, Estimate]) -> str:
    width = max(map(len, metrics))
    return "\n".join(f"  {name:<{width}}  {estimate}" for name, estimate in metrics.items())
