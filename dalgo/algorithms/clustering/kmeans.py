"""k-means: centres that minimise the sum of squared distances from each row to its nearest.

Method: Lloyd's iteration on partial centroid sums. The default start searches two samples, by
greedy k-means++ and swaps, so that few full iterations remain.

Guarantee: the inertia never rises, and a converged fit is a local optimum to within `tol`.
Nothing bounds its distance from the global optimum, which is NP-hard to find.

Cost: 2 passes to read and profile the data, 2 for the default start (7 for k-means||), 1 an
iteration, and 1 or 2 to measure. Each block's summary is `n_clusters` x features numbers; the samples
take at most 48 MiB each.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.clustering.centres import DESCENT_METRICS, Descending
from dalgo.algorithms.clustering.lloyd import Objective, assign_again
from dalgo.learning.cluster_metrics import CLUSTER_DIRECTIONS, CLUSTER_METRICS, Census
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.report import Metrics
from dalgo.numerics.arrays import Floats
from dalgo.numerics.distances import LENGTHS, Assignment


class KMeans(Descending):
    """Clusters of least squared distance to their centres.

    Clusters are numbered from the heaviest to the lightest, or as in `init` where that gives centres.
    Fitted attributes: `cluster_centers_` (in the features' own units), `inertia_`, `n_iter_`, `labels_`.
    """

    tol: Annotated[
        float,
        Field(
            ge=0,
            description="Stop when the centres' squared moves total at most this times the features' "
            "mean variance.",
        ),
    ] = 1e-4

    metrics: ClassVar[Mapping[str, str]] = {
        "inertia": "The weighted sum of squared distances to the nearest centre, after any scaling.",
        **CLUSTER_METRICS,
        **DESCENT_METRICS,
    }
    ranked_by: ClassVar[Mapping[str, int]] = {**CLUSTER_DIRECTIONS, "inertia": -1}
    tables: ClassVar[Mapping[str, str]] = {
        "centers": "Each `cluster` and its centre, in the features' own units; for a category, its share.",
        "sizes": "Each `cluster`, with the `size` (total weight) and the `inertia` of its training rows.",
    }
    cost_name: ClassVar[str] = "inertia"

    def _objective(self, data: Dataset) -> tuple[Objective, float]:
        return Objective(self._scale), self.tol * np.mean(np.square(data.encoding.std * self._scale))

    def _members(self, rows: Rows) -> tuple[Assignment, Floats]:
        found = assign_again(rows, self.cluster_centers_, self._scale, LENGTHS)
        return found, found.costs

    def _keep_costs(self, costs: Floats) -> None:
        self.cluster_inertias_: Floats = costs / self._unit / self._unit
        self.inertia_ = float(self.cluster_inertias_.sum())

    def _own_metrics(self, census: Census) -> Metrics:
        return {"inertia": float(census.own.sum()) / self._unit / self._unit}

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == "sizes":
            return pa.schema({"cluster": pa.int32(), "size": pa.float64(), "inertia": pa.float64()})
        return super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        return [*super()._table_columns(name), *([self.cluster_inertias_] if name == "sizes" else [])]
