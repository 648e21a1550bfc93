"""A new model and the one that it may replace, measured on the same held-out rows."""

from functools import partial
from typing import Any

from dalgo.errors import DataError, UsageError, listing, unknown_name
from dalgo.learning.estimator import Estimator
from dalgo.learning.inputs import Input
from dalgo.learning.model import Model
from dalgo.learning.options import FitOptions, Holdout
from dalgo.tables.node import require_columns, unused_name
from dalgo.tables.sql.database import identifier
from dalgo.tables.table import Table


def direction(model: Model, options: FitOptions, metric: str) -> int:
    """1 where higher is better, and -1 where lower is. An outline serves."""
    if not isinstance(model, Estimator):
        raise UsageError(f"{model.algorithm()} has no holdout to be compared on; give it `checks`")
    if options.held_out is None:
        raise UsageError("the model needs a `holdout`, on which it and the one in production are both scored")
    if metric not in model.directions():
        raise unknown_name("metric to compare by", metric, model.directions())
    return model.directions()[metric]


def compare(new: Any, old: Model, table: Table, options: FitOptions, metric: str) -> tuple[float, float]:
    """The metric of each. `new` was fitted on this table with these options.

    A row that either would drop for a missing value counts for neither.
    """
    if not isinstance(old, Estimator) or metric not in old.directions():
        raise DataError(f"the model in production, a {old.algorithm()}, has no {metric}")
    ours, theirs, seed = new.features_required(), old.features_required(), new.random_state or 0
    if required := sorted({*ours, *theirs}):
        name = unused_name("_weight", table.schema)
        weighed = partial(_weighed, name, required, options.weight)
        test = options.held_out and options.held_out.table
        table = weighed(table)
        options = options.model_copy(
            update={"weight": name} | ({"holdout": Holdout(table=weighed(test))} if test else {})
        )
    rows = Input(table, options.target, options.weight, False)
    score = new.report_.metrics[metric]
    if more := sorted(set(theirs) - set(ours)):
        if options.refit:
            raise DataError(
                f"the model in production drops rows that lack {listing(more)}, and after `refit` "
                "the new one cannot be scored without them"
            )
        score = new.measured_on_holdout(rows, options, seed)[metric]
    return score, old.measured_on_holdout(rows, options, seed)[metric]


def _weighed(name: str, required: list[str], weight: str | None, table: Table) -> Table:
    require_columns(table.schema, required)
    complete = " AND ".join(f"{identifier(column)} IS NOT NULL" for column in required)
    return table.derive(
        {name: f"CASE WHEN {complete} THEN {identifier(weight) if weight else 1}::DOUBLE ELSE 0 END"}
    )
