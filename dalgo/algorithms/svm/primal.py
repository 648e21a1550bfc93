"""One class against the rest by a linear SVM, solved in the primal, with a certificate from the dual.

Newton's method needs curvature, so the hinge is rounded off over a width that shrinks. Each row's
slope of the rounded loss is a feasible dual variable, which gives a bound below the true optimum.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dalgo.algorithms.linear.objective import LinearObjective, Response
from dalgo.learning.dataset import Rows
from dalgo.numerics import products
from dalgo.numerics.arrays import Floats
from dalgo.numerics.losses import hinge
from dalgo.numerics.newton import minimise
from dalgo.numerics.products import Frame

_FIRST_SMOOTHING = 1.0
_LEAST_SMOOTHING = 1e-12
_LEAST_TOL = 1e-15


class Solution(NamedTuple):
    coefficients: Floats  # (1, width + 1)
    #: How far the objective can be above its least, as a share of itself.
    gap: float
    iterations: int
    #: Where the dual variables come from: the rounded problem, and its solution.
    objective: LinearObjective
    point: Floats
    support: int


class _Dual(NamedTuple):
    """Sums over the rows, for each of the two sides where an array has two."""

    loss: float  # the true one
    alphas: Floats
    squares: Floats
    pulls: Floats  # (2, width + 1)
    support: int
    worst: list[float]  # shortfalls


def solve(objective: LinearObjective, sampled: LinearObjective | None, tol: float, max_iter: int) -> Solution:
    """`objective` has the true loss. `sampled` is the same over a sample."""
    is_hinge = objective.response.loss.cap == 1.0
    point: Floats = np.zeros(len(objective.l1))
    curvature, smoothing = None, _FIRST_SMOOTHING
    if sampled is not None:
        # The bound's slack is about a tenth of the width squared, where rows lie thick near the margin.
        widths = [_FIRST_SMOOTHING, 0.25, max(3 * np.sqrt(tol), 0.03)] if is_hinge else [smoothing]
        for smoothing in widths:
            point, curvature = _rounded(sampled, smoothing).warm_start(point)
    wider: tuple[float, Floats] | None = None
    inner_tol, iterations, best = np.sqrt(tol) / 100, 0, None
    while True:
        rounded = _rounded(objective, smoothing)
        # Without a sample to go by, the curvature changes too abruptly to be guessed.
        cost = rounded.curvature_cost if sampled is not None or rounded.is_wide else 0.0
        found = minimise(
            rounded,
            point,
            tol=inner_tol,
            max_iter=max_iter - iterations,
            curvature_cost=cost,
            curvature=curvature,
        )
        point, curvature, iterations = found.point, None, iterations + max(found.iterations, 1)
        solution, unsettled = _certified(rounded, point, found.value)
        best = solution if best is None or solution.gap < best.gap else best
        if best.gap <= tol or iterations >= max_iter:
            break
        if unsettled > solution.gap / 2 and inner_tol > _LEAST_TOL:
            inner_tol = max(inner_tol * min(np.sqrt(tol / unsettled) / 10, 0.1), _LEAST_TOL)
        elif is_hinge and smoothing > _LEAST_SMOOTHING:
            narrower = smoothing * min(max(np.sqrt(tol / solution.gap) * 0.7, 0.2), 0.5)
            # The solution is piecewise linear in the width, so the last two foretell the next.
            ahead = (
                0.0 if wider is None else (point - wider[1]) * (narrower - smoothing) / (smoothing - wider[0])
            )
            wider, smoothing, point = (smoothing, point), narrower, point + ahead
        else:
            break
    return best._replace(iterations=iterations)


def dual_variables(
    rows: Rows, frame: Frame, coefficients: Floats, response: Response
) -> tuple[Floats, Floats, Floats]:
    """Each row's variable, with the sign of its side; its shortfall; and its weight."""
    margins = products.margins(rows.matrix, frame, coefficients)
    sides, weights = response.of(rows)
    return (
        -response.loss.evaluate(margins, sides, weights)[1][0],
        np.maximum(response.loss.excess(margins[0], sides), 0),
        weights,
    )


def _rounded(objective: LinearObjective, smoothing: float) -> LinearObjective:
    if objective.response.loss.cap != 1.0:
        return objective
    return replace(objective, response=objective.response._replace(loss=hinge(smoothing)))


def _certified(objective: LinearObjective, point: Floats, value: float) -> tuple[Solution, float]:
    """Also the part of the gap that is due to the rounded problem's not being solved."""
    coefficients, loss = objective.coefficients(point), objective.response.loss
    sums = objective.data.reduce(_dual_sums, objective.frame, coefficients, objective.response)
    l2, slopes = objective.penalty.l2[0], objective.free[0] & (objective.penalty.l2[0] > 0)
    penalty = float(l2 @ coefficients[0] ** 2) / 2
    # A free intercept asks that the sides' variables balance, so the heavier side's are scaled down.
    shares = sums.alphas.min() / np.maximum(sums.alphas, 1e-300) if objective.free[0, -1] else np.ones(2)
    with np.errstate(over="ignore"):
        linear = float(shares @ sums.alphas - np.sum((shares @ sums.pulls)[slopes] ** 2 / l2[slopes]) / 2)
    rounded_bound = linear - float(shares**2 @ sums.squares) / (2 * loss.bend)
    primal, bound = sums.loss + penalty, linear if loss.cap == 1.0 else rounded_bound
    # Where every row is all but clear of the margin, stretching the solution clears them for less.
    worst = max(sums.worst) + 1e-15
    if worst < 1 and penalty / (1 - worst) ** 2 < primal:
        coefficients, primal = coefficients / (1 - worst), penalty / (1 - worst) ** 2
    primal = max(primal, 1e-300)
    solution = Solution(
        coefficients, max(1 - max(bound, 0.0) / primal, 0.0), 0, objective, point, sums.support
    )
    return solution, (value - max(rounded_bound, 0.0)) / primal


def _dual_sums(rows: Rows, frame: Frame, coefficients: Floats, response: Response) -> _Dual:
    signed, shortfalls, weights = dual_variables(rows, frame, coefficients, response)
    by_side = np.stack([np.minimum(signed, 0), np.maximum(signed, 0)])
    return _Dual(
        float(np.einsum("i,i", weights, shortfalls if response.loss.cap == 1.0 else shortfalls**2)),
        np.abs(by_side.sum(axis=1)),
        np.einsum("ij,ij->i", by_side, by_side / np.maximum(weights, 1e-300)),
        products.pull_back(rows.matrix, frame, by_side),
        int(np.count_nonzero(signed)),
        [float((shortfalls * (weights > 0)).max(initial=0.0))],
    )
