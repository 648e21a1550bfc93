"""Euclidean distances from the rows of a block to a set of centres.

`assign` finds each row's nearest centre at float32 speed with float64 answers. It scores a tile of
rows against all centres in float32, measured from a point among the centres so that a shift of the
data costs no digits. Where the lead of the best score exceeds the bound on rounding, the winner is
certain; the few other rows are decided in float64. Distances and sums come from float64 differences.

Every distance is taken after multiplying each column by its `scale`.
"""

from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, aligned_zeros, read_only
from dalgo.numerics.compiler import kernel
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.simd import SQUARE, WIDE, load, prefetch, splat, store, total, transpose, where_less

_TILE = 64  # rows worked on while they are in the first-level cache
_GROUP = 4  # centres scored together
_TIE = 1 - 1e-12  # distances this close are equal but for rounding, and the lower label wins


class Assignment(NamedTuple):
    labels: Integers  # (rows,) the nearest centre
    distances: Floats  # (rows,) squared, to that centre
    leads: Floats  # (rows,) how much farther the second nearest is, squared, to float32 accuracy
    weights: Floats  # (centres,) of the rows of each centre
    offsets: Floats  # (centres, width) their weighted sum of (row - centre)
    costs: Floats  # (centres,) their weighted sum of squared distances


def assign(matrix: Matrix, centres: Floats, scale: Floats, weights: Floats | None = None) -> Assignment:
    """Each row's nearest centre, and each centre's sums over its rows."""
    rows, (count, width) = len(matrix), centres.shape
    padded = -(-width // SQUARE) * SQUARE
    groups = -(-count // _GROUP)
    exact = aligned_zeros((count + 1, padded))  # the centres, then the scale
    exact[:count, :width], exact[count, :width] = centres, scale

    origin, slack = np.zeros(width), np.empty(count + 1)
    rough = np.zeros((groups, width + 1, _GROUP), np.float32)
    _roughen(exact, origin, rough, slack)

    labels, distances, leads = np.empty(rows, np.int32), np.empty(rows), np.empty(rows, np.float32)
    offsets, tallies = aligned_zeros((count, padded)), np.zeros((count, 2))
    by_column, by_row = aligned_zeros((2, padded, _TILE))
    _assign(
        matrix.values,
        matrix.codes,
        read_only(np.ones(rows) if weights is None else weights),
        (exact, origin, rough, slack),
        (by_column, by_row.reshape(_TILE, padded), aligned_zeros((width + 3, _TILE), np.float32)),
        (labels, distances, leads, offsets, tallies),
    )
    return Assignment(labels, distances, leads, tallies[:, 0], offsets[:, :width], tallies[:, 1])


def squared_distances(matrix: Matrix, centres: Floats, scale: Floats) -> Floats:
    """All the squared distances, (centres, rows), in float64."""
    rows = len(matrix)
    result = np.empty((len(centres), -(-rows // _TILE) * _TILE))
    tile = aligned_zeros((matrix.width, _TILE))
    _squared_distances(matrix.values, matrix.codes, read_only(centres), read_only(scale), tile, result)
    return result[:, :rows]


@kernel
def _load_tile(values: Array, codes: Array, start: int, size: int, tile: Array) -> None:
    numeric, rows = values.shape
    for column in range(numeric):
        # Too many short runs for the processor to foresee, so ask for the next tile's.
        for ahead in range(_TILE, 2 * _TILE, 8):
            prefetch(values, column * rows + start + ahead)
        if size == _TILE:
            store(tile, column * _TILE, load(values, column * rows + start, _TILE))
        else:
            for row in range(size):
                tile[column, row] = values[column, start + row]
    if len(codes):
        for column in range(numeric, len(tile)):
            store(tile, column * _TILE, splat(0.0, _TILE))
        for feature in range(len(codes)):
            for row in range(size):
                if codes[feature, start + row] >= 0:
                    tile[codes[feature, start + row], row] = 1.0


@kernel
def _squared_distances(
    values: Array, codes: Array, centres: Array, scale: Array, tile: Array, out: Array
) -> None:
    rows = values.shape[1]
    for start in range(0, rows, _TILE):
        _load_tile(values, codes, start, min(_TILE, rows - start), tile)
        for centre in range(len(centres)):
            squares = splat(0.0, _TILE)
            for column in range(len(tile)):
                gap = load(tile, column * _TILE, _TILE) - splat(centres[centre, column], _TILE)
                gap = gap * splat(scale[column], _TILE)
                squares += gap * gap
            store(out, centre * out.shape[1] + start, squares)


@kernel
def _roughen(exact: Array, origin: Array, rough: Array, slack: Array) -> None:
    """Write centre c as the float32 coefficients of its score, |c|^2 - 2 x.c."""
    count, width = len(exact) - 1, len(origin)
    for centre in range(count):
        for column in range(width):
            origin[column] += exact[centre, column] / count
    # Measure from the centre nearest to their mean, which one far outlier cannot drag away.
    middle, least = 0, np.inf
    for centre in range(count):
        norm = 0.0
        for column in range(width):
            gap = (exact[centre, column] - origin[column]) * exact[count, column]
            norm += gap * gap
        if norm < least:
            middle, least = centre, norm
    for column in range(width):
        origin[column] = exact[middle, column]

    # A score is off by at most rounding * (|x|^2 + 2 |c|^2). Lowering each by its centre's share
    # leaves a test that needs only the winner's: lead > 2 rounding (|x|^2 + 2 |winner|^2).
    rounding = (width + 6) * 2.0**-24
    slack[count] = 2 * rounding
    for centre in range(len(rough) * _GROUP):
        group, lane = centre // _GROUP, centre % _GROUP
        rough[group, width, lane] = np.inf
        if centre < count:
            norm = 0.0
            for column in range(width):
                gap = (exact[centre, column] - origin[column]) * exact[count, column]
                rough[group, column, lane] = -2 * gap
                norm += gap * gap
            rough[group, width, lane] = norm * (1 - 2 * rounding)
            slack[centre] = 4 * rounding * norm + 1e-30  # the constant covers underflow


@kernel
def _rank(score: Any, label: int, best: Any, second: Any, labels: Any) -> tuple[Any, Any, Any]:
    loser = where_less(best, score, score, best)
    return (
        where_less(score, best, score, best),
        where_less(loser, second, loser, second),
        where_less(score, best, splat(np.float32(label), WIDE), labels),
    )


@kernel
def _score_tile(tile: Array, rough: Array) -> None:
    """Write under the tile's columns each row's best label, that label's lead, and its own norm."""
    width = rough.shape[1] - 1
    for first in range(0, _TILE, WIDE):
        best = second = splat(np.float32(np.inf), WIDE)
        labels = norms = splat(np.float32(0), WIDE)
        for group in range(len(rough)):
            a, b = splat(rough[group, width, 0], WIDE), splat(rough[group, width, 1], WIDE)
            c, d = splat(rough[group, width, 2], WIDE), splat(rough[group, width, 3], WIDE)
            for column in range(width):
                x = load(tile, column * _TILE + first, WIDE)
                a += x * splat(rough[group, column, 0], WIDE)
                b += x * splat(rough[group, column, 1], WIDE)
                c += x * splat(rough[group, column, 2], WIDE)
                d += x * splat(rough[group, column, 3], WIDE)
            best, second, labels = _rank(a, group * _GROUP, best, second, labels)
            best, second, labels = _rank(b, group * _GROUP + 1, best, second, labels)
            best, second, labels = _rank(c, group * _GROUP + 2, best, second, labels)
            best, second, labels = _rank(d, group * _GROUP + 3, best, second, labels)
        for column in range(width):
            x = load(tile, column * _TILE + first, WIDE)
            norms += x * x
        store(tile, width * _TILE + first, labels)
        store(tile, (width + 1) * _TILE + first, second - best)
        store(tile, (width + 2) * _TILE + first, norms)


@kernel
def _nearest_exactly(by_row: Array, row: int, exact: Array) -> int:
    count, padded = len(exact) - 1, exact.shape[1]
    nearest, least = 0, np.inf
    for centre in range(count):
        squares = splat(0.0, SQUARE)
        for column in range(0, padded, SQUARE):
            gap = load(by_row, row * padded + column, SQUARE) - load(exact, centre * padded + column, SQUARE)
            gap = gap * load(exact, count * padded + column, SQUARE)
            squares += gap * gap
        distance = total(squares)
        if distance < least * _TIE:
            nearest, least = centre, distance
    return nearest


@kernel
def _assign(values: Array, codes: Array, weights: Array, centres: Any, scratch: Any, out: Any) -> None:
    exact, origin, rough, slack = centres
    by_column, by_row, rough_tile = scratch
    labels, distances, leads, offsets, tallies = out
    rows, width, count, padded = len(weights), len(origin), len(exact) - 1, exact.shape[1]

    for start in range(0, rows, _TILE):
        size = min(_TILE, rows - start)
        _load_tile(values, codes, start, size, by_column)
        for column in range(width):
            gaps = load(by_column, column * _TILE, _TILE) - splat(origin[column], _TILE)
            store(rough_tile, column * _TILE, gaps * splat(exact[count, column], _TILE))
        _score_tile(rough_tile, rough)
        for column in range(0, padded, SQUARE):
            for row in range(0, _TILE, SQUARE):
                transpose(by_column, column, row, by_row)

        for row in range(size):
            label, lead = np.uint32(rough_tile[width, row]), rough_tile[width + 1, row]
            # Written so that the NaN of an overflow also fails the test.
            if not lead > slack[label] + slack[count] * rough_tile[width + 2, row]:
                label = np.uint32(_nearest_exactly(by_row, row, exact))
            weight = weights[start + row]
            squares = splat(0.0, SQUARE)
            for column in range(0, padded, SQUARE):
                at = int(label) * padded + column
                gap = load(by_row, row * padded + column, SQUARE) - load(exact, at, SQUARE)
                store(offsets, at, load(offsets, at, SQUARE) + gap * splat(weight, SQUARE))
                gap = gap * load(exact, count * padded + column, SQUARE)
                squares += gap * gap
            distance = total(squares)
            labels[start + row], distances[start + row], leads[start + row] = label, distance, lead
            tallies[label, 0] += weight
            tallies[label, 1] += weight * distance
