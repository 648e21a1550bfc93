"""Locally linear embedding: coordinates in which each row is the same mix of its neighbours as before.

Method: Roweis and Saul's. Tasks find each distinct row's neighbours and the weights that rebuild it from
them. The driver then finds the coordinates that those weights rebuild best, by a sparse factorisation and
Lanczos steps. Above `max_exact_rows`, that is done for a random sample of landmarks. Any other row, in
training or new, is placed by the weights that rebuild it from its nearest landmarks.

Guarantee: for the landmarks, which up to `max_exact_rows` are all the rows, no other coordinates have a
lower reconstruction error. A graph that falls apart is refused, as its coordinates would mean nothing.

Cost: 2 passes to read and profile the data, 1 to gather the landmarks and 1 to measure. The factors grow
with the data's own dimension; where they would take more than about 200 MB, fewer landmarks are used.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.clustering.starts import canonical
from dalgo.algorithms.reduction.graph import Graph
from dalgo.errors import DataError, NotFittedError, counted
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Output
from dalgo.learning.geometric import Geometric, Transforming, numbered
from dalgo.learning.inputs import Input
from dalgo.learning.report import Outcome, Quality
from dalgo.numerics.arrays import Floats
from dalgo.numerics.distances import squared_distances
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.neighbours import Neighbours
from dalgo.tables.steps.score import Method

EXACT_ROWS = 60_000
MOST_LANDMARK_VALUES = 10_000_000

_BROADEST = 2_000  # see `Graph.breadth`
_JUDGED_ROWS, _JUDGED_NEIGHBOURS = 2_000, 5
_VALUES_AT_ONCE = 2**20


class LocallyLinearEmbedding(Geometric, Transforming):
    """A few coordinates that unroll rows which lie on a curved surface.

    `transform` gives `component_0`, `component_1`..., the smoothest first; each one's largest value is
    positive. Equal rows count as one of their total weight. Fitted attributes: `embedding_` (of an input in
    memory), `reconstruction_error_`, `landmarks_`, `landmark_embedding_`.
    """

    n_neighbors: Annotated[int, Field(ge=2, le=500, description="The rows that each is rebuilt from.")] = 12
    n_components: Annotated[int, Field(ge=1, le=100, description="The number of coordinates.")] = 2
    reg: Annotated[
        float,
        Field(
            ge=1e-12,
            description="Added to the diagonal of each local Gram matrix, as a share of its trace.",
        ),
    ] = 1e-3
    max_exact_rows: Annotated[
        Annotated[int, Field(ge=0)] | Literal["auto"],
        Field(
            description=f"Up to this many rows are all landmarks. `auto` is {EXACT_ROWS:,}, "
            "or fewer where the factors would not fit."
        ),
    ] = "auto"
    n_landmarks: Annotated[
        int,
        Field(
            ge=10, description="About how many rows to sample, where there are more than `max_exact_rows`."
        ),
    ] = 50_000

    metrics: ClassVar[Mapping[str, str]] = {
        "trustworthiness": f"At most 1: how far each row's {_JUDGED_NEIGHBOURS} nearest in the embedding "
        f"were near it before, among a sample of {_JUDGED_ROWS:,} distinct rows.",
        "reconstruction_error": "Of the landmarks' coordinates from those of their neighbours.",
        "landmarks": "The distinct rows that were solved for.",
        "exact": "1 if those are all the training rows, else 0.",
    }
    ranked_by: ClassVar[Mapping[str, int]] = {"trustworthiness": 1}
    tables: ClassVar[Mapping[str, str]] = {"landmarks": "Each landmark's coordinates, and then its terms."}

    @property
    def embedding_(self) -> Floats:
        """The coordinates of each row of an in-memory input. They are not saved."""
        return self._kept_rows("embedding_", "transform")

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        self.fit(X, y, sample_weight, **options)
        return self.embedding_ if "_per_row" in vars(self) else self.transform(X)

    # Fitting

    def _fit(self, data: Dataset) -> Outcome:
        most = EXACT_ROWS if self.max_exact_rows == "auto" else self.max_exact_rows
        size = min(
            data.rows if data.rows <= most else self.n_landmarks, MOST_LANDMARK_VALUES // data.encoding.width
        )
        generator, is_exact, notes = self._generator("landmarks"), data.rows <= size, []
        sample = canonical(data, data.sample(size, generator), self._scale)
        may_thin = self.max_exact_rows == "auto" or not is_exact
        while True:
            graph = self._graph(sample)
            if not may_thin or len(sample) <= _BROADEST or graph.breadth <= _BROADEST:
                break
            kept = np.sort(
                generator.permutation(len(sample))[: int(0.9 * len(sample) * _BROADEST / graph.breadth)]
            )
            sample, is_exact = sample.take(kept), False
            notes = ["The rows lie on no surface of few dimensions, which allows fewer landmarks."]
        masses = sample.weights * (data.weight / sample.weights.sum())
        coordinates, self.reconstruction_error_ = graph.embedding(masses, self.n_components, generator)
        self.landmark_embedding_: Floats = np.ascontiguousarray(coordinates.T)
        metrics = {
            "reconstruction_error": self.reconstruction_error_,
            "landmarks": len(sample),
            "exact": is_exact,
        }
        if is_exact:
            return Outcome(metrics, "certified", "No other coordinates have a lower reconstruction error.")
        notes.insert(0, f"It is solved for {len(sample):,} landmarks, sampled from {data.rows:,} rows.")
        return Outcome(
            metrics, "none", "The landmarks' coordinates are exact, and other rows follow them.", tuple(notes)
        )

    def _graph(self, sample: Rows) -> Graph:
        for name, count in (("n_neighbors", self.n_neighbors), ("n_components", self.n_components)):
            if count >= len(sample):
                raise DataError(
                    f"{name} is {count:,}, but there are only {counted(len(sample), 'distinct row')}",
                    about=(name,),
                )
        self.landmarks_: Floats = sample.matrix.points(np.arange(len(sample)))
        return Graph.of(self._moved(self.landmarks_), self.n_neighbors, self.reg)

    def _moved(self, points: Floats) -> Floats:
        return (points - self.landmarks_[0]) * self._scale

    def _after_fit(self, data: Dataset, rows: Input) -> None:
        if rows.in_memory:
            self._keep_rows(data, self._placing, is_flat=False)

    # Applying and measuring

    @property
    def _placing(self) -> Callable[[Matrix], Floats]:
        return partial(self._place, Neighbours(self._moved(self.landmarks_)))

    def _output(self, method: Method) -> Output | None:
        if method != "transform":
            return None
        return Output(
            numbered("component", self.n_components), self._placing if self.is_fitted else _unplaced
        )

    def _place(self, index: Neighbours, matrix: Matrix) -> Floats:
        placed = np.empty((self.n_components, len(matrix)))
        step = _VALUES_AT_ONCE // max(matrix.width, self.n_neighbors) + 1
        for start in range(0, len(matrix), step):
            queries = self._moved(matrix.points(np.arange(start, min(start + step, len(matrix)))))
            distances, positions = index.nearest(queries, self.n_neighbors)
            weights = index.weights(queries, positions, self.reg)
            # A landmark keeps its place.
            weights[distances[:, 0] <= 1e-9 * distances[:, 1]] = np.arange(self.n_neighbors) == 0
            for line, coordinates in zip(placed, self.landmark_embedding_.T, strict=True):
                line[start : start + step] = np.einsum("ij,ij->i", weights, coordinates[positions])
        return placed

    def _evaluate(self, data: Dataset) -> Quality:
        size = max(min(_JUDGED_ROWS, MOST_LANDMARK_VALUES // data.encoding.width), 50)
        matrix = canonical(data, data.sample(size, self._generator("judged")), self._scale).matrix
        return Quality({"trustworthiness": _trustworthiness(matrix, self._scale, self._placing(matrix).T)})

    def _table_schema(self, name: str) -> pa.Schema | None:
        return self._beside_terms(dict.fromkeys(numbered("component", self.n_components).names, pa.float64()))

    def _table_columns(self, name: str) -> Sequence[Any]:
        return [*self.landmark_embedding_.T, *self.landmarks_.T]


def _unplaced(matrix: Matrix) -> Floats:
    raise NotFittedError("an outline places no rows")


def _trustworthiness(matrix: Matrix, scale: Floats, embedded: Floats) -> float:
    """Venna and Kaski's, for distinct rows."""
    rows, count, excess = len(matrix), _JUDGED_NEIGHBOURS, 0
    if rows <= 2 * count:
        return np.nan
    neighbours = Neighbours(embedded).nearest(embedded, count + 1)[1][:, 1:]
    for part in np.array_split(np.arange(rows), rows // 64 + 1):
        before = squared_distances(matrix, matrix.points(part), scale)
        ranks = (before[:, None] < np.take_along_axis(before, neighbours[part], axis=1)[..., None]).sum(
            axis=2
        )
        excess += np.maximum(ranks - count, 0).sum()
    return 1 - 2 * excess / (rows * count * (2 * rows - 3 * count - 1))
