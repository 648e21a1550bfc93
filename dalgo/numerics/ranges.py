"""Placing byte strings among sorted ones, for sorting by ranges."""

import numpy as np

from dalgo.numerics.arrays import Array, Integers, read_only
from dalgo.numerics.compiler import inlined, kernel

Strings = tuple[Integers, Array]  # int32 offsets, and the bytes that they point into


def ranks_among(keys: Strings, splitters: Strings) -> Integers:
    """For each key, how many of the splitters are at most it."""
    ranks = np.empty(len(keys[0]) - 1, np.uint16)
    heads = np.empty(len(splitters[0]) - 1, np.uint64)
    offsets, data, their_offsets, their_data = map(read_only, (*keys, *splitters))
    _ranks(offsets, data, their_offsets, their_data, heads, np.empty(512, np.uint64), ranks)
    return ranks


@inlined
def _head(offsets: Array, data: Array, index: int) -> np.uint64:
    """The first eight bytes, as a number that orders as they do."""
    head, start, length = np.uint64(0), np.uint64(offsets[index]), offsets[index + 1] - offsets[index]
    if length >= 8:  # the same as below, but it compiles to one load
        for at in range(8):
            head |= np.uint64(data[start + np.uint64(at)]) << np.uint64(56 - 8 * at)
        return head
    for at in range(length):
        head |= np.uint64(data[start + np.uint64(at)]) << np.uint64(56 - 8 * at)
    return head


@inlined
def _is_at_most(left: Array, right: Array) -> bool:
    for at in range(min(len(left), len(right))):
        if left[at] != right[at]:
            return left[at] < right[at]
    return len(left) <= len(right)


@kernel
def _ranks(
    offsets: Array,
    data: Array,
    their_offsets: Array,
    their_data: Array,
    heads: Array,
    own: Array,
    ranks: Array,
) -> None:
    for index in range(len(heads)):
        heads[index] = _head(their_offsets, their_data, index)
    for start in range(0, len(ranks), len(own)):
        found = ranks[start : start + len(own)]
        for row in range(len(found)):
            own[row], found[row] = _head(offsets, data, start + row), 0
        # By heads alone, and a halving at a time for all these rows, so that none waits for its last.
        size = len(heads) + 1
        while size > 1:
            half = size // 2
            for row in range(len(found)):
                found[row] += half * (heads[np.uint64(found[row] + half - 1)] < own[row])
            size -= half
        for row in range(len(found)):
            low = np.int64(found[row])
            if low < len(heads) and heads[low] == own[row]:
                key, high = data[offsets[start + row] : offsets[start + row + 1]], np.int64(len(heads))
                while low < high:
                    probe = (low + high) // 2
                    if heads[probe] == own[row] and _is_at_most(
                        their_data[their_offsets[probe] : their_offsets[probe + 1]], key
                    ):
                        low = probe + 1
                    else:
                        high = probe
                found[row] = low
