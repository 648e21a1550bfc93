"""Voting: a fixed blend of different learners.

Method: each learner is fitted on all the rows. A hard vote gives the class with the most weight behind it,
or of those that tie, the first. A soft vote and a regression give the weighted mean of the learners'
probabilities or predictions.

Guarantee: a weighted mean's squared error is at most the same mean of its members' errors. A hard vote has
none.

Cost: 2 passes to read and profile the data for all the learners, those of each one's own fit, and 2 or 3
to measure.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.ensembles.members import has_probabilities, notes_of, outputs_of, votes_of, weighted_sum
from dalgo.algorithms.ensembles.panel import REGRESSIONS, Panel, Panelists
from dalgo.algorithms.trees.shares import SharesClassifier
from dalgo.errors import UsageError, counted
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.regressor import REGRESSION_METRICS, Regressor
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.matrix import Matrix

_TABLES = {"members": "Each learner's `name`, its `algorithm`, and its share of the `weight`."}


class _Voting(Panel):
    _: KW_ONLY
    weights: Annotated[
        list[Annotated[float, Field(ge=0)]] | None, Field(description="One for each learner; null is equal.")
    ] = None

    @property
    def traits(self) -> Traits:
        if self.weights is not None and (len(self.weights) != len(self.estimators) or not any(self.weights)):
            raise UsageError(
                f"expected {counted(len(self.estimators), 'weight')} that are not all 0, "
                f"one for each learner, found {self.weights}",
                about=("params", "weights"),
            )
        return super().traits

    @property
    def _shares(self) -> Floats:
        weights = np.array(self.weights or [1.0] * len(self.estimators), float)
        return weights / weights.sum()

    def _fit(self, data: Dataset) -> Outcome:
        self.estimators_ = self._fit_each(data)
        statement = "The blend's squared error is at most the weighted mean of its members'."
        return Outcome({}, "certified", statement, notes_of(self.estimators_))

    def _blend(self, opinion: Callable[[Estimator, Matrix], Floats], matrix: Matrix) -> Floats:
        return weighted_sum((opinion(each, matrix) for each in self.estimators_), self._shares)

    def _table_schema(self, name: str) -> pa.Schema:
        return pa.schema({"name": pa.string(), "algorithm": pa.string(), "weight": pa.float64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        return [self._names, [each.algorithm() for each in self.estimators_], self._shares]


class VotingClassifier(_Voting, SharesClassifier):
    """The class that several classifiers favour, by their votes or by their mean probability.

    Fitted attributes: `estimators_`, `named_estimators_`, `classes_`.
    """

    _: KW_ONLY
    voting: Annotated[
        Literal["hard", "soft"],
        Field(
            description="Count the learners' classes, or average their probabilities. Only `soft` gives any."
        ),
    ] = "hard"

    metrics: ClassVar[Mapping[str, str]] = CLASSIFICATION_METRICS
    tables: ClassVar[Mapping[str, str]] = {**_TABLES, **CLASSIFICATION_TABLES}

    @property
    def traits(self) -> Traits:
        traits = super().traits
        for name, each in self.estimators if self.voting == "soft" else ():
            if not has_probabilities(each):
                raise UsageError(
                    f"a soft vote needs probabilities, and {name} gives none", about=("params", "voting")
                )
        return traits

    @property
    def has_probabilities(self) -> bool:
        return self.voting == "soft"

    def _fit(self, data: Dataset) -> Outcome:
        outcome = super()._fit(data)
        hard = outcome._replace(guarantee="none", statement="The class with the most weight behind it wins.")
        return outcome if self.voting == "soft" else hard

    def _probabilities(self, matrix: Matrix) -> Floats:
        return self._blend(outputs_of, matrix)

    def _margins(self, matrix: Matrix) -> Floats:
        if self.voting == "soft":
            return super()._margins(matrix)
        votes = self._blend(votes_of, matrix).round(12)
        return votes[1:] - votes[:1] if len(votes) == 2 else votes


class VotingRegressor(_Voting, Regressor):
    """The weighted mean of several regressions.

    Fitted attributes: `estimators_`, `named_estimators_`.
    """

    estimators: Panelists = REGRESSIONS

    metrics: ClassVar[Mapping[str, str]] = REGRESSION_METRICS
    tables: ClassVar[Mapping[str, str]] = _TABLES

    def _predictions(self, matrix: Matrix) -> Floats:
        return self._blend(outputs_of, matrix)[0]
