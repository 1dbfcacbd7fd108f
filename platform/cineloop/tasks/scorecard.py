"""An evaluation with its intervals worked out, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cineloop.analysis.intervals import Estimate
from cineloop.errors import InputError
from cineloop.report.page import page_files
from cineloop.report.scores import Group, Scored, all_notes, score_tables, training_table
from cineloop.tasks.evaluation import Details, Evaluation
from cineloop.tasks.groups import NOT_GIVEN, grouped

MOST_GROUPS = 100


@dataclass(frozen=True)
class Scorecard:
    evaluation: Evaluation
    by: Sequence[str] = ()

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        """The first is the task's headline."""
        return self.evaluation.scores.estimates()

    @cached_property
    def baseline(self) -> dict[str, Estimate]:
        return self.evaluation.scores.baseline.estimates()

    def gated(self, *roles: str) -> dict[str, Estimate]:
        return {name: each for name, each in self.metrics.items() if self.evaluation.scores.metric(name).gate in roles}

    @cached_property
    def groups(self) -> dict[str, list[Group]]:
        return {column: self._groups(column) for column in self.by}

    def scored(self, name: str, against: Evaluation | None = None) -> Scored:
        ours = self.evaluation
        return Scored(
            model=name,
            training=ours.training,
            metrics=self.metrics,
            baseline=self.baseline,
            difference=ours.scores.minus(against.scores) if against else {},
            class_patients=ours.class_patients,
            by=self.groups,
            notes=ours.notes,
            meanings={metric.partition("/")[0]: ours.scores.metric(metric).meaning for metric in self.metrics},
        )

    def table(self, name: str) -> pl.DataFrame:
        """One row a file, study or frame, with its label and its answer."""
        ours = self.evaluation
        taken = {"model", *ours.headers.values()}  # a sheet may well have a column for the scanner's model
        shown = dict(ours.headers) | {c: f"by_{c}" if c in taken else c for c in self.by if c not in ours.headers}
        columns = (ours.rows[column].alias(header) for column, header in shown.items())
        first = "answered_by" if ours.label == "model" else "model"
        return pl.DataFrame(columns).insert_column(0, pl.lit(name).alias(first))

    def files(self, title: str) -> dict[str, bytes]:
        return report_files(title, self.evaluation.subject, [self.scored("This model")], self.evaluation.details())

    def _groups(self, column: str) -> list[Group]:
        if len(groups := grouped(self.evaluation.rows, column)) > MOST_GROUPS:
            raise InputError(
                f"--by {column} makes {len(groups):,} groups, and {MOST_GROUPS} is the most. Give another."
            )
        scores = {name: self.evaluation.score(rows) for name, rows in groups.items()}
        largest = max(scores, key=lambda name: (name != NOT_GIVEN, len(scores[name].patients)))
        return [
            Group(name, len(each.patients), each.estimates(), {} if name == largest else each.minus(scores[largest]))
            for name, each in scores.items()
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
