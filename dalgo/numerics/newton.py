"""Minimise a convex function in few evaluations, each of which may be a pass over the data.

The method is L-BFGS started from a Hessian, not from the identity. A Hessian from a sample of the
rows is often enough. The true one is asked for once the gradients spent have cost as much as it
would, and progress is too slow to finish for less. So a cheap Hessian gives Newton's method, and a
dear one is seldom computed.

With an L1 term, each step minimises the quadratic model plus that term (proximal Newton). Where only
the Hessian's diagonal is known, a step instead keeps to one orthant (Andrew and Gao's OWL-QN).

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
from dalgo.numerics.penalties import least_slope
from dalgo.numerics.quadratic import lifted_cholesky, minimise_quadratic

_MEMORY = 20
_MAX_TRIALS = 40
_ROUNDING = 1e-14


class Evaluation(NamedTuple):
    """Of the smooth part."""

    value: float
    gradient: Floats
    curvature: Floats | None  # the Hessian or its diagonal, if it was asked for


#: From a point, and whether curvature is wanted there.
Objective = Callable[[Floats, bool], Evaluation]


class Minimum(NamedTuple):
    point: Floats
    value: float
    gradient: Floats  # with an L1 term, the smallest subgradient
    converged: bool
    #: From the start on: the value, the length of the step that reached it, and the gradient's largest entry.
    history: list[tuple[float, float, float]]

    @property
    def iterations(self) -> int:
        return len(self.history) - 1


@single_threaded_blas()
def minimise(
    objective: Objective,
    start: Floats,
    *,
    tol: float,
    max_iter: int,
    curvature_cost: float,
    curvature: Floats | None = None,
    l1: Floats | None = None,
    floor: float = 0.0,
) -> Minimum:
    """`curvature_cost` is that of the curvature, in gradients; `curvature` is an estimate at `start`.

    Values are not negative. Where the least may be 0, `floor` is added to them in the test for stopping.
    """
    l1 = np.zeros(len(start)) if l1 is None else l1
    point, here = start, objective(start, curvature is None)
    model, history = QuadraticModel(), []
    age, before, length = 0, np.inf, np.nan
    while True:
        fresh = curvature if here.curvature is None else here.curvature
        if fresh is not None:
            model.reset(fresh, bool(l1.any()))
            curvature, age = None, 0
        value, gradient = here.value + float(l1 @ np.abs(point)), least_slope(point, here.gradient, l1)
        history.append((value, length, float(np.abs(gradient).max(initial=0.0))))
        move = model.move(point, here.gradient, l1)
        remaining = -move.slope / (2 * (value + floor)) if value + floor > 0 else 0.0
        converged = remaining <= tol**2
        if converged or len(history) > max_iter:
            break
        age += 1
        progress, before = np.log(before / remaining), remaining
        is_slow = np.log(remaining / tol**2) > progress * (curvature_cost + 1)
        found = _search(objective, point, value, move, l1, age > curvature_cost and is_slow)
        if found is None:
            break
        model.learn(found[0] - point, found[1].gradient - here.gradient)
        point, here, length = found
    return Minimum(point, value, gradient, converged, history)


class Move(NamedTuple):
    direction: Floats
    slope: float
    #: If given, a coefficient that leaves these signs stops at 0.
    orthant: Floats | None = None


def _search(
    objective: Objective, point: Floats, value: float, move: Move, l1: Floats, curvature: bool
) -> tuple[Floats, Evaluation, float] | None:
    """A step of at most 1 that gains a fair part of what the slope promises.

    If 1 is too long, it closes in on where the slope turns, which a loss with corners needs.
    """
    step, short, long, found = 1.0, _Probe(0.0, value, move.slope), None, None
    for _ in range(_MAX_TRIALS):
        trial = point + step * move.direction
        if move.orthant is not None:
            trial[trial * move.orthant < 0] = 0.0
        there = objective(trial, curvature and step == 1)
        slopes = (there.gradient + l1 * np.sign(trial)) * ((trial != 0) | (l1 == 0))
        probe = _Probe(step, there.value + float(l1 @ np.abs(trial)), float(slopes @ move.direction))
        gains = probe.value <= value * (1 + _ROUNDING) + 1e-4 * step * move.slope
        found = (trial, there, step) if gains else found
        if gains and (long is None or probe.slope > 0.7 * move.slope or long.step < 1.001 * step):
            break
        short, long = (probe, long) if gains else (short, probe)
        assert long is not None
        step = short.step + _turning_share(short, long) * (long.step - short.step)
    if found is not None and curvature and found[2] != 1:
        return found[0], objective(found[0], True), found[2]
    return found


class _Probe(NamedTuple):
    step: float
    value: float
    slope: float


def _turning_share(short: _Probe, long: _Probe) -> float:
    """Where between them their tangents meet, or the secant of the slope is 0 if that is nearer."""
    span, turn = long.step - short.step, long.slope - short.slope
    if not (np.isfinite(long.value) and np.isfinite(turn) and long.slope > 0):
        return 0.1
    meeting = (long.slope - (long.value - short.value) / span) / turn
    return (
        min(max(min(meeting, -short.slope / turn) if meeting > 0 else -short.slope / turn, 1e-3), 0.9)
        if short.step == 0
        else min(max(meeting, 0.1), 0.9)
    )


class QuadraticModel:
    """A curvature, corrected by the steps taken since."""

    def __init__(self) -> None:
        self._steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)

    def reset(self, curvature: Floats, has_l1: bool = False) -> None:
        diagonal = curvature if curvature.ndim == 1 else curvature.diagonal()
        least = 1e-30 * diagonal.max(initial=0.0) + 1e-300
        self._unit = 1 / np.sqrt(np.maximum(diagonal, least))
        self._factor = self._hessian = None
        if curvature.ndim == 2:
            self._steps.clear()  # a full Hessian supersedes them; a diagonal does not
            if has_l1:
                self._hessian = curvature + np.diag(1e-13 * diagonal + least)
            else:
                self._factor = lifted_cholesky(curvature * self._unit * self._unit[:, None])

    def learn(self, step: Floats, change: Floats) -> None:
        bend = float(step @ change)
        if bend > 0 and self._hessian is not None:
            expected = self._hessian @ step
            self._hessian += np.outer(change, change / bend) - np.outer(
                expected, expected / (step @ expected)
            )
        elif bend > 0:
            self._steps.append((step, change, bend))

    def move(self, point: Floats, gradient: Floats, l1: Floats) -> Move:
        """To the least of the model, or as near as is cheap."""
        if self._hessian is not None:
            target, _ = minimise_quadratic(self._hessian, gradient, point, l1, 30)
            return Move(
                target - point, float(gradient @ (target - point) + l1 @ (np.abs(target) - np.abs(point)))
            )
        if not l1.any():
            direction = -self._inverse_times(gradient, list(self._steps))
            return Move(direction, float(gradient @ direction))
        steepest = least_slope(point, gradient, l1)
        free = (point != 0) | (steepest != 0)
        within = [(step * free, change * free) for step, change, _ in self._steps]
        steps = [(step, change, bend) for step, change in within if (bend := float(step @ change)) > 0]
        direction = -self._inverse_times(steepest, steps)
        direction[(point == 0) & (l1 > 0) & (direction * steepest >= 0)] = 0.0
        orthant = np.where(point == 0, -steepest, point) * (l1 > 0)
        return Move(direction, float(steepest @ direction), np.sign(orthant))

    def _inverse_times(self, gradient: Floats, steps: list[tuple[Floats, Floats, float]]) -> Floats:
        vector, shares = gradient.copy(), []
        for step, change, bend in reversed(steps):
            shares.append(step @ vector / bend)
            vector -= shares[-1] * change
        vector = self._solve(vector)
        if steps:
            _, change, bend = steps[-1]
            vector *= bend / (change @ self._solve(change))
        for (step, change, bend), share in zip(steps, reversed(shares), strict=True):
            vector += (share - change @ vector / bend) * step
        return vector

    def _solve(self, vector: Floats) -> Floats:
        vector = vector * self._unit
        if self._factor is not None:
            vector = scipy.linalg.cho_solve(self._factor, vector, check_finite=False)
        return vector * self._unit
