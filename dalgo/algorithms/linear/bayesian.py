"""Bayesian linear regression, with a conjugate prior.

Method: given the noise variance s^2, each coefficient is normal about 0 with variance s^2 / `alpha`,
and the intercept is flat. s^2 is known, or has Jeffreys' prior. The posterior follows from the rows'
triangular factor, which `partial_fit` merges with the one before: one fit's posterior is the next
one's prior.

Guarantee: the posterior is exact under that model, in whatever batches the rows come. Intervals are
Student's t, or normal where the noise is known.

Cost: 1 pass to fit, with no cache, and 1 to measure. Text features, gaps to fill and a holdout each
add 1. It keeps two squares of the columns, of which there are at most 1,499.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
import scipy.linalg
from pydantic import Field

from dalgo.algorithms.linear import base
from dalgo.algorithms.linear.design import WIDEST_FACTOR, factor_design
from dalgo.algorithms.linear.squared import Factored, centred
from dalgo.errors import DataError
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Output
from dalgo.learning.incremental import IncrementalEstimator
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.learning.report import Outcome
from dalgo.numerics import products
from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.factor import Factor, column_norms, triangular
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.products import Frame
from dalgo.tables.steps.score import Method

_PREDICTIVE = pa.schema(dict.fromkeys(["mean", "std", "lower", "upper"], pa.float64()))
_POSTERIOR = dict.fromkeys(["std_error", "conf_low", "conf_high"], pa.float64())


class BayesianLinearRegression(Factored, IncrementalEstimator):
    """A linear regression that says how sure it is, and that more rows can update.

    `transform` gives each row's predictive `mean` and `std`, and the interval `lower` to `upper`.
    Fitted attributes: `coef_` and `intercept_` (the posterior means), `noise_std_`, `degrees_of_freedom_`.
    """

    alpha: Annotated[
        float, Field(gt=0, description="The prior's precision, as a multiple of the noise's.")
    ] = 1.0
    noise_variance: Annotated[
        Annotated[float, Field(gt=0)] | None, Field(description="If it is known; otherwise it is learned.")
    ] = None
    fit_intercept: base.FitIntercept = True
    confidence: base.Confidence = 0.95

    metrics: ClassVar[Mapping[str, str]] = {
        **REGRESSION_METRICS,
        "noise_std": "The scale of the noise about the line.",
        "observations": "The total weight of the rows learned from, over all calls.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "coefficients": base.COEFFICIENTS
        + " Also the posterior's scale, `std_error`, and the credible bounds "
        "`conf_low` and `conf_high`.",
    }

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean of each row, and with `return_std` also its standard deviation."""
        means = super().predict(X)
        return (means, self._apply("predict_std", X)) if return_std else means

    def predict_interval(self, X: Any) -> Any:
        """Each row's `lower` and `upper` bound, which hold its target with the probability `confidence`."""
        return self._apply("predict_interval", X)

    def _fit(self, data: Dataset) -> Outcome:
        if data.encoding.width > WIDEST_FACTOR:
            raise DataError(
                f"there are {data.encoding.width:,} columns (one for each category), "
                "and a posterior's limit is "
                f"{WIDEST_FACTOR:,}; ridge gives its mean for any number"
            )
        return self._condition_on(factor_design(data), data.weight)

    def _update(self, data: Dataset) -> Outcome:
        merged = Factor(self.shift_, self.triangle_) + factor_design(data)
        assert merged is not None
        return self._condition_on(merged, self.observations_ + data.weight)

    @single_threaded_blas()
    def _condition_on(self, factor: Factor, weight: float) -> Outcome:
        self.shift_: Floats = factor.shift
        self.triangle_: Floats = factor.triangle
        self.observations_: float = weight
        shift, triangle = centred(factor, self.fit_intercept)
        prior = np.diag([float(not self.fit_intercept), *(np.sqrt(self.alpha) / self._encoding.scale), 0.0])
        posterior = triangular(np.vstack([triangle, prior]))
        self._adopt_solution(scipy.linalg.solve_triangular(posterior[:-1, :-1], posterior[:-1, -1]), shift)

        self.degrees_of_freedom_ = np.inf if self.noise_variance else weight - self.fit_intercept
        if self.degrees_of_freedom_ <= 0:
            raise DataError(
                "1 sample cannot tell both the intercept and the noise; give more rows, or `noise_variance`"
            )
        known = self.noise_variance
        self.noise_std_ = float(
            np.sqrt(known) if known else abs(posterior[-1, -1]) / np.sqrt(self.degrees_of_freedom_)
        )
        # Its transpose times [1, row - shift] has the norm of that row's uncertainty, in units of the noise.
        self.inverse_: Floats = scipy.linalg.solve_triangular(posterior[:-1, :-1], np.eye(len(shift)))
        self.inverse_[0] *= self.fit_intercept
        metrics = {"noise_std": self.noise_std_, "observations": weight}
        return Outcome(metrics, "certified", "This is the exact posterior under the prior.")

    def _scales(self, matrix: Matrix) -> Floats:
        """Of each row's predictive distribution."""
        frame, rotation = Frame(self.centre_, np.ones(matrix.width)), np.roll(self.inverse_.T, -1, axis=1)
        parts = [
            np.square(products.margins(strip, frame, rotation)).sum(axis=0) for strip in matrix.strips(2048)
        ]
        return self.noise_std_ * np.sqrt(1 + np.concatenate(parts))

    def _predictive(self, matrix: Matrix) -> list[Any]:
        means, scales, freedom = self._predictions(matrix), self._scales(matrix), self.degrees_of_freedom_
        *_, lower, upper = base.inference_columns(means, scales, self.confidence, freedom)
        return [means, scales * (np.sqrt(1 / (1 - 2 / freedom)) if freedom > 2 else np.inf), lower, upper]

    def _predictive_std(self, matrix: Matrix) -> list[Any]:
        return self._predictive(matrix)[1:2]

    def _predictive_interval(self, matrix: Matrix) -> list[Any]:
        return self._predictive(matrix)[2:]

    def _output(self, method: Method) -> Output | None:
        fields = list(_PREDICTIVE)
        outputs = {
            "transform": Output(_PREDICTIVE, self._predictive),
            "predict_std": Output(pa.schema(fields[1:2]), self._predictive_std),
            "predict_interval": Output(pa.schema(fields[2:]), self._predictive_interval),
        }
        return outputs.get(method) or super()._output(method)

    def _table_schema(self, name: str) -> pa.Schema:
        return pa.unify_schemas([super()._table_schema(name), pa.schema(_POSTERIOR)])

    def _table_columns(self, name: str) -> Sequence[Any]:
        terms, estimates = self._estimates()
        origin = np.concatenate([[1.0], -self.centre_, np.zeros(len(self.coef_) - len(self.centre_))])
        errors = self.noise_std_ * column_norms(np.vstack([origin @ self.inverse_, self.inverse_[1:]]).T)
        *_, lower, upper = base.inference_columns(
            estimates, errors, self.confidence, self.degrees_of_freedom_
        )
        return [terms, estimates, errors, lower, upper]
