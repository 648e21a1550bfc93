"""What every clustering shares: a cluster's number for each row, the clusters' order, and their metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.engine.partitions import unique_name
from dalgo.errors import DataError, counted
from dalgo.learning import cluster_metrics
from dalgo.learning.cluster_metrics import CLUSTER_DIRECTIONS, EXACT_SILHOUETTE, Census
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Output
from dalgo.learning.geometric import Geometric, effective_rows
from dalgo.learning.inputs import Input
from dalgo.learning.report import Metrics, Quality
from dalgo.learning.scatter import Scatter
from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.distances import Assignment, sums_about
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import draw_key
from dalgo.tables.steps.score import Method

MOST_CENTRE_VALUES = 10_000_000

SIZES_TABLE = {"sizes": "Each `cluster`, with the `size` (total weight) of its training rows."}

# Above this many rows, centres within this share of a cluster's spread from its mean stand in for it.
_MEASURED_TWICE, _NEAR_ENOUGH = 100_000, 0.01


class _Spreads(NamedTuple):
    offsets: Floats
    costs: Floats
    lengths: Floats


class _Counted:
    cluster_sizes_: Floats
    #: Of the training rows, if the fit's last pass gave them.
    _training_metrics: Metrics | None = None
    _scatter: Scatter | None = None


class Clusterer(Geometric, _Counted):
    ranked_by: ClassVar[Mapping[str, int]] = CLUSTER_DIRECTIONS

    # What an algorithm supplies

    def _assign(self, matrix: Matrix) -> Integers:
        """Each row's cluster, as int32."""
        raise NotImplementedError

    @property
    def _anchors(self) -> Floats:
        """For each cluster, a point among its rows."""
        raise NotImplementedError

    def _members(self, rows: Rows) -> tuple[Assignment, Any]:
        """The rows' clusters and sums about the anchors, with `LENGTHS`; and the `own` part of a `Census`."""
        return self._summed(rows, self._assign(rows.matrix)), None

    def _own_metrics(self, census: Census) -> Metrics:
        return {}

    # Labels

    def predict(self, X: Any) -> Any:
        """Each row's cluster."""
        return self._apply("predict", X)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        self.fit(X, y, sample_weight, **options)
        return self.labels_ if "_per_row" in vars(self) else self.predict(X)

    @property
    def labels_(self) -> Array:
        """The cluster of each row of an in-memory input. It is not saved."""
        return self._kept_rows("labels_", "predict")

    def _output(self, method: Method) -> Output | None:
        return Output(pa.schema({"prediction": pa.int32()}), self._labels) if method == "predict" else None

    def _labels(self, matrix: Matrix) -> list[Integers]:
        return [self._assign(matrix)]

    def _after_fit(self, data: Dataset, rows: Input) -> None:
        if rows.in_memory:
            self._keep_rows(data, self._labels, is_flat=True)

    # For a fit

    def _require_room(self, data: Dataset, count: int, parameter: str = "n_clusters") -> None:
        if count > data.rows:
            raise DataError(f"{parameter} is {count:,}, but training has only {counted(data.rows, 'row')}")
        self._require_small(count)

    def _require_small(self, centres: int) -> None:
        width = self._encoding.width
        if centres * width > MOST_CENTRE_VALUES:
            raise DataError(
                f"{centres:,} centres of {width:,} columns (one for each category) take "
                f"{centres * width * 8e-6:,.0f} MB; the limit is {MOST_CENTRE_VALUES:,} values"
            )

    def _heaviest_first(self, centres: Floats, weights: Floats) -> Integers:
        """Clusters of equal weight go by their coordinates."""
        places = np.round((centres - self._encoding.mean) * self._scale, 5)
        return np.lexsort([*places.T[::-1], -np.round(weights / weights.sum(), 12)])

    def _record(self, data: Dataset, census: Census) -> tuple[str, ...]:
        """Keep the training rows' sizes and metrics, before any renumbering. Gives notes for the report."""
        options, self.cluster_sizes_ = data.options, census.weights
        self._scatter = Scatter([rows.matrix for rows in census.sample])
        is_measured_elsewhere = options.holdout or options.cv or options.tune
        self._training_metrics = None if is_measured_elsewhere else self._metrics(data, census)
        empty = len(census.weights) - int(np.count_nonzero(census.weights))
        notes = [f"{counted(empty, 'cluster')} ended with no training row."] if empty else []
        return (
            *notes,
            *([] if self._is_sampled_whole(data) else ["The silhouette is estimated from a sample."]),
        )

    # Metrics

    def _evaluate(self, data: Dataset) -> Quality:
        if data.is_training and self._training_metrics:
            return Quality(self._training_metrics)
        return Quality(self._metrics(data, self._census(data)))

    def _census(self, data: Dataset) -> Census:
        """One pass."""
        size = min(cluster_metrics.sample_size(*self._anchors.shape), _most_points(data))
        chance = None if self._is_sampled_whole(data) else size / data.weight
        name, key = unique_name("census"), draw_key(self._generator("silhouette"))
        return Census(name, *data.reduce(self._measure_clusters, name, chance, key))

    def _is_sampled_whole(self, data: Dataset) -> bool:
        return data.rows <= min(EXACT_SILHOUETTE, _most_points(data))

    def _measure_clusters(self, rows: Rows, name: str, chance: float | None, key: int) -> tuple[Any, ...]:
        found, own = self._members(rows)
        if chance is None:
            chosen = np.flatnonzero(rows.weights)
        else:
            chosen = np.flatnonzero(rows.uniforms(key) < chance * rows.weights)
        weights = np.maximum(rows.weights[chosen], 1 / chance if chance else 0.0)
        sample = Rows(rows.matrix.take(chosen), found.labels[chosen], weights)
        rows.memo["clusters"] = name, found.labels.astype(np.min_scalar_type(len(found.weights)))
        return found.weights, found.offsets, found.costs, found.lengths, [sample], own

    def _metrics(self, data: Dataset, census: Census) -> Metrics:
        own, anchors = self._own_metrics(census), self._anchors
        gaps = np.linalg.norm(census.shifts * self._scale, axis=1) * census.weights
        if (gaps > census.lengths * (_NEAR_ENOUGH if data.rows > _MEASURED_TWICE else 1e-12)).any():
            anchors = anchors + census.shifts
            census = census._replace(**data.reduce(self._measure_spreads, census.name, anchors)._asdict())
        rows = effective_rows(data.rows, data.weight)
        return own | cluster_metrics.cluster_metrics(
            census, anchors, self._scale, rows, self._is_sampled_whole(data)
        )

    def _measure_spreads(self, rows: Rows, name: str, means: Floats) -> _Spreads:
        remembered, labels = rows.memo.pop("clusters", (None, None))
        labels = labels if remembered == name else self._assign(rows.matrix)
        found = sums_about(rows.matrix, labels, means, self._scale, rows.weights)
        return _Spreads(found.offsets, found.costs, found.lengths)

    def _summed(self, rows: Rows, labels: Integers) -> Assignment:
        return sums_about(rows.matrix, labels, self._anchors, self._scale, rows.weights)

    # Tables

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == "sizes":
            return pa.schema({"cluster": pa.int32(), "size": pa.float64()})
        return self._beside_terms({"cluster": pa.int32()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        """`sizes`, or else the anchors."""
        clusters = np.arange(len(self.cluster_sizes_), dtype=np.int32)
        return [clusters, *([self.cluster_sizes_] if name == "sizes" else self._anchors.T)]

    def sketches(self) -> dict[str, pa.Table]:
        if not self._scatter:
            return {}
        model = self._as_fitted()
        return {
            "sample": self._scatter.table(model._assign, self.terms_, self._scale, self._generator("plane"))
        }

    def __sklearn_tags__(self) -> Any:
        return replace(super().__sklearn_tags__(), estimator_type="clusterer")


def too_few_distinct(parameter: str, count: int, distinct: int) -> DataError:
    return DataError(f"{parameter} is {count:,}, but training has only {counted(distinct, 'distinct row')}")


def _most_points(data: Dataset) -> int:
    """That may be written out in full, with a column for each category."""
    return max(MOST_CENTRE_VALUES // 2 // data.encoding.width, 2)
