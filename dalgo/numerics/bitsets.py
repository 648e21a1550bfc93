"""Sets of rows as bits in 64-bit words, for use inside kernels."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from dalgo.numerics.arrays import Array
from dalgo.numerics.compiler import inlined


def words_for(rows: Any) -> Any:
    return (rows + 63) >> 6


@intrinsic
def _population(_: Any, word: Any) -> Any:
    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), generate


@inlined
def bit_of(row: int) -> np.uint64:
    """The row's bit, in the word `row >> 6`."""
    return np.uint64(1) << np.uint64(row & 63)


@inlined
def count_common(left: Array, right: Array) -> int:
    """The rows in both sets. `right` may be longer."""
    count = 0
    for word in range(len(left)):
        count += _population(left[word] & right[word])
    return count


@inlined
def intersect(left: Array, right: Array, out: Array) -> bool:
    """Fill `out`, and say whether it has any row. The others may be longer."""
    found = np.uint64(0)
    for word in range(len(out)):
        both = left[word] & right[word]
        out[word] = both
        found |= both
    return bool(found != 0)
