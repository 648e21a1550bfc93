"""What every regression shares: a number for each row, and its errors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
lazy from sklearn.utils import RegressorTags

from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Estimator, Output, Traits
from dalgo.learning.report import Quality
from dalgo.numerics.arrays import Floats
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.moments import Moments
from dalgo.tables.steps.score import Method

REGRESSION_METRICS = {
    "r2": "The share of the target's variance that is explained; undefined for a constant target.",
    "sse": "The weighted sum of squared errors.",
    "rmse": "The root of the mean squared error.",
    "mae": "The mean absolute error.",
}


class _Errors(NamedTuple):
    moments: Moments  # of the target, and of the error
    absolute: float


class Regressor(Estimator):
    ranked_by: ClassVar[Mapping[str, int]] = {"rmse": -1, "r2": 1, "mae": -1, "sse": -1}

    def _predictions(self, matrix: Matrix) -> Floats:
        """(rows,), in float64."""
        raise NotImplementedError

    @property
    def traits(self) -> Traits:
        return Traits("numbers")

    def predict(self, X: Any) -> Any:
        """The expected target of each row."""
        return self._apply("predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared on these rows."""
        return self._measure(X, y, sample_weight)["r2"]

    def _output(self, method: Method) -> Output | None:
        return (
            Output(pa.schema({"prediction": pa.float64()}), self._as_column) if method == "predict" else None
        )

    def _as_column(self, matrix: Matrix) -> list[Floats]:
        return [self._predictions(matrix)]

    def _evaluate(self, data: Dataset) -> Quality:
        moments, absolute = data.reduce(self._errors)
        weight, spread = moments.weight[0], moments.std[0]
        rmse = np.hypot(moments.mean[1], moments.std[1])
        with np.errstate(over="ignore"):
            r2 = 1 - (rmse / spread) ** 2 if spread else np.nan
            return Quality({"r2": r2, "sse": weight * rmse**2, "rmse": rmse, "mae": absolute / weight})

    def _errors(self, rows: Rows) -> _Errors:
        errors = rows.targets - self._predictions(rows.matrix)
        absolute = float(np.einsum("i,i", np.abs(errors), rows.weights))
        return _Errors(Moments.of(np.stack([rows.targets, errors]), rows.weights), absolute)

    def __sklearn_tags__(self) -> Any:
        return replace(super().__sklearn_tags__(), estimator_type="regressor", regressor_tags=RegressorTags())
