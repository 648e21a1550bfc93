"""Weighted means and standard deviations that merge across blocks, at any shift and in any units."""

from dataclasses import dataclass

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import kernel, summing_kernel


@dataclass(frozen=True)
class Moments:
    """For each column, over the rows where it is not NaN. A constant column has `std` exactly 0."""

    weight: Floats
    mean: Floats
    std: Floats

    @staticmethod
    def of(columns: Floats, weights: Floats) -> Moments:
        out = np.zeros((3, len(columns)))
        _moments(read_only(columns), read_only(weights), out)
        return Moments(*out)

    def __add__(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        divisor = np.where(weight > 0, weight, 1.0)
        mine, theirs = self.weight / divisor, other.weight / divisor
        gap = other.mean - self.mean
        # hypot, because a variance can leave the range of float64 when the deviation does not.
        within = np.hypot(self.std * np.sqrt(mine), other.std * np.sqrt(theirs))
        return Moments(weight, self.mean + gap * theirs, np.hypot(within, gap * np.sqrt(mine * theirs)))


def lines_beyond(columns: Floats, limit: float) -> Integers:
    """Which lines hold NaN, or a value whose magnitude is above the limit."""
    within = np.empty(len(columns), bool)
    _are_within(read_only(columns), limit, within)
    return np.flatnonzero(~within)


def standardised_squares(columns: Floats, means: Floats, scales: Floats) -> Floats:
    """For each line of (means, scales) and each row, the sum of ((value - mean) * scale)^2."""
    out = np.zeros((len(means), columns.shape[1]))
    _standardised_squares(read_only(columns), read_only(means), read_only(scales), out)
    return out


@kernel
def _standardised_squares(columns: Floats, means: Floats, scales: Floats, out: Floats) -> None:
    for start in range(0, out.shape[1], 2048):
        for index in range(len(columns)):
            column = columns[index, start : start + 2048]
            for line in range(len(out)):
                sums, mean, scale = out[line, start : start + 2048], means[line, index], scales[line, index]
                for row in range(len(column)):
                    gap = (column[row] - mean) * scale
                    sums[row] += gap * gap


@kernel
def _are_within(columns: Floats, limit: float, out: Array) -> None:
    # The last line was written last, and so is the likeliest to be in the cache.
    for index in range(len(columns) - 1, -1, -1):
        column, within = columns[index], True
        for row in range(len(column)):
            within &= abs(column[row]) <= limit
        out[index] = within


@summing_kernel
def _moments(columns: Floats, weights: Floats, out: Floats) -> None:
    for index in range(len(columns)):
        column = columns[index]
        pivot = np.nan
        for row in range(len(column)):
            if weights[row] > 0 and column[row] == column[row]:
                pivot = column[row]
                break
        if pivot != pivot:
            continue

        weight = offset = reach = 0.0
        for row in range(len(column)):
            gap = column[row] - pivot
            known = gap == gap
            weight += weights[row] if known else 0.0
            offset += weights[row] * gap if known else 0.0
            reach += weights[row] * abs(gap) if known else 0.0
        mean, unit = pivot + offset / weight, reach / weight
        out[0, index], out[1, index] = weight, mean
        if unit > 1e-300:
            squares, inverse = 0.0, 1 / unit
            for row in range(len(column)):
                gap = (column[row] - mean) * inverse
                squares += weights[row] * gap * gap if gap == gap and weights[row] > 0 else 0.0
            out[2, index] = unit * np.sqrt(squares / weight)
