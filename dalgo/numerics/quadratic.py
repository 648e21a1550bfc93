"""Minimise a convex quadratic plus an L1 term, on the driver.

Coordinate descent finds which coefficients are 0 and the others' signs. Between sweeps a linear solve
goes as far as those signs hold, which correlated columns would otherwise make slow.
"""

import numpy as np
import scipy.linalg

from dalgo.numerics.arrays import Array, Floats, read_only
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.compiler import kernel
from dalgo.numerics.penalties import least_slope, shrunk_value

_SWEEPS = 10
_SOLVING_EFFORT = 2e9


@single_threaded_blas()
def minimise_quadratic(
    hessian: Floats, gradient: Floats, start: Floats, l1: Floats, max_iter: int = 200
) -> tuple[Floats, int]:
    """The minimum, to rounding, of the quadratic with this gradient at `start`; and the rounds taken."""
    point, slopes, hessian = start.copy(), gradient.copy(), read_only(hessian)
    unit = np.sqrt(np.maximum(hessian.diagonal(), 1e-300))
    for rounds in range(1, max_iter + 1):
        _sweep(hessian, read_only(l1), _SWEEPS, point, slopes)
        # Each solve may end at a coefficient's reaching 0. They are dear where the coefficients are many.
        for _ in range(1 + int(_SOLVING_EFFORT / (1 + np.count_nonzero(point)) ** 3)):
            before, point = np.count_nonzero(point), _along_the_face(hessian, slopes, point, l1, unit)
            slopes = gradient + hessian @ (point - start)
            if np.count_nonzero(point) >= before:
                break
        noise = np.abs(gradient) + np.abs(hessian) @ (np.abs(point) + np.abs(start))
        if (np.abs(least_slope(point, slopes, l1)) <= 1e-13 * (noise + unit * (noise / unit).max())).all():
            return point, rounds
    return point, max_iter


def _along_the_face(hessian: Floats, slopes: Floats, point: Floats, l1: Floats, unit: Floats) -> Floats:
    free = np.flatnonzero((point != 0) | ((l1 == 0) & (hessian.diagonal() > 0)))
    if not len(free):
        return point
    scaled = hessian[np.ix_(free, free)] / unit[free] / unit[free, None]
    # The lift makes a flat direction a long step, which ends where a coefficient reaches 0.
    factor = lifted_cholesky(scaled)
    step = -scipy.linalg.cho_solve(factor, (slopes + l1 * np.sign(point))[free] / unit[free]) / unit[free]
    closing = (step * point[free] < 0) & (l1[free] > 0)
    reach = np.where(closing, -point[free] / np.where(closing, step, 1.0), np.inf)
    length, moved = min(1.0, reach.min()), point.copy()
    moved[free] = np.where(reach <= length, 0.0, point[free] + length * step)
    return moved


def lifted_cholesky(hessian: Floats) -> tuple[Floats, bool]:
    """Of a Hessian with a unit diagonal, lifted as little as flat directions need."""
    lift = 1e-13
    while True:
        try:
            return scipy.linalg.cho_factor(hessian + lift * np.eye(len(hessian)))
        except np.linalg.LinAlgError:
            lift *= 100


@kernel
def _sweep(hessian: Array, l1: Array, sweeps: int, point: Array, slopes: Array) -> None:
    for _ in range(sweeps):
        for index in range(len(point)):
            bend = hessian[index, index]
            if bend > 0:
                moved = shrunk_value(point[index] - slopes[index] / bend, l1[index] / bend)
                step, point[index] = moved - point[index], moved
                if step != 0:
                    for other in range(len(point)):
                        slopes[other] += step * hessian[index, other]
