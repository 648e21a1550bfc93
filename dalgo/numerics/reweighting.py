"""The weights that an ensemble gives its rows anew for each member."""

import numpy as np

from dalgo.numerics.arrays import Array, Floats, read_only
from dalgo.numerics.compiler import kernel
from dalgo.numerics.randomness import random_bits

#: A Poisson count with a mean of 1 passes this once in 16 billion draws.
MOST_DRAWS = 12


def resampled(weights: Floats, key: int, first_row: int, rate: float, replace: bool) -> Floats:
    """Each weight times its row's number of draws, whose mean is `rate` <= 1: Poisson, or else 0 or 1."""
    at_most = np.ones(MOST_DRAWS)
    if replace:
        at_most = np.exp(-rate) * np.cumsum(np.cumprod([1, *(rate / np.arange(1, MOST_DRAWS))]))
    else:
        at_most[0] = 1 - rate
    out = np.empty(len(weights))
    _resampled(read_only(weights), np.uint64(key), first_row, at_most, out)
    return out


def curvatures(gradients: Floats, weights: Floats, out: Floats) -> Floats:
    """w p (1 - p), from the log loss's gradients w (p - y). It is above 0 wherever the weight is."""
    _curvatures(read_only(gradients), read_only(weights), out)
    return out


@kernel
def _resampled(weights: Array, key: np.uint64, first_row: int, at_most: Array, out: Array) -> None:
    for row in range(len(weights)):
        uniform = np.float64(random_bits(key, first_row + row) >> np.uint64(11)) * 2.0**-53
        draws = 0.0
        for count in range(MOST_DRAWS):
            draws += 1.0 if uniform >= at_most[count] else 0.0
        out[row] = weights[row] * draws


@kernel
def _curvatures(gradients: Array, weights: Array, out: Array) -> None:
    for output in range(len(gradients)):
        for row in range(len(weights)):
            miss = abs(gradients[output, row]) / weights[row] if weights[row] > 0 else 0.0
            out[output, row] = weights[row] * max(miss * (1.0 - miss), 1e-16)
