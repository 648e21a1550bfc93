"""What a fit says of itself."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dalgo.errors import counted

Metrics = dict[str, float]


class Outcome(NamedTuple):
    """What an algorithm adds to the report."""

    metrics: Metrics
    guarantee: Literal["certified", "in expectation", "none"]
    statement: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    algorithm: str
    training_rows: int
    holdout_rows: int
    dropped_rows: int
    #: Over the data, from the first read to the last metric.
    passes: int
    #: Those of quality are measured on the holdout if there is one, and otherwise on the training rows.
    metrics: Metrics
    #: `certified`, `in expectation` or `none`; `statement` says what it is.
    guarantee: str
    statement: str
    #: For each text feature, the held-out rows with a value that training did not see.
    unseen: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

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
        width = max(map(len, self.metrics))
        return "\n".join(
            [
                f"{self.algorithm}: {', '.join(rows)}; {counted(self.passes, 'pass')}",
                *(f"  {name:{width}}  {format_metric(name, value)}" for name, value in self.metrics.items()),
                f"Guarantee: {self.guarantee}. {self.statement}",
                *(f"Note: {note}" for note in self.notes),
            ]
        )


def format_metric(name: str, value: float) -> str:
    if name == "converged":
        return "yes" if value else "no"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
