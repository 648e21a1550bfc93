"""What a tree is built on: the training rows themselves, or micro-clusters that stand for all of them."""

from typing import NamedTuple

import numpy as np

from dalgo.algorithms.clustering import search, starts
from dalgo.algorithms.clustering.lloyd import Objective, Sums, lloyd
from dalgo.engine.partitions import unique_name
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.distances import assign, squared_distances
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import Generator

_ROUGH_CLUSTERS = 32
_SAMPLED_EACH = 16  # rows for each micro-cluster
_GROWTH = 0.25  # of the sites so far, that one round of seeding adds
_ITERATIONS = 3


class Leaves(NamedTuple):
    #: A row belongs to the leaf whose site is the nearest.
    sites: Floats
    means: Floats
    weights: Floats
    #: The mean squared distance of each one's rows from their mean, after scaling.
    variances: Floats
    #: Under which a block may remember its rows' leaves.
    name: str = ""

    def distances(self, scale: Floats) -> Floats:
        """The root of the mean squared distance between the rows of each two. Lines are whole tiles long."""
        count = len(self.weights)
        lines = squared_distances(Matrix.of(self.means.T), self.means, scale).base
        assert lines is not None
        if self.variances.any():
            for line, variance in zip(lines, self.variances, strict=True):
                line[:count] += self.variances + variance
            np.fill_diagonal(lines[:, :count], 0.0)
        return np.sqrt(lines, out=lines)


def every_row(data: Dataset, generator: Generator) -> Leaves:
    rows = data.sample(data.rows, generator)
    points = rows.matrix.points(np.arange(len(rows)))
    return Leaves(points, points, rows.weights, np.zeros(len(rows)))


def micro_clusters(data: Dataset, count: int, scale: Floats, generator: Generator) -> Leaves:
    """At most `count`. Their sites come from a sample; their weights, means and spreads from every row."""
    objective = Objective(scale)
    rough = min(_ROUGH_CLUSTERS, count)
    sample, _ = starts.covering_sample(data, _SAMPLED_EACH * count, rough, objective, generator)
    sites = _spread_sites(sample, count, scale, generator)
    if len(sites) < len(sample):
        sites = lloyd(sample, sites, objective, tolerance=0.0, max_iter=_ITERATIONS).centres
    name = unique_name("leaves")
    weights, offsets, costs = data.reduce(_micro_cluster_sums, sites, scale, name)
    kept = weights > 0
    shifts = offsets[kept] / weights[kept, None]
    variances = np.maximum(costs[kept] / weights[kept] - np.square(shifts * scale).sum(axis=1), 0.0)
    return Leaves(sites[kept], sites[kept] + shifts, weights[kept], variances, name if kept.all() else "")


def remembered_leaves(rows: Rows, name: str) -> Integers | None:
    known, leaves = rows.memo.get("leaves", (None, None))
    return leaves if known == name else None


def _micro_cluster_sums(rows: Rows, sites: Floats, scale: Floats, name: str) -> Sums:
    found = assign(rows.matrix, sites, scale, rows.weights)
    rows.memo["leaves"] = name, found.labels.astype(np.min_scalar_type(len(sites)))
    return Sums(found.weights, found.offsets, found.costs)


def _spread_sites(sample: Rows, count: int, scale: Floats, generator: Generator) -> Floats:
    """k-means++ in rounds, each of which draws several rows. With few distinct rows, it takes them all."""
    matrix = sample.matrix
    if len(sample) <= count:
        return matrix.points(np.arange(len(sample)))
    nearest, sites, masses = np.full(len(sample), np.inf), [], sample.weights
    taken = 0
    while taken < count and masses.any():
        drawn = np.unique(search.draw(masses, min(int(_GROWTH * taken) + 1, count - taken), generator))
        sites.append(matrix.points(drawn))
        nearest = np.minimum(nearest, assign(matrix, sites[-1], scale).distances)
        masses, taken = sample.weights * nearest, taken + len(drawn)
    return np.vstack(sites)
