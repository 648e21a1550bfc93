"""Rows in tiles: 64 of them, a column at a time, so that a kernel works on all 64 at once.

Kernels that take ready tiles see only dense float64, so each is compiled once whatever the input.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dalgo.numerics.arrays import Array, Floats, aligned_zeros, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.simd import load, magnitude, side_by_side, splat, store

TILE = 64  # rows worked on while they are in the first-level cache
HALF = TILE // 2  # running sums for a whole tile would not fit in the registers of AVX2
BAND = 4  # a tile has whole bands of columns; the spare ones are 0
TIE = 1 - 1e-12  # distances this close are equal but for rounding, and the lower label wins

_PIECE_VALUES = 2**16  # they stay in the second-level cache


def whole_tiles(rows: int) -> int:
    """The rows, rounded up."""
    return -(-rows // TILE) * TILE


def padded(values: Array, filler: float = 0.0) -> Floats:
    """A number for each row, and the filler for the spare rows of the last tile."""
    result = np.full(whole_tiles(len(values)), filler)
    result[: len(values)] = values
    return result


def as_tiles(matrix: Matrix, origin: Floats, scale: Floats) -> Floats:
    """`(row - origin) * scale` for every row, as (tiles, columns, TILE)."""
    tiles = _blank(matrix, len(matrix))
    _fill(matrix.values, matrix.codes, 0, read_only(origin), read_only(scale), tiles)
    return tiles


def in_tiles(
    matrix: Matrix, origin: Floats, scale: Floats, beside: int = 0
) -> Iterator[tuple[slice, Floats]]:
    """`as_tiles` a piece at a time, each with its place among `whole_tiles` rows and overwriting the last.

    The caller keeps `beside` more numbers for each row of a piece.
    """
    step = max(whole_tiles(_PIECE_VALUES // (matrix.width + beside)), 4 * TILE)
    space, origin, scale = _blank(matrix, min(step, len(matrix))), read_only(origin), read_only(scale)
    for start in range(0, len(matrix), step):
        rows = min(step, whole_tiles(len(matrix) - start))
        tiles = space[: rows // TILE]
        _fill(matrix.values, matrix.codes, start, origin, scale, tiles)
        yield slice(start, start + rows), tiles


def _blank(matrix: Matrix, rows: int) -> Floats:
    return aligned_zeros((whole_tiles(rows) // TILE, -(-matrix.width // BAND) * BAND, TILE))


@inlined
def gaps_to(tile: Array, point: Array, manhattan: bool) -> Any:
    """From each row of the tile: the Manhattan distance, or the square of the Euclidean."""
    return side_by_side(_half_of_gaps(tile, 0, point, manhattan), _half_of_gaps(tile, HALF, point, manhattan))


@inlined
def _half_of_gaps(tile: Array, first: int, point: Array, manhattan: bool) -> Any:
    sums = splat(0.0, HALF)
    if manhattan:
        for column in range(len(point)):
            sums += magnitude(load(tile, column * TILE + first, HALF) - splat(point[column], HALF))
    else:
        for column in range(len(point)):
            gap = load(tile, column * TILE + first, HALF) - splat(point[column], HALF)
            sums += gap * gap
    return sums


@kernel
def _fill(values: Array, codes: Array, first: int, origin: Array, scale: Array, tiles: Array) -> None:
    """A column at a time, so that memory is read in order."""
    (numeric, rows), stride = values.shape, tiles.shape[1] * TILE
    count = min(len(tiles) * TILE, rows - first)
    for column in range(len(origin)):
        centre, factor = splat(origin[column], TILE), splat(scale[column], TILE)
        for index in range(len(tiles)):
            at = index * stride + column * TILE
            if column < numeric and (index + 1) * TILE <= count:
                store(tiles, at, load(values, column * rows + first + index * TILE, TILE))
            elif column < numeric:
                store(tiles, at, centre)
                for lane in range(count - index * TILE):
                    tiles[index, column, lane] = values[column, first + index * TILE + lane]
            else:
                store(tiles, at, splat(0.0, TILE))
            store(tiles, at, (load(tiles, at, TILE) - centre) * factor)
    for feature in range(len(codes)):
        for row in range(count):
            code = codes[feature, first + row]
            if code >= 0:
                tiles[row // TILE, code, row % TILE] = (1.0 - origin[code]) * scale[code]
