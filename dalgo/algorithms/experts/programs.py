"""Packing and covering linear programs, whose constraints are the rows of a table.

Method: dividing each coefficient by its row's bound and its variable's objective gives a zero-sum
game, whose value is the reciprocal of the optimum. It is solved as `zero_sum_game` is, by
multiplicative weights on a working set of constraints.

Guarantee: the solution satisfies every constraint, to rounding. The prices are feasible for the
dual, so the optimum lies between `lower_bound` and `upper_bound`.

Cost: that of `zero_sum_game`. Iterations grow where the scaled coefficients differ by many orders
of magnitude.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.experts.equilibrium import Payoffs, extremes_of, solve
from dalgo.algorithms.experts.numbers import chosen_features, numbers_of, require_numbers
from dalgo.engine.partitions import logged_passes
from dalgo.errors import DataError, UsageError, counted, unknown_name
from dalgo.learning.inputs import Input
from dalgo.learning.model import Model
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome, Report
from dalgo.numerics.arrays import Floats, Integers
from dalgo.tables.blocks import Block

_Positive = Annotated[float, Field(gt=0)]


class LinearProgram(Model):
    """A feasible solution of a packing or covering program, with a certified gap to the optimum.

    Packing maximises c . x with A x <= b, and covering minimises it with A x >= b, over x >= 0. The
    `features` are the variables, each row has a constraint's coefficients, which are 0 or more, and
    the `target` is its bound, by default 1. Fitted attributes: `solution_`, `objective_`.
    """

    kind: Annotated[Literal["packing", "covering"], Field(description="Which program it is.")] = "packing"
    objective: Annotated[
        dict[str, _Positive] | list[_Positive] | None,
        Field(description="Each variable's value or cost, above 0: by name or in order. Null is all ones."),
    ] = None
    tol: Annotated[
        float, Field(ge=1e-12, description="Stop when the bounds differ by this share of the lower.")
    ] = 1e-3
    max_iter: Annotated[int, Field(ge=1, description="The most updates of the weights.")] = 200_000

    metrics: ClassVar[Mapping[str, str]] = {
        "objective": "Of the solution; it is one of the bounds.",
        "lower_bound": "On the optimum.",
        "upper_bound": "On the optimum.",
        "gap": "Their difference, as a share of the lower.",
        "iterations": "Updates of the weights.",
        "converged": "1 if the gap is within `tol`, else 0.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "solution": "Each `variable` and its `value`.",
        "prices": "The dual solution: each constraint's `row`, counted from 0, and its `price` for a unit of "
        "its bound. A row that is not listed has none.",
    }

    def keys_taken(self) -> set[str]:
        return {"features", "target"}

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        names = self.features_ = chosen_features(schema, options)
        require_numbers(schema, [*names, *filter(None, [options.target])], "coefficients and bounds")
        given = [1.0] * len(names) if self.objective is None else self.objective
        for name in given.keys() - set(names) if isinstance(given, dict) else ():
            raise unknown_name("variable", name, names)
        if len(given) != len(names):
            raise UsageError(
                f"expected an `objective` for each of {counted(len(names), 'variable')}, found {len(given)}",
                about=("params", "objective"),
            )
        self.costs_ = np.array([given[name] for name in names] if isinstance(given, dict) else given, float)

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        names, sign = self.features_, 1.0 if self.kind == "packing" else -1.0
        source = rows.table.node.read([*names, *filter(None, [options.target])])
        with (
            logged_passes() as passes,
            source.map(_scaled, names, options.target, sign * self.costs_).cache("read") as blocks,
        ):
            extremes = extremes_of(blocks)
            reach = np.maximum(extremes.highs, -extremes.lows)
            if self.kind == "packing" and not reach.all():
                raise DataError(f"the program is unbounded: no constraint limits {names[reach.argmin()]!r}")
            start = np.divide(reach[reach > 0].min(), reach, np.zeros(len(names)), where=reach > 0)
            found = solve(blocks, start / start.sum(), 0.0, self.tol, self.max_iter)
            bounds = blocks.numbered().reduce(_bounds_at, found.rows, label="bounds")
        primal, dual = (1 / abs(value) if value else np.inf for value in (found.upper, found.lower))
        self.objective_ = primal
        self.solution_: Floats = found.column_strategy * primal / self.costs_
        self.rows_, self.prices_ = (
            found.rows,
            found.row_strategy * (dual if dual < np.inf else np.nan) / bounds,
        )
        lower, upper = sorted([primal, dual])
        metrics = {
            "objective": primal,
            "lower_bound": lower,
            "upper_bound": upper,
            "gap": upper / lower - 1,
            "iterations": found.iterations,
            "converged": found.converged,
        }
        statement = f"The solution is feasible, and the optimum lies between {lower:.8g} and {upper:.8g}"
        statement += "." if found.converged else ", which is wider than `tol`; raise it or `max_iter`."
        outcome = Outcome(metrics, "certified", statement)
        return Report.of(self.algorithm(), outcome, sum(blocks.lengths or ()), len(passes))

    def _table_schema(self, name: str) -> pa.Schema:
        if name == "solution":
            return pa.schema({"variable": pa.string(), "value": pa.float64()})
        return pa.schema({"row": pa.int64(), "price": pa.float64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        return [self.features_, self.solution_] if name == "solution" else [self.rows_, self.prices_]


@dataclass(frozen=True)
class _Constraints(Payoffs):
    bounds: Floats


def _scaled(block: Block, names: list[str], target: str | None, costs: Floats) -> _Constraints:
    """`costs` are negative for covering, where the adversary seeks the row that is covered least."""
    values = numbers_of(block, names)
    bounds = numbers_of(block, [target])[0] if target else np.ones(len(block))
    least = values.min(axis=1, initial=0.0)
    if least.min() < 0:
        raise DataError(
            f"expected coefficients of 0 or more, but {names[least.argmin()]!r} holds {least.min():g}"
        )
    if bounds.min(initial=1.0) <= 0:
        raise DataError(f"expected bounds above 0, but {target!r} holds {bounds.min():g}")
    if costs[0] < 0 and not values.max(axis=0).all():
        raise DataError("the program is infeasible: a constraint's coefficients are all 0")
    values /= bounds
    values /= costs[:, None]
    return _Constraints(values, bounds)


def _bounds_at(numbered: tuple[int, _Constraints], rows: Integers) -> list[float]:
    first, block = numbered
    return block.bounds[rows[(rows >= first) & (rows < first + len(block))] - first].tolist()
