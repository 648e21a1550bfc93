"""Each point's nearest among a set of points, and the weights by which they best rebuild it."""

from typing import Any

import numpy as np
lazy from scipy.spatial import cKDTree

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import summing_kernel
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.pairwise import nearest_rows
from dalgo.numerics.tiles import as_tiles

_WIDEST_TREE = 8  # columns; with more, a tree rules out too little to beat comparing every pair


class Neighbours:
    def __init__(self, points: Floats) -> None:
        self.points, width = read_only(points), points.shape[1]
        self._tree: Any = None
        if width <= _WIDEST_TREE:
            self._tree = cKDTree(points, balanced_tree=False)
        else:
            self._tiles = as_tiles(Matrix.of(points.T), np.zeros(width), np.ones(width))

    def nearest(self, queries: Floats, count: int) -> tuple[Floats, Integers]:
        """Distances and positions, as (queries, count), the nearest first."""
        if self._tree is None:
            return nearest_rows(self._tiles, len(self.points), queries, count)
        # Near queries in turn find the tree's nodes in cache.
        order = _along_a_curve(queries, self._tree.mins, self._tree.maxes)
        distances, positions = np.empty((len(queries), count)), np.empty((len(queries), count), np.int64)
        distances[order], positions[order] = self._tree.query(queries[order], range(1, count + 1))
        return distances, np.minimum(positions, len(self.points) - 1)  # none is found where squares overflow

    def weights(self, queries: Floats, positions: Integers, reg: float) -> Floats:
        """They total 1 for each query. `reg` times the trace is added to each local Gram matrix."""
        count, weights = positions.shape[1], np.empty(positions.shape)
        scratch = np.empty((count, self.points.shape[1])), np.empty((count, count))
        _weights(read_only(self.points), read_only(queries), read_only(positions), reg, *scratch, weights)
        return weights


def _along_a_curve(points: Floats, low: Floats, high: Floats) -> Integers:
    side = int(2 ** (16 / points.shape[1]))
    cells = np.clip((points - low) / np.where(high > low, high - low, 1.0) * side, 0, side - 1).astype(
        np.intp
    )
    return np.argsort(
        np.ravel_multi_index(tuple(cells.T), [side] * len(low)).astype(np.uint16), kind="stable"
    )


@summing_kernel
def _weights(
    points: Array, queries: Array, positions: Array, reg: float, gaps: Array, gram: Array, out: Array
) -> None:
    count, width = gaps.shape
    for row in range(len(queries)):
        weights, trace = out[row], 0.0
        for i in range(count):
            for column in range(width):
                gaps[i, column] = points[positions[row, i], column] - queries[row, column]
        for column in range(width):
            for i in range(count):
                trace += gaps[i, column] ** 2
        inverse = 1 / trace if 0 < trace < np.inf else 0.0
        for i in range(count):
            for j in range(i + 1):
                dot = 0.0
                for column in range(width if inverse else 0):
                    dot += gaps[i, column] * gaps[j, column]
                gram[j, i] = dot * inverse
            gram[i, i] += reg
            weights[i] = 1.0
        # Elimination on the upper triangle, which needs no pivots as the matrix is positive definite.
        for i in range(count):
            gram[i, i] = 1 / gram[i, i]
            for j in range(i + 1, count):
                factor = gram[i, j] * gram[i, i]
                weights[j] -= factor * weights[i]
                for k in range(j, count):
                    gram[j, k] -= factor * gram[i, k]
        total = 0.0
        for i in range(count - 1, -1, -1):
            for j in range(i + 1, count):
                weights[i] -= gram[i, j] * weights[j]
            weights[i] *= gram[i, i]
            total += weights[i]
        for i in range(count):
            weights[i] /= total
