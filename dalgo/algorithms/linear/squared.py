"""What the regressions on squared error share: a factor where the design is narrow, and else iteration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.algorithms.linear.base import HISTORY_SCHEMA, Descending, LinearRegressor, history_columns
from dalgo.algorithms.linear.design import WIDEST_FACTOR, factor_numbers
from dalgo.algorithms.linear.objective import LinearObjective, Response
from dalgo.learning.dataset import Dataset, Survey
from dalgo.learning.estimator import Traits
from dalgo.numerics.arrays import Floats
from dalgo.numerics.factor import Factor
from dalgo.numerics.losses import squared_error
from dalgo.numerics.newton import Minimum, minimise
from dalgo.numerics.products import Frame


class Factored(LinearRegressor):
    """Its first pass factors the numeric columns, so it needs no cache."""

    @property
    def traits(self) -> Traits:
        return super().traits._replace(streams=True)

    def _survey(self) -> Survey | None:
        return factor_numbers if len(self._columns.numeric) <= WIDEST_FACTOR else None

    def _adopt_solution(self, solution: Floats, shift: Floats) -> None:
        """The intercept first, for the columns and the target less `shift`."""
        coefficients = np.append(solution[1:], solution[0] + shift[-1])[None]
        self._adopt(coefficients, Frame(shift[: self._encoding.numeric_width], np.ones(len(shift) - 1)))


def centred(factor: Factor, fit_intercept: bool) -> tuple[Floats, Floats]:
    """The shift and R to solve with. Without an intercept there is no shift, and the first column is 0."""
    if fit_intercept:
        return factor.shift, factor.triangle
    triangle = factor.about(np.zeros_like(factor.shift))
    triangle[:, 0] = 0.0
    return np.zeros_like(factor.shift), triangle


class _Iterated:
    history_: Floats
    n_iter_: int


class LeastSquares(Descending, Factored, _Iterated):
    def _iterates(self, data: Dataset) -> bool:
        return self.solver == "gd" or data.encoding.width > WIDEST_FACTOR

    def _survey(self) -> Survey | None:
        return None if self.solver == "gd" else super()._survey()

    def _objective(self, data: Dataset, l1: float, l2: float, fit_intercept: bool) -> LinearObjective:
        """Half the mean squared error. When standardised, it is in units of the target's spread."""
        assert data.profile.target is not None
        mean, std = float(data.profile.target.mean[0]), float(data.profile.target.std[0])
        origin, unit = (mean, std) if fit_intercept else (0.0, float(np.hypot(mean, std)))
        origin, unit = (origin, unit or 1.0) if self._standardises else (0.0, 1.0)
        response = Response(squared_error(), np.array([1 / data.weight]), origin=origin, unit=unit)
        return LinearObjective.over(
            data,
            response,
            1,
            l1=l1 / unit,
            l2=l2,
            fit_intercept=fit_intercept,
            standardised=self._standardises,
        )

    def _iterate(self, objective: LinearObjective, tol: float, max_iter: int) -> Minimum:
        if self.solver == "gd":
            found = self._descend(objective, tol, max_iter)
        else:
            start = np.zeros(len(objective.l1))
            # The curvature is the same everywhere, so it is never worth asking for again.
            found = minimise(
                objective,
                start,
                tol=tol,
                max_iter=max_iter,
                curvature_cost=np.inf,
                l1=objective.l1,
                floor=tol**2,
            )
        _, _, _, origin, unit = objective.response
        coefficients = objective.coefficients(found.point) * unit
        coefficients[:, -1] += origin
        self._adopt(coefficients, objective.frame)
        self.history_, self.n_iter_ = np.array(found.history) * [unit * unit, 1, 1], found.iterations
        return found

    def _table_schema(self, name: str) -> pa.Schema | None:
        return HISTORY_SCHEMA if name == "history" else super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        return history_columns(self.history_) if name == "history" else super()._table_columns(name)
