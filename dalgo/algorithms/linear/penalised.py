"""Least squares with an L2 penalty, an L1 penalty, or both.

Method: the rows are reduced to their triangular factor, as for `linear_regression`, and the problem
is solved from that alone: ridge by QR, and the others by coordinate descent with exact steps. Beyond
1,499 columns it iterates over the rows, by L-BFGS or OWL-QN, and the columns stay sparse.

Guarantee: the duality gap bounds how far the objective is above its least.

Cost: 1 pass to fit, with no cache, and 1 to measure. Text features, gaps to fill and a holdout each
add 1. Where it iterates, 1 a step.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
import scipy.linalg
from pydantic import Field

from dalgo.algorithms.linear import base
from dalgo.algorithms.linear.design import factor_design
from dalgo.algorithms.linear.squared import LeastSquares, centred
from dalgo.learning.dataset import Dataset
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.factor import column_norms, triangular
from dalgo.numerics.penalties import Penalty
from dalgo.numerics.quadratic import minimise_quadratic

_Alpha = Annotated[float, Field(gt=0, description="The penalty's strength.")]


class _Penalised(LeastSquares):
    alpha: _Alpha = 1.0
    fit_intercept: base.FitIntercept = True
    max_iter: base.MaxIter = 1000
    tol: base.Tolerance = 1e-6

    metrics: ClassVar[Mapping[str, str]] = {
        **REGRESSION_METRICS,
        **base.SOLVER_METRICS,
        "duality_gap": "At least the share of the objective that is left to gain.",
        "nonzero": "The coefficients that are not 0, beside the intercept.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "coefficients": base.COEFFICIENTS,
        "history": base.HISTORY + " Empty unless it iterates over the rows.",
    }

    def _strengths(self, weight: float) -> tuple[float, float]:
        """L1 and L2, beside half the mean squared error."""
        raise NotImplementedError

    def _fit(self, data: Dataset) -> Outcome:
        outcome, gap, self.dual_gap_ = self._iterated(data) if self._iterates(data) else self._solved(data)
        metrics = outcome.metrics | {"duality_gap": gap, "nonzero": float(np.count_nonzero(self.coef_))}
        proof = f" The duality gap is {gap:.0e} of the objective."
        return outcome._replace(metrics=metrics, statement=outcome.statement + proof)

    @single_threaded_blas()
    def _solved(self, data: Dataset) -> tuple[Outcome, float, float]:
        shift, whole = centred(factor_design(data), self.fit_intercept)
        # Below the intercept's row, the columns are centred.
        rows = whole[int(self.fit_intercept) :, 1:] / np.sqrt(data.weight)
        (l1, l2), scale = self._strengths(data.weight), data.encoding.scale
        rows[:, :-1] *= (data.encoding.std > 0) | (not self.fit_intercept)
        spreads, unit = column_norms(rows[:, :-1]), float(column_norms(rows[:, -1:])[0]) or 1.0
        reach = np.hypot(spreads, np.sqrt(l2) / scale)
        reach = np.where(reach > 0, reach, 1 / scale)
        columns, target = rows[:, :-1] / reach, rows[:, -1] / unit
        penalty = Penalty(l1 / unit / (scale * reach), np.square(np.sqrt(l2) / scale / reach))
        if l1:
            hessian = columns.T @ columns + np.diag(penalty.l2)
            point, rounds = minimise_quadratic(
                hessian, -columns.T @ target, 0 * reach, penalty.l1, self.max_iter + 1
            )
        else:
            lifts = np.pad(np.diag(np.sqrt(penalty.l2) + 1e-150), ((0, 0), (0, 1)))
            upper = triangular(np.vstack([np.column_stack([columns, target]), lifts]))
            point, rounds = scipy.linalg.solve_triangular(upper[:-1, :-1], upper[:-1, -1]), 1
        slopes = point * unit / reach
        intercept = (whole[0, -1] - whole[0, 1:-1] @ slopes) / whole[0, 0] if self.fit_intercept else 0.0
        self._adopt_solution(np.append(intercept, slopes), shift)
        self.history_, self.n_iter_ = np.empty((0, 3)), rounds

        residuals = target - columns @ point
        gap, value = _duality_gap(residuals @ residuals / 2, columns.T @ residuals, point, penalty)
        converged, share = rounds <= self.max_iter or gap <= self.tol**2 * value, gap / (value or 1.0)
        statement = "This is the optimum." if converged else "The descent did not settle; raise `max_iter`."
        outcome = Outcome(
            {"converged": converged, "iterations": 0}, "certified" if converged else "none", statement
        )
        return outcome, share, gap * unit * unit

    def _iterated(self, data: Dataset) -> tuple[Outcome, float, float]:
        with data.cached() as rows:
            objective = self._objective(rows, *self._strengths(data.weight), self.fit_intercept)
            found = self._iterate(objective, self.tol, self.max_iter)
            here = objective(found.point, False)
        point, penalty = (
            objective.coefficients(found.point)[0],
            Penalty(*(each[0, :-1] for each in objective.penalty)),
        )
        *_, drift = gradient = objective.coefficients(here.gradient)[0]
        loss, pulls = here.value - penalty.l2 @ point[:-1] ** 2 / 2, penalty.l2 * point[:-1] - gradient[:-1]
        # The dual needs residuals of mean 0, which the best intercept would give.
        means = data.encoding.mean - np.pad(
            objective.frame.shift, (0, len(pulls) - len(objective.frame.shift))
        )
        gap, value = _duality_gap(
            loss - drift**2 / 2, pulls + drift * means * objective.frame.scale, point[:-1], penalty
        )
        gap += drift**2 / 2
        return (
            base.solver_outcome(found, self.max_iter, {}),
            gap / (value or 1.0),
            gap * objective.response.unit**2,
        )


def _duality_gap(loss: float, pulls: Floats, point: Floats, penalty: Penalty) -> tuple[float, float]:
    """The gap and the objective, given half the mean squared residual and its products with the columns."""
    with np.errstate(divide="ignore", invalid="ignore"):
        feasible = float(np.nanmin(penalty.l1 / np.abs(pulls), initial=1.0)) * (1 - 1e-15)
    gaps = (
        (1 - share) ** 2 * loss
        + penalty.value(point)
        - share * (pulls @ point)
        + penalty.conjugate(share * pulls)
        for share in (1.0, feasible)
    )
    return max(float(min(gaps)), 0.0), loss + penalty.value(point)


class Ridge(_Penalised):
    """Minimises the sum of squared errors plus `alpha` |coefficients|^2.

    Fitted attributes: `coef_` and `intercept_`, in the features' own units.
    """

    def _strengths(self, weight: float) -> tuple[float, float]:
        return 0.0, self.alpha / weight


class Lasso(_Penalised):
    """Minimises half the mean squared error plus `alpha` times the sum of |coefficients|, which zeroes some.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `dual_gap_`.
    """

    def _strengths(self, weight: float) -> tuple[float, float]:
        return self.alpha, 0.0


class ElasticNet(_Penalised):
    """As `lasso`, with the share `l1_ratio` of `alpha` on the L1 norm and the rest on half the squared L2.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `dual_gap_`.
    """

    l1_ratio: Annotated[float, Field(ge=0, le=1, description="The share of the penalty that is L1.")] = 0.5

    def _strengths(self, weight: float) -> tuple[float, float]:
        return self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
