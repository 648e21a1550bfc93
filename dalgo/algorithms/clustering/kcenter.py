"""k-center: rows as centres, such that no row is far from its nearest.

Method: Gonzalez's traversal. Each centre after the first is the row that lies farthest from those before
it, and the earliest such row in a tie. The driver guesses many picks from a pool of likely rows, and one
pass checks them all against every row, so the result is exact.

Guarantee: the radius is at most twice the least that any `n_clusters` centres can have. The centres and
the farthest row are all at least `radius` apart, and two of them must share a cluster, which certifies
`lower_bound`.

Cost: 2 passes to read and profile the data, 1 for the first centre, 1 for each guess, and 2 to measure.
A guess settles at least one centre and usually dozens. The pool takes at most 16 MiB.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from dalgo.algorithms.clustering.centres import Centred, Metric
from dalgo.algorithms.clustering.farthest import traverse
from dalgo.learning.cluster_metrics import CLUSTER_DIRECTIONS, CLUSTER_METRICS, Census
from dalgo.learning.clusterer import SIZES_TABLE, too_few_distinct
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.report import Metrics, Outcome
from dalgo.numerics.distances import LENGTHS, Assignment, assign
from dalgo.numerics.pairwise import two_nearest
from dalgo.numerics.randomness import draw_key


@dataclass(frozen=True)
class _Greatest:
    value: float

    def __add__(self, other: _Greatest) -> _Greatest:
        return _Greatest(max(self.value, other.value))


class KCenter(Centred):
    """Centres that cover every row within a small radius, as for siting depots or choosing varied examples.

    Clusters are numbered in the order in which their centres were picked, so the first few are the answer
    for fewer clusters. Weights matter only in that a row of weight 0 is left out.
    Fitted attributes: `cluster_centers_` (rows of the data), `radius_`, `lower_bound_`, `labels_`.
    """

    init: Annotated[
        Literal["central", "random"],
        Field(description="The first centre: the row that is nearest to the mean, or a random one."),
    ] = "central"
    metric: Metric = "euclidean"

    metrics: ClassVar[Mapping[str, str]] = {
        "radius": "The greatest distance from a row to its nearest centre, after any scaling.",
        "lower_bound": "No `n_clusters` centres cover the training rows within a smaller radius.",
        **CLUSTER_METRICS,
    }
    ranked_by: ClassVar[Mapping[str, int]] = {**CLUSTER_DIRECTIONS, "radius": -1}
    tables: ClassVar[Mapping[str, str]] = {
        "centers": "Each `cluster` and the row that is its centre.",
        **SIZES_TABLE,
    }
    cost_name: ClassVar[str] = "radius"

    @property
    def _is_manhattan(self) -> bool:
        return self.metric == "manhattan"

    def _fit(self, data: Dataset) -> Outcome:
        count, key = self.n_clusters, draw_key(self._generator("first centre"))
        self._require_room(data, count)
        centres, radius = traverse(data, count, self._scale, self._is_manhattan, key, self.init == "random")
        if len(centres) < count:
            raise too_few_distinct("n_clusters", count, len(centres))
        self.cluster_centers_, self.radius_ = centres, radius / self._unit
        self.lower_bound_ = self.radius_ / 2
        notes = self._record(data, self._census(data))
        if self._training_metrics:
            self._training_metrics["radius"] = self.radius_  # to the last bit, as checks compare the two
        statement = (
            f"Every training row is within {self.radius_:.6g} of a centre, "
            "which is at most twice the least radius possible."
        )
        return Outcome({"lower_bound": self.lower_bound_}, "certified", statement, notes)

    def _members(self, rows: Rows) -> tuple[Assignment, _Greatest]:
        centres, counts = self.cluster_centers_, rows.weights > 0
        if self._is_manhattan:
            labels, distances, _, _ = two_nearest(rows.matrix, centres, self._scale, manhattan=True)
            return self._summed(rows, labels), _Greatest(float(np.max(distances, where=counts, initial=0.0)))
        found = assign(rows.matrix, centres, self._scale, rows.weights, summing=LENGTHS)
        return found, _Greatest(np.sqrt(np.max(found.distances, where=counts, initial=0.0)))

    def _own_metrics(self, census: Census) -> Metrics:
        return {"radius": census.own.value / self._unit}
