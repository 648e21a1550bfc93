"""Random numbers that follow from a row's position, so that no split into blocks changes them."""

import zlib

import numpy as np

from dalgo.numerics.arrays import Floats
from dalgo.numerics.compiler import kernel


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


@kernel
def _split_mix(key: np.uint64, first_row: int, out: Floats) -> None:
    """SplitMix64, whose n-th output needs none of those before it."""
    for row in range(len(out)):
        bits = key + np.uint64(first_row + row + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits = bits ^ (bits >> np.uint64(31))
        out[row] = (np.float64(bits >> np.uint64(12)) + 0.5) * 2.0**-52
