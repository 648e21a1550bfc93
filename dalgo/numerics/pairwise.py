"""Searches and sums over all pairs of rows and points, in float64, that never store the pairs."""

from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, aligned_zeros, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.simd import REGISTER, any_less, load, root, splat, store, where_less
from dalgo.numerics.tiles import TIE, TILE, gaps_to, in_tiles, whole_tiles

_PART = 4 * REGISTER  # rows of a tile for which two running sums fill eight registers


class TwoNearest(NamedTuple):
    labels: Integers
    distances: Floats
    second_labels: Integers
    second_distances: Floats


def two_nearest(matrix: Matrix, points: Floats, scale: Floats, manhattan: bool = False) -> TwoNearest:
    """Of equally near points, the first comes first."""
    found = np.empty((4, whole_tiles(len(matrix))))
    moved = read_only((points - points[0]) * scale)
    for part, tiles in in_tiles(matrix, points[0], scale):
        _two_nearest(tiles, moved, manhattan, part.start, found)
    first, distances, second, second_distances = found[:, : len(matrix)]
    return TwoNearest(first.astype(np.int32), distances, second.astype(np.int32), second_distances)


def mean_distances(
    matrix: Matrix, labels: Integers, points: Floats, starts: Integers, weights: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    """Each row's weighted mean distance to its own group of points, and to the nearest other group.

    Group g is `points[starts[g]:starts[g + 1]]`, and is not empty.
    """
    found = np.zeros((3, whole_tiles(len(matrix))))
    found[0, : len(matrix)] = labels
    moved = read_only((points - points[0]) * scale)
    for part, tiles in in_tiles(matrix, points[0], scale):
        _mean_distances(tiles, moved, read_only(starts), read_only(weights), part.start, found)
    return found[1, : len(matrix)], found[2, : len(matrix)]


def nearest_rows(tiles: Floats, rows: int, points: Floats, count: int) -> tuple[Floats, Integers]:
    """For each point, the distances and positions of its `count` nearest rows, the nearest first."""
    squares, positions = np.full((len(points), count), np.inf), np.zeros((len(points), count), np.int64)
    step = max(2**16 // points.shape[1], 1)  # points that stay in cache while the tiles go by
    for start in range(0, len(points), step):
        part = slice(start, start + step)
        scratch = aligned_zeros((TILE,))
        _nearest_rows(
            read_only(tiles), rows, read_only(points[part]), scratch, squares[part], positions[part]
        )
    return np.sqrt(squares), positions


@kernel
def _two_nearest(tiles: Array, points: Array, manhattan: bool, first: int, out: Array) -> None:
    for index in range(len(tiles)):
        best = second = splat(np.inf, TILE)
        labels = second_labels = splat(0.0, TILE)
        for point in range(len(points)):
            gaps, label = gaps_to(tiles[index], points[point], manhattan), splat(np.float64(point), TILE)
            bar = best * splat(TIE, TILE)
            loser, loser_label = where_less(gaps, bar, best, gaps), where_less(gaps, bar, labels, label)
            best, labels = where_less(gaps, bar, gaps, best), where_less(gaps, bar, label, labels)
            bar = second * splat(TIE, TILE)
            second = where_less(loser, bar, loser, second)
            second_labels = where_less(loser, bar, loser_label, second_labels)
        at, line = first + index * TILE, out.shape[1]
        store(out, at, labels)
        store(out, at + line, best if manhattan else root(best))
        store(out, at + 2 * line, second_labels)
        store(out, at + 3 * line, second if manhattan else root(second))


@inlined
def _squares_to_both(tile: Array, lane: int, one: Array, two: Array) -> tuple[Any, Any]:
    """As `gaps_to` for part of a tile, twice. For a wide tile, reading it is most of the cost."""
    first = second = splat(0.0, _PART)
    for column in range(len(one)):
        line = load(tile, column * TILE + lane, _PART)
        gap, other = line - splat(one[column], _PART), line - splat(two[column], _PART)
        first += gap * gap
        second += other * other
    return first, second


@kernel
def _mean_distances(
    tiles: Array, points: Array, starts: Array, weights: Array, first: int, out: Array
) -> None:
    half = splat(0.5, _PART)
    for row in range(0, len(tiles) * TILE, _PART):
        tile, lane = tiles[row // TILE], row % TILE
        at, own, other = first + row, splat(0.0, _PART), splat(np.inf, _PART)
        for group in range(len(starts) - 1):
            sums, weight = splat(0.0, _PART), 0.0
            for point in range(starts[group], starts[group + 1], 2):
                following = min(point + 1, starts[group + 1] - 1)
                one, two = _squares_to_both(tile, lane, points[point], points[following])
                sums += root(one) * splat(weights[point], _PART)
                weight += weights[point]
                if following > point:
                    sums += root(two) * splat(weights[following], _PART)
                    weight += weights[following]
            means = sums * splat(1 / weight, _PART)
            apart = load(out, at, _PART) - splat(np.float64(group), _PART)
            own = where_less(apart * apart, half, means, own)
            other = where_less(apart * apart, half, other, where_less(means, other, means, other))
        store(out, at + out.shape[1], own)
        store(out, at + 2 * out.shape[1], other)


@inlined
def _keep_nearest(gaps: Any, first: int, rows: int, scratch: Array, kept: Array, positions: Array) -> None:
    last = len(kept) - 1
    if any_less(gaps, splat(kept[last], _PART)):
        store(scratch, 0, gaps)
        for row in range(min(_PART, rows - first)):
            if scratch[row] < kept[last]:
                place = last
                while place and kept[place - 1] > scratch[row]:
                    kept[place], positions[place] = kept[place - 1], positions[place - 1]
                    place -= 1
                kept[place], positions[place] = scratch[row], first + row


@kernel
def _nearest_rows(
    tiles: Array, rows: int, points: Array, scratch: Array, squares: Array, positions: Array
) -> None:
    for row in range(0, len(tiles) * TILE, _PART):
        tile, lane = tiles[row // TILE], row % TILE
        for point in range(0, len(points), 2):
            following = min(point + 1, len(points) - 1)
            one, two = _squares_to_both(tile, lane, points[point], points[following])
            _keep_nearest(one, row, rows, scratch, squares[point], positions[point])
            if following > point:
                _keep_nearest(two, row, rows, scratch, squares[following], positions[following])
