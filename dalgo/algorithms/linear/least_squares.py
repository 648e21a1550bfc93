"""Ordinary least squares, with standard errors.

Method: each block gives the triangular factor of its rows, and the factors merge by QR. A block goes
through its Gram matrix only where that is well conditioned. A column that those before it determine,
to within rounding, gets a coefficient of 0 and is named; any other is solved for, however nearly
collinear. Beyond 1,499 columns it iterates by L-BFGS, and gives no standard errors.

Guarantee: the least sum of squares, as accurately as QR finds it. Standard errors, p-values and
bounds assume independent errors of one variance; a weight of 2 counts as two rows.

Cost: 1 pass to fit, with no cache, and 1 to measure. Text features, gaps to fill and a holdout each
add 1. Each block's summary is a square of the columns, at most 18 MB.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import scipy.linalg

from dalgo.algorithms.linear import base
from dalgo.algorithms.linear.design import collinearity_notes, factor_design
from dalgo.algorithms.linear.squared import LeastSquares, centred
from dalgo.learning.dataset import Dataset
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.factor import column_norms, independent_columns

_LEAST_PIVOT_REFINED = 1e-7


class LinearRegression(LeastSquares):
    """The linear function of least squared error.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `rank_`, `residual_std_`.
    """

    fit_intercept: base.FitIntercept = True
    confidence: base.Confidence = 0.95
    max_iter: base.MaxIter = 1000
    tol: base.Tolerance = 1e-6

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **base.SOLVER_METRICS}
    tables: ClassVar[Mapping[str, str]] = {
        "coefficients": base.COEFFICIENTS + base.INFERENCE + ", which are null where it iterates.",
        "history": base.HISTORY + " Empty unless it iterates.",
    }

    def _fit(self, data: Dataset) -> Outcome:
        self.std_errors_: Floats = np.full(data.encoding.width + 1, np.nan)
        self.rank_: int | None = None
        self.residual_std_ = self.degrees_of_freedom_ = np.nan
        if not self._iterates(data):
            return self._solve(data)
        with data.cached() as rows:
            found = self._iterate(
                self._objective(rows, 0.0, 0.0, self.fit_intercept), self.tol, self.max_iter
            )
        notes = (
            []
            if self.solver == "gd"
            else ["It has too many columns for standard errors, or to name collinear ones."]
        )
        return base.solver_outcome(found, self.max_iter, {}, notes)

    @single_threaded_blas()
    def _solve(self, data: Dataset) -> Outcome:
        factor = factor_design(data)
        shift, triangle = centred(factor, self.fit_intercept)
        scattered = slice(1 + data.encoding.numeric_width, -1)
        kept, triangle = independent_columns(triangle, column_norms(factor.about(0 * shift)), scattered)
        # In units of each column's norm, so that the inverse stays within range.
        norms = column_norms(triangle[:-1, :-1])
        upper = triangle[:-1, :-1] / norms
        solution = np.zeros(len(kept))
        solution[kept] = scipy.linalg.solve_triangular(upper, triangle[:-1, -1]) / norms
        self._adopt_solution(solution, shift)
        # Undoing the shift costs the intercept some digits, which a step of refinement restores.
        leftover = factor.leftover(self.intercept_, self.coef_, shift)
        if leftover is not None and np.abs(upper.diagonal()).min(initial=1.0) > _LEAST_PIVOT_REFINED:
            solution[kept] = (
                scipy.linalg.cho_solve((upper, False), (leftover[kept] / norms).astype(float)) / norms
            )
            self.coef_ = self.coef_ + solution[1:]
            self.intercept_ += float(solution[0] - solution[1:] @ shift[:-1])

        self.rank_, self.history_, self.n_iter_ = int(kept.sum()), np.empty((0, 3)), 1
        freedom, notes = data.weight - self.rank_, collinearity_notes(data, kept[1:])
        if freedom > 1e-9 * data.weight:
            self.degrees_of_freedom_, self.residual_std_ = freedom, abs(triangle[-1, -1]) / np.sqrt(freedom)
            # Each estimate is a combination of the solution; the intercept's undoes the shift.
            combinations = np.diag(1 / norms)
            combinations[:, :1] = (
                (np.append(1.0, -shift[:-1])[kept] / norms)[:, None] if kept[0] else combinations[:, :1]
            )
            spreads = column_norms(scipy.linalg.solve_triangular(upper, combinations, trans="T"))
            self.std_errors_[kept] = self.residual_std_ * spreads
        else:
            notes.append("There are no more rows (by weight) than coefficients, and so no standard errors.")
        return Outcome(
            {"converged": 1, "iterations": 0}, "certified", "This is the least sum of squares.", tuple(notes)
        )

    def _table_schema(self, name: str) -> pa.Schema | None:
        schema = super()._table_schema(name)
        return (
            pa.unify_schemas([schema, pa.schema(base.INFERENCE_FIELDS)]) if name == "coefficients" else schema
        )

    def _table_columns(self, name: str) -> Sequence[Any]:
        columns = super()._table_columns(name)
        if name != "coefficients":
            return columns
        return [
            *columns,
            *base.inference_columns(columns[1], self.std_errors_, self.confidence, self.degrees_of_freedom_),
        ]
