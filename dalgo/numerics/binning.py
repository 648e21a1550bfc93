"""Numbers as bytes: each value's place among at most 254 edges."""

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import inlined, kernel

#: A byte's values. Bin 0 is for nulls.
BINS = 256

_CELLS = 2048
_STRIP = 1024  # rows


def bin_columns(values: Floats, edges: Floats, columns: Integers, out: Array) -> None:
    """`out[c] = 1 + (how many of edges[c] are below values[c])`, or 0 for NaN, for each c in `columns`.

    `edges` is (columns, `BINS`), ascending, and filled up with infinity.
    """
    cells, places = np.empty(_CELLS + 1, np.uint32), np.empty(_STRIP, np.uint32)
    _bin_columns(read_only(values), read_only(edges), read_only(columns.astype(np.int64)), cells, places, out)


@inlined
def _cell(value: float, low: float, stretch: float) -> np.uint32:
    place = (value - low) * stretch
    place = place if place > 0 else 0.0
    return np.uint32(np.int32(place if place < _CELLS - 1 else _CELLS - 1))


@kernel
def _bin_columns(
    values: Array, edges: Array, columns: Array, cells: Array, places: Array, out: Array
) -> None:
    """An even grid over the edges leaves a binary search only the few that share a cell."""
    for column in columns:
        own, count = edges[column], 0
        while own[count] < np.inf:
            count += 1
        low = own[0]
        stretch = (_CELLS - 1) / (own[count - 1] - low) if count > 1 else 0.0
        cells[:] = 0
        for index in range(count):
            cells[_cell(own[index], low, stretch) + 1] += 1
        widest = 0
        for cell in range(_CELLS):
            while widest * 2 <= cells[cell + 1] > 0:
                widest = max(1, widest * 2)
            cells[cell + 1] += cells[cell]
        for start in range(0, values.shape[1], _STRIP):
            line, found = values[column, start : start + _STRIP], out[column, start : start + _STRIP]
            for row in range(len(line)):
                places[row] = _cell(line[row], low, stretch)
            for row in range(len(line)):
                places[row] = cells[places[row]]
            step = np.uint32(widest)
            while step:
                for row in range(len(line)):
                    probe = np.uint32(min(places[row] + step - 1, BINS - 1))
                    places[row] += step * np.uint32(own[probe] < line[row])
                step = np.uint32(step // 2)
            for row in range(len(line)):
                found[row] = places[row] + 1 if line[row] == line[row] else 0
