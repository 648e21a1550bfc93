"""Checks on a model: SQL conditions over its metrics."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from dalgo.errors import CheckError, UsageError
from dalgo.learning.report import Metrics
from dalgo.tables.sql.expression import Expression, Scope, evaluate
from dalgo.tables.steps.filter import condition


class MetricChecks(NamedTuple):
    conditions: list[Expression]

    @staticmethod
    def over(metrics: Iterable[str], texts: Sequence[str], scope: Scope) -> MetricChecks:
        schema = pa.schema([(name, pa.float64()) for name in metrics])
        try:
            # `converged` is stored as 1 or 0, and may stand alone.
            return MetricChecks(
                [condition(schema, f"{text} = 1" if text == "converged" else text, scope) for text in texts]
            )
        except UsageError as error:
            raise UsageError(
                error.message.replace("unknown column", "unknown metric"), about=("checks", *error.about)
            ) from None

    def faults(self, metrics: Metrics) -> list[str]:
        """For each check, what is wrong, if anything. A metric that is undefined, and so null, fails."""
        values = {name: pa.array([float(value)], from_pandas=True) for name, value in metrics.items()}
        return [
            ""
            if evaluate([each], pa.record_batch(values))[0][0].as_py()
            else f"the check `{each.text}` failed: "
            + ", ".join(f"{name} is {metrics[name]:.6g}" for name in each.columns)
            for each in self.conditions
        ]

    def enforce(self, metrics: Metrics) -> None:
        faults = self.faults(metrics) if self.conditions else []
        if any(faults):
            first = next(each.text for each, fault in zip(self.conditions, faults, strict=True) if fault)
            raise CheckError("; ".join(filter(None, faults)), about=("checks", first))
