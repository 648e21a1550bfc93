"""Lloyd's iteration, on all the rows or on a sample: assign each row, then move each centre to its mean.

The cost never rises. An iteration is one pass, and a second only if it leaves a cluster empty.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dalgo.learning.dataset import Reducible, Rows
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.distances import Earlier, assign

# Bytes a row. Remembering takes 12 more, which must stay a small part of the cache.
_WORTH_REMEMBERING = 128


class Sums(NamedTuple):
    """For each centre, over the rows nearest to it."""

    weights: Floats
    offsets: Floats
    costs: Floats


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
    def of(rows: Rows, priorities: Floats, labels: Integers, count: int) -> "Leaders":
        """Rows of priority 0 are left out."""
        floor = np.partition(priorities, -count)[-count] if len(rows) > count else 0.0
        able = np.flatnonzero((priorities >= floor) & (priorities > 0))
        best = able[np.argsort(-priorities[able], kind="stable")[:count]]
        return Leaders(count, priorities[best], rows.matrix.points(best), labels[best], rows.weights[best])

    def __add__(self, later: "Leaders") -> "Leaders":
        best = np.argsort(-np.append(self.priorities, later.priorities), kind="stable")[: self.count]
        names = ("priorities", "points", "labels", "weights")
        return Leaders(
            self.count, *(np.concatenate([getattr(self, n), getattr(later, n)])[best] for n in names)
        )


def centroid_sums(rows: Rows, centres: Floats, scale: Floats) -> Sums:
    key = (len(centres), scale.tobytes())
    found = assign(rows.matrix, centres, scale, rows.weights, rows.memo.get(key))
    rows.memo.clear()
    if rows.matrix.values.nbytes >= _WORTH_REMEMBERING * len(rows) and centres.size >= 256:
        rows.memo[key] = Earlier.of(found, centres)
    return Sums(found.weights, found.offsets, found.costs)


def lloyd(
    data: Reducible,
    centres: Floats,
    scale: Floats,
    *,
    tolerance: float,
    max_iter: int,
    least_gain: float = 0.0,
) -> Descent:
    """Stops once the centres' squared moves total at most `tolerance`, or are no more than rounding.

    With `least_gain`, it also stops once an iteration takes less than that share off the cost.
    """
    cost = np.inf
    for iteration in range(1, max_iter + 1):
        sums = data.reduce(centroid_sums, centres, scale)
        before, cost = cost, sums.costs.sum()
        if not sums.weights.all() and cost > 0:
            centres = _with_empty_reseeded(data, centres, scale, sums)
            continue
        moves = _mean_offsets(sums)
        centres = centres + moves
        if (
            np.square(moves * scale).sum() <= tolerance
            or (least_gain and cost >= before * (1 - least_gain))
            or (not tolerance and _is_rounding(moves, centres, scale, sums))
        ):
            return Descent(centres, iteration, True)
    return Descent(centres, max_iter, False)


def _mean_offsets(sums: Sums) -> Floats:
    return sums.offsets / np.where(sums.weights > 0, sums.weights, np.inf)[:, None]


def _is_rounding(moves: Floats, centres: Floats, scale: Floats, sums: Sums) -> bool:
    radius = np.sqrt(sums.costs.sum() / sums.weights.sum())
    return bool((np.abs(moves) <= np.spacing(np.abs(centres)) + 1e-13 * radius / scale).all())


def _farthest_rows(rows: Rows, centres: Floats, scale: Floats, count: int) -> Leaders:
    found = assign(rows.matrix, centres, scale)
    return Leaders.of(rows, found.distances * (rows.weights > 0), found.labels, count)


def _with_empty_reseeded(data: Reducible, centres: Floats, scale: Floats, sums: Sums) -> Floats:
    """The next centres, each empty cluster having taken one of the rows that lie farthest from theirs."""
    empty = np.flatnonzero(sums.weights == 0)
    far = data.reduce(_farthest_rows, centres, scale, len(empty))
    weights, offsets = sums.weights.copy(), sums.offsets.copy()
    np.subtract.at(weights, far.labels, far.weights)
    np.subtract.at(offsets, far.labels, far.weights[:, None] * (far.points - centres[far.labels]))
    weights[weights <= 1e-12 * sums.weights] = 0.0
    moved = centres + _mean_offsets(Sums(weights, offsets, sums.costs))
    moved[empty[: len(far.points)]] = far.points
    return moved
