"""Self-organising maps: a grid of units that bends to fit the rows, so that near units stand for like rows.

Method: the units start on the plane of the first two principal components. A `batch` epoch sums the rows
nearest to each unit, and sets each unit to the mean over its neighbourhood; on large data, the early epochs
use a sample. The `online` rule takes every row in a random order, and draws the nearest unit and its
neighbours towards it. The neighbourhood is Gaussian. Its radius falls geometrically from `sigma` to
`final_sigma`, and the online rate to a hundredth of `learning_rate`.

Guarantee: none. The two errors say how well the map fits, and whether it is folded.

Cost: 2 passes to read and profile the data, 1 to start, 1 for each batch epoch on all the rows, and 2 to
measure. Each block's summary is units x features numbers. An online epoch runs on one core of the driver,
32 MiB at a time, from a shuffled copy of the rows that is cached like them.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field
lazy from scipy.linalg import eigh

from dalgo.algorithms.clustering import starts
from dalgo.algorithms.clustering.lloyd import Objective, centroid_sums
from dalgo.algorithms.clustering.shuffling import shuffled
from dalgo.errors import UsageError, counted
from dalgo.learning.cluster_metrics import CLUSTER_DIRECTIONS, CLUSTER_METRICS, Census
from dalgo.learning.clusterer import MOST_CENTRE_VALUES, Clusterer
from dalgo.learning.dataset import Dataset, Reducible, Rows
from dalgo.learning.estimator import Output
from dalgo.learning.geometric import Transforming
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Metrics, Outcome
from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.distances import Assignment, nearest
from dalgo.numerics.kohonen import train_online
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.pairwise import two_nearest
from dalgo.numerics.scatter import with_fixed_signs
from dalgo.numerics.tiles import as_tiles
from dalgo.tables.steps.score import Method

MOST_UNITS = 10_000

_BATCH_EPOCHS, _FULL_EPOCHS = 20, 3
_ONLINE_STEPS = 500  # for each unit
_SAMPLED_EACH = 200  # rows for each unit, in the early epochs
_AXIS_ROWS = 2000
_UNITS_AT_ONCE = 256
_PLACE = {"unit": pa.int32(), "row": pa.int32(), "column": pa.int32()}


class SelfOrganizingMap(Clusterer, Transforming):
    """A map of the rows on a grid, each of whose units is a small cluster.

    Units are numbered along each row of the grid in turn. `transform` gives the `map_x` and `map_y` of
    each row's nearest unit. Fitted attributes: `cluster_centers_` (the codebook, in the features' own
    units), `positions_`, `u_matrix_`, `hits_`, `labels_`.
    """

    n_rows: Annotated[int, Field(ge=1, description="Of the grid.")] = 10
    n_columns: Annotated[int, Field(ge=1, description="Of the grid.")] = 10
    topology: Annotated[
        Literal["rectangular", "hexagonal"],
        Field(description="Whether a unit has eight neighbours, or six, with odd rows half a step along."),
    ] = "rectangular"
    training: Annotated[
        Literal["batch", "online"], Field(description="Update after each epoch, or after each row.")
    ] = "batch"
    epochs: Annotated[
        Annotated[int, Field(ge=1)] | Literal["auto"],
        Field(
            description=f"Times through the rows. `auto` is {_BATCH_EPOCHS} for `batch`; for `online`, "
            f"enough for {_ONLINE_STEPS} steps a unit."
        ),
    ] = "auto"
    sigma: Annotated[
        Annotated[float, Field(gt=0)] | Literal["auto"],
        Field(description="The first radius, in steps of the grid. `auto` is a third of its longer side."),
    ] = "auto"
    final_sigma: Annotated[
        float,
        Field(gt=0, description="The last radius. A smaller one fits closer, and a larger one is smoother."),
    ] = 0.5
    learning_rate: Annotated[float, Field(gt=0, le=1, description="The first rate of the `online` rule.")] = (
        0.5
    )
    init: Annotated[
        Literal["pca", "random"], Field(description="Start on the principal plane, or from random rows.")
    ] = "pca"

    metrics: ClassVar[Mapping[str, str]] = {
        "quantization_error": "The mean distance from a row to its nearest unit, after any scaling.",
        "topographic_error": "The share of rows whose two nearest units are not neighbours on the grid.",
        **CLUSTER_METRICS,
    }
    ranked_by: ClassVar[Mapping[str, int]] = {
        "quantization_error": -1,
        "topographic_error": -1,
        **CLUSTER_DIRECTIONS,
    }
    tables: ClassVar[Mapping[str, str]] = {
        "codebook": "Each `unit`, its `row` and `column`, and its vector in the features' own units.",
        "u_matrix": "Each unit, with its mean `distance` to its neighbours' vectors, after any scaling. "
        "High ridges part clusters.",
        "hits": "Each unit, with the total weight of the training rows that are nearest to it, as `hits`.",
    }

    # Results

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the quantisation error of these rows."""
        return -self._measure(X, None, sample_weight)["quantization_error"]

    @property
    def hits_(self) -> Floats:
        """As (rows, columns) of the grid."""
        return self.cluster_sizes_.reshape(self.u_matrix_.shape)

    # Fitting

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        self._require_sound_grid()
        super()._plan(schema, options)

    def _require_sound_grid(self) -> None:
        if not 2 <= self.n_rows * self.n_columns <= MOST_UNITS:
            raise UsageError(
                f"expected a grid of 2 to {MOST_UNITS:,} units, found {self.n_rows:,} x {self.n_columns:,}",
                about=("n_rows",),
            )
        if self.sigma != "auto" and self.sigma < self.final_sigma:
            raise UsageError(
                f"expected `sigma` to be at least `final_sigma`, {self.final_sigma:g}, found {self.sigma:g}",
                about=("sigma",),
            )

    def _fit(self, data: Dataset) -> Outcome:
        self._require_sound_grid()
        self._require_small(self.n_rows * self.n_columns)
        rows, columns = np.divmod(np.arange(self.n_rows * self.n_columns), self.n_columns)
        is_hexagonal = self.topology == "hexagonal"
        self.positions_: Floats = np.column_stack(
            [columns + rows % 2 / 2, rows * np.sqrt(3) / 2] if is_hexagonal else [columns, rows]
        ).astype(float)
        train = self._train_in_batches if self.training == "batch" else self._train_online
        self.cluster_centers_, notes = train(data, self._start(data))
        self.u_matrix_ = self._u_matrix()
        notes += self._record(data, self._census(data))
        return Outcome(
            {}, "none", "The map follows a fixed schedule; the two errors say how well it fits.", notes
        )

    def _start(self, data: Dataset) -> Floats:
        generator, scale, mean = self._generator("start"), self._scale, data.encoding.mean
        if self.init == "random":
            return starts.random_rows(data, len(self.positions_), Objective(scale), generator)
        sample = data.sample(max(min(_AXIS_ROWS, MOST_CENTRE_VALUES // 4 // len(mean)), 16), generator)
        shares = np.sqrt(sample.weights / sample.weights.sum())[:, None]
        axes = _principal_plane((sample.matrix.points(np.arange(len(sample))) - mean) * scale * shares)
        places = self.positions_ - self.positions_.mean(axis=0)
        places /= np.where(places.any(axis=0), places.std(axis=0), 1.0)
        places = places if self.n_columns >= self.n_rows else places[:, ::-1]
        return mean + np.einsum("ij,jk->ik", places, axes) / scale

    def _radii(self, progress: Floats) -> Floats:
        first = (
            max(self.n_rows / 3, self.n_columns / 3, self.final_sigma) if self.sigma == "auto" else self.sigma
        )
        return first * (self.final_sigma / first) ** progress

    def _train_in_batches(self, data: Dataset, units: Floats) -> tuple[Floats, tuple[str, ...]]:
        epochs = _BATCH_EPOCHS if self.epochs == "auto" else self.epochs
        size = data.sample_size(max(_SAMPLED_EACH * len(units), 20_000))
        early = max(epochs - _FULL_EPOCHS, 0) if data.rows > 2 * size else 0
        sample: Reducible = data.sample(size, self._generator("epochs")) if early else data
        for epoch, radius in enumerate(self._radii(np.linspace(1, 0, epochs)[::-1])):
            weights, offsets, _ = (sample if epoch < early else data).reduce(
                centroid_sums, units, self._scale
            )
            units = self._smoothed(units, weights, offsets, radius)
        note = f"The first {counted(early, 'epoch')} of {epochs} ran on a sample of about {size:,} rows."
        return units, (note,) if early else ()

    def _smoothed(self, units: Floats, weights: Floats, offsets: Floats, radius: float) -> Floats:
        """Each unit as the mean of the rows, weighed by how near their units lie to it on the grid."""
        hit, origin = np.flatnonzero(weights), self._encoding.mean
        sums = offsets[hit] + weights[hit, None] * (units[hit] - origin)
        (across, down), smoothed = self.positions_.T, np.empty(units.shape)
        for start in range(0, len(units), _UNITS_AT_ONCE):
            part = slice(start, start + _UNITS_AT_ONCE)
            squares = np.square(across[part, None] - across[hit]) + np.square(down[part, None] - down[hit])
            # From the nearest unit that has rows, or the pulls on a lonely one would all underflow.
            pulls = np.exp(np.maximum((squares.min(axis=1, keepdims=True) - squares) / (2 * radius**2), -300))
            with single_threaded_blas():
                smoothed[part] = pulls @ sums / (pulls @ weights[hit])[:, None]
        return origin + smoothed

    def _train_online(self, data: Dataset, units: Floats) -> tuple[Floats, tuple[str, ...]]:
        epochs = -(-_ONLINE_STEPS * len(units) // data.rows) if self.epochs == "auto" else self.epochs
        origin, scale, done = data.encoding.mean, self._scale, 0
        tiles = as_tiles(Matrix.of(units.T), origin, scale)
        for points, weights in shuffled(data, epochs, self._generator("order")):
            progress = (done + np.arange(len(points))) / max(epochs * data.rows - 1, 1)
            rates = np.minimum(self.learning_rate * 0.01**progress * weights * (data.rows / data.weight), 1.0)
            points -= origin
            points *= scale
            train_online(tiles, self.positions_, points, rates, self._radii(progress))
            done += len(points)
        trained = tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[: len(units), : len(origin)]
        return origin + trained / scale, ()

    # Measuring

    def _are_neighbours(self, first: Integers, second: Integers) -> Array:
        across, down = self.positions_.T
        return np.square(across[first] - across[second]) + np.square(down[first] - down[second]) < 2.5

    def _u_matrix(self) -> Floats:
        units, count = self.cluster_centers_, len(self.cluster_centers_)
        totals, neighbours = np.zeros(count), np.zeros(count)
        for step in sorted({1, self.n_columns - 1, self.n_columns, self.n_columns + 1} - {0}):
            first = np.arange(max(count - step, 0))
            first = first[self._are_neighbours(first, first + step)]
            distances = np.linalg.norm((units[first] - units[first + step]) * self._scale, axis=1)
            for ends in (first, first + step):
                totals[ends] += distances
                neighbours[ends] += 1
        return (totals / neighbours / self._unit).reshape(self.n_rows, self.n_columns)

    @property
    def _anchors(self) -> Floats:
        return self.cluster_centers_

    def _assign(self, matrix: Matrix) -> Integers:
        return nearest(matrix, self.cluster_centers_, self._scale)

    def _members(self, rows: Rows) -> tuple[Assignment, float]:
        labels, _, seconds, _ = two_nearest(rows.matrix, self.cluster_centers_, self._scale)
        return self._summed(rows, labels), float(rows.weights[~self._are_neighbours(labels, seconds)].sum())

    def _own_metrics(self, census: Census) -> Metrics:
        weight = census.weights.sum()
        return {
            "quantization_error": census.lengths.sum() / weight / self._unit,
            "topographic_error": census.own / weight,
        }

    def _output(self, method: Method) -> Output | None:
        if method != "transform":
            return super()._output(method)
        return Output(pa.schema({"map_x": pa.float64(), "map_y": pa.float64()}), self._places)

    def _places(self, matrix: Matrix) -> Floats:
        return self.positions_.T[:, self._assign(matrix)]

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == "codebook":
            return self._beside_terms(_PLACE)
        return pa.schema(_PLACE | {"hits" if name == "hits" else "distance": pa.float64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        units = np.arange(len(self.cluster_centers_), dtype=np.int32)
        values: dict[str, Any] = {
            "codebook": self.cluster_centers_.T,
            "hits": [self.cluster_sizes_],
            "u_matrix": [self.u_matrix_.ravel()],
        }
        return [units, *np.divmod(units, np.int32(self.n_columns)), *values[name]]


def _principal_plane(points: Floats) -> Floats:
    """The two leading axes, each as long as the spread along it."""
    is_tall, axes = len(points) >= points.shape[1], np.zeros((2, points.shape[1]))
    with single_threaded_blas():
        products = points.T @ points if is_tall else points @ points.T
        values, vectors = eigh(products, subset_by_index=[max(len(products) - 2, 0), len(products) - 1])
        found = (vectors * np.sqrt(np.maximum(values, 0))).T if is_tall else vectors.T @ points
    axes[: len(found)] = found[::-1]
    return with_fixed_signs(axes)
