"""Weighted medians of each cluster's columns, closed in on by histograms that add across blocks."""

from dataclasses import dataclass

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import kernel
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.tiles import TILE, in_tiles

#: Bins on each side of a centre; the outermost has no end. One more holds the centre's own value.
SIDE = 8


@dataclass(frozen=True)
class Histograms:
    #: (columns, clusters, bins, 3): the weight, the least value, and minus the greatest.
    bins: Floats

    @staticmethod
    def of(matrix: Matrix, labels: Integers, weights: Floats, centres: Floats, steps: Floats) -> Histograms:
        """`steps` are the widths of the bins, for each cluster and column."""
        bins = np.full((matrix.width, len(centres), 2 * SIDE + 1, 3), np.inf)
        bins[..., 0] = 0.0
        rulers = read_only(np.stack([centres.T, 1 / steps.T], axis=2))
        for part, tiles in in_tiles(matrix, np.zeros(matrix.width), np.ones(matrix.width)):
            _count(tiles, read_only(labels[part]), read_only(weights[part]), rulers, bins)
        return Histograms(bins)

    def __add__(self, other: Histograms) -> Histograms:
        bins = np.minimum(self.bins, other.bins)
        bins[..., 0] = self.bins[..., 0] + other.bins[..., 0]
        return Histograms(bins)

    def brackets(self, centres: Floats) -> tuple[Floats, Floats]:
        """Values between which a median lies: first the one on the centre's side, then the other.

        Where the centre is a median itself, or has no rows, both are the centre.
        """
        weights = self.bins[..., 0]
        half = weights.sum(axis=2, keepdims=True) * (0.5 + 1e-12)
        # From either end, the first bin at which more than half of the weight has gone by.
        low = np.argmax(np.cumsum(weights, axis=2) > half, axis=2)
        high = 2 * SIDE - np.argmax(np.cumsum(weights[..., ::-1], axis=2) > half, axis=2)
        chosen = np.where(half[..., 0] > 0, np.clip(SIDE, high, low), SIDE)
        _, least, negated = np.take_along_axis(self.bins, chosen[..., None, None], axis=2)[:, :, 0].T
        sides = [chosen.T > SIDE, chosen.T < SIDE]
        return np.select(sides, [least, -negated], centres), np.select(sides, [-negated, least], centres)


@kernel
def _count(tiles: Array, labels: Array, weights: Array, rulers: Array, bins: Array) -> None:
    for column in range(len(bins)):
        ruler, counts = rulers[column], bins[column]
        for index in range(len(tiles)):
            for lane in range(min(TILE, len(labels) - index * TILE)):
                weight, label = weights[index * TILE + lane], np.uint32(labels[index * TILE + lane])
                if weight > 0:
                    value = tiles[index, column, lane]
                    gap = (value - ruler[label, 0]) * ruler[label, 1]
                    place = np.uint32(SIDE + np.copysign(np.ceil(min(abs(gap), SIDE)), gap))
                    counts[label, place, 0] += weight
                    counts[label, place, 1] = min(counts[label, place, 1], value)
                    counts[label, place, 2] = min(counts[label, place, 2], -value)
