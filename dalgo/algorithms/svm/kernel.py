"""A kernel support vector machine; with more than two classes, one for each against the rest.

Method: up to `max_exact_rows`, the dual is solved on the driver by sequential minimal optimisation.
Beyond that, the kernel is replaced by its Nystrom approximation on `n_components` sampled rows, and a
linear machine is fitted on all the rows in that space; the report says so. The linear kernel is solved
as by `linear_svc`, exactly at any size.

Guarantee: the duality gap bounds how far the objective is above its least. After Nystrom's
approximation, that is the approximate kernel's objective, and nothing is certified of the true one.

Cost: exactly, 3 passes to gather the rows and 1 to measure, in time at least square in the rows and
with 96 MB of cache. By Nystrom, 5 passes and those of `linear_svc`, over a cache of 4 bytes for each
row and component.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.svm.linear import LinearSVC
from dalgo.algorithms.svm.support import SUPPORT_TABLE, SVM_METRICS, Machine, outcome_of, sides_of, signs
from dalgo.errors import DataError
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import ClassWeight
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Traits
from dalgo.learning.report import Outcome, Quality
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.similarity import Similarity
from dalgo.numerics.smo import DualProblem

MOST_VALUES = 6_000_000  # of the rows or the landmarks that the driver holds, written out in full

_STRIP_VALUES = 2**18
_MANY_KERNEL_VALUES = 10**7
_SHARES = 8


class SVC(Machine):
    """The boundary of widest margin in a kernel's space. It gives margins, and no probabilities.

    Fitted attributes: `classes_`, `intercept_`, `n_iter_`; where the solve is exact, `support_`,
    `support_vectors_` and `dual_coef_`; and for the linear kernel, `coef_`.
    """

    C: Annotated[float, Field(gt=0, description="The cost of a row's falling short of the margin.")] = 1.0
    kernel: Annotated[
        Literal["rbf", "poly", "linear"],
        Field(description="exp(-gamma |a - b|^2), (gamma a.b + coef0)^degree, or a.b."),
    ] = "rbf"
    degree: Annotated[int, Field(ge=1, le=20, description="For `poly`.")] = 3
    gamma: Annotated[
        Annotated[float, Field(gt=0)] | Literal["scale", "auto"],
        Field(
            description="`scale` is 1 over the sum of the columns' variances, and `auto` 1 over their number."
        ),
    ] = "scale"
    coef0: Annotated[float, Field(ge=0, description="For `poly`.")] = 0.0
    class_weight: ClassWeight = None
    tol: Annotated[
        float, Field(gt=0, description="The most by which a row may break the conditions of optimality.")
    ] = 1e-3
    max_iter: Annotated[int, Field(ge=1, description="The most steps for each class.")] = 10_000_000
    max_exact_rows: Annotated[
        int,
        Field(
            ge=0,
            le=200_000,
            description="With more rows, or over 6 million values, the kernel is approximated.",
        ),
    ] = 30_000
    n_components: Annotated[int, Field(ge=1, le=5000, description="The landmarks of the approximation.")] = (
        500
    )

    metrics: ClassVar[Mapping[str, str]] = {
        **{name: text for name, text in CLASSIFICATION_METRICS.items() if name != "log_loss"},
        **SVM_METRICS,
    }
    tables: ClassVar[Mapping[str, str]] = {
        "support_vectors": SUPPORT_TABLE + " It is an error to ask where they were not kept.",
        **CLASSIFICATION_TABLES,
    }

    @property
    def traits(self) -> Traits:
        return Traits("classes", takes_sparse=self.kernel == "linear")

    def _fit(self, data: Dataset) -> Outcome:
        if self.kernel == "linear":
            self.linear_ = linear = self._linear_machine(data, self.tol / 100)
            self.coef_, self.intercept_, self.n_iter_ = linear.coef_, linear.intercept_, linear.n_iter_
            kept = (
                ()
                if linear.support_ is None
                else (linear.support_labels_, linear.support_vectors_, linear.dual_coef_)
            )
            self._keep_support(linear.support_, *kept)
            return linear.report_.as_outcome(linear.report_.metrics)
        encoding, numeric = data.encoding, data.encoding.numeric_width
        variance = float(np.square(encoding.std * encoding.scale).sum())
        gammas = {"scale": 1 / variance if variance > 1e-300 else 1.0, "auto": 1 / encoding.width}
        self.gamma_ = gammas[self.gamma] if isinstance(self.gamma, str) else self.gamma
        # Centring spares a distance its digits, but it changes an inner product.
        is_centred = self.kernel == "rbf" or data.options.scale is not None
        self.origin_: Floats = np.pad(encoding.mean[:numeric] * is_centred, (0, encoding.width - numeric))
        if data.rows <= self.max_exact_rows and data.rows * encoding.width <= MOST_VALUES:
            return self._solve_exactly(data)
        return self._approximate(data)

    def _linear_machine(self, data: Dataset, tol: float) -> LinearSVC:
        machine = LinearSVC(self.C, "hinge", self.class_weight, max_iter=min(self.max_iter, 1000), tol=tol)
        return machine.fitted_on(data, random_state=self.random_state)

    def _solve_exactly(self, data: Dataset) -> Outcome:
        positions, blocks = data.reduce(_gather_rows)
        rows = Rows.concatenate(blocks)
        points = rows.matrix.points(np.arange(len(rows)))
        with np.errstate(over="ignore"):
            problem = DualProblem(self._placed(points), self._similarity)
        if not problem.is_finite:
            raise DataError("the kernel overflows; scale the features, or lower `gamma` or `degree`")
        costs = self.C * rows.weights * self._class_weights(self.class_weight, data.class_totals)[rows.labels]
        duals = [
            problem.solve(signs(rows.labels, positive), costs, self.tol, self.max_iter)
            for positive in sides_of(len(self._classes))
        ]
        variables = np.array([each.variables for each in duals])
        kept = np.flatnonzero(variables.any(axis=0))
        self._keep_support(
            np.concatenate(positions)[kept], rows.labels[kept], points[kept], variables[:, kept]
        )
        self.intercept_, self.n_iter_ = (
            np.array([each.intercept for each in duals]),
            max(each.iterations for each in duals),
        )
        converged = all(each.converged for each in duals)
        return outcome_of(
            max(each.gap for each in duals), self.n_iter_, int(np.count_nonzero(variables)), converged, True
        )

    def _approximate(self, data: Dataset) -> Outcome:
        if self.n_components * data.encoding.width > MOST_VALUES:
            raise DataError(
                f"{self.n_components:,} landmarks of {data.encoding.width:,} columns (one for each "
                "category) pass "
                f"the limit of {MOST_VALUES:,} values; lower `n_components`, or use the linear kernel"
            )
        generator = self._generator("landmarks")
        sample = data.sample(2 * self.n_components + 20, generator).matrix
        self.landmarks_: Floats = sample.points(generator.permutation(len(sample))[: self.n_components])
        landmarks = self._placed(self.landmarks_)
        among = self._similarity.between(landmarks, landmarks)
        if not np.isfinite(among).all():
            raise DataError("the kernel overflows; scale the features, or lower `gamma` or `degree`")
        with single_threaded_blas():
            values, vectors = np.linalg.eigh(among)
        kept = values > max(1e-10 * values[-1], 0.0)
        whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
        with data.with_features([f"z{i}" for i in range(len(whitening))], self._mapped, whitening) as mapped:
            linear = self._linear_machine(mapped, self.tol)
        self.expansion_: Floats = np.einsum("ij,jk->ik", linear.coef_, whitening)
        self.intercept_, self.n_iter_ = linear.intercept_, linear.n_iter_
        self._keep_support()
        inner = linear.report_.as_outcome(linear.report_.metrics)
        note = (
            f"The kernel is approximated by Nystrom's method, on {len(landmarks):,} landmarks; "
            "the duality gap is the approximation's."
        )
        return inner._replace(guarantee="none", notes=(note,))

    @property
    def _similarity(self) -> Similarity:
        return Similarity(float(self.gamma_), 0 if self.kernel == "rbf" else self.degree, float(self.coef0))

    def _placed(self, points: Floats) -> Floats:
        return (points - self.origin_) * self._encoding.scale

    def _placed_strips(self, matrix: Matrix) -> Any:
        strips = matrix.strips(min(max(_STRIP_VALUES // matrix.width, 1), 1024))
        return (self._placed(strip.points(np.arange(len(strip)))) for strip in strips)

    @single_threaded_blas()
    def _mapped(self, rows: Rows, whitening: Floats) -> Floats:
        landmarks = self._placed(self.landmarks_)
        parts = (
            whitening @ self._similarity.between(landmarks, points)
            for points in self._placed_strips(rows.matrix)
        )
        return np.concatenate([part.astype(np.float32) for part in parts], axis=1)

    def _evaluate(self, data: Dataset) -> Quality:
        """Each row meets every support vector, so even a table of one block takes long."""
        values = data.rows * (0 if self.kernel == "linear" or self.support_ is None else len(self.support_))
        is_worth_sharing = data.is_cached and len(data.raw) < _SHARES and values > _MANY_KERNEL_VALUES
        return super()._evaluate(replace(data, shares=_SHARES) if is_worth_sharing else data)

    def _margins(self, matrix: Matrix) -> Floats:
        if self.kernel == "linear":
            return self.linear_._margins(matrix)
        is_exact = self.support_ is not None
        centres = self._placed(self.support_vectors_ if is_exact else self.landmarks_)
        weights = self.dual_coef_ if is_exact else self.expansion_
        parts = [self._similarity.expand(points, centres, weights) for points in self._placed_strips(matrix)]
        return np.concatenate(parts, axis=1) + self.intercept_[:, None]

    def _table_schema(self, name: str) -> pa.Schema | None:
        return self._support_schema()

    def _table_columns(self, name: str) -> Sequence[Any]:
        return self._support_columns()


def _gather_rows(rows: Rows) -> tuple[list[Integers], list[Rows]]:
    counted = np.flatnonzero(rows.weights)
    return [rows.first + counted], [rows.take(counted)]
