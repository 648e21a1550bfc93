"""Random numbers that follow from a row's position, so that no split into blocks changes them."""

import zlib

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import inlined, kernel

Generator = np.random.Generator


def stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator that is independent of those for other seeds or purposes."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def draw_key(generator: np.random.Generator) -> int:
    """A key for `row_uniforms`."""
    return int(generator.integers(2**63))


def row_uniforms(key: int, first_row: int, rows: int) -> Floats:
    """One number in (0, 1) for each row from `first_row` on."""
    uniforms = np.empty(rows)
    _split_mix(np.uint64(key), first_row, uniforms)
    return uniforms


def deal(strata: Integers, before: Integers, hands: int, key: int) -> Integers:
    """Each row's hand, given how many rows of each stratum came `before`. A stratum of -1 is passed over.

    A stratum's rows go in rounds of one to each hand, each round starting at a random hand.
    """
    dealt = np.zeros(len(strata), np.int32)
    _deal(read_only(strata), before.astype(np.int64), hands, np.uint64(key), dealt)
    return dealt


@inlined
def random_bits(key: np.uint64, position: int) -> np.uint64:
    """SplitMix64, whose n-th output needs none of those before it."""
    bits = key + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def shuffled(key: np.uint64, position: int, count: int) -> int:
    """Where a random permutation of `count` things sends this one, found without listing it."""
    bits = 1
    while 1 << bits < count:
        bits += 1
    mask, half, place = np.uint64((1 << bits) - 1), np.uint64((bits + 1) // 2), np.uint64(position)
    while True:  # each operation is one-to-one on the power of two, so the walk returns to the range
        for turn in range(3):
            place = ((place + (key >> np.uint64(21 * turn))) * np.uint64(0xBF58476D1CE4E5B9)) & mask
            place ^= place >> half
        if place < np.uint64(count):
            return int(np.int64(place))


@kernel
def _split_mix(key: np.uint64, first_row: int, out: Floats) -> None:
    for row in range(len(out)):
        out[row] = (np.float64(random_bits(key, first_row + row) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def _deal(strata: Array, counts: Array, hands: int, key: np.uint64, out: Array) -> None:
    for row in range(len(strata)):
        stratum = strata[row]
        if stratum >= 0:
            turn = counts[stratum]
            counts[stratum] += 1
            start = np.int64(random_bits(key, turn // hands * len(counts) + stratum) >> np.uint64(33))
            out[row] = (start + turn) % hands
