"""k-median: centres that minimise the sum of distances from each row to its nearest.

Method: Lloyd's iteration, with a median in place of the mean. For Euclidean distance, each iteration
is one Weiszfeld step towards the geometric median. For Manhattan distance, it moves each coordinate
to a value of the data near the cluster's median, found from histograms that narrow as the centres
settle. The start is that of k-means, with unsquared costs.

Guarantee: the cost never rises, and a converged fit is a local optimum to within `tol`. Nothing
bounds its distance from the global optimum, which is NP-hard to find.

Cost: 2 passes to read and profile the data, 3 for the default start, 1 an iteration, and up to 3 to
measure. Each block's summary is `n_clusters` x features numbers, and 51 times that for Manhattan distance.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from dalgo.algorithms.clustering.centres import DESCENT_METRICS, Descending, Metric
from dalgo.algorithms.clustering.lloyd import Objective, assign_again
from dalgo.algorithms.clustering.median_steps import Euclidean, Manhattan, manhattan_service, robust_spreads
from dalgo.errors import DataError
from dalgo.learning.cluster_metrics import CLUSTER_DIRECTIONS, CLUSTER_METRICS, Census
from dalgo.learning.clusterer import SIZES_TABLE
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.report import Metrics
from dalgo.numerics.arrays import Floats
from dalgo.numerics.distances import LENGTHS, Assignment

MOST_MEDIANS = 100_000

_SPREAD_ROWS = 2000


class KMedian(Descending):
    """Clusters of least total distance to their centres, which outliers hardly move.

    Clusters are numbered from the heaviest to the lightest, or as in `init` where that gives centres.
    Fitted attributes: `cluster_centers_` (in the features' own units), `cost_`, `n_iter_`, `labels_`.
    """

    tol: Annotated[
        float,
        Field(
            ge=0,
            description="Stop when the centres' squared moves total at most this times the mean square "
            "of the features' median absolute deviations.",
        ),
    ] = 1e-4
    metric: Metric = "euclidean"

    metrics: ClassVar[Mapping[str, str]] = {
        "cost": "The weighted sum of distances to the nearest centre, after any scaling.",
        **CLUSTER_METRICS,
        **DESCENT_METRICS,
    }
    ranked_by: ClassVar[Mapping[str, int]] = {**CLUSTER_DIRECTIONS, "cost": -1}
    tables: ClassVar[Mapping[str, str]] = {
        "centers": "Each `cluster` and its median, in the features' own units.",
        **SIZES_TABLE,
    }
    cost_name: ClassVar[str] = "cost"

    @property
    def _is_manhattan(self) -> bool:
        # On a line the two are the same, and Weiszfeld's steps are at their slowest.
        return self.metric == "manhattan" or self._encoding.width == 1

    def _objective(self, data: Dataset) -> tuple[Objective, float]:
        width, scale = data.encoding.width, self._scale
        if self._is_manhattan and self.n_clusters * width > MOST_MEDIANS:
            raise DataError(
                f"{self.n_clusters:,} clusters of {width:,} columns (one for each category) have "
                f"{self.n_clusters * width:,} medians; the limit for Manhattan distance is {MOST_MEDIANS:,}"
            )
        sample = data.sample(data.sample_size(_SPREAD_ROWS), self._generator("spreads"))
        spreads = robust_spreads(sample)
        tolerance = self.tol * np.mean(np.square(spreads * scale))
        if self._is_manhattan:
            return Manhattan(scale, np.where(spreads > 0, spreads, 1 / scale)), tolerance
        return Euclidean(scale), tolerance

    def _members(self, rows: Rows) -> tuple[Assignment, Floats]:
        if self._is_manhattan:
            served = manhattan_service(rows.matrix, self.cluster_centers_, self._scale, rows.weights)
            return self._summed(rows, served.labels), served.costs
        found = assign_again(rows, self.cluster_centers_, self._scale, LENGTHS)
        return found, found.lengths

    def _keep_costs(self, costs: Floats) -> None:
        self.cost_ = float(costs.sum()) / self._unit

    def _own_metrics(self, census: Census) -> Metrics:
        return {"cost": float(census.own.sum()) / self._unit}
