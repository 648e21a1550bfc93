"""Small sweeps over a block's labels and scores, for which NumPy would make several temporary arrays."""

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import kernel


def look_up(table: Integers, codes: Integers, out: Integers) -> Integers:
    """`out[:] = table[codes]`, for unsigned codes."""
    _look_up(read_only(table), read_only(codes), out)
    return out


def find_among(known: Floats, values: Floats, first: int, out: Integers) -> int:
    """Write `first` plus each value's position among the sorted `known`, or -1. Gives how many are -1."""
    return _find_among(read_only(known), read_only(values), first, out)


def squashed_histogram(
    scores: Floats, positive: Array, weights: Floats, centre: float, spread: float, bins: int
) -> Floats:
    """Negative and positive rows' weight in each bin, (2, bins). Half the bins lie within `spread`."""
    out = np.zeros((2, bins))
    _squashed_histogram(read_only(scores), read_only(positive), read_only(weights), centre, spread, out)
    return out


def confusion(actual: Integers, predicted: Integers, weights: Floats, classes: int) -> Floats:
    """(classes + 1, classes) total weights. Rows whose `actual` is below 0 go to the last line."""
    out = np.zeros((classes + 1, classes))
    _confusion(read_only(actual), read_only(predicted.astype(np.int32)), read_only(weights), out)
    return out


@kernel
def _confusion(actual: Array, predicted: Array, weights: Array, out: Array) -> None:
    for row in range(len(actual)):
        out[actual[row] if actual[row] >= 0 else len(out) - 1, predicted[row]] += weights[row]


@kernel
def _look_up(table: Array, codes: Array, out: Array) -> None:
    for row in range(len(codes)):
        out[row] = table[codes[row]]


@kernel
def _find_among(known: Array, values: Array, first: int, out: Array) -> int:
    absent = 0
    for row in range(len(values)):
        low, size = np.uint64(0), np.uint64(len(known))
        while size > 1:  # as many steps for every value, so that no branch is mispredicted
            half = size >> np.uint64(1)
            low += half * np.uint64(known[low + half] <= values[row])
            size -= half
        is_known = size > 0 and known[low] == values[row]
        out[row] = first + np.int64(low) if is_known else -1
        absent += not is_known
    return absent


@kernel
def _squashed_histogram(
    scores: Array, positive: Array, weights: Array, centre: float, spread: float, out: Array
) -> None:
    bins = out.shape[1]
    for row in range(len(scores)):
        gap = scores[row] - centre
        place = (gap / (abs(gap) + spread) + 1) * (bins / 2)
        out[np.uint8(positive[row]), np.uint32(place if place < bins else bins - 1)] += weights[row]
