"""What the two kinds of tree share: their leaves, the cut into clusters, and the tables."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.clustering.leaves import Leaves, every_row, micro_clusters, remembered_leaves
from dalgo.engine.memory import describe
from dalgo.engine.session import current_session
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.cluster_metrics import CLUSTER_METRICS
from dalgo.learning.clusterer import MOST_CENTRE_VALUES, SIZES_TABLE, Clusterer, too_few_distinct
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.distances import Assignment, nearest
from dalgo.numerics.linkage import Merges, flat_clusters
from dalgo.numerics.matrix import Matrix

#: The default exact sizes, for methods that keep only the rows and for those that keep all their distances.
EXACT_ROWS, EXACT_ROWS_WITH_MATRIX = 20_000, 5_000

_LINKAGE = pa.schema({"left": pa.int64(), "right": pa.int64(), "height": pa.float64(), "leaves": pa.int64()})


class _Grown:
    #: See `Leaves.name`.
    _leaves_name: str = ""


class Hierarchical(Clusterer, _Grown):
    n_clusters: Annotated[
        Annotated[int, Field(ge=1)] | None,
        Field(
            description="Cut the tree into this many clusters; 2 if neither this nor a threshold is given."
        ),
    ] = None
    distance_threshold: Annotated[
        Annotated[float, Field(gt=0)] | None,
        Field(description="Cut the tree at this height, after any scaling: only lower merges are kept."),
    ] = None
    max_exact_rows: Annotated[
        Annotated[int, Field(ge=0)] | Literal["auto"],
        Field(
            description="Up to this many rows are each a leaf; more are summarised in micro-clusters. "
            f"`auto` is {EXACT_ROWS:,} for Ward's and single linkage, else {EXACT_ROWS_WITH_MATRIX:,}."
        ),
    ] = "auto"
    n_micro_clusters: Annotated[
        int, Field(ge=2, description="The most leaves of a tree over more than `max_exact_rows` rows.")
    ] = 1000

    metrics: ClassVar[Mapping[str, str]] = {
        "clusters": "How many the cut gives.",
        **CLUSTER_METRICS,
        "leaves": "Of the tree: the training rows, or their micro-clusters.",
        "exact": "1 if every training row is a leaf, else 0.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "linkage": "The tree as SciPy gives it: the `left` and `right` nodes of each merge, its `height`, "
        "and its number of `leaves`. Merge i makes the node whose number is i plus the number of leaves.",
        "leaves": "Each `leaf`, with its `cluster`, its `weight` and its mean.",
        "centers": "Each `cluster` and its mean; for a category, its share.",
        **SIZES_TABLE,
    }

    # What an algorithm supplies

    @property
    def _keeps_matrix(self) -> bool:
        return True

    def _merges(self, leaves: Leaves) -> Merges:
        """In the space of `_scale`."""
        raise NotImplementedError

    # Results

    @property
    def children_(self) -> Integers:
        return self.linkage_matrix_[:, :2].astype(np.int64)

    @property
    def distances_(self) -> Floats:
        return self.linkage_matrix_[:, 2]

    @property
    def n_leaves_(self) -> int:
        return len(self.leaf_clusters_)

    @property
    def n_clusters_(self) -> int:
        return len(self.cluster_centers_)

    # Fitting

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        self._require_one_cut()
        super()._plan(schema, options)

    def _require_one_cut(self) -> None:
        if self.n_clusters is not None and self.distance_threshold is not None:
            raise UsageError(
                "give `n_clusters` or `distance_threshold`, not both", about=("distance_threshold",)
            )

    def _fit(self, data: Dataset) -> Outcome:
        self._require_one_cut()
        if self.distance_threshold is None:
            self._require_room(data, self.n_clusters or 2)
        leaves, is_exact = self._leaves(data)
        self.linkage_matrix_: Floats = self._merges(leaves).linkage()
        self.linkage_matrix_[:, 2] /= self._unit
        self.leaf_sites_, self.leaf_weights_ = leaves.sites, leaves.weights
        self.leaf_means_ = None if is_exact else leaves.means
        self._name_clusters(leaves, flat_clusters(self.linkage_matrix_, self._merges_kept(leaves, is_exact)))
        self._leaves_name = leaves.name
        notes = self._record(data, self._census(data))
        self._leaves_name = ""
        statement = "Every training row is a leaf, so the tree is exact. Its greedy steps bound no objective."
        if not is_exact:
            statement = "The tree is exact for the micro-clusters, and approximate for the rows."
            summary = f"{counted(self.n_leaves_, 'micro-cluster')} that summarise all {data.rows:,} rows"
            notes = (f"The tree is built on {summary}.", *notes)
        metrics = {"clusters": self.n_clusters_, "leaves": self.n_leaves_, "exact": is_exact}
        return Outcome(dict(metrics), "none", statement, notes)

    def _leaves(self, data: Dataset) -> tuple[Leaves, bool]:
        most = self.max_exact_rows
        if most == "auto":
            most = EXACT_ROWS_WITH_MATRIX if self._keeps_matrix else EXACT_ROWS
            most = min(most, MOST_CENTRE_VALUES // data.encoding.width)
        is_exact, generator = data.rows <= most, self._generator("leaves")
        count = data.rows if is_exact else min(self.n_micro_clusters, data.rows)
        self._require_small(count)
        limit = current_session().memory_limit
        if self._keeps_matrix and 8 * count * count > limit / 2:
            parameter = "max_exact_rows" if is_exact else "n_micro_clusters"
            raise DataError(
                f"the distances between {count:,} leaves take {describe(8 * count * count)}, which is over "
                f"half of the memory limit of {describe(limit)}; lower `{parameter}`",
                about=(parameter,),
            )
        if is_exact:
            return every_row(data, generator), True
        if (self.n_clusters or 0) > count:
            raise UsageError(
                f"n_clusters is {self.n_clusters:,}, but the tree has only {count:,} leaves; "
                "raise `n_micro_clusters`",
                about=("n_clusters",),
            )
        return micro_clusters(data, count, self._scale, generator), False

    def _merges_kept(self, leaves: Leaves, is_exact: bool) -> int:
        if self.distance_threshold is not None:
            return int(np.count_nonzero(self.distances_ < self.distance_threshold))
        count, distinct = self.n_clusters or 2, 1 + int(np.count_nonzero(self.distances_))
        if count > distinct and (is_exact or not leaves.variances.any()):
            raise too_few_distinct("n_clusters", count, distinct)
        if count > distinct:
            raise DataError(f"n_clusters is {count:,}, but only {distinct:,} micro-clusters have any row")
        return len(leaves.weights) - count

    def _name_clusters(self, leaves: Leaves, groups: Integers) -> None:
        weights = np.bincount(groups, leaves.weights).astype(float)
        firsts = leaves.means[np.unique(groups, return_index=True)[1]]
        offsets = np.zeros(firsts.shape)
        np.add.at(offsets, groups, (leaves.means - firsts[groups]) * leaves.weights[:, None])
        means = firsts + offsets / weights[:, None]
        order = self._heaviest_first(means, weights)
        self.cluster_centers_: Floats = means[order]
        self.leaf_clusters_: Integers = np.argsort(order).astype(np.int32)[groups]

    @property
    def _anchors(self) -> Floats:
        return self.cluster_centers_

    def _assign(self, matrix: Matrix) -> Integers:
        return self.leaf_clusters_[nearest(matrix, self.leaf_sites_, self._scale)]

    def _members(self, rows: Rows) -> tuple[Assignment, None]:
        leaves = remembered_leaves(rows, self._leaves_name)
        labels = self._assign(rows.matrix) if leaves is None else self.leaf_clusters_[leaves]
        return self._summed(rows, labels), None

    # Tables

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == "leaves":
            return self._beside_terms({"leaf": pa.int64(), "cluster": pa.int32(), "weight": pa.float64()})
        return _LINKAGE if name == "linkage" else super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name == "linkage":
            return [*self.children_.T, self.distances_, self.linkage_matrix_[:, 3].astype(np.int64)]
        if name == "leaves":
            means = self.leaf_sites_ if self.leaf_means_ is None else self.leaf_means_
            return [np.arange(self.n_leaves_), self.leaf_clusters_, self.leaf_weights_, *means.T]
        return super()._table_columns(name)
