"""Euclidean distances from the rows of a block to a set of centres.

`assign` finds each row's nearest centre at float32 speed with float64 answers. It scores a tile of
rows against all centres in float32, measured from a point among the centres so that a shift of the
data costs no digits. Where the lead of the best score exceeds the bound on rounding, the winner is
certain; the few other rows are decided in float64. Distances and sums come from float64 differences.

Given an `Earlier` assignment, rows that the centres' moves cannot have turned are not scored again
(Hamerly's bounds). That saves time only: labels and sums have the same bits with it as without.

Every distance is taken after multiplying each column by its `scale`.
"""

from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, aligned_zeros, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.simd import (
    SQUARE,
    WIDE,
    load,
    magnitude,
    prefetch,
    splat,
    store,
    total,
    transpose,
    where_less,
)
from dalgo.numerics.tiles import HALF, TIE, TILE

_STRIP_BYTES = 2**18  # of rows that are labelled and then summed while they are in the second-level cache
_GROUP = 4  # centres scored together
_TOUCHING = 1e-100  # a row this near to its centre has no direction from it

#: What `assign` sums: squared distances; distances too; or Weiszfeld's terms, for which each row's
#: offset is divided by its distance.
SQUARES, LENGTHS, PULLS, _NOTHING = range(4)


class Assignment(NamedTuple):
    labels: Integers  # (rows,) the nearest centre
    distances: Floats  # (rows,) squared, to that centre
    seconds: Floats  # (rows,) at most the distance to any other centre, and close to it if newly scored
    weights: Floats  # (centres,) of the rows of each centre
    offsets: Floats  # (centres, width) their weighted sum of (row - centre)
    costs: Floats  # (centres,) their weighted sum of squared distances; 0 with `PULLS`
    lengths: Floats  # (centres,) their weighted sum of distances; 0 with `SQUARES`
    pulls: Floats  # (centres,) with `PULLS`, their sum of weight / distance
    resting: Floats  # (centres,) with `PULLS`, the weight of the rows that lie on the centre


class Earlier(NamedTuple):
    """What an assignment of the same rows, under the same scale, tells the next."""

    centres: Floats
    labels: Integers
    distances: Floats
    seconds: Floats

    @staticmethod
    def of(found: Assignment, centres: Floats) -> Earlier:
        with np.errstate(over="ignore"):
            return Earlier(centres, found.labels, found.distances.astype(np.float32), found.seconds)


def assign(
    matrix: Matrix,
    centres: Floats,
    scale: Floats,
    weights: Floats | None = None,
    earlier: Earlier | None = None,
    summing: int = SQUARES,
) -> Assignment:
    """Each row's nearest centre, and each centre's sums over its rows."""
    rows, (count, width) = len(matrix), centres.shape
    padded = -(-width // SQUARE) * SQUARE
    groups = -(-count // _GROUP)
    exact = aligned_zeros((count + 1, padded))  # the centres, then the scale
    exact[:count, :width], exact[count, :width] = centres, scale

    origin, slack = np.zeros(width), np.empty(count + 1)
    rough = np.zeros((groups, width + 1, _GROUP), np.float32)
    _roughen(exact, origin, rough, slack)

    labels: Integers
    if earlier is None:
        labels, distances, seconds = np.empty(rows, np.int32), np.empty(rows), np.empty(rows, np.float32)
        moves = np.empty(0)
    else:
        labels, distances, seconds = (
            earlier.labels.copy(),
            earlier.distances.astype(float),
            earlier.seconds.copy(),
        )
        moves = np.sqrt(np.square((centres - earlier.centres) * scale).sum(axis=1))
    offsets, tallies = aligned_zeros((count, padded)), np.zeros((count, 5))
    by_column, by_row = aligned_zeros((2, padded, TILE))
    strip = TILE * min(max(_STRIP_BYTES // (8 * padded * TILE), 1), 16)
    rough_tile = aligned_zeros((width + 4, TILE), np.float32)
    _assign(
        (matrix.values, matrix.codes, read_only(np.ones(rows) if weights is None else weights), summing),
        (exact, origin, rough, slack, moves),
        (by_column, by_row.reshape(TILE, padded), rough_tile, np.empty(strip, np.uint32)),
        (labels, distances, seconds, offsets, tallies),
    )
    return Assignment(labels, distances, seconds, tallies[:, 0], offsets[:, :width], *tallies.T[1:])


def nearest(matrix: Matrix, centres: Floats, scale: Floats) -> Integers:
    """Just the labels of `assign`."""
    return assign(matrix, centres, scale, np.empty(0), summing=_NOTHING).labels


def sums_about(
    matrix: Matrix, labels: Integers, centres: Floats, scale: Floats, weights: Floats
) -> Assignment:
    """As `assign` with `LENGTHS`, for rows whose centres are given and need not be their nearest."""
    beyond_doubt = np.full(len(labels), np.inf, np.float32)
    given = Earlier(centres, labels.astype(np.int32, copy=False), np.zeros(len(labels)), beyond_doubt)
    return assign(matrix, centres, scale, weights, given, LENGTHS)


def squared_distances(matrix: Matrix, centres: Floats, scale: Floats) -> Floats:
    """All the squared distances, (centres, rows), in float64."""
    return _to_each(matrix, centres, scale, False)


def all_distances(matrix: Matrix, centres: Floats, scale: Floats, manhattan: bool = False) -> Floats:
    """(centres, rows), in float64."""
    found = _to_each(matrix, centres, scale, manhattan)
    return found if manhattan else np.sqrt(found, out=found)


def _to_each(matrix: Matrix, centres: Floats, scale: Floats, manhattan: bool) -> Floats:
    rows = len(matrix)
    result = np.empty((len(centres), -(-rows // TILE) * TILE))
    tile = aligned_zeros((matrix.width, TILE))
    _sum_gaps(matrix.values, matrix.codes, read_only(centres), read_only(scale), manhattan, tile, result)
    return result[:, :rows]


@kernel
def _load_tile(values: Array, codes: Array, start: int, size: int, tile: Array) -> None:
    numeric, rows = values.shape
    for column in range(numeric):
        if size == TILE:
            store(tile, column * TILE, load(values, column * rows + start, TILE))
        else:
            for row in range(size):
                tile[column, row] = values[column, start + row]
    if len(codes):
        _clear_indicators(numeric, tile)
        for row in range(size):
            _set_indicators(codes, start + row, tile, row)


@kernel
def _gather_tile(values: Array, codes: Array, rows: Array, tile: Array) -> None:
    for column in range(len(values)):
        for row in range(len(rows)):
            tile[column, row] = values[column, rows[row]]
    if len(codes):
        _clear_indicators(len(values), tile)
        for row in range(len(rows)):
            _set_indicators(codes, np.int64(rows[row]), tile, row)


@inlined
def _clear_indicators(numeric: int, tile: Array) -> None:
    for column in range(numeric, len(tile)):
        store(tile, column * TILE, splat(0.0, TILE))


@inlined
def _set_indicators(codes: Array, source: Any, tile: Array, row: int) -> None:
    for feature in range(len(codes)):
        if codes[feature, source] >= 0:
            tile[codes[feature, source], row] = 1.0


@kernel
def _sum_gaps(
    values: Array, codes: Array, centres: Array, scale: Array, manhattan: bool, tile: Array, out: Array
) -> None:
    rows = values.shape[1]
    for start in range(0, rows, TILE):
        _load_tile(values, codes, start, min(TILE, rows - start), tile)
        for centre in range(len(centres)):
            for first in range(0, TILE, HALF):
                sums = splat(0.0, HALF)
                for column in range(len(tile)):
                    gap = load(tile, column * TILE + first, HALF) - splat(centres[centre, column], HALF)
                    gap = gap * splat(scale[column], HALF)
                    sums = sums + magnitude(gap) if manhattan else sums + gap * gap
                store(out, centre * out.shape[1] + start + first, sums)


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
def _score_tile(tile: Array, rough: Array, rounding: float) -> None:
    """Write under the tile's columns each row's best label, its lead, its norm and second distance."""
    width = rough.shape[1] - 1
    for first in range(0, TILE, WIDE):
        best = second = splat(np.float32(np.inf), WIDE)
        labels = norms = splat(np.float32(0), WIDE)
        for group in range(len(rough)):
            a, b = splat(rough[group, width, 0], WIDE), splat(rough[group, width, 1], WIDE)
            c, d = splat(rough[group, width, 2], WIDE), splat(rough[group, width, 3], WIDE)
            for column in range(width):
                x = load(tile, column * TILE + first, WIDE)
                a += x * splat(rough[group, column, 0], WIDE)
                b += x * splat(rough[group, column, 1], WIDE)
                c += x * splat(rough[group, column, 2], WIDE)
                d += x * splat(rough[group, column, 3], WIDE)
            best, second, labels = _rank(a, group * _GROUP, best, second, labels)
            best, second, labels = _rank(b, group * _GROUP + 1, best, second, labels)
            best, second, labels = _rank(c, group * _GROUP + 2, best, second, labels)
            best, second, labels = _rank(d, group * _GROUP + 3, best, second, labels)
        for column in range(width):
            x = load(tile, column * TILE + first, WIDE)
            norms += x * x
        store(tile, width * TILE + first, labels)
        store(tile, (width + 1) * TILE + first, second - best)
        store(tile, (width + 2) * TILE + first, norms)
        store(tile, (width + 3) * TILE + first, second + norms * splat(np.float32(1 - 2 * rounding), WIDE))
    for row in range(TILE):
        # Capped, since a score that overflowed is not infinitely far.
        tile[width + 3, row] = np.sqrt(min(max(tile[width + 3, row], np.float32(0)), np.float32(1e30)))


@inlined
def _squared_distance(by_row: Array, row: int, exact: Array, centre: int) -> float:
    count, padded = len(exact) - 1, exact.shape[1]
    squares = splat(0.0, SQUARE)
    for column in range(0, padded, SQUARE):
        gap = load(by_row, row * padded + column, SQUARE) - load(exact, centre * padded + column, SQUARE)
        gap = gap * load(exact, count * padded + column, SQUARE)
        squares += gap * gap
    return total(squares)


@kernel
def _nearest_exactly(point: Array, exact: Array) -> int:
    nearest, least = 0, np.inf
    for centre in range(len(exact) - 1):
        distance = _squared_distance(point, 0, exact, centre)
        if distance < least * TIE:
            nearest, least = centre, distance
    return nearest


@kernel
def _label_tile(rows: Array, centres: Any, scratch: Any, out: Any) -> None:
    """Label those rows, which are in the tile."""
    exact, origin, rough, slack, _ = centres
    by_column, by_row, rough_tile, _ = scratch
    labels, _, seconds, _, _ = out
    width, count = len(origin), len(exact) - 1
    for column in range(width):
        gaps = load(by_column, column * TILE, TILE) - splat(origin[column], TILE)
        store(rough_tile, column * TILE, gaps * splat(exact[count, column], TILE))
    _score_tile(rough_tile, rough, slack[count])
    for row in range(len(rows)):
        label, second = np.uint32(rough_tile[width, row]), rough_tile[width + 3, row]
        # Written so that the NaN of an overflow also fails the test.
        if not rough_tile[width + 1, row] > slack[label] + slack[count] * rough_tile[width + 2, row]:
            for column in range(width):
                by_row[0, column] = by_column[column, row]
            label, second = np.uint32(_nearest_exactly(by_row, exact)), np.float32(0)
        labels[rows[row]], seconds[rows[row]] = label, second


@kernel
def _sum_tile(
    values: Array, start: int, weights: Array, summing: int, exact: Array, scratch: Any, out: Any
) -> None:
    by_column, by_row, _, doubtful = scratch
    labels, distances, _, offsets, tallies = out
    count, padded = len(exact) - 1, exact.shape[1]
    for column in range(0, padded, SQUARE):
        for row in range(0, TILE, SQUARE):
            transpose(by_column, column, row, by_row)
    labels, distances = labels[start:], distances[start:]
    for row in range(len(weights)):
        # The columns are too many streams for the processor to foresee, so the next strip is asked for.
        for column in range(row >> 3, len(values), 8):
            prefetch(values, column * values.shape[1] + start + len(doubtful) + (row & 7) * 8)
        label, weight, squares = np.uint32(labels[row]), weights[row], splat(0.0, SQUARE)
        if summing == PULLS:
            distances[row] = _squared_distance(by_row, row, exact, int(label))
            continue
        for column in range(0, padded, SQUARE):
            at = int(label) * padded + column
            gap = load(by_row, row * padded + column, SQUARE) - load(exact, at, SQUARE)
            store(offsets, at, load(offsets, at, SQUARE) + gap * splat(weight, SQUARE))
            gap = gap * load(exact, count * padded + column, SQUARE)
            squares += gap * gap
        distances[row] = distance = total(squares)
        tallies[label, 0] += weight
        tallies[label, 1] += weight * distance
        if summing == LENGTHS:
            tallies[label, 2] += weight * np.sqrt(distance)
    if summing == PULLS:
        _sum_pulls(by_row, weights, labels, distances, exact, offsets, tallies)


@kernel
def _sum_pulls(
    by_row: Array,
    weights: Array,
    labels: Array,
    distances: Array,
    exact: Array,
    offsets: Array,
    tallies: Array,
) -> None:
    """Apart from the distances, so that no row waits for its own."""
    padded = exact.shape[1]
    for row in range(len(weights)):
        label, weight, length = np.uint32(labels[row]), weights[row], np.sqrt(distances[row])
        pull = weight / length if length > _TOUCHING else 0.0
        for column in range(0, padded, SQUARE):
            at = int(label) * padded + column
            gap = load(by_row, row * padded + column, SQUARE) - load(exact, at, SQUARE)
            store(offsets, at, load(offsets, at, SQUARE) + gap * splat(pull, SQUARE))
        tallies[label, 0] += weight
        tallies[label, 2] += weight * length
        tallies[label, 3] += pull
        tallies[label, 4] += 0.0 if length > _TOUCHING else weight


@kernel
def _find_doubtful(start: int, stop: int, moves: Array, farthest: float, out: Any, doubtful: Array) -> int:
    """List the rows whose own centre may have moved past the nearest that another can now be."""
    labels, distances, seconds = out[0][start:stop], out[1][start:stop], out[2][start:stop]
    found = 0
    for row in range(len(labels)):
        seconds[row] = second = (seconds[row] - farthest) * (1 - 1e-6)
        room = second - moves[np.uint32(labels[row])]
        doubtful[found] = start + row
        found += not ((room > 1e-15) & (distances[row] * (1 + 1e-6) < room * room))
    return found


@kernel
def _assign(data: Any, centres: Any, scratch: Any, out: Any) -> None:
    values, codes, weights, summing = data
    exact, moves, tile, doubtful = centres[0], centres[4], scratch[0], scratch[3]
    farthest = 0.0
    for move in moves:
        farthest = max(farthest, move)
    for first in range(0, values.shape[1], len(doubtful)):
        stop = min(first + len(doubtful), values.shape[1])
        found = _find_doubtful(first, stop, moves, farthest, out, doubtful) if len(moves) else stop - first
        gathers = 3 * found < 2 * (stop - first)  # with more, it is quicker to score them all
        for start in range(0, found if gathers else 0, TILE):
            rows = doubtful[start : min(start + TILE, found)]
            _gather_tile(values, codes, rows, tile)
            _label_tile(rows, centres, scratch, out)
        for start in range(first, stop, TILE):
            size = min(TILE, stop - start)
            _load_tile(values, codes, start, size, tile)
            if not gathers:
                for row in range(size):
                    doubtful[row] = start + row
                _label_tile(doubtful[:size], centres, scratch, out)
            if summing != _NOTHING:
                _sum_tile(values, start, weights[start : start + size], summing, exact, scratch, out)
