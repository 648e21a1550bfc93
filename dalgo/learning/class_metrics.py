"""How well classes are predicted, from summaries that add across blocks and across folds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.learning.ranking import Ranking
from dalgo.learning.report import Metrics, Quality
from dalgo.numerics.arrays import Floats

CLASSIFICATION_METRICS = {
    "accuracy": "The weighted share of rows whose class is predicted.",
    "log_loss": "The weighted mean of -log p(true class), where the model gives probabilities.",
    "roc_auc": "The area under the ROC curve.",
    "average_precision": "The area under the curve of precision against recall.",
    "precision": "The share of the rows predicted positive that are; 0 if none is predicted.",
    "recall": "The share of the positive rows that are predicted so.",
    "f1": "The harmonic mean of precision and recall.",
    "balanced_accuracy": "The mean of each class's recall.",
}
CLASSIFICATION_TABLES = {
    "confusion": "For each `actual` and `predicted` class, the `count` of rows (their total weight).",
    "roc": "For each `class`: `threshold`, `false_positive_rate`, `true_positive_rate` and `precision`.",
}

_RATES = ("threshold", "false_positive_rate", "true_positive_rate", "precision")


class Scores(NamedTuple):
    #: (classes + 1, classes): the actual class by the predicted. The last line is for unknown classes.
    confusion: Floats
    loss: float
    rankings: tuple[Ranking, ...]


def schemas(label: pa.DataType) -> dict[str, pa.Schema]:
    return {
        "confusion": pa.schema({"actual": label, "predicted": label, "count": pa.float64()}),
        "roc": pa.schema({"class": label} | dict.fromkeys(_RATES, pa.float64())),
    }


def quality(scores: Scores, classes: pa.Array, has_probabilities: bool) -> Quality:
    """With more than two classes, a metric of one class against the rest is the mean over the classes."""
    confusion, curves = scores.confusion, [each.curve() for each in scores.rankings]
    right, actual, predicted = confusion.diagonal(), confusion.sum(axis=1)[:-1], confusion.sum(axis=0)
    counted = [1] if len(classes) == 2 else np.flatnonzero(actual + predicted)

    def mean_share(part: Floats, whole: Floats) -> float:
        return float(np.mean((part / np.where(whole > 0, whole, 1.0))[counted]))

    drawn = [curve for curve in curves if curve is not None]
    metrics: Metrics = {
        "accuracy": float(right.sum() / confusion.sum()),
        **({"log_loss": float(scores.loss / confusion.sum())} if has_probabilities else {}),
        "roc_auc": float(np.mean([curve.area() for curve in drawn])) if drawn else np.nan,
        "average_precision": float(np.mean([curve.average_precision() for curve in drawn]))
        if drawn
        else np.nan,
        "precision": mean_share(right, predicted),
        "recall": mean_share(right, actual),
        "f1": mean_share(2 * right, actual + predicted),
        "balanced_accuracy": float(np.mean(right[actual > 0] / actual[actual > 0])) if actual.any() else 0.0,
    }
    found = _Pooled(scores, classes, has_probabilities)
    return Quality(metrics, found.tables(), found)


@dataclass(frozen=True)
class _Pooled:
    """The tables of several folds as one. Folds share their classes."""

    scores: Scores
    classes: pa.Array
    has_probabilities: bool

    def __add__(self, other: _Pooled) -> _Pooled:
        mine, theirs = self.scores, other.scores
        rankings = tuple(a.pooled(b) for a, b in zip(mine.rankings, theirs.rankings, strict=True))
        return _Pooled(
            Scores(mine.confusion + theirs.confusion, 0.0, rankings), self.classes, self.has_probabilities
        )

    def tables(self) -> dict[str, pa.Table]:
        confusion, classes, wanted = self.scores.confusion, self.classes, schemas(self.classes.type)
        confusion = confusion if confusion[-1].any() else confusion[:-1]
        # Among hundreds of classes, nearly every pair is empty.
        actual, predicted = np.nonzero(confusion if len(classes) > 100 else np.ones_like(confusion))
        labels = classes.take(pa.array(actual, mask=actual == len(classes))), classes.take(predicted)
        owners = [np.empty(0, int)]
        points: list[Floats] = [np.empty((len(_RATES), 0))]
        for position, ranking in enumerate(self.scores.rankings, len(classes) - len(self.scores.rankings)):
            if (curve := ranking.curve()) is not None:
                points.append(curve.points())
                owners.append(np.full(points[-1].shape[1], position))
        thresholds, *rates = np.hstack(points)
        if self.has_probabilities:
            thresholds = np.exp(-np.logaddexp(0.0, -thresholds))
        roc = [
            classes.take(np.concatenate(owners)),
            pc.cast(pa.array(thresholds, from_pandas=True), pa.float64()),
            *rates,
        ]
        return {
            "confusion": pa.table([*labels, confusion[actual, predicted]], schema=wanted["confusion"]),
            "roc": pa.table(roc, schema=wanted["roc"]),
        }
