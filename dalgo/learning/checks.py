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
    def over(metrics: Iterable[str], texts: Sequence[str], scope: Scope) -> "MetricChecks":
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

    def enforce(self, metrics: Metrics) -> None:
        """A metric that is undefined, and so null, fails its check."""
        failed = []
        for each in self.conditions:
            row = pa.record_batch(
                {name: pa.array([float(value)], from_pandas=True) for name, value in metrics.items()}
            )
            if not evaluate([each], row)[0][0].as_py():
                found = ", ".join(f"{name} is {metrics[name]:.6g}" for name in each.columns)
                failed.append((each.text, f"the check `{each.text}` failed: {found}"))
        if failed:
            raise CheckError("; ".join(message for _, message in failed), about=("checks", failed[0][0]))
