"""Sums over a tree node's rows for each bin of each feature, and the sorting of rows into nodes.

Sums are whole numbers: each row's share is multiplied by a power of two and cut off. Their order then
cannot matter and subtracting them is exact, so every route to a tree gives the same bits.

A bin has groups of four lanes, and a row adds one vector to one group. For classes, a group is a count
of rows and the weights of three classes. Otherwise it is the rows, w, w y and w y y; or in boosting,
the rows, the curvature and the gradient.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from dalgo.numerics.arrays import Array, Floats, Integers, aligned_zeros
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.simd import load, store

#: Criteria. Those from `SQUARED` on have no classes, and `MULTIWAY` and `RATIO` are entropy too.
GINI, ENTROPY, MULTIWAY, RATIO, SQUARED, NEWTON = range(6)


class Layout(NamedTuple):
    """Of a histogram."""

    criterion: int
    lanes: int
    scale: float
    #: Where each feature's first bin lies, and then the end.
    starts: Integers
    #: The features before this one are numbers, and the rest categories.
    numeric: int

    def blank(self, count: int) -> Integers:
        return aligned_zeros((count, int(self.starts[-1])), np.int64)


class Sample(NamedTuple):
    """Rows as one tree sees them. Its arrays are read-only."""

    bins: Array  # (features, rows) bytes
    weights: Floats  # or curvatures; a row with 0 takes no part
    values: Floats  # positions in the classes, targets or gradients


class Vectors(NamedTuple):
    """Room for a chunk of rows: what each adds, and how far from the start of its bins."""

    rows: Array
    sums: Integers
    shifts: Array

    @staticmethod
    def blank(chunk: int) -> Vectors:
        sums = aligned_zeros((chunk, 4), np.int64)
        sums[:, 0] = 1
        return Vectors(np.empty(chunk, np.uint32), sums, np.empty(chunk, np.uint32))


@intrinsic
def _plus(_: Any, left: Any, right: Any) -> Any:
    """Of two vectors of whole numbers."""
    return left(left, right), lambda _context, builder, _, args: builder.add(*args)


@inlined
def add_to(sums: Array, at: int, vector: Any) -> None:
    store(sums, at, _plus(load(sums, at, 4), vector))


@inlined
def goes_left(masks: Array, index: int, code: int) -> np.uint32:
    """A mask has a bit for each bin, in four words."""
    word = masks[np.uint32(index), np.uint32(code >> 6)]
    return np.uint32((word >> np.uint64(code & 63)) & np.uint64(1))


@kernel
def make_vectors(
    layout: Layout, sample: Sample, rows: Array, vectors: Vectors, first: int, shift: int
) -> None:
    own, sums, shifts = vectors.rows[first:], vectors.sums[first:], vectors.shifts[first:]
    weights, values, scale = sample.weights, sample.values, layout.scale
    for index in range(len(rows)):
        own[index], shifts[index] = rows[index], shift
    if layout.criterion == NEWTON:
        for index in range(len(rows)):
            sums[index, 1], sums[index, 2] = weights[rows[index]] * scale, values[rows[index]] * scale
    elif layout.criterion == SQUARED:
        for index in range(len(rows)):
            weight, value = weights[rows[index]] * scale, values[rows[index]]
            sums[index, 1], sums[index, 2], sums[index, 3] = weight, weight * value, weight * value * value
    else:
        for index in range(len(rows)):
            label = np.uint32(values[rows[index]])
            sums[index, 1] = sums[index, 2] = sums[index, 3] = 0
            sums[index, np.uint32(1 + label % 3)] = weights[rows[index]] * scale
            shifts[index] += label // 3 * 4


@inlined
def _add_vectors(
    layout: Layout, bins: Array, features: Array, vectors: Vectors, count: int, out: Array
) -> None:
    """Four features at a time, whose bins stay in the first-level cache and their columns in the second."""
    rows, sums, shifts = vectors
    starts, width, fours = layout.starts, layout.lanes, len(features) // 4 * 4
    for at in range(0, fours, 4):
        a, b, c, d = features[at], features[at + 1], features[at + 2], features[at + 3]
        of_a, of_b, of_c, of_d = bins[a], bins[b], bins[c], bins[d]
        to_a, to_b, to_c, to_d = out[starts[a] :], out[starts[b] :], out[starts[c] :], out[starts[d] :]
        for index in range(count):
            row, vector, shift = rows[index], load(sums, 4 * index, 4), shifts[index]
            in_a, in_b, in_c, in_d = of_a[row], of_b[row], of_c[row], of_d[row]
            add_to(to_a, shift + width * in_a, vector)
            add_to(to_b, shift + width * in_b, vector)
            add_to(to_c, shift + width * in_c, vector)
            add_to(to_d, shift + width * in_d, vector)
    for feature in features[fours:]:
        column, own = bins[feature], out[starts[feature] :]
        for index in range(count):
            add_to(own, shifts[index] + width * column[rows[index]], load(sums, 4 * index, 4))


@kernel
def accumulate(
    layout: Layout, sample: Sample, order: Array, spans: Array, features: Array, vectors: Vectors, out: Array
) -> None:
    """Add each span of `order` to these features' bins, in histograms that lie end to end.

    Small spans share a chunk, since each one's rows are scattered over the whole of every column.
    """
    node, done, chunk = 0, 0, len(vectors.rows)
    while node < len(spans):
        count = 0
        while node < len(spans) and count < chunk:
            rows = order[spans[node, 0] + done : spans[node, 1]][: chunk - count]
            make_vectors(layout, sample, rows, vectors, count, node * layout.starts[-1])
            count, done = count + len(rows), done + len(rows)
            if spans[node, 0] + done == spans[node, 1]:
                node, done = node + 1, 0
        _add_vectors(layout, sample.bins, features, vectors, count, out)


@kernel
def weighing_rows(weights: Array, order: Array) -> int:
    """List the rows that take part, and count them."""
    count = np.uint64(0)
    for row in range(len(weights)):
        order[count] = row
        count += np.uint64(weights[row] > 0)
    return np.int64(count)  # type: ignore[return-value]


@kernel
def partition(column: Array, masks: Array, node: int, rows: Array, spare: Array) -> int:
    """Put the rows that go left first, keeping each side's order, and count them."""
    left = right = np.uint64(0)
    for index in range(len(rows)):
        row = rows[index]
        is_left = np.uint64(goes_left(masks, node, column[row]))
        rows[left] = spare[right] = row
        left += is_left
        right += np.uint64(1) - is_left
    others = rows[np.int64(left) :]
    for index in range(len(others)):
        others[index] = spare[index]
    return np.int64(left)  # type: ignore[return-value]
