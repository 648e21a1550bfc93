"""Searching a sample for good centres: greedy seeding, then swaps.

Seeding alone often leaves two centres in one cluster and one across two, which Lloyd's iteration
cannot mend. A swap adds centres where the cost is highest, lets all settle, and removes those whose
loss costs least (after Fritzke's "breathing k-means"). It is kept only if the cost falls.
"""

from dataclasses import replace

import numpy as np

from dalgo.algorithms.clustering.lloyd import Objective, Service, lloyd
from dalgo.learning.dataset import Rows
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.distances import squared_distances
from dalgo.numerics.matrix import Matrix

_SETTLING_ITERATIONS = 12
_MOST_SWAPS = 30


def canonical(sample: Rows, probe: Floats, scale: Floats) -> Rows:
    """Equal rows as one, ordered by their distance from `probe`, so that row order changes nothing."""
    distances = squared_distances(sample.matrix, probe[None], scale)[0]
    order = np.argsort(distances)
    sample, distances = sample.take(order), distances[order]
    ties, is_new = np.flatnonzero(np.diff(distances) == 0), np.ones(len(sample), bool)
    if not len(ties):
        return sample
    values, codes = sample.matrix.values, sample.matrix.codes
    is_new[ties + 1] = (values[:, ties] != values[:, ties + 1]).any(axis=0) | (
        codes[:, ties] != codes[:, ties + 1]
    ).any(axis=0)
    firsts = np.flatnonzero(is_new)
    return replace(sample.take(firsts), weights=np.add.reduceat(sample.weights, firsts))


def draw(masses: Floats, count: int, generator: np.random.Generator) -> Integers:
    """Positions drawn with replacement, in proportion to their masses; any, if all are 0."""
    totals = np.cumsum(masses)
    return np.minimum(
        np.searchsorted(totals, generator.random(count) * totals[-1], side="right"), len(masses) - 1
    )


def greedy_seeds(sample: Rows, count: int, objective: Objective, generator: np.random.Generator) -> Floats:
    """k-means++, taking the best of several draws at each step."""
    matrix, weights = sample.matrix, sample.weights
    centres, nearest = np.empty((count, matrix.width)), np.full(len(sample), np.inf)
    for index in range(count):
        trials = (
            draw(weights * nearest, 2 + int(np.log(count)), generator)
            if index
            else draw(weights, 1, generator)
        )
        points = matrix.points(trials)
        distances = np.minimum(objective.to_each(matrix, points), nearest)
        best = _first_least(np.einsum("ij,j->i", distances, weights))
        centres[index], nearest = points[best], distances[best]
    return centres


def settle(sample: Rows, centres: Floats, objective: Objective) -> tuple[Floats, Service]:
    gain = _gain_worth_having(centres)
    centres = lloyd(
        sample, centres, objective, tolerance=1e-300, max_iter=_SETTLING_ITERATIONS, least_gain=gain
    ).centres
    return centres, objective.assign(sample.matrix, centres, sample.weights)


def improve(sample: Rows, centres: Floats, objective: Objective, generator: np.random.Generator) -> Floats:
    """Swap many centres at once while that pays, then fewer."""
    count = len(centres)
    centres, state = settle(sample, centres, objective)
    sizes = [size for size in (count // 8, count // 24) if size > 3] + [3, 2, 1]
    sizes = [min(size, count, len(sample) - count) for size in sizes] if 1 < count < len(sample) else []
    for _ in range(_MOST_SWAPS):
        if not sizes or not state.costs.any():
            break
        added = _splitting_points(sample, centres, state, sizes[0], generator)
        grown, crowded = settle(sample, np.vstack([centres, added]), objective)
        trial, outcome = settle(
            sample, _without_least_useful(sample, grown, crowded, count, objective), objective
        )
        gain = 1 - outcome.costs.sum() / state.costs.sum()
        if gain > 1e-9:
            centres, state = trial, outcome
        if gain < _gain_worth_having(centres):
            sizes.pop(0)
    return centres


def _gain_worth_having(centres: Floats) -> float:
    """A misplaced centre costs a fair part of one cluster's cost, though less among many noisy columns."""
    return min(0.02, 1 / centres.shape[1]) / len(centres)


def _first_least(costs: Floats) -> int:
    """Equal costs differ by rounding, which must not decide."""
    return int(np.argmax(costs <= costs.min() * (1 + 1e-12)))


def _ascending(amounts: Floats) -> Integers:
    return np.argsort(np.round(amounts / (amounts.max() or 1.0), 12), kind="stable")


def _splitting_points(
    sample: Rows, centres: Floats, state: Service, count: int, generator: np.random.Generator
) -> Floats:
    """For each of the costliest clusters, a point part of the way to a row drawn by its own cost.

    In many dimensions the row itself would be far from all the others, and would win none of them.
    """
    chosen = []
    for cluster in _ascending(state.costs)[::-1][:count]:
        if state.costs[cluster] > 0:
            members = np.flatnonzero(state.labels == cluster)
            chosen.append(members[draw(sample.weights[members] * state.row_costs[members], 1, generator)[0]])
    split = centres[state.labels[chosen]]
    return split + (sample.matrix.points(np.array(chosen)) - split) / np.sqrt(sample.matrix.width)


def _without_least_useful(
    sample: Rows, centres: Floats, state: Service, keep: int, objective: Objective
) -> Floats:
    leads = np.maximum(state.seconds.astype(float) ** objective.power - state.row_costs, 0)
    losses = np.bincount(state.labels, sample.weights * leads, len(centres))
    kept, spared = np.ones(len(centres), bool), np.zeros(len(centres), bool)
    matrix, order = Matrix.of(centres.T), np.argsort(losses, kind="stable")
    for _ in range(len(centres) - keep):
        free = kept & ~spared if (kept & ~spared).any() else kept
        removed = order[free[order]][0]
        kept[removed] = False
        # Each of two close centres is cheap to lose only while the other stays.
        distances = objective.to_each(matrix, centres[removed][None])[0]
        spared[np.argmin(np.where(kept, distances, np.inf))] = True
    return centres[kept]
