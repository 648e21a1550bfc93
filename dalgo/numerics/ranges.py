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
    _ranks(offsets, data, their_offsets, their_data, heads, ranks)
    return ranks


@inlined
def _head(offsets: Array, data: Array, index: int) -> np.uint64:
    """The first eight bytes, as a number that orders as they do."""
    head, start = np.uint64(0), offsets[index]
    for at in range(8):
        head = (head << np.uint64(8)) | np.uint64(data[start + at] if start + at < offsets[index + 1] else 0)
    return head


@inlined
def _is_at_most(left: Array, right: Array) -> bool:
    for at in range(min(len(left), len(right))):
        if left[at] != right[at]:
            return left[at] < right[at]
    return len(left) <= len(right)


@kernel
def _ranks(
    offsets: Array, data: Array, their_offsets: Array, their_data: Array, heads: Array, ranks: Array
) -> None:
    for index in range(len(heads)):
        heads[index] = _head(their_offsets, their_data, index)
    for row in range(len(ranks)):
        head, low, size = _head(offsets, data, row), 0, len(heads) + 1
        while size > 1:
            half = size // 2
            probe = low + half - 1
            passes = heads[probe] < head
            if heads[probe] == head:
                splitter = their_data[their_offsets[probe] : their_offsets[probe + 1]]
                passes = _is_at_most(splitter, data[offsets[row] : offsets[row + 1]])
            low += half * passes
            size -= half
        ranks[row] = low
