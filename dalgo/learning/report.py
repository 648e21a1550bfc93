"""What a fit says of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, Literal, NamedTuple, cast

import pyarrow as pa

from dalgo.errors import counted
from dalgo.learning.wording import format_metric

Metrics = dict[str, float]


class Outcome(NamedTuple):
    """What an algorithm adds to the report."""

    metrics: Metrics
    guarantee: Literal["certified", "in expectation", "none"]
    statement: str
    notes: tuple[str, ...] = ()


class Quality(NamedTuple):
    """What evaluating a model on some rows gives."""

    metrics: Metrics
    tables: Mapping[str, pa.Table] = {}
    #: Something that adds across folds, and then gives their `tables()`.
    pooled: Any = None

    @staticmethod
    def over_folds(folds: Sequence[Quality]) -> Quality:
        means = {name: sum(fold.metrics[name] for fold in folds) / len(folds) for name in folds[0].metrics}
        return Quality(
            means, reduce(add, (fold.pooled for fold in folds)).tables() if folds[0].pooled else {}
        )


@dataclass(frozen=True)
class Report:
    algorithm: str
    training_rows: int
    holdout_rows: int
    dropped_rows: int
    #: Over the data, from the first read to the last metric.
    passes: int
    metrics: Metrics
    #: `certified`, `in expectation` or `none`; `statement` says what it is.
    guarantee: str
    statement: str
    #: For each text feature, the held-out rows with a value that training did not see.
    unseen: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Where the metrics of quality come from: `the holdout`, `5 folds` or `the training rows`.
    measured_on: str = ""

    @staticmethod
    def of(algorithm: str, outcome: Outcome, rows: int, passes: int, dropped_rows: int = 0) -> Report:
        metrics = {name: float(value) for name, value in outcome.metrics.items()}
        return Report(
            algorithm,
            rows,
            0,
            dropped_rows,
            passes,
            metrics,
            outcome.guarantee,
            outcome.statement,
            {},
            list(outcome.notes),
        )

    def as_outcome(self, metrics: Metrics) -> Outcome:
        """Of a nested model, for the one around it."""
        converged = {"converged": float(self.metrics.get("converged") != 0)}
        return Outcome(converged | metrics, cast(Any, self.guarantee), self.statement, tuple(self.notes))

    def refitted(self, outcome: Outcome, rows: int) -> Report:
        """Of the fit on all the rows, with the quality that the holdout showed before."""
        metrics = {name: float(outcome.metrics.get(name, value)) for name, value in self.metrics.items()}
        notes = [
            *dict.fromkeys([*self.notes, *outcome.notes]),
            "After the holdout was measured, it joined the training rows.",
        ]
        return replace(
            self,
            training_rows=rows,
            metrics=metrics,
            guarantee=outcome.guarantee,
            statement=outcome.statement,
            notes=notes,
        )

    def remarks(self) -> list[str]:
        """What someone who reads only a summary should still hear of."""
        dropped = (
            [f"{counted(self.dropped_rows, 'row')} with missing values left out"] if self.dropped_rows else []
        )
        return [*([] if self.metrics.get("converged", True) else [self.statement]), *dropped, *self.notes]

    def __str__(self) -> str:
        rows = [f"{counted(self.training_rows, 'row')} in training"]
        rows += [
            f"{count:,} {what}"
            for count, what in ((self.holdout_rows, "held out"), (self.dropped_rows, "dropped"))
            if count
        ]
        width = max(map(len, self.metrics), default=0)
        return "\n".join(
            [
                f"{self.algorithm}: {', '.join(rows)}; {counted(self.passes, 'pass')}",
                *(f"  {name:{width}}  {format_metric(name, value)}" for name, value in self.metrics.items()),
                *([f"Quality is measured on {self.measured_on}."] if self.measured_on else []),
                f"Guarantee: {self.guarantee}. {self.statement}",
                *(f"Note: {note}" for note in self.notes),
            ]
        )
