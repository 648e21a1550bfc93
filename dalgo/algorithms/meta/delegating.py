"""A model that answers with an inner one's outputs, metrics and tables, whatever kind that is."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator, Output
from dalgo.learning.report import Quality
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.matrix import Matrix
from dalgo.tables.steps.score import Method


class _Inner:
    estimator_: Any


class Delegating(Estimator, _Inner):
    """A subclass gives `traits` and `_template`, and its `_fit` sets `estimator_`.

    The inner model gets the same matrix. One that changes it overrides `_inner_matrix` and `_evaluate`.
    """

    def _template(self) -> Estimator:
        """An unfitted model with the outputs and the metrics of quality that the inner one will have."""
        raise NotImplementedError

    def _inner_matrix(self, matrix: Matrix) -> Matrix:
        return matrix

    @property
    def _inner(self) -> Any:
        if "estimator_" in vars(self):
            return self.estimator_
        template = self.with_params({})._template()
        if "_columns" in vars(self):
            template._columns = self._columns
        return template

    def directions(self) -> Mapping[str, int]:
        return self._inner.directions()

    def metric_names(self) -> list[str]:
        quality = self.directions()
        return [*(name for name in self._inner.metric_names() if name in quality), *self._own_metrics()]

    def _own_metrics(self) -> list[str]:
        return []

    def _evaluate(self, data: Dataset) -> Quality:
        return self._inner._evaluate(data)

    def _quality_schemas(self) -> dict[str, pa.Schema]:
        return self._inner._quality_schemas()

    def table_names(self) -> list[str]:
        absent = {"confusion", "roc"} - self._quality_schemas().keys()
        return [name for name in super().table_names() if name not in absent]

    def _output(self, method: Method) -> Output | None:
        output = self._inner._output(method)
        return output and Output(output.schema, _Through(self._inner_matrix, output.compute))

    # For an ensemble that has this model as a member

    @property
    def has_probabilities(self) -> bool:
        return bool(getattr(self._inner, "has_probabilities", False))

    def _margins(self, matrix: Matrix) -> Floats:
        return self._inner._margins(self._inner_matrix(matrix))

    def _probabilities(self, matrix: Matrix) -> Floats:
        return self._inner._probabilities(self._inner_matrix(matrix))

    def _predictions(self, matrix: Matrix) -> Floats:
        return self._inner._predictions(self._inner_matrix(matrix))

    # The inner model's methods

    @property
    def classes_(self) -> Array:
        self._require_fitted()
        return self._inner.classes_

    def predict(self, X: Any) -> Any:
        return self._apply("predict", X)

    @property
    def predict_proba(self) -> Callable[[Any], Any]:
        self._inner.predict_proba  # noqa: B018  (absent where the inner model's is)
        return self._predict_proba

    @property
    def decision_function(self) -> Callable[[Any], Any]:
        self._inner.decision_function  # noqa: B018
        return self._decision_function

    def _predict_proba(self, X: Any) -> Any:
        return self._apply("predict_proba", X)

    def _decision_function(self, X: Any) -> Any:
        return self._apply("decision_function", X)

    # By these scikit-learn tells what each returns.
    _predict_proba.__name__, _decision_function.__name__ = "predict_proba", "decision_function"

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy or R squared on these rows; for a clustering, its first metric, higher if better."""
        metrics = self._measure(X, y if self._as_fitted().traits.target else None, sample_weight)
        name = next((name for name in ("accuracy", "r2") if name in metrics), next(iter(self.directions())))
        return metrics[name] * self.directions()[name]

    def __sklearn_tags__(self) -> Any:
        inner = self._inner.__sklearn_tags__()
        kinds = {
            name: getattr(inner, name) for name in ("estimator_type", "classifier_tags", "regressor_tags")
        }
        return replace(super().__sklearn_tags__(), **kinds)


class _Through:
    """Two functions in turn, in a form that can be pickled."""

    def __init__(self, first: Callable[[Matrix], Matrix], second: Callable[[Matrix], Any]) -> None:
        self._first, self._second = first, second

    def __call__(self, matrix: Matrix) -> Any:
        return self._second(self._first(matrix))
