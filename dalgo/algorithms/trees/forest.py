"""Random forests for classes and for numbers.

Method: bagging of decision trees, each of whose nodes chooses among a random few of the features. Each
tree weighs every row by a seeded Poisson count, so it is fitted across all the partitions. The forest
averages its trees' class shares or means. Bins, categories and nulls are those of
`decision_tree_classifier`.

Guarantee: in expectation, the forest's squared error is no more than one tree's. The out-of-bag score
estimates the quality on new rows.

Cost: 2 passes to read and profile the data, 2 to 4 to bin it, 1 for `oob_score`, and 1 or 2 to measure.
Where one task can hold the binned rows (some 700,000 of 32 features), 1 pass shares the trees among tasks.
Otherwise 8 trees at a time share passes. A node takes about 60 bytes, and the trees may take a sixth of the
memory limit.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from dalgo.algorithms.ensembles.bags import BAG_METRICS, Bagged, BaggedClassifier, BaggedRegressor, Members
from dalgo.algorithms.trees.decision import (
    CartSettings,
    ClassCriterion,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    NumberCriterion,
)
from dalgo.algorithms.trees.settings import IMPORTANCES, MaxFeatures
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import ClassWeight
from dalgo.learning.estimator import Estimator
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.numerics.arrays import Floats


class _Forest(CartSettings, Bagged):
    n_estimators: Members = 100

    @property
    def _learner(self) -> Estimator:
        tree = DecisionTreeClassifier if self.traits.target == "classes" else DecisionTreeRegressor
        return tree(**{name: getattr(self, name) for name in tree().get_params()})

    def _importances(self) -> Floats:
        return self.grove.importances(self._columns, np.ones(self.grove.size))


class RandomForestClassifier(_Forest, BaggedClassifier):
    """The mean of many randomised trees' class shares.

    Fitted attributes: `estimators_`, `feature_importances_`, `oob_score_`, `classes_`.
    """

    _: KW_ONLY
    criterion: ClassCriterion = "gini"
    max_features: MaxFeatures = "sqrt"
    class_weight: ClassWeight = None

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **BAG_METRICS}
    tables: ClassVar[Mapping[str, str]] = {**IMPORTANCES, **CLASSIFICATION_TABLES}


class RandomForestRegressor(_Forest, BaggedRegressor):
    """The mean of many randomised trees' predictions.

    Fitted attributes: `estimators_`, `feature_importances_`, `oob_score_`.
    """

    _: KW_ONLY
    criterion: NumberCriterion = "squared_error"

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **BAG_METRICS}
    tables: ClassVar[Mapping[str, str]] = IMPORTANCES
