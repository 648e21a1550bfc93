"""What every classifier shares: labels as they were given, probabilities, and their metrics."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.errors import DataError
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Estimator, Output
from dalgo.learning.ranking import EXACT_SCORES, Bins, Ranking
from dalgo.learning.report import Metrics
from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.losses import log_loss, log_probabilities
from dalgo.numerics.matrix import Matrix
from dalgo.tables.steps.score import Method

CLASSIFICATION_METRICS = {
    "accuracy": "The weighted share of rows whose class is predicted.",
    "log_loss": "The weighted mean of -log p(true class).",
    "roc_auc": "The area under the ROC curve; with more than two classes, the mean of each against the rest.",
}

_UNSEEN_CLASS_LOSS = -np.log(np.finfo(float).eps)


class _Scores(NamedTuple):
    weight: float
    right: float
    loss: float
    rankings: tuple[Ranking, ...]


class Classifier(Estimator):
    needs_target: ClassVar[bool] = True

    def _margins(self, matrix: Matrix) -> Floats:
        """(1, rows) log odds of the second of two classes; or (classes, rows), whose softmax is p."""
        raise NotImplementedError

    @property
    def classes_(self) -> Array:
        """In ascending order, but that the positive one of two comes last."""
        self._require_fitted()
        return self._classes.to_numpy(zero_copy_only=False, writable=True)

    def predict(self, X: Any) -> Any:
        """The most probable class of each row."""
        return self._apply("predict", X)

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each of `classes_`."""
        return self._apply("predict_proba", X)

    def decision_function(self, X: Any) -> Any:
        """The log odds of the positive class of two, or a margin for each class of more."""
        return self._apply("decision_function", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on these rows."""
        return self._measure(X, y, sample_weight)["accuracy"]

    @property
    def _classes(self) -> pa.Array:
        return self._encoding.classes

    def _output(self, method: Method) -> Output | None:
        label = ("prediction", self._columns.target_type)
        if method == "predict":
            return Output(pa.schema([label]), self._labels)
        if method == "predict_with_probability":
            return Output(pa.schema([label, ("probability", pa.float64())]), self._labels_and_probability)
        if method == "transform":
            return None
        names = self._classes.cast(pa.string()).to_pylist()
        if method == "predict_proba":
            return Output(
                pa.schema([(f"probability_{name}", pa.float64()) for name in names]), self._probabilities
            )
        names = ["margin"] if len(names) == 2 else [f"margin_{name}" for name in names]
        return Output(pa.schema([(name, pa.float64()) for name in names]), self._margins)

    def _labels(self, matrix: Matrix) -> list[pa.Array]:
        return [self._classes.take(_predicted(self._margins(matrix)))]

    def _probabilities(self, matrix: Matrix) -> Floats:
        return np.exp(log_probabilities(self._margins(matrix)))

    def _labels_and_probability(self, matrix: Matrix) -> list[Any]:
        margins = self._margins(matrix)
        logs = log_probabilities(margins)
        return [
            self._classes.take(_predicted(margins)),
            np.exp(logs[1] if len(logs) == 2 else logs.max(axis=0)),
        ]

    def _evaluate(self, data: Dataset) -> Metrics:
        curves = 1 if len(self._classes) == 2 else len(self._classes)
        bins: list[Bins | None] = [None] * curves
        if data.rows * curves > EXACT_SCORES:
            sample = data.glimpse(self._generator("bins"))
            bins = [Bins.around(scores, curves) for scores in _log_odds(self._margins(sample.matrix))]
        try:
            scores = data.reduce(self._score, bins)
        except pa.ArrowException:
            raise DataError(f"expected labels like those in training, such as {self._classes[0]}") from None
        areas = [area for ranking in scores.rankings if not np.isnan(area := ranking.area())]
        return {
            "accuracy": scores.right / scores.weight,
            "log_loss": scores.loss / scores.weight,
            "roc_auc": float(np.mean(areas)) if areas else np.nan,
        }

    def _score(self, rows: Rows, bins: list[Bins | None]) -> _Scores:
        margins, labels, weights = self._margins(rows.matrix), rows.labels, rows.weights
        unseen = weights[labels < 0].sum()
        loss, _ = log_loss(margins, labels, weights * (labels >= 0) if unseen else weights)
        positives = range(len(self._classes) - len(margins), len(self._classes))
        rankings = (
            Ranking.of(scores, labels == positive, weights, each)
            for scores, positive, each in zip(_log_odds(margins), positives, bins, strict=True)
        )
        right = np.einsum("i,i", weights, _predicted(margins) == labels)
        return _Scores(weights.sum(), right, loss + unseen * _UNSEEN_CLASS_LOSS, tuple(rankings))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags


def _predicted(margins: Floats) -> Integers:
    return (margins[0] > 0).view(np.int8) if len(margins) == 1 else margins.argmax(axis=0)


def _log_odds(margins: Floats) -> Floats:
    """They order rows as probabilities do, without crowding at 0 and 1."""
    if len(margins) == 1:
        return margins
    logs = log_probabilities(margins)
    return logs - np.log(np.maximum(-np.expm1(logs), 1e-300))
