"""Bagging: the mean of one learner, fitted on many resamples of the rows.

Method: each member weighs every row by a seeded Poisson count, which is the bootstrap as the rows grow
many, and needs no copy of them. Members' probabilities or predictions are averaged; a classifier with no
probabilities votes.

Guarantee: in expectation, the mean's squared error is no more than one member's, since averaging lowers
the variance and leaves the bias. The out-of-bag score estimates the quality on new rows.

Cost: 2 passes to read and profile the data, 1 for `oob_score`, and 1 or 2 to measure. Each member takes a
pass and those of its own fit; but single trees share their bins and passes, as in a random forest.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from dalgo.algorithms.ensembles.bags import BAG_METRICS, BaggedClassifier, BaggedRegressor
from dalgo.algorithms.ensembles.members import Copies
from dalgo.algorithms.nesting import Learner, shared_traits
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.regressor import REGRESSION_METRICS

_Learner = Annotated[Learner, Field(description="The learner that each member is.")]


class _OfAnyLearner(Copies):
    estimator: _Learner = "decision_tree_classifier"

    @property
    def _learner(self) -> Estimator:
        return self.estimator

    @property
    def traits(self) -> Traits:
        return shared_traits("estimator", [self.estimator], super().traits.target)


class BaggingClassifier(BaggedClassifier, _OfAnyLearner):
    """The mean probabilities of one classifier, fitted on many resamples.

    Fitted attributes: `estimators_`, `oob_score_`, `classes_`.
    """

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **BAG_METRICS}
    tables: ClassVar[Mapping[str, str]] = CLASSIFICATION_TABLES


class BaggingRegressor(BaggedRegressor, _OfAnyLearner):
    """The mean prediction of one regression, fitted on many resamples.

    Fitted attributes: `estimators_`, `oob_score_`.
    """

    estimator: _Learner = "decision_tree_regressor"

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **BAG_METRICS}
    tables: ClassVar[Mapping[str, str]] = {}
