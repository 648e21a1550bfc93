"""Where k-means starts. Each way makes a fixed number of passes, however many clusters there are."""

import numpy as np

from dalgo.algorithms.clustering import search
from dalgo.algorithms.clustering.lloyd import Leaders, centroid_sums
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Floats
from dalgo.numerics.distances import assign
from dalgo.numerics.randomness import draw_key

_SMALLEST_SAMPLE = 4096
_SEEDING_ROWS = 32  # for each cluster
_SEARCH_ROWS = (64, 256)  # for each cluster; more as the data makes a full pass dearer
_PARALLEL_ROUNDS = 5


def searched(data: Dataset, count: int, scale: Floats, generator: np.random.Generator) -> Floats:
    """Seed on a plain sample, and search on a second that favours the rows which those seeds serve badly.

    The second is drawn from all the rows, so a small, distant cluster that the first missed is in it.
    """
    sample = _uniform_sample(data, _SEEDING_ROWS * count, count, scale, generator)
    centres = search.greedy_seeds(sample, count, scale, generator)
    if data.rows > _size(data, _SEEDING_ROWS * count, count):
        centres, state = search.settle(sample, centres, scale)
        fewest, most = (rows * count for rows in _SEARCH_ROWS)
        size = _size(data, min(max(data.rows // 16, fewest), most), count)
        floors = np.maximum(state.weights, data.profile.weight / len(sample))
        sample = data.sample(size, generator, _sensitivity, centres, scale, state.costs.sum(), floors)
        sample = _canonical(data, sample, scale)
    return search.improve(sample, centres, scale, generator)


def random_rows(data: Dataset, count: int, scale: Floats, generator: np.random.Generator) -> Floats:
    """Distinct rows, drawn in proportion to their weight."""
    sample = _uniform_sample(data, 4 * count, count, scale, generator)
    order = np.argsort(generator.exponential(size=len(sample)) / sample.weights)
    return sample.matrix.points(np.resize(order, count))


def parallel(data: Dataset, count: int, scale: Floats, generator: np.random.Generator) -> Floats:
    """k-means|| (Bahmani and others): rounds that each draw 2k rows by their cost, then reduce those to k."""
    points = random_rows(data, 1, scale, generator)
    for _ in range(_PARALLEL_ROUNDS):
        points = np.vstack(
            [points, data.reduce(_draw_candidates, points, scale, 2 * count, draw_key(generator)).points]
        )
    weights = data.reduce(centroid_sums, points, scale).weights
    candidates = Rows(search.as_matrix(points), np.zeros(len(points), np.int32), weights).take(
        np.flatnonzero(weights)
    )
    return search.settle(candidates, search.greedy_seeds(candidates, count, scale, generator), scale)[0]


def _size(data: Dataset, wanted: int, count: int) -> int:
    return max(data.sample_size(max(wanted, _SMALLEST_SAMPLE)), 2 * count)


def _uniform_sample(
    data: Dataset, wanted: int, count: int, scale: Floats, generator: np.random.Generator
) -> Rows:
    return _canonical(data, data.sample(_size(data, wanted, count), generator), scale)


def _canonical(data: Dataset, sample: Rows, scale: Floats) -> Rows:
    encoding = data.encoding
    direction = np.random.default_rng(0).normal(size=encoding.width)
    return search.canonical(sample, encoding.mean + encoding.std * direction, scale)


def _sensitivity(rows: Rows, centres: Floats, scale: Floats, cost: float, cluster_weights: Floats) -> Floats:
    """Half a row's share of the cost, and half an even share for each cluster."""
    found = assign(rows.matrix, centres, scale)
    of_cost = found.distances / cost if cost > 0 else found.distances > 0
    return rows.weights * (of_cost + 1 / (len(centres) * cluster_weights[found.labels])) / 2


def _draw_candidates(rows: Rows, points: Floats, scale: Floats, count: int, key: int) -> Leaders:
    """Dividing by exponential noise and keeping the largest draws in proportion, with no total needed."""
    found = assign(rows.matrix, points, scale)
    return Leaders.of(rows, rows.weights * found.distances / -np.log(rows.uniforms(key)), found.labels, count)
