"""Clusterings in which each row goes to its nearest centre, and those of them that descend from a start."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from dalgo.algorithms.clustering import starts
from dalgo.algorithms.clustering.lloyd import Descent, Objective, lloyd
from dalgo.errors import UsageError, counted
from dalgo.learning.cluster_metrics import Census
from dalgo.learning.clusterer import Clusterer, too_few_distinct
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Output
from dalgo.learning.geometric import Transforming, numbered
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.distances import all_distances, nearest
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.pairwise import two_nearest
from dalgo.tables.steps.score import Method

Metric = Annotated[Literal["euclidean", "manhattan"], Field(description="How distance is measured.")]

DESCENT_METRICS = {
    "iterations": "Of the best start, over all the training rows.",
    "converged": "1 if the centres settled within `max_iter`, else 0.",
}

_STARTS = {"k-means++": starts.searched, "k-means||": starts.parallel, "random": starts.random_rows}


class _Fitted:
    cluster_centers_: Floats


class Centred(Clusterer, Transforming, _Fitted):
    """`transform` gives each row's distance to each centre, after any scaling."""

    n_clusters: Annotated[int, Field(ge=1, description="The number of clusters.")] = 8

    #: The metric that `score` negates.
    cost_name: ClassVar[str]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus what the fit minimises, on these rows."""
        return -self._measure(X, None, sample_weight)[self.cost_name]

    @property
    def _is_manhattan(self) -> bool:
        return False

    @property
    def _anchors(self) -> Floats:
        return self.cluster_centers_

    def _assign(self, matrix: Matrix) -> Integers:
        if self._is_manhattan:
            return two_nearest(matrix, self.cluster_centers_, self._scale, manhattan=True).labels
        return nearest(matrix, self.cluster_centers_, self._scale)

    def _distances(self, matrix: Matrix) -> Floats:
        return all_distances(matrix, self.cluster_centers_, self._scale, self._is_manhattan) / self._unit

    def _output(self, method: Method) -> Output | None:
        if method != "transform":
            return super()._output(method)
        return Output(numbered("distance", self.n_clusters), self._distances)


class Descending(Centred):
    """The `own` part of its census is each cluster's cost."""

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

    def _objective(self, data: Dataset) -> tuple[Objective, float]:
        """And the total of the centres' squared moves at which they have settled."""
        raise NotImplementedError

    def _keep_costs(self, costs: Floats) -> None:
        raise NotImplementedError

    def _fit(self, data: Dataset) -> Outcome:
        self._require_room(data, self.n_clusters)
        descent, census = self._best_descent(data)
        if not census.weights.all() and not census.own.any():
            raise too_few_distinct("n_clusters", self.n_clusters, int(np.count_nonzero(census.weights)))
        unchanged: Integers = np.arange(self.n_clusters)
        order = unchanged
        if not isinstance(self.init, list):
            order = self._heaviest_first(descent.centres, census.weights)
        centres = descent.centres[order]
        self.cluster_centers_ = descent.centres
        if self._is_manhattan and (order != unchanged).any():
            # Many rows are as near to two centres, and go to the lower number.
            self.cluster_centers_, order = centres, unchanged
            census = self._census(data)
        notes = self._record(data, census)
        self.cluster_centers_, self.cluster_sizes_ = centres, census.weights[order]
        self._keep_costs(census.own[order])
        self.n_iter_ = descent.iterations
        statement = f"The centres are a local optimum, to within `tol`; a lower {self.cost_name} may exist."
        if not descent.converged:
            statement = (
                f"The centres still moved after {counted(self.max_iter, 'iteration')}; raise `max_iter`."
            )
        metrics = {"iterations": descent.iterations, "converged": descent.converged}
        return Outcome(dict(metrics), "none", statement, notes)

    def _best_descent(self, data: Dataset) -> tuple[Descent, Census]:
        objective, tolerance = self._objective(data)
        best: tuple[Descent, Census] | None = None
        for start in self._starts(data, objective):
            descent = lloyd(data, start, objective, tolerance=tolerance, max_iter=self.max_iter)
            self.cluster_centers_ = descent.centres
            census = self._census(data)
            if best is None or census.own.sum() < best[1].own.sum() * (1 - 1e-12):
                best = descent, census
        assert best is not None
        return best

    def _starts(self, data: Dataset, objective: Objective) -> Iterator[Floats]:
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
            yield _STARTS[self.init](data, self.n_clusters, objective, self._generator(f"start {attempt}"))
