"""How compact and how far apart clusters are, from sums over their rows and a sample of them."""

from typing import Any, NamedTuple

import numpy as np

from dalgo.learning.dataset import Rows
from dalgo.learning.report import Metrics
from dalgo.numerics.arrays import Floats
from dalgo.numerics.distances import all_distances
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.pairwise import mean_distances

#: Up to this many rows, the silhouette is of them all.
EXACT_SILHOUETTE = 2000

CLUSTER_METRICS = {
    "silhouette": "From -1 to 1: how much nearer a row is to its own cluster than to the next, on average. "
    f"Estimated from a sample above {EXACT_SILHOUETTE:,} rows. Like the next two, undefined for one cluster.",
    "davies_bouldin": "The mean of each cluster's worst ratio of spread to separation. Lower is better.",
    "calinski_harabasz": "The variance between clusters over that within them. Higher is better.",
    "smallest_cluster": "The share of the weight in the smallest cluster; 0 if one is empty.",
    "largest_cluster": "The share of the weight in the largest cluster.",
}
CLUSTER_DIRECTIONS = {"silhouette": 1, "davies_bouldin": -1, "calinski_harabasz": 1}

_SAMPLED_EACH, _MOST_SAMPLED, _SAMPLED_VALUES = 40, 20_000, 2**18
_SCORED = (256, 1024)  # rows whose silhouettes are averaged; the fewer, the dearer each one is
_SCORING_WORK = 2e8
_CENTRES_AT_ONCE = 256


class Census(NamedTuple):
    """For each cluster, sums over its rows as in `Assignment`, measured from a point near its mean."""

    #: Under which a block may remember its labels.
    name: str
    weights: Floats
    offsets: Floats
    costs: Floats
    lengths: Floats
    #: Rows labelled with their clusters. Each has the weight that it stands for.
    sample: list[Rows]
    #: What the algorithm sums for its own metrics.
    own: Any

    @property
    def shifts(self) -> Floats:
        """From those points to the means."""
        return self.offsets / np.where(self.weights > 0, self.weights, np.inf)[:, None]


def sample_size(clusters: int, width: int) -> int:
    least = min(EXACT_SILHOUETTE, max(_SAMPLED_VALUES // width, _SCORED[0]))
    return min(max(_SAMPLED_EACH * clusters, least), _MOST_SAMPLED)


def cluster_metrics(census: Census, anchors: Floats, scale: Floats, rows: float, is_whole: bool) -> Metrics:
    """`is_whole` says that the sample holds every row."""
    shares, filled = census.weights / census.weights.sum(), np.flatnonzero(census.weights)
    sizes = {"smallest_cluster": float(shares.min()), "largest_cluster": float(shares.max())}
    if len(filled) < 2:
        return dict.fromkeys(CLUSTER_DIRECTIONS, np.nan) | sizes
    weights, shifts = census.weights[filled], census.shifts[filled] * scale
    means = (anchors[filled] - anchors[filled[0]]) * scale + shifts
    within = census.costs.sum() - np.einsum("i,ij,ij", weights, shifts, shifts)
    between = np.einsum("i,ij->", weights, np.square(means - np.average(means, axis=0, weights=weights)))
    return {
        "silhouette": _silhouette(Rows.concatenate(census.sample), scale, is_whole),
        "davies_bouldin": _davies_bouldin(means, census.lengths[filled] / weights),
        "calinski_harabasz": between / within * (rows - len(filled)) / (len(filled) - 1)
        if within > 1e-28 * between
        else np.inf,
    } | sizes


def _davies_bouldin(means: Floats, spreads: Floats) -> float:
    matrix, worst = Matrix.of(means.T), 0.0
    for start in range(0, len(means), _CENTRES_AT_ONCE):
        part = slice(start, start + _CENTRES_AT_ONCE)
        apart = all_distances(matrix, means[part], np.ones(matrix.width))
        worst += ((spreads[part, None] + spreads) / np.where(apart > 0, apart, np.inf)).max(axis=1).sum()
    return worst / len(means)


def _silhouette(sample: Rows, scale: Floats, is_whole: bool) -> float:
    sample = sample.take(np.argsort(sample.labels, kind="stable"))
    _, starts, groups = np.unique(sample.labels, return_index=True, return_inverse=True)
    if len(starts) < 2:
        return np.nan
    points, weights = sample.matrix.points(np.arange(len(sample))), sample.weights
    count = len(sample) if is_whole else int(np.clip(_SCORING_WORK // points.size, *_SCORED))
    scored = np.linspace(0, len(sample), min(count, len(sample)), endpoint=False).astype(int)
    own, other = mean_distances(
        sample.matrix.take(scored), groups[scored], points, np.append(starts, len(sample)), weights, scale
    )
    # A row is no neighbour of itself, but the other copies that its weight stands for are.
    totals, weights = np.add.reduceat(weights, starts)[groups[scored]], weights[scored]
    fellows = totals - (np.minimum(weights, 1.0) if is_whole else weights)
    is_alone = fellows <= 1e-12 * totals
    own = own * totals / np.where(is_alone, 1.0, fellows)
    scores = np.where(is_alone, 0.0, (other - own) / np.maximum(np.maximum(own, other), 1e-300))
    return float(np.average(scores, weights=weights))
