"""Decision trees for classes and for numbers.

Method: CART on bins. Each number is cut once into at most `max_bins` bins, and has a bin for each value
where it has no more values than that. Each node takes the split with the greatest gain: a threshold, or a
set of categories, with nulls on whichever side gains more. The tree is fitted on all the rows.

Guarantee: none for the tree as a whole. Each split is the best that the bins allow, but that with more
than two classes, sets of categories are searched in the order of each of the 8 commonest classes' shares.

Cost: 2 passes to read and profile the data, 2 to 4 to bin it, and 1 or 2 to measure. Binned rows take a
byte for each feature, and 16 more. Beyond 8 MiB of them, a pass serves a level of up to 16 MiB of
histograms; once nodes are small, 2 more gather each one's rows in a task, which grows its whole branch.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from dalgo.algorithms.trees.rule import Rule
from dalgo.algorithms.trees.settings import BinaryTreeModel, total_gain
from dalgo.algorithms.trees.shares import SharesClassifier
from dalgo.algorithms.trees.single import TREE_METRICS, TREE_TABLES, SingleTree
from dalgo.algorithms.trees.training import TrainingRows
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import ClassWeight
from dalgo.learning.regressor import REGRESSION_METRICS, Regressor
from dalgo.numerics.arrays import Floats
from dalgo.numerics.histograms import ENTROPY, GINI, SQUARED, Layout
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.splits import Limits

ClassCriterion = Annotated[
    Literal["gini", "entropy", "log_loss"],
    Field(description="The impurity that splits lower. `log_loss` is another name for entropy, in bits."),
]
NumberCriterion = Annotated[Literal["squared_error"], Field(description="The impurity that splits lower.")]


class CartSettings(BinaryTreeModel):
    """Those that a forest passes on to its trees."""

    _: KW_ONLY
    min_weight_fraction_leaf: Annotated[
        float, Field(ge=0, le=0.5, description="The least share of all the weight in a leaf.")
    ] = 0.0
    ccp_alpha: Annotated[
        float, Field(ge=0, description="Prune to the least mean impurity plus this much for each leaf.")
    ] = 0.0

    def _limits(self, rows: TrainingRows, layout: Layout) -> Limits:
        least = self.min_weight_fraction_leaf * rows.weight * layout.scale * (1 - 1e-12)
        return super()._limits(rows, layout)._replace(min_weight=max(least, 1.0))

    def _rule(self, rows: TrainingRows, layout: Layout) -> Rule:
        return super()._rule(rows, layout)._replace(cost=total_gain(self.ccp_alpha, rows))


class DecisionTreeClassifier(SingleTree, CartSettings, SharesClassifier):
    """A tree of two-way tests whose leaves give the shares of the classes.

    Fitted attributes: `tree_`, `feature_importances_`, `classes_`. `export_text()` writes the tree out.
    """

    criterion: ClassCriterion = "gini"
    class_weight: ClassWeight = None

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **TREE_METRICS}
    tables: ClassVar[Mapping[str, str]] = {**TREE_TABLES, **CLASSIFICATION_TABLES}

    @property
    def _criterion(self) -> int:
        return GINI if self.criterion == "gini" else ENTROPY

    def _probabilities(self, matrix: Matrix) -> Floats:
        return self.grove.mean(matrix)


class DecisionTreeRegressor(SingleTree, CartSettings, Regressor):
    """A tree of two-way tests that lower the squared error, whose leaves give the target's mean.

    Fitted attributes: `tree_`, `feature_importances_`. `export_text()` writes the tree out.
    """

    criterion: NumberCriterion = "squared_error"

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **TREE_METRICS}
    tables: ClassVar[Mapping[str, str]] = TREE_TABLES

    @property
    def _criterion(self) -> int:
        return SQUARED

    def _predictions(self, matrix: Matrix) -> Floats:
        return self.grove.mean(matrix)[0]
