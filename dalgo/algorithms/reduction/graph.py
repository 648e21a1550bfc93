"""The graph in which each point is rebuilt from its neighbours, and the coordinates that it rebuilds best."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy from scipy.linalg import lu_factor, lu_solve
lazy from scipy.sparse import coo_array, csr_array, diags_array, eye_array
lazy from scipy.sparse.csgraph import connected_components, dijkstra
lazy from scipy.sparse.linalg import LinearOperator, eigsh, splu

from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, listing
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.neighbours import Neighbours
from dalgo.numerics.randomness import Generator
from dalgo.numerics.scatter import with_fixed_signs

_TASKS, _FEWEST_A_TASK = 8, 1000
_SOLVED_DENSELY, _FACTORED_DENSELY = 200, 5000  # points


@dataclass(frozen=True)
class Graph:
    #: (points, points) in CSR; each line totals 1.
    weights: Any

    @staticmethod
    def of(points: Floats, count: int, reg: float) -> Graph:
        """For distinct points. Each task finds the neighbours and the weights of some of them."""
        index, step = Neighbours(points), max(-(-len(points) // _TASKS), _FEWEST_A_TASK)
        parts = Partitions.from_readers(partial(_part, at, step) for at in range(0, len(points), step))
        found = parts.reduce(_rebuild, index, count, reg, label="neighbours")
        positions, weights = np.concatenate(found[0]), np.concatenate(found[1])
        starts = np.arange(0, positions.size + 1, count)
        return Graph(csr_array((weights.ravel(), positions.ravel(), starts), shape=(len(points),) * 2))

    def anchor(self) -> int:
        """A point that every other leads to by way of its neighbours.

        With none, each group that has no way out can be moved as a whole at no cost, and the
        coordinates would say only which group a point is in.
        """
        count, groups = connected_components(self.weights, connection="strong")
        sources, targets = self.weights.tocoo().coords
        closed = np.setdiff1d(np.arange(count), groups[sources[groups[sources] != groups[targets]]])
        if len(closed) > 1:
            sizes = (f"{size:,}" for size in np.sort(np.bincount(groups)[closed])[::-1])
            raise DataError(
                f"the neighbour graph is disconnected: {len(closed):,} groups of rows "
                f"(of {listing(sizes)}) have no neighbour outside their own; "
                "raise `n_neighbors`, or embed each group by itself",
                about=("n_neighbors",),
            )
        return int(np.argmax(np.bincount(targets, minlength=len(groups)) * (groups == closed[0])))

    @cached_property
    def breadth(self) -> int:
        """The most points at one number of steps from an outlying point.

        They part the graph, so factoring it fills a dense matrix about that wide.
        """
        links, start = abs(self.weights), 0
        for _ in range(2):
            steps = np.nan_to_num(dijkstra(links, directed=False, indices=start, unweighted=True), posinf=0)
            start = int(np.argmax(steps))
        return int(np.bincount(steps.astype(int))[1:].max())

    def embedding(self, masses: Floats, count: int, generator: Generator) -> tuple[Floats, float]:
        """(count, points) coordinates, orthonormal under the masses, and their total error."""
        anchor, roots = self.anchor(), np.sqrt(masses)
        errors = diags_array(roots) @ (eye_array(len(roots)) - self.weights) @ diags_array(1 / roots)
        constant = roots / np.sqrt(masses.sum())
        with single_threaded_blas():
            if len(roots) <= max(_SOLVED_DENSELY, 4 * count):
                # The constant vector is given the greatest singular value, which takes it out of the way.
                lifted = np.vstack([errors.toarray(), constant * 2 * np.linalg.norm(errors.data)])
                vectors = np.linalg.svd(lifted)[2][::-1][:count]
            else:
                is_dense = len(roots) <= min(_FACTORED_DENSELY, 5 * self.breadth)
                vectors = _least_singular_vectors(errors, constant, anchor, is_dense, count, generator)
        return with_fixed_signs(vectors / roots), float(np.square(errors @ vectors.T).sum())


def _part(start: int, size: int) -> list[slice]:
    return [slice(start, start + size)]


def _rebuild(part: slice, index: Neighbours, count: int, reg: float) -> tuple[list[Integers], list[Floats]]:
    queries = index.points[part]
    positions = index.nearest(queries, count + 1)[1][:, 1:]  # the nearest is the point itself
    return [positions], [index.weights(queries, positions, reg)]


def _least_singular_vectors(
    matrix: Any, null: Floats, anchor: int, is_dense: bool, count: int, generator: Generator
) -> Floats:
    """But for `null`. They lead the pseudo-inverse, which needs factors of the matrix and not of its square.

    Those are several times sparser, and keep twice the digits. A 1 added at the anchor makes the matrix
    regular, and changes no solution that is then made orthogonal to the null vector.
    """
    size = len(null)
    pinned = (matrix + coo_array(([1.0], ([anchor], [anchor])), shape=matrix.shape)).tocsc()
    solve = _solver(pinned, is_dense)
    left_null = solve((np.arange(size) == anchor).astype(float), True)
    left_null /= np.linalg.norm(left_null)

    def inverse_square(vector: Floats) -> Floats:
        middle = solve(vector - null * (null @ vector), True)
        result = solve(middle - left_null * (left_null @ middle), False)
        return result - null * (null @ result)

    operator = LinearOperator(matrix.shape, inverse_square, dtype=float)
    vectors = eigsh(operator, count, v0=generator.normal(size=size), ncv=2 * count + 6, tol=1e-11)[1]
    return vectors.T[::-1]


def _solver(matrix: Any, is_dense: bool) -> Callable[[Floats, bool], Floats]:
    """From a right-hand side, and whether to transpose the matrix. Factors that fill up are quicker dense."""
    if is_dense:
        dense = lu_factor(matrix.toarray("F"), overwrite_a=True)
        return lambda side, transposed: lu_solve(dense, side, int(transposed), check_finite=False)
    factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3, options={"SymmetricMode": True})
    return lambda side, transposed: factors.solve(side, "T" if transposed else "N")
