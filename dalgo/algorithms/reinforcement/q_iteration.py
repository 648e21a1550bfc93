"""Q-iteration: the best policy for the process that a log of transitions shows.

Method: counting gives each logged state and action its mean reward and its next states' shares.
Value iteration then repeats Q(s, a) <- r(s, a) + discount E[max Q(s', a')], over the actions that
were logged in each state.

Guarantee: every value is within `error_bound`, the Bellman residual over (1 - discount), of the
optimum for the counted process. How well that is the real process depends on the log.

Cost: an aggregate of the table, and 1 pass to fetch it. The distinct transitions are held in
memory, and may be at most 20,000,000; an iteration reads them once.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field
lazy from scipy.sparse import csr_array

from dalgo.engine import sizing
from dalgo.engine.partitions import logged_passes
from dalgo.engine.task import tally
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.estimator import nulls
from dalgo.learning.inputs import Input, apply_model
from dalgo.learning.model import Model
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome, Report
from dalgo.numerics.arrays import Floats, Integers
from dalgo.tables.blocks import Block, decoded, to_table
from dalgo.tables.node import require_columns
from dalgo.tables.steps.score import Method, Scorer
from dalgo.tables.table import Table
from dalgo.tables.types import is_number, type_name

MOST_TRANSITIONS = 20_000_000

_TIED = 1e-12  # of the largest value: such actions differ by rounding alone


class QIteration(Model):
    """A policy and its values, from a row for each logged step: state, action, reward and next state.

    States and actions are labels of any type. A null next state ends an episode. `predict` gives
    the best action for each row's state.
    """

    discount: Annotated[
        float, Field(ge=0, lt=1, description="What a reward is worth for each step that it lies ahead.")
    ] = 0.95
    tol: Annotated[
        float, Field(ge=1e-12, description="Stop when `error_bound` is this share of the largest value.")
    ] = 1e-8
    max_iter: Annotated[int, Field(ge=1, description="The most iterations.")] = 100_000
    state: Annotated[str, Field(description="The column of the state.")] = "state"
    action: Annotated[str, Field(description="The column of the action taken.")] = "action"
    reward: Annotated[str, Field(description="The column of the reward.")] = "reward"
    next_state: Annotated[str, Field(description="The column of the state that followed.")] = "next_state"
    terminal: Annotated[
        str | None, Field(description="A boolean column that is true where the step ends its episode.")
    ] = None

    metrics: ClassVar[Mapping[str, str]] = {
        "bellman_residual": "The most that one more iteration would change a value.",
        "error_bound": "The most by which a value can differ from the optimum.",
        "states": "Those in which an action was logged.",
        "iterations": "Their number.",
        "converged": "1 if `tol` was met within `max_iter`, else 0.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "policy": "Each `state`, its best `action` (of equals, the least) and its `value`.",
        "q_values": "Each logged `state` and `action`, their `value`, mean `reward` and `count` of rows.",
    }

    def predict(self, X: Any) -> Any:
        """The best action; null for a state that was never logged."""
        self._require_fitted()
        return apply_model(self, "predict", None, X)

    def keys_taken(self) -> set[str]:
        return set()

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        require_columns(schema, self._roles.values())
        if len(set(self._roles.values())) < len(self._roles):
            raise UsageError(
                f"expected a column of its own for each of {', '.join(self._roles)}", about=("params",)
            )
        types = {role: schema.field(name).type for role, name in self._roles.items()}
        for role, found in types.items():
            wanted, fits = {
                "reward": ("numbers", is_number(found) or found == pa.bool_()),
                "terminal": ("booleans", found == pa.bool_()),
                "next_state": (
                    f"{type_name(types['state'])} as the states are",
                    _can_match(found, types["state"]),
                ),
            }.get(role, ("labels", not pa.types.is_nested(found) and found != pa.null()))
            if not fits:
                name = self._roles[role]
                raise UsageError(f"expected {name!r} to be {wanted}, found {type_name(found)}", about=(name,))
        figures = {"value": pa.float64(), "reward": pa.float64(), "count": pa.int64()}
        self.q_values_ = pa.schema(
            {"state": types["state"], "action": types["action"]} | figures
        ).empty_table()

    @property
    def _roles(self) -> dict[str, str]:
        roles = ("state", "action", "reward", "next_state", "terminal")
        return {role: getattr(self, role) for role in roles if getattr(self, role) is not None}

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        with logged_passes() as passes:
            steps = self._counted(rows.table)
        states = steps["state"].unique()
        process, pairs, dead_ends = _Process.of(steps, states)
        q, residual, iterations = process.solved(self.discount, self.tol, self.max_iter)
        labels = steps.select(["state", "action"]).take(pairs).columns
        self.q_values_ = pa.table([*labels, q, process.rewards, process.counts], schema=self.q_values_.schema)
        best = np.repeat(np.maximum.reduceat(q, process.firsts), np.diff(process.firsts, append=len(q)))
        candidates = np.flatnonzero(q >= best - _TIED * np.abs(q).max())
        self.best_: Integers = candidates[np.searchsorted(candidates, process.firsts)]

        bound = residual / (1 - self.discount)
        converged = _is_settled(q, residual, self.discount, self.tol)
        metrics = dict(zip(self.metrics, (residual, bound, len(states), iterations, converged), strict=True))
        statement = f"Each value is within {bound:.3g} of the optimum for the counted process"
        statement += "." if converged else "; raise `max_iter` to meet `tol`."
        notes = (
            f"{counted(dead_ends, 'step')} led to a state with no logged action, whose value is taken as 0.",
        )
        outcome = Outcome(metrics, "certified", statement, notes if dead_ends else ())
        return Report.of(self.algorithm(), outcome, int(process.counts.sum()), len(passes))

    def _counted(self, rows: Table) -> pa.Table:
        """The distinct transitions, in order. The columns take fixed names, so that none enters the SQL."""
        rows = rows.select(self._roles.values()).rename({name: role for role, name in self._roles.items()})
        if self.terminal:
            rows = rows.derive(next_state="CASE WHEN terminal THEN NULL ELSE next_state END")
        values = {"steps": "count(*)", "paid": "count(reward)", "total": "sum(reward::DOUBLE)"}
        totals = rows.aggregate(["state", "action", "next_state"], values)
        with totals.node.read(totals.columns).cache("count") as blocks:
            if not 0 < (count := sum(blocks.lengths or ())) <= MOST_TRANSITIONS:
                raise DataError(f"expected 1 to {MOST_TRANSITIONS:,} distinct transitions, found {count:,}")
            steps = to_table(blocks.collect()).combine_chunks()
        unpaid = pc.sum(steps["steps"]).as_py() - pc.sum(steps["paid"]).as_py()
        gaps = {
            self.state: steps["state"].null_count,
            self.action: steps["action"].null_count,
            self.reward: unpaid,
        }
        for name in (name for name, count in gaps.items() if count):
            raise DataError(f"the column {name!r} has nulls; filter those rows, or fill them")
        if not np.abs(steps["total"].to_numpy()).max() < 1e280:
            raise DataError(f"the column {self.reward!r} holds infinity, or rewards too large to add up")
        return steps

    def _table_schema(self, name: str) -> pa.Schema:
        return pa.schema(list(self.q_values_.schema)[: 3 if name == "policy" else None])

    def _table_columns(self, name: str) -> Sequence[Any]:
        return self.q_values_.take(self.best_).columns[:3] if name == "policy" else self.q_values_.columns

    def _scorer(self, method: Method, schema: pa.Schema) -> Scorer | None:
        if method != "predict":
            return None
        require_columns(schema, [self.state])
        found, (fitted, action) = schema.field(self.state).type, self.q_values_.schema.types[:2]
        if not _can_match(found, fitted):
            raise UsageError(
                f"the model's states are {type_name(fitted)}, but {self.state!r} is {type_name(found)}"
            )
        outputs = pa.schema({"prediction": action})
        compute = partial(nulls, outputs)
        if self.is_fitted:
            compute = partial(
                _actions, self.state, *(each.combine_chunks() for each in self._table_columns("policy")[:2])
            )
        return Scorer([self.state], outputs, compute, sizing.rows_for_outputs(1))


class _Process(NamedTuple):
    """A line for each logged pair of a state and an action, in order."""

    #: To each next state, as a sparse matrix. A line's sum falls short of 1 by the chance of ending.
    chances: Any
    rewards: Floats
    counts: Integers
    #: Each state's first line.
    firsts: Integers

    @staticmethod
    def of(steps: pa.Table, states: pa.Array) -> tuple[_Process, Integers, int]:
        """Also each pair's first row among the steps, and the number of steps that lead to no known state."""
        state, after = (
            np.asarray(_places(steps[name], states).fill_null(-1)) for name in ("state", "next_state")
        )
        action, times = (
            np.asarray(steps["action"].chunk(0).dictionary_encode().indices),
            steps["steps"].to_numpy(),
        )
        is_first = (np.diff(state, prepend=-1) != 0) | (np.diff(action, prepend=-1) != 0)
        pairs, line, goes_on = np.flatnonzero(is_first), np.cumsum(is_first) - 1, after >= 0
        counts = np.add.reduceat(times, pairs)
        entries = (times / counts[line])[goes_on], (line[goes_on], after[goes_on])
        process = _Process(
            csr_array(entries, shape=(len(pairs), len(states))),
            np.add.reduceat(steps["total"].to_numpy(), pairs) / counts,
            counts,
            np.flatnonzero(np.diff(state[pairs], prepend=-1)),
        )
        return process, pairs, int(times[~goes_on & np.asarray(steps["next_state"].is_valid())].sum())

    def solved(self, discount: float, tol: float, max_iter: int) -> tuple[Floats, float, int]:
        """The values, their Bellman residual, and the iterations."""
        q, iterations = self.rewards, 1
        while True:
            better = self.rewards + discount * (self.chances @ np.maximum.reduceat(q, self.firsts))
            residual = float(np.abs(better - q).max())
            if iterations == max_iter or _is_settled(q, residual, discount, tol):
                return q, residual, iterations
            q, iterations = better, iterations + 1


def _is_settled(q: Floats, residual: float, discount: float, tol: float) -> bool:
    return bool(residual <= tol * (1 - discount) * np.abs(q).max())


def _can_match(found: pa.DataType, states: pa.DataType) -> bool:
    """pandas turns integers with a null among them into floats."""
    return found in (states, pa.null()) or (is_number(found) and is_number(states))


def _places(values: Any, states: pa.Array) -> Any:
    try:
        return pc.index_in(values.cast(states.type) if values.type == pa.null() else values, states)
    except pa.ArrowException as error:
        raise DataError(f"cannot match states of {type_name(values.type)} with the others: {error}") from None


def _actions(name: str, states: pa.Array, actions: pa.Array, block: Block) -> list[pa.Array]:
    column = decoded(block.column(name))
    places = _places(column, states)
    tally("a state that was never logged has no action", places.null_count - column.null_count)
    return [actions.take(places)]
