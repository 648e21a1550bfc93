"""Bagging: the mean of one learner, fitted on many resamples of the rows.

Method: each member weighs every row by a seeded Poisson count, which is the bootstrap as the rows grow
many, and needs no copy of them. Members' probabilities or predictions are averaged; a classifier with no
probabilities votes.

Guarantee: in expectation, the mean's squared error is no more than one member's, since averaging lowers
the variance and leaves the bias. The out-of-bag score estimates the quality on new rows.

Cost: 2 passes to read and profile the data, 1 for `oob_score`, and 1 or 2 to measure. Each member takes a
pass and those of its own fit; but single trees that see every feature share their bins and passes, as
in a random forest.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Annotated, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.ensembles.bags import BAG_METRICS, Bagged, BaggedClassifier, BaggedRegressor
from dalgo.algorithms.ensembles.members import plan_members
from dalgo.algorithms.ensembles.subspace import Subspace
from dalgo.algorithms.nesting import Learner, shared_traits
from dalgo.algorithms.trees.settings import Count, Share, features_meant
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.options import FitOptions
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.numerics.arrays import Integers

_Learner = Annotated[Learner, Field(description="The learner that each member is.")]


class _LearnerFirst(Estimator):
    """A base of its own, so that `estimator` is the first parameter."""

    estimator: _Learner = "decision_tree_classifier"


class _Bagging(Bagged, _LearnerFirst):
    _: KW_ONLY
    max_features: Annotated[
        Count | Share, Field(description="How many features each member draws, or a share of them.")
    ] = 1.0

    @property
    def _learner(self) -> Estimator:
        return self.estimator

    @property
    def traits(self) -> Traits:
        traits = shared_traits("estimator", [self.estimator], super().traits.target)
        sees_all = isinstance(self.max_features, float) and self.max_features == 1
        return traits._replace(takes_sparse=traits.takes_sparse and sees_all)

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        super()._plan(schema, options)
        features = self._columns.features[: features_meant(self.max_features, len(self._columns.features))]
        plan_members([self.estimator], replace(self._columns, features=features), schema)

    def _draw_features(self) -> None:
        generator, count = self._generator("features"), len(self._columns.names)
        drawn = features_meant(self.max_features, count)
        self.estimators_features_: Integers = np.broadcast_to(np.arange(count), (self.n_estimators, count))
        if drawn < count:
            self.estimators_features_ = np.sort(
                generator.permuted(self.estimators_features_, axis=1)[:, :drawn]
            )

    def _subspace(self, number: int) -> Subspace | None:
        features = self.estimators_features_[number]
        is_whole = self._columns.sparse_width or len(features) == len(self._columns.features)
        return None if is_whole else Subspace(self._columns, self._encoding, features)


class BaggingClassifier(_Bagging, BaggedClassifier):
    """The mean probabilities of one classifier, fitted on many resamples.

    Fitted attributes: `estimators_`, `estimators_features_`, `oob_score_`, `classes_`.
    """

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **BAG_METRICS}
    tables: ClassVar[Mapping[str, str]] = CLASSIFICATION_TABLES


class BaggingRegressor(_Bagging, BaggedRegressor):
    """The mean prediction of one regression, fitted on many resamples.

    Fitted attributes: `estimators_`, `estimators_features_`, `oob_score_`.
    """

    estimator: _Learner = "decision_tree_regressor"

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **BAG_METRICS}
    tables: ClassVar[Mapping[str, str]] = {}
