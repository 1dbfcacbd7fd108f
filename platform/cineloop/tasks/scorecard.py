"""An evaluation with its intervals worked out, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cineloop.analysis.intervals import Estimate
from cineloop.report.page import page_files
from cineloop.report.scores import Group, Scored, all_notes, score_tables, training_table
from cineloop.tasks.evaluation import Details, Evaluation

NOT_GIVEN = "(not given)"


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

    def scored(self, name: str, against: Evaluation | None = None) -> Scored:
        ours = self.evaluation
        difference = ours.scores.minus(against.scores) if against else {}
        return Scored(name, ours.training, self.metrics, difference, ours.class_patients, self.groups, ours.notes)

    def files(self, title: str) -> dict[str, bytes]:
        return report_files(title, self.evaluation.subject, [self.scored("This model")], self.evaluation.details())

    def _groups(self, column: str) -> list[Group]:
        rows = self.evaluation.rows.with_columns(pl.col(column).cast(pl.String).fill_null(NOT_GIVEN))
        return [
            Group(str(value), some["patient"].n_unique(), self.evaluation.score(some).estimates())
            for (value,), some in sorted(rows.partition_by(column, as_dict=True).items(), key=lambda item: item[0])
        ]


def report_files(title: str, subject: str, models: Sequence[Scored], details: Details) -> dict[str, bytes]:
    return page_files(
        "evaluation.html",
        details.figures,
        title=title,
        subject=subject,
        notes=all_notes(models),
        tables=[*score_tables(models), training_table(models)],
        metrics=models[0].metrics,
        details_template=details.template,
        **details.values,
    )
