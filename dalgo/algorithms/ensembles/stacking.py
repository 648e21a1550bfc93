"""Stacking: a learner that learns how to blend other learners.

Method: the training rows are dealt into `cv` folds, class by class or by the holdout's key. Each base
learner is fitted without each fold and predicts it, and the final learner is fitted on those out-of-fold
predictions, so a base learner earns nothing by memorising. The base learners are then fitted on all the
rows. Their outputs are probabilities (of the positive class of two), failing those margins, or predicted
numbers.

Guarantee: none for the stack as a whole. The `members` table gives each base learner's out-of-fold score.

Cost: 2 passes to read and profile the data, `cv` + 1 fits of each base learner, `cv` + 4 passes for the folds
and their predictions, the final learner's fit, and 1 or 2 passes to measure. A row's predictions are cached,
at 8 bytes each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.ensembles.members import (
    Score,
    fit_member,
    has_classes,
    has_probabilities,
    notes_of,
    outputs_of,
)
from dalgo.algorithms.ensembles.panel import REGRESSIONS, Panel, Panelists
from dalgo.algorithms.nesting import Learner, shared_traits
from dalgo.errors import DataError
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import Classifier
from dalgo.learning.columns import RawBlock
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.folds import Folds
from dalgo.learning.holdout import FOLD
from dalgo.learning.options import MOST_FOLDS
from dalgo.learning.regressor import REGRESSION_METRICS, Regressor
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.matrix import Matrix

MOST_INPUTS = 10_000

_FinalLearner = Annotated[Learner, Field(description="The learner that blends the others' predictions.")]

_TABLES = {
    "members": "Each base learner's `name` and `algorithm`; its out-of-fold `score`, the accuracy or R "
    "squared; and its `weight` in a linear final learner, which for more than two classes is their mean."
}


class _Stacking(Panel):
    final_estimator: _FinalLearner = "logistic_regression"
    _: KW_ONLY
    cv: Annotated[int, Field(ge=2, le=MOST_FOLDS, description="The folds for out-of-fold predictions.")] = 5
    passthrough: Annotated[
        bool, Field(description="Whether the final learner sees the features too, with text as 0/1 columns.")
    ] = False

    @property
    def traits(self) -> Traits:
        traits = super().traits
        shared_traits("final_estimator", [self.final_estimator], traits.target)
        # Features that pass through are numbers in a dense matrix, where a gap has no place.
        return Traits(traits.target) if self.passthrough else traits

    def _fit(self, data: Dataset) -> Outcome:
        names = self._input_names(data)
        if len(names) > MOST_INPUTS:
            raise DataError(
                f"the final learner would have {len(names):,} inputs; the limit is {MOST_INPUTS:,}"
            )
        if data.options.folds.key:
            data = replace(data, raw=data.raw.map(_redrawn))
        folds = Folds(data, self.cv, self._generator("stack"))
        panels = [self._fit_each(folds.split(index, relearn=False)[0]) for index in range(self.cv)]
        with folds.marked().with_features(
            names, _out_of_fold, panels, self.passthrough, len(names)
        ) as inputs:
            scores = inputs.reduce(_scores, list(map(_even_odds, panels[0])), self._width(data))
            self.final_estimator_: Any = fit_member(
                "the final learner", self.final_estimator, inputs, self.random_state
            )
        self.scores_: Floats = np.array([each.value() for each in scores])
        del panels
        self.estimators_ = self._fit_each(data)
        statement = f"The final learner saw only predictions from outside each of {self.cv} folds."
        return Outcome({}, "none", statement, notes_of([*self.estimators_, self.final_estimator_]))

    def _width(self, data: Dataset) -> int:
        """Of one base learner's outputs."""
        return data.encoding.class_count if data.encoding.class_count > 2 else 1

    def _input_names(self, data: Dataset) -> list[str]:
        names = self._names
        if self._width(data) > 1:
            names = [
                f"{name}[{label}]" for name in names for label in pa.array(data.encoding.classes).to_pylist()
            ]
        return names + (data.encoding.terms(data.columns) if self.passthrough else [])

    def _final_inputs(self, matrix: Matrix) -> Matrix:
        return Matrix.of(_inputs(self.estimators_, matrix, self.passthrough))

    def _table_schema(self, name: str) -> pa.Schema:
        text, number = pa.string(), pa.float64()
        return pa.schema({"name": text, "algorithm": text, "score": number, "weight": number})

    def _table_columns(self, name: str) -> Sequence[Any]:
        count, weights = len(self.estimators_), [None] * len(self.estimators_)
        if (slopes := getattr(self.final_estimator_, "coef_", None)) is not None:
            slopes = np.atleast_2d(slopes)
            width = len(slopes)
            weights = [np.trace(slopes[:, index * width :]) / width for index in range(count)]
        scores = pa.array(self.scores_, from_pandas=True)
        return [self._names, [each.algorithm() for each in self.estimators_], scores, weights]


class StackingClassifier(_Stacking, Classifier):
    """A classifier of other classifiers' out-of-fold predictions.

    Fitted attributes: `estimators_`, `named_estimators_`, `final_estimator_`, `classes_`.
    """

    metrics: ClassVar[Mapping[str, str]] = CLASSIFICATION_METRICS
    tables: ClassVar[Mapping[str, str]] = {**_TABLES, **CLASSIFICATION_TABLES}

    @property
    def has_probabilities(self) -> bool:
        return has_probabilities(self.final_estimator)

    def _margins(self, matrix: Matrix) -> Floats:
        return self.final_estimator_._margins(self._final_inputs(matrix))


class StackingRegressor(_Stacking, Regressor):
    """A regression on other regressions' out-of-fold predictions.

    Fitted attributes: `estimators_`, `named_estimators_`, `final_estimator_`.
    """

    estimators: Panelists = REGRESSIONS
    final_estimator: _FinalLearner = "linear_regression"

    metrics: ClassVar[Mapping[str, str]] = REGRESSION_METRICS
    tables: ClassVar[Mapping[str, str]] = _TABLES

    def _predictions(self, matrix: Matrix) -> Floats:
        return self.final_estimator_._predictions(self._final_inputs(matrix))


def _redrawn(raw: RawBlock) -> RawBlock:
    """The keys' later digits decide, since their first may have chosen the fold that these rows lack."""
    return replace(raw, draws={**raw.draws, FOLD: raw.draws[FOLD] * 1009 % 1})


def _inputs(panel: Sequence[Any], matrix: Matrix, passthrough: bool) -> Floats:
    lines = []
    for member in panel:
        if has_classes(member) and not has_probabilities(member):
            lines.append(member._margins(matrix))
        else:
            outputs = outputs_of(member, matrix)
            lines.append(outputs[1:] if len(outputs) == 2 else outputs)
    return np.concatenate([*lines, *([matrix.points(np.arange(len(matrix))).T] if passthrough else [])])


def _out_of_fold(rows: Rows, panels: list[list[Estimator]], passthrough: bool, width: int) -> Floats:
    inputs = np.zeros((width, len(rows)))
    for fold, panel in enumerate(panels):
        inside = np.flatnonzero((rows.folds == fold) & (rows.weights > 0))
        if len(inside):
            inputs[:, inside] = _inputs(panel, rows.matrix.take(inside), passthrough)
    return inputs


def _even_odds(member: Estimator) -> float | None:
    """Where a classifier's one output passes from the first of two classes to the second."""
    return (0.5 if has_probabilities(member) else 0.0) if has_classes(member) else None


def _scores(rows: Rows, even_odds: list[float | None], width: int) -> tuple[Score, ...]:
    scores = []
    for index, even in enumerate(even_odds):
        outputs = rows.matrix.values[index * width : (index + 1) * width]
        if width == 1 and even is not None:
            outputs = np.concatenate([np.full_like(outputs, even), outputs])
        scores.append(Score.of(rows, outputs, rows.weights))
    return tuple(scores)
