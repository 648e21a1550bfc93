"""A hash table that numbers 64-bit integers, built once and then probed by many blocks."""

import numpy as np

from dalgo.numerics.arrays import Array, Integers, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.simd import prefetch

_AHEAD = 16  # keys whose slots are on their way from memory


class IntegerTable:
    def __init__(self, keys: Integers) -> None:
        """The distinct keys are numbered from 0, as they first come."""
        bits = (2 * len(keys)).bit_length()
        self._shift = np.uint64(64 - bits)
        self._slots = np.full((2**bits, 2), -1, np.int64)  # each a key and its number
        self.count = _insert(read_only(keys), self._shift, self._slots)

    def numbers(self, keys: Integers) -> Integers:
        """-1 for a key that is not in the table."""
        numbers = np.empty(len(keys), np.int32)
        _find(read_only(keys), self._shift, read_only(self._slots), numbers)
        return numbers


@inlined
def _home(key: int, shift: np.uint64) -> int:
    bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(((bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> shift))


@inlined
def _slot_of(keys: Array, row: int, shift: np.uint64, slots: Array) -> int:
    """Where the key is, or else where it would go."""
    prefetch(slots, 2 * _home(keys[min(row + _AHEAD, len(keys) - 1)], shift))
    slot = _home(keys[row], shift)
    while slots[slot, 1] >= 0 and slots[slot, 0] != keys[row]:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _insert(keys: Array, shift: np.uint64, slots: Array) -> int:
    count = 0
    for row in range(len(keys)):
        slot = _slot_of(keys, row, shift, slots)
        if slots[slot, 1] < 0:
            slots[slot, 0], slots[slot, 1] = keys[row], count
            count += 1
    return count


@kernel
def _find(keys: Array, shift: np.uint64, slots: Array, numbers: Array) -> None:
    for row in range(len(keys)):
        numbers[row] = slots[_slot_of(keys, row, shift, slots), 1]
