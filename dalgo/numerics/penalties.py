"""The elastic-net penalty, of which ridge and lasso are the two ends."""

from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Floats
from dalgo.numerics.compiler import inlined


class Penalty(NamedTuple):
    """The sum of l1 |w| + l2 w^2 / 2, with a pair of strengths for each coefficient."""

    l1: Floats
    l2: Floats

    def value(self, point: Floats) -> float:
        return float(np.sum((self.l1 + self.l2 * np.abs(point) / 2) * np.abs(point)))

    def times(self, factor: float) -> Penalty:
        return Penalty(self.l1 * factor, self.l2 * factor)

    def conjugate(self, slopes: Floats) -> float:
        """The most that `slopes @ w - value(w)` can be."""
        excess = np.maximum(np.abs(slopes) - self.l1, 0.0)
        over = excess > 0
        return float(np.sum(excess[over] ** 2 / (2 * self.l2[over]))) if self.l2[over].all() else np.inf


def shrunk(point: Floats, amounts: Floats) -> Floats:
    """Each entry moved that far towards 0, and no further."""
    return point - np.clip(point, -amounts, amounts)


@inlined
def shrunk_value(value: float, amount: float) -> float:
    """`shrunk`, for a kernel."""
    return value - min(max(value, -amount), amount)


def least_slope(point: Floats, gradient: Floats, l1: Floats) -> Floats:
    """The smallest subgradient once the L1 term is added. It vanishes only at a minimum."""
    return np.where(point == 0, shrunk(gradient, l1), gradient + l1 * np.sign(point))
