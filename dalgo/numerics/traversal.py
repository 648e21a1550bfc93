"""Steps of a farthest-point traversal over tiles of rows.

A gap is a Manhattan distance, or the square of a Euclidean one. A row's gap to a point has the same
bits in any tile, so a guess that was made on a few rows can be checked exactly against them all.
"""

from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import kernel
from dalgo.numerics.simd import any_less, load, splat, store, where_less
from dalgo.numerics.tiles import TILE, gaps_to


class Challenge(NamedTuple):
    """For each guessed step, the greatest gap so far that is at least the guess's, and its first row."""

    gaps: Floats
    rows: Integers  # -1 for none

    @staticmethod
    def to(gaps: Floats) -> Challenge:
        return Challenge(np.nextafter(gaps, 0), np.full(len(gaps), -1))


def approach(tiles: Floats, points: Floats, manhattan: bool, nearest: Floats) -> None:
    """Lower each row's `nearest` to its gap to the nearest of the points."""
    _approach(tiles, read_only(points), manhattan, nearest)


def contest(
    tiles: Floats,
    first: int,
    guesses: Floats,
    gaps: Floats,
    manhattan: bool,
    nearest: Floats,
    best: Challenge,
) -> Floats:
    """Walk through the guessed picks, whose gaps are given, noting in `best` the rows that match or beat one.

    Gives each row's threat: its greatest gap as a share of the guess's at the same step.
    """
    threats, inverses = np.empty(len(nearest)), 1 / np.maximum(gaps, 1e-200)
    _contest(tiles, first, read_only(guesses), inverses, manhattan, nearest, threats, best.gaps, best.rows)
    return threats


@kernel
def _approach(tiles: Array, points: Array, manhattan: bool, nearest: Array) -> None:
    for index in range(len(tiles)):
        near = load(nearest, index * TILE, TILE)
        for point in range(len(points)):
            gaps = gaps_to(tiles[index], points[point], manhattan)
            near = where_less(gaps, near, gaps, near)
        store(nearest, index * TILE, near)


@kernel
def _contest(
    tiles: Array,
    first: int,
    guesses: Array,
    inverses: Array,
    manhattan: bool,
    nearest: Array,
    threats: Array,
    best_gaps: Array,
    best_rows: Array,
) -> None:
    for index in range(len(tiles)):
        at = index * TILE
        near, threat = load(nearest, at, TILE), splat(0.0, TILE)
        for step in range(len(guesses)):
            share = near * splat(inverses[step], TILE)
            threat = where_less(threat, share, share, threat)
            if any_less(splat(best_gaps[step], TILE), near):
                store(threats, at, near)  # free until the tile ends
                for row in range(at, at + TILE):
                    if threats[row] > best_gaps[step]:
                        best_gaps[step], best_rows[step] = threats[row], first + row
            gaps = gaps_to(tiles[index], guesses[step], manhattan)
            near = where_less(gaps, near, gaps, near)
        store(threats, at, threat)
