"""Lloyd's iteration, on all the rows or on a sample: assign each row, then move each centre to its mean.

The cost never rises. An iteration is one pass, and a second only if it leaves a cluster empty.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from dalgo.learning.dataset import Reducible, Rows
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.distances import SQUARES, Assignment, Earlier, assign, squared_distances
from dalgo.numerics.matrix import Matrix

# Bytes a row. Remembering takes 12 more, which must stay a small part of the cache.
_WORTH_REMEMBERING = 128


class Sums(NamedTuple):
    """For each centre, over the rows nearest to it."""

    weights: Floats
    offsets: Floats
    costs: Floats


class Service(NamedTuple):
    """How well some centres serve the rows."""

    labels: Integers
    row_costs: Floats
    seconds: Floats  # each row's distance to its second nearest centre, or a little less
    weights: Floats  # of each cluster
    costs: Floats  # of each cluster


class Step(NamedTuple):
    centres: Floats
    cost: float  # before the step; infinite where it reseeded a cluster
    is_settled: bool


class Descent(NamedTuple):
    centres: Floats
    iterations: int
    converged: bool


@dataclass(frozen=True)
class Leaders:
    """The rows of highest priority, best first, and the earlier of equals first."""

    count: int
    priorities: Floats
    points: Floats
    labels: Integers
    weights: Floats

    @staticmethod
    def of(rows: Rows, priorities: Floats, labels: Integers, count: int) -> Leaders:
        """Rows of priority 0 are left out."""
        floor = np.partition(priorities, -count)[-count] if len(rows) > count else 0.0
        able = np.flatnonzero((priorities >= floor) & (priorities > 0))
        best = able[np.argsort(-priorities[able], kind="stable")[:count]]
        return Leaders(count, priorities[best], rows.matrix.points(best), labels[best], rows.weights[best])

    def __add__(self, later: Leaders) -> Leaders:
        best = np.argsort(-np.append(self.priorities, later.priorities), kind="stable")[: self.count]
        names = ("priorities", "points", "labels", "weights")
        return Leaders(
            self.count, *(np.concatenate([getattr(self, n), getattr(later, n)])[best] for n in names)
        )


@dataclass(frozen=True)
class Objective:
    """The cost of a row is its squared distance to its centre. Subclasses have other costs."""

    scale: Floats
    #: A cost is a distance to this power.
    power: ClassVar[int] = 2

    def to_each(self, matrix: Matrix, points: Floats) -> Floats:
        """Each row's cost at each point, as (points, rows)."""
        return squared_distances(matrix, points, self.scale)

    def assign(self, matrix: Matrix, centres: Floats, weights: Floats | None = None) -> Service:
        found = assign(matrix, centres, self.scale, weights)
        return Service(found.labels, found.distances, found.seconds, found.weights, found.costs)

    def steps(self, data: Reducible, centres: Floats, tolerance: float) -> Iterator[Step]:
        """Settled once the centres' squared moves total at most `tolerance`, or are only rounding."""
        while True:
            sums = self._sums(data, centres)
            if not sums.weights.all() and sums.costs.any():
                far = data.reduce(self._farthest_rows, centres, int(np.count_nonzero(sums.weights == 0)))
                centres = reseeded(
                    centres + _mean_offsets(self._without(sums, far, centres)), sums.weights, far
                )
                yield Step(centres, np.inf, False)
                continue
            moves = _mean_offsets(sums)
            centres = centres + moves
            is_settled = np.square(moves * self.scale).sum() <= tolerance or (
                not tolerance and self._is_rounding(moves, centres, sums)
            )
            yield Step(centres, float(sums.costs.sum()), is_settled)

    def _sums(self, data: Reducible, centres: Floats) -> Sums:
        return data.reduce(centroid_sums, centres, self.scale)

    def _farthest_rows(self, rows: Rows, centres: Floats, count: int) -> Leaders:
        found = self.assign(rows.matrix, centres)
        return Leaders.of(rows, found.row_costs * (rows.weights > 0), found.labels, count)

    def _without(self, sums: Sums, far: Leaders, centres: Floats) -> Sums:
        """The sums once those rows have left their clusters."""
        weights, offsets = sums.weights.copy(), sums.offsets.copy()
        np.subtract.at(weights, far.labels, far.weights)
        np.subtract.at(offsets, far.labels, far.weights[:, None] * (far.points - centres[far.labels]))
        weights[weights <= 1e-12 * sums.weights] = 0.0
        return Sums(weights, offsets, sums.costs)

    def _is_rounding(self, moves: Floats, centres: Floats, sums: Sums) -> bool:
        radius = (sums.costs.sum() / sums.weights.sum()) ** (1 / self.power)
        return bool((np.abs(moves) <= np.spacing(np.abs(centres)) + 1e-13 * radius / self.scale).all())


def assign_again(rows: Rows, centres: Floats, scale: Floats, summing: int = SQUARES) -> Assignment:
    """`assign`, sped up by what the block remembers of the last time."""
    key = (len(centres), scale.tobytes())
    found = assign(rows.matrix, centres, scale, rows.weights, rows.memo.get(key), summing)
    rows.memo.clear()
    if rows.matrix.values.nbytes >= _WORTH_REMEMBERING * len(rows) and centres.size >= 256:
        rows.memo[key] = Earlier.of(found, centres)
    return found


def centroid_sums(rows: Rows, centres: Floats, scale: Floats) -> Sums:
    found = assign_again(rows, centres, scale)
    return Sums(found.weights, found.offsets, found.costs)


def lloyd(
    data: Reducible,
    centres: Floats,
    objective: Objective,
    *,
    tolerance: float,
    max_iter: int,
    least_gain: float = 0.0,
) -> Descent:
    """With `least_gain`, it also stops once an iteration takes less than that share off the cost."""
    before = np.inf
    for iteration, step in zip(
        range(1, max_iter + 1), objective.steps(data, centres, tolerance), strict=False
    ):
        if step.is_settled or (least_gain and np.inf > step.cost >= before * (1 - least_gain)):
            return Descent(step.centres, iteration, True)
        centres, before = step.centres, step.cost
    return Descent(centres, max_iter, False)


def reseeded(centres: Floats, weights: Floats, far: Leaders) -> Floats:
    """Each empty cluster takes one of the rows that lie farthest from their centres."""
    centres = centres.copy()
    centres[np.flatnonzero(weights == 0)[: len(far.points)]] = far.points
    return centres


def _mean_offsets(sums: Sums) -> Floats:
    return sums.offsets / np.where(sums.weights > 0, sums.weights, np.inf)[:, None]
