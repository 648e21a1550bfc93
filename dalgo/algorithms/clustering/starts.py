"""Where k-means and its kin start. Each way makes a fixed number of passes, however many clusters."""

import numpy as np

from dalgo.algorithms.clustering import search
from dalgo.algorithms.clustering.lloyd import Leaders, Objective, centroid_sums
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Floats
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import draw_key

_SMALLEST_SAMPLE = 4096
_SEEDING_ROWS = 32  # for each cluster
_SEARCH_ROWS = (64, 256)  # for each cluster; more as the data makes a full pass dearer
_PARALLEL_ROUNDS = 5


def searched(data: Dataset, count: int, objective: Objective, generator: np.random.Generator) -> Floats:
    """Seed on a plain sample, and search on a second that favours the rows which those seeds serve badly."""
    fewest, most = (rows * count for rows in _SEARCH_ROWS)
    size = min(max(data.rows // 16, fewest), most)
    sample, centres = covering_sample(data, size, count, objective, generator)
    return search.improve(sample, centres, objective, generator)


def covering_sample(
    data: Dataset, size: int, count: int, objective: Objective, generator: np.random.Generator
) -> tuple[Rows, Floats]:
    """A sample that favours the rows which `count` seeds serve badly, and those seeds.

    It is drawn from all the rows, so a small, distant cluster that a plain sample misses is in it.
    """
    sample = _uniform_sample(data, _SEEDING_ROWS * count, count, objective, generator)
    centres = search.greedy_seeds(sample, count, objective, generator)
    if data.rows <= _size(data, _SEEDING_ROWS * count, count):
        return sample, centres
    centres, state = search.settle(sample, centres, objective)
    floors = np.maximum(state.weights, data.profile.weight / len(sample))
    size = _size(data, size, count)
    sample = data.sample(size, generator, _sensitivity, centres, objective, state.costs.sum(), floors)
    return canonical(data, sample, objective.scale), centres


def seeded(data: Dataset, count: int, objective: Objective, generator: np.random.Generator) -> Floats:
    """Greedy k-means++ seeds from a plain sample."""
    sample = _uniform_sample(data, _SEEDING_ROWS * count, count, objective, generator)
    return search.greedy_seeds(sample, count, objective, generator)


def random_rows(data: Dataset, count: int, objective: Objective, generator: np.random.Generator) -> Floats:
    """Distinct rows, drawn in proportion to their weight."""
    sample = _uniform_sample(data, 4 * count, count, objective, generator)
    order = np.argsort(generator.exponential(size=len(sample)) / sample.weights)
    return sample.matrix.points(np.resize(order, count))


def parallel(data: Dataset, count: int, objective: Objective, generator: np.random.Generator) -> Floats:
    """k-means|| (Bahmani and others): rounds that each draw 2k rows by their cost, then reduce those to k."""
    points = random_rows(data, 1, objective, generator)
    for _ in range(_PARALLEL_ROUNDS):
        points = np.vstack(
            [points, data.reduce(_draw_candidates, points, objective, 2 * count, draw_key(generator)).points]
        )
    weights = data.reduce(centroid_sums, points, objective.scale).weights
    candidates = Rows(Matrix.of(points.T), np.zeros(len(points), np.int32), weights).take(
        np.flatnonzero(weights)
    )
    return search.settle(candidates, search.greedy_seeds(candidates, count, objective, generator), objective)[
        0
    ]


def _size(data: Dataset, wanted: int, count: int) -> int:
    return max(data.sample_size(max(wanted, _SMALLEST_SAMPLE)), 2 * count)


def _uniform_sample(
    data: Dataset, wanted: int, count: int, objective: Objective, generator: np.random.Generator
) -> Rows:
    return canonical(data, data.sample(_size(data, wanted, count), generator), objective.scale)


def canonical(data: Dataset, sample: Rows, scale: Floats) -> Rows:
    """The distinct rows, in an order that follows from their values."""
    encoding = data.encoding
    direction = np.random.default_rng(0).normal(size=encoding.width)
    return search.canonical(sample, encoding.mean + encoding.std * direction, scale)


def _sensitivity(
    rows: Rows, centres: Floats, objective: Objective, cost: float, cluster_weights: Floats
) -> Floats:
    """Half a row's share of the cost, and half an even share for each cluster."""
    found = objective.assign(rows.matrix, centres)
    of_cost = found.row_costs / cost if cost > 0 else found.row_costs > 0
    return rows.weights * (of_cost + 1 / (len(centres) * cluster_weights[found.labels])) / 2


def _draw_candidates(rows: Rows, points: Floats, objective: Objective, count: int, key: int) -> Leaders:
    """Dividing by exponential noise and keeping the largest draws in proportion, with no total needed."""
    found = objective.assign(rows.matrix, points)
    return Leaders.of(rows, rows.weights * found.row_costs / -np.log(rows.uniforms(key)), found.labels, count)
