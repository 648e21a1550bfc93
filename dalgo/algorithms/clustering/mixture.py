"""Gaussian mixtures: a density that is a weighted sum of Gaussians, each of them a soft cluster.

Method: expectation-maximisation. Each block gives every component's weight, offset and products about its
own mean, and these add exactly. The default start is the clusters of a k-means search on a sample.

Guarantee: the log-likelihood never falls from one iteration to the next, but for rounding. `reg_covar` could
make it, and such an iteration is undone and ends the fit. A converged fit is a local optimum to within `tol`.

Cost: 2 passes to read and profile the data, 4 for the default start, 1 an iteration, and 2 to measure.
Each block's summary is `n_components` x features numbers, times the features again for `full` and `tied`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.clustering import em, starts
from dalgo.algorithms.clustering.lloyd import Objective
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.cluster_metrics import CLUSTER_DIRECTIONS, CLUSTER_METRICS, Census
from dalgo.learning.clusterer import MOST_CENTRE_VALUES, Clusterer, too_few_distinct
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Output
from dalgo.learning.geometric import Transforming, effective_rows, numbered
from dalgo.learning.inputs import as_input
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Metrics, Outcome
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.distances import Assignment, nearest
from dalgo.numerics.gaussians import Gaussians, Statistics, densities, grouped_statistics
from dalgo.numerics.matrix import Matrix
from dalgo.tables.steps.score import Method

_STARTS = {"kmeans": starts.searched, "k-means++": starts.seeded, "random_from_data": starts.random_rows}


class GaussianMixture(Clusterer, Transforming):
    """Soft clusters of any elliptical shape, and a density whose low values mark anomalies.

    Components are numbered from the heaviest to the lightest, or as in any of the `_init` lists.
    `transform` gives each row's `membership_0`, `membership_1`... and its `log_density`. Densities and
    parameters are in the features' own units. Fitted attributes: `weights_`, `means_`, `covariances_`,
    `precisions_`, `precisions_cholesky_`, `converged_`, `n_iter_`, `lower_bound_`, `lower_bounds_`,
    `labels_`.
    """

    n_components: Annotated[int, Field(ge=1, description="The number of Gaussians.")] = 1
    covariance_type: Annotated[
        em.Kind,
        Field(description="A matrix for each component, one for all, or for each a diagonal or a variance."),
    ] = "full"
    tol: Annotated[
        float,
        Field(ge=0, description="Stop when an iteration adds less than this to the mean log-likelihood."),
    ] = 1e-3
    reg_covar: Annotated[
        Annotated[float, Field(ge=0)] | Literal["auto"],
        Field(
            description="Added to each variance, after any scaling. `auto` is a millionth of each feature's "
            "variance within the starting clusters, which suits any units."
        ),
    ] = "auto"
    max_iter: Annotated[int, Field(ge=1, description="The most iterations from each start.")] = 100
    n_init: Annotated[int, Field(ge=1, description="Starts to try, keeping the likeliest.")] = 1
    init_params: Annotated[
        Literal["kmeans", "k-means++", "random_from_data"],
        Field(description="Start from the rows nearest to k-means centres, to its seeds, or to random rows."),
    ] = "kmeans"
    weights_init: Annotated[
        list[Annotated[float, Field(gt=0)]] | None, Field(description="The starting weights, which total 1.")
    ] = None
    means_init: Annotated[list[list[float]] | None, Field(description="The starting means.")] = None
    precisions_init: Annotated[
        list[float] | list[list[float]] | list[list[list[float]]] | None,
        Field(description="The inverses of the starting covariances, shaped as `covariances_`."),
    ] = None

    metrics: ClassVar[Mapping[str, str]] = {
        "log_likelihood": "The mean log density of a row.",
        "bic": "The Bayesian information criterion, always of the training rows. Lower is better.",
        "aic": "Akaike's information criterion, likewise.",
        **CLUSTER_METRICS,
        "iterations": "Of the best start.",
        "converged": "1 if the log-likelihood settled within `max_iter`, else 0.",
    }
    ranked_by: ClassVar[Mapping[str, int]] = {"bic": -1, "aic": -1, "log_likelihood": 1, **CLUSTER_DIRECTIONS}
    tables: ClassVar[Mapping[str, str]] = {
        "means": "Each `cluster` and its mean; for a category, its share.",
        "covariances": "Each `cluster`'s `covariance` of a `term` with an `other`; "
        "only the variances, for `diag` and `spherical`.",
        "sizes": "Each `cluster`, the `size` (total weight) of the training rows for which it is the "
        "likeliest, and its `weight` in the mixture.",
        "history": "The training rows' `log_likelihood` after each `iteration`.",
    }

    # Results

    def predict_proba(self, X: Any) -> Any:
        """Each row's membership of each component."""
        return self._apply("predict_proba", X)

    def score_samples(self, X: Any) -> Any:
        """Each row's log density."""
        return self._apply("score_samples", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of these rows."""
        return self._likelihood(X, sample_weight)[0]

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on these rows."""
        return self._criteria_on(X)["bic"]

    def aic(self, X: Any) -> float:
        """Akaike's information criterion on these rows."""
        return self._criteria_on(X)["aic"]

    @property
    def covariances_(self) -> Floats:
        return self._as_in_scikit_learn(self._in_own_units(self.scaled_covariances_, -1))

    @property
    def precisions_cholesky_(self) -> Floats:
        factors = self.whiteners_ * self._scale
        return self._as_in_scikit_learn(factors.transpose(0, 2, 1) if factors.shape[1] > 1 else factors)

    @property
    def precisions_(self) -> Floats:
        factors = self.whiteners_
        scaled = factors.transpose(0, 2, 1) @ factors if factors.shape[1] > 1 else np.square(factors)
        return self._as_in_scikit_learn(self._in_own_units(scaled, 1))

    @property
    def lower_bound_(self) -> float:
        return self.lower_bounds_[-1]

    @property
    def lower_bounds_(self) -> list[float]:
        """The mean log-likelihood before each iteration."""
        return self.history_[:-1].tolist()

    def _in_own_units(self, matrices: Floats, power: int) -> Floats:
        factors = self._scale**power
        return matrices * factors * (factors[:, None] if matrices.shape[1] > 1 else factors)

    def _as_in_scikit_learn(self, matrices: Floats) -> Floats:
        """Spheres that were fitted after scaling have a variance for each feature."""
        kind = self._fitted_params["covariance_type"]
        if kind == "spherical" and np.ptp(self._scale) == 0:
            return matrices[:, 0, 0]
        return matrices if kind == "full" else matrices[0] if kind == "tied" else matrices[:, 0]

    # Fitting

    def _fit(self, data: Dataset) -> Outcome:
        self._require_room(data, self.n_components, "n_components")
        self._require_small_covariances()
        best = self._best_climb(data)
        gaussians, covariances = best.mixture
        means = gaussians.means / self._scale + gaussians.origin
        order: Integers = np.arange(self.n_components)
        if self.weights_init is None and self.means_init is None and self.precisions_init is None:
            order = self._heaviest_first(means, gaussians.weights)
        self.weights_, self.means_ = gaussians.weights[order], means[order]
        self.whiteners_, self.scaled_covariances_ = gaussians.whiteners[order], covariances[order]
        self.history_: Floats = np.array(best.history) + self._log_volume
        self.converged_, self.n_iter_ = best.converged, len(best.history) - 1
        self.criteria_ = self._criteria(self.history_[-1], effective_rows(data.rows, data.weight))
        notes = self._record(data, self._census(data))
        if best.turned_back:
            notes += (
                "It stopped where `reg_covar` would have made the log-likelihood fall; try a smaller one.",
            )
        statement = "The mixture is a local optimum, to within `tol`; a likelier one may exist."
        if not best.converged:
            statement = f"It still gained after {counted(self.max_iter, 'iteration')}; raise `max_iter`."
        return Outcome({"iterations": self.n_iter_, "converged": best.converged}, "none", statement, notes)

    def _require_small_covariances(self) -> None:
        width = self._encoding.width
        if (values := self.n_components * self._lines * width) > MOST_CENTRE_VALUES:
            raise DataError(
                f"{counted(self.n_components, 'covariance')} of {width:,} columns (one for each category) "
                f"take {values * 8e-6:,.0f} MB, and the limit is {MOST_CENTRE_VALUES:,} values; "
                "use `covariance_type: diag`, or PCA first"
            )

    @property
    def _lines(self) -> int:
        """That are kept of each covariance."""
        return self._encoding.width if self.covariance_type in ("full", "tied") else 1

    def _best_climb(self, data: Dataset) -> em.Climb:
        given, best, maximise = self._given(), None, None
        for attempt in range(1 if "means" in given else self.n_init):
            centres = np.array(self.means_init) if "means" in given else self._centres(data, attempt)
            blank = np.ones((self.n_components, self._lines, data.encoding.width))
            origin, scale = data.encoding.mean, self._scale
            start = Gaussians(origin, scale, blank[:, 0, 0], (centres - origin) * scale, blank)
            is_whole = len(given) == 3
            if is_whole and self.reg_covar != "auto":
                maximise = self._maximiser(None)
            else:
                found = data.reduce(_nearest_statistics, centres, start)
                if not given and not found.weights.all() and not found.products.any():
                    raise too_few_distinct(
                        "n_components", self.n_components, int(np.count_nonzero(found.weights))
                    )
                maximise = maximise or self._maximiser(found)
                start = start if is_whole else maximise(start, found).gaussians
            climb = em.climb(data, start._replace(**given), maximise, self.tol, self.max_iter)
            if best is None or climb.history[-1] > best.history[-1] + 1e-10:
                best = climb
        assert best is not None
        return best

    def _centres(self, data: Dataset, attempt: int) -> Floats:
        generator = self._generator(f"start {attempt}")
        return _STARTS[self.init_params](data, self.n_components, Objective(self._scale), generator)

    def _maximiser(self, found: Statistics | None) -> em.Maximiser:
        if self.reg_covar != "auto":
            floor = min(self.reg_covar * self._unit * self._unit, 1e300)
            return em.Maximiser(self.covariance_type, np.full(self._encoding.width, floor))
        assert found is not None
        _, spreads = em.spreads_of(found, np.where(found.weights > 0, found.weights, 1.0))
        variances = spreads[:, 0] if self._lines == 1 else np.diagonal(spreads, axis1=1, axis2=2)
        overall = np.square(self._encoding.std * self._scale)
        within = np.average(variances, axis=0, weights=found.weights)
        # A feature that the clusters settle, as they may a category, has only its overall variance.
        within = np.where(within > 1e-20 * overall, within, overall)
        within = np.where(overall > 0, within, within.mean() or 1.0)
        return em.Maximiser(self.covariance_type, 1e-6 * within)

    def _given(self) -> dict[str, Floats]:
        """The parts of the start that the parameters give, as fields of `Gaussians`."""
        count, width, given = self.n_components, self._encoding.width, {}
        if self.weights_init is not None:
            given["weights"] = _shaped("weights_init", self.weights_init, (count,))
            if abs(sum(self.weights_init) - 1) > 1e-6:
                raise UsageError(
                    f"expected `weights_init` to total 1, found {sum(self.weights_init):g}",
                    about=("weights_init",),
                )
        if self.means_init is not None:
            given["means"] = (
                _shaped("means_init", self.means_init, (count, width)) - self._encoding.mean
            ) * self._scale
        if self.precisions_init is not None:
            shapes = {"full": (count, width, width), "tied": (width, width), "diag": (count, width)}
            found = _shaped(
                "precisions_init", self.precisions_init, shapes.get(self.covariance_type, (count,))
            )
            found = found.reshape(-1, self._lines, 1 if self.covariance_type == "spherical" else width)
            given["whiteners"] = _factors(np.broadcast_to(found, (count, self._lines, width))) / self._scale
        return given

    # Measuring

    @property
    def _gaussians(self) -> Gaussians:
        origin, scale = self._encoding.mean, self._scale
        return Gaussians(origin, scale, self.weights_, (self.means_ - origin) * scale, self.whiteners_)

    @property
    def _log_volume(self) -> float:
        """What turns a log density in the scaled space into one in the features' own units."""
        return float(np.log(self._scale).sum())

    @property
    def _anchors(self) -> Floats:
        return self.means_

    def _assign(self, matrix: Matrix) -> Integers:
        return densities(matrix, self._gaussians).labels

    def _members(self, rows: Rows) -> tuple[Assignment, float]:
        labels, logs, _ = densities(rows.matrix, self._gaussians)
        return self._summed(rows, labels), np.einsum("i,i", logs, rows.weights)

    def _own_metrics(self, census: Census) -> Metrics:
        return {"log_likelihood": census.own / census.weights.sum() + self._log_volume, **self.criteria_}

    def _criteria(self, likelihood: float, rows: float) -> Metrics:
        count, width = self.means_.shape
        triangle = width * (width + 1) // 2
        spreads = {"full": count * triangle, "tied": triangle, "diag": count * width, "spherical": count}
        free, deviance = spreads[self.covariance_type] + count * width + count - 1, -2 * likelihood * rows
        return {"bic": float(deviance + free * np.log(rows)), "aic": float(deviance + 2 * free)}

    def _criteria_on(self, X: Any) -> Metrics:
        return self._as_fitted()._criteria(*self._likelihood(X, None))

    def _likelihood(self, X: Any, weight: Any) -> tuple[float, float]:
        """The mean log density, and the rows that it is over."""
        self._require_fitted()
        model, rows = self._as_fitted(), as_input(X, None, weight, self._columns)
        with model._prepared_as_before(rows, FitOptions(weight=rows.weight)) as sides:
            data = sides.training
            total = data.reduce(_log_likelihood, self._gaussians)
            return total / data.weight + self._log_volume, effective_rows(data.rows, data.weight)

    def _output(self, method: Method) -> Output | None:
        memberships, density = (
            numbered("membership", self.n_components),
            pa.field("log_density", pa.float64()),
        )
        likeliest = pa.schema({"prediction": pa.int32(), "probability": pa.float64()})
        outputs = {
            "predict_with_probability": Output(likeliest, self._likeliest),
            "predict_proba": Output(memberships, self._memberships),
            "score_samples": Output(pa.schema([density]), self._log_densities),
            "transform": Output(memberships.append(density), self._memberships_and_density),
        }
        return outputs.get(method) or super()._output(method)

    def _memberships_and_density(self, matrix: Matrix) -> list[Floats]:
        _, logs, memberships = densities(matrix, self._gaussians, with_memberships=True)
        return [*memberships, logs + self._log_volume]

    def _memberships(self, matrix: Matrix) -> Floats:
        return densities(matrix, self._gaussians, with_memberships=True).memberships

    def _likeliest(self, matrix: Matrix) -> list[Any]:
        labels, _, memberships = densities(matrix, self._gaussians, with_memberships=True)
        return [labels, memberships.max(axis=0)]

    def _log_densities(self, matrix: Matrix) -> list[Floats]:
        return [densities(matrix, self._gaussians).logs + self._log_volume]

    # Tables

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == "sizes":
            return pa.schema({"cluster": pa.int32(), "size": pa.float64(), "weight": pa.float64()})
        if name == "history":
            return pa.schema({"iteration": pa.int32(), "log_likelihood": pa.float64()})
        if name == "covariances":
            keys = {"cluster": pa.int32(), "term": pa.string(), "other": pa.string()}
            return pa.schema(keys | {"covariance": pa.float64()})
        return super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name == "history":
            return [np.arange(1, len(self.history_), dtype=np.int32), self.history_[1:]]
        if name == "covariances":
            covariances, terms = self._in_own_units(self.scaled_covariances_, -1), pa.array(self.terms_)
            clusters, lines, columns = np.indices(covariances.shape, np.int32).reshape(3, -1)
            lines = lines if self._lines > 1 else columns
            return [clusters, terms.take(lines), terms.take(columns), covariances.ravel()]
        return [*super()._table_columns(name), *([self.weights_] if name == "sizes" else [])]


def _nearest_statistics(rows: Rows, centres: Floats, gaussians: Gaussians) -> Statistics:
    labels = nearest(rows.matrix, centres, gaussians.scale)
    return grouped_statistics(rows.matrix, rows.weights, gaussians, labels)


def _log_likelihood(rows: Rows, gaussians: Gaussians) -> float:
    return float(np.einsum("i,i", densities(rows.matrix, gaussians).logs, rows.weights))


def _shaped(name: str, given: list[Any], shape: tuple[int, ...]) -> Floats:
    if np.array(given, object).shape != shape:
        raise UsageError(f"expected `{name}` to be {' x '.join(map(str, shape))} numbers", about=(name,))
    return np.array(given, float)


def _factors(precisions: Floats) -> Floats:
    """Lower triangles W, with W.T @ W as the precisions; or the roots of diagonal ones."""
    is_diagonal = precisions.shape[1] == 1
    if is_diagonal and (precisions > 0).all():
        return np.sqrt(precisions)
    if not is_diagonal and np.abs(precisions - precisions.mT).max() <= 1e-6 * np.abs(precisions).max():
        with single_threaded_blas(), suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(precisions[:, ::-1, ::-1]).mT[:, ::-1, ::-1]
    raise UsageError(
        "expected `precisions_init` to be symmetric and positive definite", about=("precisions_init",)
    )
