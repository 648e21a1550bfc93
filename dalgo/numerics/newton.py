"""Minimise a smooth convex function in few evaluations, each of which may be a pass over the data.

The method is L-BFGS started from a Hessian, not from the identity. A Hessian from a sample of the
rows is often enough. The true one is asked for once the gradients spent have cost as much as it
would, and progress is too slow to finish for less. So a cheap Hessian gives Newton's method, and a
dear one is seldom computed.

It stops when the Newton decrement sqrt(g' H^-1 g) is at most `tol` times the root of twice the
value, that is when about tol^2 of the value is left to gain. No change of units alters that test.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas

_MEMORY = 20
_MAX_BACKTRACKS = 30
_ROUNDING = 1e-14


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    curvature: Floats | None  # the Hessian or its diagonal, if it was asked for


#: From a point, and whether curvature is wanted there. Values are not negative.
Objective = Callable[[Floats, bool], Evaluation]


class Minimum(NamedTuple):
    point: Floats
    value: float
    gradient: Floats
    remaining: float  # the estimated share of the value still to gain
    iterations: int
    converged: bool


@single_threaded_blas()
def minimise(
    objective: Objective,
    start: Floats,
    *,
    tol: float,
    max_iter: int,
    curvature_cost: float,
    curvature: Floats | None = None,
) -> Minimum:
    """`curvature_cost` is that of the curvature, in gradients; `curvature` is an estimate at `start`."""
    point, here = start, objective(start, curvature is None)
    inverse = _InverseHessian()
    iterations, age, before = 0, 0, np.inf
    while True:
        fresh = curvature if here.curvature is None else here.curvature
        if fresh is not None:
            inverse.reset(fresh)
            curvature, age = None, 0
        direction = -inverse.apply(here.gradient)
        slope = float(here.gradient @ direction)
        remaining = -slope / (2 * here.value) if here.value > 0 else 0.0
        converged = remaining <= tol**2
        if converged or iterations == max_iter:
            break
        age += 1
        progress, before = np.log(before / remaining), remaining
        is_slow = np.log(remaining / tol**2) > progress * (curvature_cost + 1)
        found = _search(objective, point, here.value, direction, slope, age > curvature_cost and is_slow)
        if found is None:
            break
        inverse.learn(found[0] - point, found[1].gradient - here.gradient)
        point, here = found
        iterations += 1
    return Minimum(point, here.value, here.gradient, remaining, iterations, converged)


def _search(
    objective: Objective, point: Floats, value: float, direction: Floats, slope: float, curvature: bool
) -> tuple[Floats, Evaluation] | None:
    """The first step, from 1 down, that gains a fair part of what the slope promises."""
    step = 1.0
    for _ in range(_MAX_BACKTRACKS):
        trial = point + step * direction
        there = objective(trial, curvature)
        excess = there.value - value - step * slope
        if there.value <= value * (1 + _ROUNDING) + 1e-4 * step * slope:
            return trial, there
        parabola = -slope * step / (2 * excess) if np.isfinite(excess) else 0.0
        step *= min(max(parabola, 0.1), 0.5)
    return None


class _InverseHessian:
    """A factored curvature, corrected by the steps taken since."""

    def __init__(self) -> None:
        self._steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)

    def reset(self, curvature: Floats) -> None:
        diagonal = curvature if curvature.ndim == 1 else curvature.diagonal()
        self._unit = 1 / np.sqrt(np.maximum(diagonal, 1e-30 * diagonal.max() + 1e-300))
        self._factor = None
        if curvature.ndim == 2:
            self._steps.clear()  # a full Hessian supersedes them; a diagonal does not
            self._factor = _cholesky(curvature * self._unit * self._unit[:, None])

    def learn(self, step: Floats, change: Floats) -> None:
        bend = float(step @ change)
        if bend > 0:
            self._steps.append((step, change, bend))

    def apply(self, gradient: Floats) -> Floats:
        vector, shares = gradient.copy(), []
        for step, change, bend in reversed(self._steps):
            shares.append(step @ vector / bend)
            vector -= shares[-1] * change
        vector = self._solve(vector)
        if self._steps:
            _, change, bend = self._steps[-1]
            vector *= bend / (change @ self._solve(change))
        for (step, change, bend), share in zip(self._steps, reversed(shares), strict=True):
            vector += (share - change @ vector / bend) * step
        return vector

    def _solve(self, vector: Floats) -> Floats:
        vector = vector * self._unit
        if self._factor is not None:
            vector = scipy.linalg.cho_solve(self._factor, vector, check_finite=False)
        return vector * self._unit


def _cholesky(hessian: Floats) -> tuple[Floats, bool]:
    """Of a Hessian with a unit diagonal, lifted as little as flat directions need."""
    lift = 1e-13
    while True:
        try:
            return scipy.linalg.cho_factor(hessian + lift * np.eye(len(hessian)))
        except np.linalg.LinAlgError:
            lift *= 100
