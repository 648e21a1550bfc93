"""k-means: centres that minimise the sum of squared distances from each row to its nearest.

Method: Lloyd's iteration on partial centroid sums. The default start searches two samples, by
greedy k-means++ and swaps, so that few full iterations remain.

Guarantee: the inertia never rises, and a converged fit is a local optimum to within `tol`.
Nothing bounds its distance from the global optimum, which is NP-hard to find.

Cost: 2 passes to read and profile the data, 2 for the default start (7 for k-means||), 1 an
iteration, and 1 to measure. Each block's summary is `n_clusters` x features numbers; the samples
take at most 48 MiB each.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.clustering import starts
from dalgo.algorithms.clustering.lloyd import Descent, Sums, centroid_sums, lloyd
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.clusterer import Clusterer
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Output
from dalgo.learning.report import Outcome, Quality
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.distances import assign, squared_distances
from dalgo.numerics.matrix import Matrix
from dalgo.tables.steps.score import Method

MOST_CENTRE_VALUES = 10_000_000

_STARTS = {"k-means++": starts.searched, "k-means||": starts.parallel, "random": starts.random_rows}


class KMeans(Clusterer):
    """Clusters of least squared distance to their centres.

    Clusters are numbered from the heaviest to the lightest, or as in `init` where that gives centres.
    Fitted attributes: `cluster_centers_` (in the features' own units), `inertia_`, `n_iter_`, `labels_`.
    """

    n_clusters: Annotated[int, Field(ge=1, description="The number of clusters.")] = 8
    init: Annotated[
        Literal["k-means++", "k-means||", "random"] | list[list[float]],
        Field(
            description="How to start: a search from k-means++ seeds, k-means||, random rows, "
            "or given centres."
        ),
    ] = "k-means++"
    n_init: Annotated[
        Annotated[int, Field(ge=1)] | Literal["auto"],
        Field(description="Starts to try, keeping the best. `auto` is 10 for `random` and otherwise 1."),
    ] = "auto"
    max_iter: Annotated[int, Field(ge=1, description="The most iterations from each start.")] = 300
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
        "iterations": "Of the best start, over all the training rows.",
        "converged": "1 if the centres settled within `max_iter`, else 0.",
    }
    ranked_by: ClassVar[Mapping[str, int]] = {"inertia": -1}
    tables: ClassVar[Mapping[str, str]] = {
        "centers": "Each `cluster` and its centre, in the features' own units; for a category, its share.",
        "sizes": "Each `cluster`, with the `size` (total weight) and the `inertia` of its training rows.",
    }

    def transform(self, X: Any) -> Any:
        """Each row's distance to each centre, after any scaling."""
        return self._apply("transform", X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        return self.fit(X, y, sample_weight, **options).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        return -self._measure(X, None, sample_weight)["inertia"]

    def _fit(self, data: Dataset) -> Outcome:
        count, encoding = self.n_clusters, data.encoding
        if count > data.rows:
            raise DataError(f"n_clusters is {count:,}, but training has only {counted(data.rows, 'row')}")
        if count * encoding.width > MOST_CENTRE_VALUES:
            raise DataError(
                f"{count:,} centres of {encoding.width:,} columns (one for each category) take "
                f"{count * encoding.width * 8e-6:,.0f} MB; the limit is {MOST_CENTRE_VALUES:,} values"
            )
        tolerance = self.tol * np.mean(np.square(encoding.std * self._scale))
        best: tuple[Descent, Sums] | None = None
        for start in self._starts(data):
            descent = lloyd(data, start, self._scale, tolerance=tolerance, max_iter=self.max_iter)
            sums = data.reduce(centroid_sums, descent.centres, self._scale)
            if best is None or sums.costs.sum() < best[1].costs.sum() * (1 - 1e-12):
                best = descent, sums
        assert best is not None
        descent, sums = best
        if not sums.weights.all() and not sums.costs.any():
            distinct = counted(int(np.count_nonzero(sums.weights)), "distinct row")
            raise DataError(f"n_clusters is {count:,}, but training has only {distinct}")

        order = (
            np.arange(count) if isinstance(self.init, list) else self._heaviest_first(descent.centres, sums)
        )
        self.cluster_centers_: Floats = descent.centres[order]
        self.cluster_sizes_: Floats = sums.weights[order]
        self.cluster_inertias_: Floats = sums.costs[order] / self._unit / self._unit
        self.inertia_ = float(self.cluster_inertias_.sum())
        self.n_iter_ = descent.iterations
        statement = "The centres are a local optimum, to within `tol`; a lower inertia may exist."
        if not descent.converged:
            statement = (
                f"The centres still moved after {counted(self.max_iter, 'iteration')}; raise `max_iter`."
            )
        empty = count - int(np.count_nonzero(sums.weights))
        notes = (f"{counted(empty, 'cluster')} ended with no training row.",) if empty else ()
        return Outcome(
            {"iterations": descent.iterations, "converged": descent.converged}, "none", statement, notes
        )

    def _starts(self, data: Dataset) -> Iterator[Floats]:
        if isinstance(self.init, list):
            shape = (self.n_clusters, data.encoding.width)
            if len(self.init) != shape[0] or any(len(centre) != shape[1] for centre in self.init):
                raise UsageError(
                    f"expected `init` to be {shape[0]} centres (n_clusters) of "
                    f"{counted(shape[1], 'number')} each",
                    about=("init",),
                )
            yield np.array(self.init)
            return
        tries = self.n_init if isinstance(self.n_init, int) else 10 if self.init == "random" else 1
        for attempt in range(tries):
            yield _STARTS[self.init](data, self.n_clusters, self._scale, self._generator(f"start {attempt}"))

    def _heaviest_first(self, centres: Floats, sums: Sums) -> Integers:
        """Clusters of equal weight go by their coordinates."""
        places = np.round((centres - self._encoding.mean) * self._scale, 5)
        return np.lexsort([*places.T[::-1], -np.round(sums.weights / sums.weights.sum(), 12)])

    @property
    def _unit(self) -> float:
        """A power of two that brings distances near to 1, so that their squares stay within range."""
        spread = np.max(self._encoding.std * self._encoding.scale)
        return float(np.ldexp(1.0, -np.frexp(spread)[1]))

    @property
    def _scale(self) -> Floats:
        return self._encoding.scale * self._unit

    def _evaluate(self, data: Dataset) -> Quality:
        if data.is_training:
            return Quality({"inertia": self.inertia_})
        costs = data.reduce(centroid_sums, self.cluster_centers_, self._scale).costs
        return Quality({"inertia": float(costs.sum()) / self._unit / self._unit})

    def _assign(self, matrix: Matrix) -> Integers:
        return assign(matrix, self.cluster_centers_, self._scale).labels

    def _distances(self, matrix: Matrix) -> Floats:
        return np.sqrt(squared_distances(matrix, self.cluster_centers_, self._scale)) / self._unit

    def _output(self, method: Method) -> Output | None:
        if method != "transform":
            return super()._output(method)
        return Output(
            pa.schema([(f"distance_{i}", pa.float64()) for i in range(self.n_clusters)]), self._distances
        )

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == "sizes":
            return pa.schema({"cluster": pa.int32(), "size": pa.float64(), "inertia": pa.float64()})
        if self._columns.text and not self.is_fitted:
            return None
        terms = self.terms_ if self.is_fitted else self._columns.numeric
        key = "cluster_" if "cluster" in terms else "cluster"
        return pa.schema([(key, pa.int32()), *((term, pa.float64()) for term in terms)])

    def _table_columns(self, name: str) -> Sequence[Any]:
        clusters = np.arange(len(self.cluster_centers_), dtype=np.int32)
        return [
            clusters,
            *((self.cluster_sizes_, self.cluster_inertias_) if name == "sizes" else self.cluster_centers_.T),
        ]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags
