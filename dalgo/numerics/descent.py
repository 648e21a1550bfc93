"""Batch gradient descent, with a proximal step for any L1 term. Each evaluation may be a pass.

The step is fixed, or 1/L for the gradient's Lipschitz constant L, or found by a line search that
starts from Barzilai and Borwein's guess. The last two never raise a convex cost.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from dalgo.errors import DataError
from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.newton import Evaluation, Minimum, Objective
from dalgo.numerics.penalties import least_slope, shrunk

Step = float | Literal["line_search"]

_MAX_BACKTRACKS = 200
_ROUNDING = 1e-14
_RISES = 5  # in a row, and to above the start, that show a divergence


@single_threaded_blas()
def descend(
    objective: Objective,
    start: Floats,
    step: Step,
    is_done: Callable[[Floats, Evaluation], bool],
    max_iter: int,
    l1: Floats | None = None,
) -> Minimum:
    l1 = np.zeros(len(start)) if l1 is None else l1
    point, here = start, objective(start, False)
    if not _is_finite(here):
        raise DataError("the cost or its gradient is not finite at the start")
    history: list[tuple[float, float, float]] = []
    length, guess = (
        np.nan,
        max(float(np.linalg.norm(start)), 1.0) / (float(np.linalg.norm(here.gradient)) or 1.0),
    )
    while True:
        value, gradient = here.value + float(l1 @ np.abs(point)), least_slope(point, here.gradient, l1)
        history.append((value, length, float(np.abs(gradient).max(initial=0.0))))
        if step != "line_search" and _diverges([cost for cost, *_ in history], here, len(history) > max_iter):
            raise DataError(
                f"gradient descent diverged with the step size {step:g}: the cost went from "
                f"{history[0][0]:.4g} to {value:.4g} by iteration {len(history) - 1}; lower `learning_rate`, "
                "set it to `line_search`, or scale the features",
                about=("learning_rate",),
            )
        converged = is_done(point, here)
        if converged or len(history) > max_iter:
            break
        length = guess if step == "line_search" else step
        for _ in range(_MAX_BACKTRACKS):
            trial = shrunk(point - length * here.gradient, length * l1)
            with np.errstate(over="ignore", invalid="ignore"):
                there, moved = objective(trial, False), trial - point
                enough = value + _ROUNDING * abs(value) - 1e-4 * (moved @ moved) / length
                if step != "line_search" or (
                    _is_finite(there) and there.value + l1 @ np.abs(trial) <= enough
                ):
                    break
            length /= 4
        if not moved.any() or (step == "line_search" and not _is_finite(there)):
            break
        if step == "line_search":
            change = there.gradient - here.gradient
            guess = float(moved @ change / (change @ change)) if moved @ change > 0 else 2 * length
        point, here = trial, there
    return Minimum(point, value, gradient, converged, history)


@single_threaded_blas()
def largest_curvature(objective: Objective, point: Floats, here: Evaluation) -> float:
    """The Hessian's largest eigenvalue; without the matrix, by power iteration on gradients."""
    if here.curvature is not None and here.curvature.ndim == 2:
        return float(np.linalg.eigvalsh(here.curvature)[-1])
    probe, largest = np.ones(len(point)) / np.sqrt(len(point)), 0.0
    for _ in range(30):
        image = (objective(point + 1e-4 * probe, False).gradient - here.gradient) / 1e-4
        before, largest = largest, float(np.linalg.norm(image))
        if largest <= 1.001 * before:
            break
        probe = image / largest
    return largest


def _is_finite(evaluation: Evaluation) -> bool:
    return bool(np.isfinite(evaluation.value) and np.isfinite(evaluation.gradient).all())


def _diverges(costs: list[float], here: Evaluation, is_last: bool) -> bool:
    """A bounded gradient can make the cost swing without growing, so ending above the start counts too."""
    if not _is_finite(here):
        return True
    is_above = costs[-1] > costs[0] + 1e-9 * abs(costs[0])
    return is_above and (is_last or (len(costs) > _RISES and bool((np.diff(costs[-_RISES - 1 :]) > 0).all())))
