"""Minimising a user's own loss over a table, by batch gradient descent. Each evaluation is one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from warnings import warn

import numpy as np
import pyarrow as pa
import scipy.linalg
from pydantic import Field

from dalgo.algorithms.linear.base import HISTORY_SCHEMA, history_columns
from dalgo.errors import DalgoWarning, UsageError, counted
from dalgo.learning.columns import Columns
from dalgo.learning.dataset import Rows
from dalgo.learning.inputs import as_input
from dalgo.learning.options import FitOptions
from dalgo.learning.preparation import Preparation, prepared
from dalgo.learning.validation import Settings, validate
from dalgo.numerics.arrays import Floats
from dalgo.numerics.descent import descend
from dalgo.numerics.newton import Evaluation
from dalgo.tables.table import Table, table

#: From (point, features, targets) to the sum of those rows' losses, and its gradient.
BatchLoss = Callable[[Floats, Floats, Floats | None], tuple[Any, Any]]


class _Descent(Settings):
    learning_rate: Annotated[float, Field(gt=0)] | Literal["line_search"]
    max_iter: Annotated[int, Field(ge=1)]
    tol: Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class Minimized:
    point: Floats
    #: The mean loss there.
    cost: float
    converged: bool
    passes: int
    #: Each `iteration`'s `cost`, `step` and `gradient_norm`.
    history: Table


def minimize(
    loss: BatchLoss,
    data: Any,
    start: Any,
    *,
    features: Sequence[str] | None = None,
    target: Any = None,
    missing: Literal["error", "drop", "impute"] = "error",
    learning_rate: float | Literal["line_search"] = "line_search",
    max_iter: int = 1000,
    tol: float = 1e-7,
) -> Minimized:
    """Minimise the mean of a loss over the rows.

    Args:
        loss: `loss(point, X, y)` gives the sum of a batch's losses, and that sum's gradient. `X` is rows by
            features, and `y` is None without a `target`. Both are float64.
        data: Anything that a model can be fitted on, with numbers or booleans as its features.
        start: The first point, an array of any shape.
        learning_rate: A fixed step, or a line search.
        tol: Stop when the gradient's norm is this share of what it was at the start.
    """
    settings = validate(
        _Descent, {"learning_rate": learning_rate, "max_iter": max_iter, "tol": tol}, "parameter"
    )
    rows, start = as_input(data, target), np.array(start, float)
    options = validate(
        FitOptions, {"features": features and list(features), "target": rows.target, "missing": missing}
    )
    columns = Columns.choose(rows.table.schema, options, numeric_target=True)
    if columns.text or columns.sparse_width:
        found = f"{columns.text[0]!r} is text" if columns.text else "they are sparse"
        raise UsageError(f"expected plain numbers as features, but {found}")
    with prepared(rows, columns, Preparation(options, 0, missing)) as sides:
        first: list[float] = []

        def objective(point: Floats, _: bool) -> Evaluation:
            value, gradient = sides.training.reduce(_own_loss, loss, point.reshape(start.shape))
            return Evaluation(value / sides.training.rows, gradient.ravel() / sides.training.rows, None)

        def is_done(_: Floats, here: Evaluation) -> bool:
            first[:] = first or [float(np.linalg.norm(here.gradient))]
            return float(scipy.linalg.norm(here.gradient)) <= settings.tol * first[0]

        least = descend(objective, start.ravel(), settings.learning_rate, is_done, settings.max_iter)
    if not least.converged:
        advice = (
            "raise `max_iter`"
            if least.iterations == max_iter
            else "no step gains, so check the gradient or raise `tol`"
        )
        warn(
            f"gradient descent did not converge in {counted(least.iterations, 'step')}; {advice}",
            DalgoWarning,
            stacklevel=2,
        )
    history = table(pa.table(history_columns(np.array(least.history)), schema=HISTORY_SCHEMA))
    return Minimized(
        least.point.reshape(start.shape), least.value, least.converged, sides.training.ledger.passes, history
    )


def _own_loss(rows: Rows, loss: BatchLoss, point: Floats) -> tuple[float, Floats]:
    has_target = len(rows.targets) > 0
    rows = rows if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))
    if not len(rows):
        return 0.0, np.zeros(point.shape)
    features = rows.matrix.values.T.astype(float, copy=False)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # a trial step may be far too long
        value, gradient = loss(point.copy(), features, rows.targets.copy() if has_target else None)
    if np.ndim(value) or np.shape(gradient) != point.shape:
        raise UsageError(
            f"expected the loss to give one number and a gradient of shape {point.shape}, "
            f"found shapes {np.shape(value)} and {np.shape(gradient)}"
        )
    return float(value), np.asarray(gradient, float)
