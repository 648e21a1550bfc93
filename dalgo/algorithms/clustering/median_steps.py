"""The objectives of k-median: a row's cost is its distance to its centre, not the square."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dalgo.algorithms.clustering.lloyd import Leaders, Objective, Service, Step, Sums, assign_again, reseeded
from dalgo.learning.dataset import Reducible, Rows
from dalgo.numerics.arrays import Floats
from dalgo.numerics.distances import LENGTHS, PULLS, all_distances, assign
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.medians import SIDE, Histograms
from dalgo.numerics.pairwise import two_nearest


class Euclidean(Objective):
    """Weiszfeld's step, as Vardi and Zhang amended it for a centre that lies on a row."""

    power: ClassVar[int] = 1

    def to_each(self, matrix: Matrix, points: Floats) -> Floats:
        return all_distances(matrix, points, self.scale)

    def assign(self, matrix: Matrix, centres: Floats, weights: Floats | None = None) -> Service:
        found = assign(matrix, centres, self.scale, weights, summing=LENGTHS)
        return Service(found.labels, np.sqrt(found.distances), found.seconds, found.weights, found.lengths)

    def _sums(self, data: Reducible, centres: Floats) -> Sums:
        """Each offset is the step times the cluster's weight."""
        weights, forces, lengths, pulls, resting = data.reduce(_weiszfeld_sums, centres, self.scale)
        strengths = np.linalg.norm(forces * self.scale, axis=1)
        moves = strengths > resting * (1 + 1e-12)
        shares = np.zeros(len(centres))
        shares[moves] = (1 - resting[moves] / strengths[moves]) * weights[moves] / pulls[moves]
        return Sums(weights, forces * shares[:, None], lengths)

    def _without(self, sums: Sums, far: Leaders, centres: Floats) -> Sums:
        return sums  # a far row pulls no harder than a near one


@dataclass(frozen=True)
class Manhattan(Objective):
    """Each coordinate moves to a value of the data that lies between it and its cluster's median."""

    #: About how far the rows of each column lie from its median.
    spreads: Floats
    power: ClassVar[int] = 1

    def to_each(self, matrix: Matrix, points: Floats) -> Floats:
        return all_distances(matrix, points, self.scale, manhattan=True)

    def assign(self, matrix: Matrix, centres: Floats, weights: Floats | None = None) -> Service:
        return manhattan_service(matrix, centres, self.scale, weights)

    def steps(self, data: Reducible, centres: Floats, tolerance: float) -> Iterator[Step]:
        # Powers of two times an odd factor, so that round values do not fall on the edges of bins.
        units = self.spreads * (np.pi / 3)
        powers = np.full(centres.shape, -3.0)
        while True:
            weights, cost, histograms = data.reduce(self._count_values, centres, units * 2**powers)
            near, far = histograms.brackets(centres)
            if not weights.all() and cost > 0:
                rows = data.reduce(self._farthest_rows, centres, int(np.count_nonzero(weights == 0)))
                centres = reseeded(near, weights, rows)
                yield Step(centres, np.inf, False)
                continue
            is_settled = np.square((far - centres) * self.scale).sum() <= tolerance
            # The next bins must reach both over what is left of the bracket and as far as rows that
            # change clusters are likely to take the median.
            reach = np.maximum(np.abs(far - near), np.abs(near - centres)) / (SIDE - 1) / units
            wanted = np.ceil(np.log2(np.maximum(reach, 2.0**-60)))
            powers = np.clip(wanted, powers - 2, powers + 3)
            centres = near
            yield Step(centres, cost, is_settled)

    def _count_values(self, rows: Rows, centres: Floats, steps: Floats) -> tuple[Floats, float, Histograms]:
        found = self.assign(rows.matrix, centres, rows.weights)
        histograms = Histograms.of(rows.matrix, found.labels, rows.weights, centres, steps)
        return found.weights, float(found.costs.sum()), histograms


def manhattan_service(matrix: Matrix, centres: Floats, scale: Floats, weights: Floats | None) -> Service:
    labels, distances, _, seconds = two_nearest(matrix, centres, scale, manhattan=True)
    weights = np.ones(len(matrix)) if weights is None else weights
    sums = (np.bincount(labels, each, len(centres)).astype(float) for each in (weights, weights * distances))
    return Service(labels, distances, seconds, *sums)


def robust_spreads(sample: Rows) -> Floats:
    """For each column, the median distance from its median, among the rows that are not on it; or 0."""
    spreads = np.ones(sample.matrix.width)  # of an indicator
    values, weights = sample.matrix.values.astype(float), sample.weights
    gaps = np.abs(values - _medians(values, np.broadcast_to(weights, values.shape))[:, None])
    spreads[: len(values)] = _medians(gaps, weights * (gaps > 0))
    return spreads


def _medians(values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values, axis=1)
    totals = np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1)
    lines = np.arange(len(values))
    return values[lines, order[lines, np.argmax(totals >= totals[:, -1:] * (0.5 - 1e-12), axis=1)]]


def _weiszfeld_sums(rows: Rows, centres: Floats, scale: Floats) -> tuple[Floats, ...]:
    found = assign_again(rows, centres, scale, PULLS)
    return found.weights, found.offsets, found.lengths, found.pulls, found.resting
