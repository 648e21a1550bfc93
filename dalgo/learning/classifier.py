"""What every classifier shares: labels as they were given, probabilities, and their metrics."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field
lazy from sklearn.utils import ClassifierTags

from dalgo.errors import DataError
from dalgo.learning import class_metrics
from dalgo.learning.class_metrics import Scores
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.encoding import NULL, position_of_label
from dalgo.learning.estimator import Estimator, Output, Traits
from dalgo.learning.ranking import EXACT_SCORES, Bins, Ranking
from dalgo.learning.report import Quality
from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.counting import confusion
from dalgo.numerics.losses import log_loss, log_probabilities
from dalgo.numerics.matrix import Matrix
from dalgo.tables.steps.score import Method

ClassWeight = Annotated[
    Literal["balanced"] | dict[Any, Annotated[float, Field(gt=0)]] | None,
    Field(description="A weight for each class's rows, or `balanced` to give the classes equal totals."),
]

_LEAST_PROBABILITY = np.finfo(float).eps


def margins_of(probabilities: Floats) -> Floats:
    """For a model that has (classes, rows) probabilities, some of which may be 0."""
    logs = np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
    return logs[1:] - logs[:1] if len(logs) == 2 else logs


def predicted(margins: Floats) -> Integers:
    """Each row's position in the classes."""
    return (margins[0] > 0).view(np.int8) if len(margins) == 1 else margins.argmax(axis=0)


class Classifier(Estimator):
    ranked_by: ClassVar[Mapping[str, int]] = dict.fromkeys(class_metrics.CLASSIFICATION_METRICS, 1) | {
        "log_loss": -1
    }

    def _margins(self, matrix: Matrix) -> Floats:
        """(1, rows) log odds of the second of two classes; or (classes, rows), whose softmax is p.

        Without probabilities, any scores whose sign or whose largest gives the class.
        """
        raise NotImplementedError

    @property
    def has_probabilities(self) -> bool:
        return True

    @property
    def traits(self) -> Traits:
        return Traits("classes")

    def metric_names(self) -> list[str]:
        return [name for name in super().metric_names() if name != "log_loss" or self.has_probabilities]

    @property
    def classes_(self) -> Array:
        """In ascending order, but that the positive one of two comes last."""
        self._require_fitted()
        return self._classes.to_numpy(zero_copy_only=False, writable=True)

    def predict(self, X: Any) -> Any:
        """The most probable class of each row."""
        return self._apply("predict", X)

    @property
    def predict_proba(self) -> Callable[[Any], Any]:
        """Each row's probability of each of `classes_`. It is absent where the model has none."""
        if not (self._as_fitted() if self.is_fitted else self.with_params({})).has_probabilities:
            raise AttributeError(f"this {type(self).__name__} gives no probabilities; see decision_function")
        return self._predict_proba

    def _predict_proba(self, X: Any) -> Any:
        return self._apply("predict_proba", X)

    _predict_proba.__name__ = "predict_proba"  # by which scikit-learn tells what it returns

    def decision_function(self, X: Any) -> Any:
        """The log odds of the positive class of two, or a margin for each class of more."""
        return self._apply("decision_function", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on these rows."""
        return self._measure(X, y, sample_weight)["accuracy"]

    @property
    def _classes(self) -> pa.Array:
        return self._encoding.classes

    def _class_weights(self, setting: Any, totals: Floats) -> Floats:
        """From a `ClassWeight` and each class's total."""
        if setting == "balanced":
            return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, totals.sum())
        weights = np.ones(len(totals))
        for label, weight in (setting or {}).items():
            weights[position_of_label(label, self._classes, "class in `class_weight`")] = weight
        return weights

    def _output(self, method: Method) -> Output | None:
        label = ("prediction", self._columns.target_type)
        if method == "predict":
            return Output(pa.schema([label]), self._labels)
        if method == "predict_with_probability" and self.has_probabilities:
            return Output(pa.schema([label, ("probability", pa.float64())]), self._labels_and_probability)
        if method == "predict_proba" and self.has_probabilities:
            return Output(self._for_each_class("probability"), self._probabilities)
        if method == "decision_function":
            is_binary = len(self._classes) == 2
            return Output(
                pa.schema({"margin": pa.float64()}) if is_binary else self._for_each_class("margin"),
                self._margins,
            )
        return None

    def _for_each_class(self, stem: str) -> pa.Schema:
        return pa.schema(
            [(f"{stem}_{name}", pa.float64()) for name in self._classes.cast(pa.string()).to_pylist()]
        )

    def _labels(self, matrix: Matrix) -> list[pa.Array]:
        return [self._classes.take(predicted(self._margins(matrix)))]

    def _probabilities(self, matrix: Matrix) -> Floats:
        return np.exp(log_probabilities(self._margins(matrix)))

    def _labels_and_probability(self, matrix: Matrix) -> list[Any]:
        margins = self._margins(matrix)
        logs = log_probabilities(margins)
        return [
            self._classes.take(predicted(margins)),
            np.exp(logs[1] if len(logs) == 2 else logs.max(axis=0)),
        ]

    def _quality_schemas(self) -> dict[str, pa.Schema]:
        return class_metrics.schemas(self._columns.target_type)

    def _evaluate(self, data: Dataset) -> Quality:
        curves = 1 if len(self._classes) == 2 else len(self._classes)
        bins: list[Bins | None] = [None] * curves
        if data.rows * curves > EXACT_SCORES:
            sample = data.glimpse(self._generator("bins"))
            bins = [Bins.around(scores, curves) for scores in self._ranked(self._margins(sample.matrix))]
        try:
            scores = data.reduce(self._score, bins)
        except pa.ArrowException:
            raise DataError(f"expected labels like those in training, such as {self._classes[0]}") from None
        if not scores.confusion.any():
            raise DataError("no row that the model is measured on has a label")
        return class_metrics.quality(scores, self._classes, self.has_probabilities)

    def _ranked(self, margins: Floats) -> Floats:
        return _log_odds(margins) if self.has_probabilities else margins

    def _score(self, rows: Rows, bins: list[Bins | None]) -> Scores:
        margins, labels, weights = self._margins(rows.matrix), rows.labels, rows.weights
        known = weights
        if len(labels) and labels.min() < 0:
            weights, known = weights * (labels != NULL), weights * (labels >= 0)
        counts = confusion(labels, predicted(margins), weights, len(self._classes))
        loss = log_loss(margins, labels, known)[0] if self.has_probabilities else 0.0
        positives = range(len(self._classes) - len(margins), len(self._classes))
        rankings = (
            Ranking.of(scores, labels == positive, weights, each)
            for scores, positive, each in zip(self._ranked(margins), positives, bins, strict=True)
        )
        return Scores(counts, loss - counts[-1].sum() * np.log(_LEAST_PROBABILITY), tuple(rankings))

    def __sklearn_tags__(self) -> Any:
        return replace(
            super().__sklearn_tags__(), estimator_type="classifier", classifier_tags=ClassifierTags()
        )


def _log_odds(margins: Floats) -> Floats:
    """They order rows as probabilities do, without crowding at 0 and 1."""
    if len(margins) == 1:
        return margins
    logs = log_probabilities(margins)
    return logs - np.log(np.maximum(-np.expm1(logs), 1e-300))
