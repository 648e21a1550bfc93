"""What an unpenalised logistic regression needs: which coefficients exist, and their standard errors.

At a true maximum of the likelihood, Newton's step moves no row's margin. Where classes are separated
there is no maximum, and from any point that step moves some row's margin by at least 1.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from dalgo.algorithms.linear.objective import LinearObjective
from dalgo.learning.dataset import Rows
from dalgo.numerics import products
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.factor import column_norms, skipping_cholesky
from dalgo.numerics.newton import QuadraticModel
from dalgo.numerics.products import Frame

_POLISHING_STEPS = 4


class Inference(NamedTuple):
    #: (outputs, width + 1), the intercept first and in the features' own units; NaN where there is none.
    std_errors: Floats
    #: If the classes are separated, the columns along which the likelihood rises without end.
    separating: Array | None


def identifiable(objective: LinearObjective) -> LinearObjective:
    """With collinear columns held at 0, and with many classes the first one's coefficients too."""
    free = objective.free.copy()
    if not objective.is_wide:
        order = np.roll(np.arange(free.shape[1]), 1)  # the intercept first
        order = order[free[0, order]]
        gram = objective.data.reduce(_gram, objective.frame)[np.ix_(order, order)]
        free[:, order] = skipping_cholesky(gram).diagonal() > 0
    if len(free) > 1:
        free[0] = False
    return replace(objective, free=free)


@single_threaded_blas()
def infer(objective: LinearObjective, point: Floats, weight: float) -> Inference:
    """At a point where the solver has settled. `weight` is that of all the rows."""
    errors = np.full(objective.free.shape, np.nan)
    for _ in range(_POLISHING_STEPS):
        _, gradient, hessian = objective(point, True)
        assert hessian is not None
        model = QuadraticModel()
        model.reset(hessian)
        step = model.move(point, gradient, 0 * point).direction
        moves = objective.coefficients(step)
        if max(objective.data.reduce(_largest_move, objective.frame, moves)) < 0.5:
            break
        point = point + step
    else:
        sizes = np.abs(moves[:, :-1]).max(axis=0)
        return Inference(errors, sizes >= 0.05 * sizes.max())
    if hessian.ndim == 1:
        return Inference(errors, None)
    upper = skipping_cholesky(hessian * weight)
    if not upper.diagonal().all():  # the rows that tell some direction are all predicted with certainty
        return Inference(
            errors, objective.coefficients(1.0 * (upper.diagonal() == 0))[:, :-1].sum(axis=0) > 0
        )

    frame, (outputs, size) = objective.frame, objective.free.shape
    to_own_units = np.diag(np.append(frame.scale, 1.0))
    to_own_units[: len(frame.shift), -1] = -frame.shift * frame.scale[: len(frame.shift)]
    combinations = np.kron(np.eye(outputs), to_own_units)[objective.free.ravel()]
    spreads = column_norms(scipy.linalg.solve_triangular(upper, combinations, trans="T")).reshape(
        outputs, size
    )
    return Inference(np.roll(np.where(objective.free, spreads, np.nan), 1, axis=1), None)


def _gram(rows: Rows, frame: Frame) -> Floats:
    return products.gram(rows.matrix, frame, rows.weights)


def _largest_move(rows: Rows, frame: Frame, step: Floats) -> list[float]:
    moves = products.margins(rows.matrix, frame, step)[:, rows.weights > 0]
    return [float((np.abs(moves[0]) if len(moves) == 1 else np.ptp(moves, axis=0)).max(initial=0.0))]
