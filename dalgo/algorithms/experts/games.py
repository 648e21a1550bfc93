"""A two-player zero-sum game, from its table of payoffs.

Method: both players use multiplicative weights, with a look ahead (mirror prox), a step that adapts,
and restarts. They play on a working set of rows, to which each pass adds the best replies of all.

Guarantee: the row strategy wins at least `lower_bound` against every column, and the column
strategy pays at most `upper_bound` against every row, so the value lies between them.

Cost: 3 passes to read and start, and 1 each time that rows are added, typically 1 to 10. The
working set has at most 16 million payoffs, and an iteration reads it twice.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.experts.equilibrium import Payoffs, extremes_of, solve
from dalgo.algorithms.experts.numbers import chosen_features, numbers_of, require_numbers
from dalgo.engine.partitions import logged_passes
from dalgo.learning.inputs import Input
from dalgo.learning.model import Model
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome, Report
from dalgo.tables.blocks import Block


class ZeroSumGame(Model):
    """Both players' best mixed strategies, and the game's value between certified bounds.

    Each row is a move of the player who maximises, each of the `features` a move of the one who
    minimises, and their entry is what the first wins from the second.
    Fitted attributes: `value_`, `column_strategy_`, and `row_strategy_` for the rows at `rows_`.
    """

    tol: Annotated[
        float, Field(ge=1e-12, description="Stop when the bounds differ by this share of the payoffs' range.")
    ] = 1e-4
    max_iter: Annotated[int, Field(ge=1, description="The most updates of the weights.")] = 200_000

    metrics: ClassVar[Mapping[str, str]] = {
        "value": "Midway between the bounds.",
        "lower_bound": "What the row strategy is sure to win.",
        "upper_bound": "The most that the column strategy can pay.",
        "gap": "Their difference.",
        "iterations": "Updates of the weights.",
        "converged": "1 if the gap is within `tol`, else 0.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "row_strategy": "Each `row`, counted from 0, and its `probability`. Rows not listed have none.",
        "column_strategy": "Each `column` and its `probability`.",
    }

    def keys_taken(self) -> set[str]:
        return {"features"}

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        self.features_ = chosen_features(schema, options)
        require_numbers(schema, self.features_, "payoffs")

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        names = self.features_
        with (
            logged_passes() as passes,
            rows.table.node.read(names).map(_payoffs, names).cache("read") as blocks,
        ):
            extremes = extremes_of(blocks)
            low, high = float(extremes.lows.min()), float(extremes.highs.max())
            rounding = 4 * len(names) * float(np.spacing(max(-low, high)))
            start = np.full(len(names), 1 / len(names))
            found = solve(blocks, start, max(self.tol * (high - low), rounding), 0.0, self.max_iter)
        self.rows_, self.row_strategy_, self.column_strategy_ = found[:3]
        self.value_ = found.lower / 2 + found.upper / 2
        metrics = {
            "value": self.value_,
            "lower_bound": found.lower,
            "upper_bound": found.upper,
            "gap": found.upper - found.lower,
            "iterations": found.iterations,
            "converged": found.converged,
        }
        statement = f"The value lies between {found.lower:.8g} and {found.upper:.8g}"
        statement += "." if found.converged else ", which is wider than `tol`; raise it or `max_iter`."
        outcome = Outcome(metrics, "certified", statement)
        return Report.of(self.algorithm(), outcome, sum(blocks.lengths or ()), len(passes))

    def _table_schema(self, name: str) -> pa.Schema:
        move = ("row", pa.int64()) if name == "row_strategy" else ("column", pa.string())
        return pa.schema([move, ("probability", pa.float64())])

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name == "row_strategy":
            return [self.rows_, self.row_strategy_]
        return [self.features_, self.column_strategy_]


def _payoffs(block: Block, names: list[str]) -> Payoffs:
    return Payoffs(numbers_of(block, names))
