"""Quinlan's ID3: a branch for each category.

Method: each node tests the feature with the greatest information gain, the fall in the classes' entropy,
or with the greatest ratio of that gain to the entropy of the split itself. Text gets a branch for each
category that reaches the node, and one for null; any other value follows the heaviest branch. A number is
cut in two at the bin edge that gains most, as in C4.5. Growth ends where a node is pure or no feature
varies.

Guarantee: none for the tree as a whole. The `candidates` table shows that each split is its node's best.

Cost: that of `decision_tree_classifier`, where a split into k branches counts as log2(k) levels. The model
keeps two numbers for each node and feature.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.trees.shares import SharesClassifier
from dalgo.algorithms.trees.single import TREE_METRICS, TREE_TABLES, SingleTree
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.numerics.arrays import Floats
from dalgo.numerics.histograms import MULTIWAY, RATIO
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.trees import CHILD, FEATURE


class ID3(SingleTree, SharesClassifier):
    """A tree of multiway tests, chosen by information gain.

    Fitted attributes: `feature_importances_`, `classes_`, and `tree_`, in which a multiway split is a
    cascade of two-way ones. `export_text()` writes the tree out.
    """

    criterion: Annotated[
        Literal["information_gain", "gain_ratio"],
        Field(description="What chooses the feature. The ratio does not favour those with many categories."),
    ] = "information_gain"

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **TREE_METRICS}
    tables: ClassVar[Mapping[str, str]] = {
        "candidates": "At each `node` that is split, each `feature` that varies there: its `gain` in bits, "
        "its `gain_ratio`, and whether it was `chosen`.",
        **TREE_TABLES,
        **CLASSIFICATION_TABLES,
    }

    @property
    def _criterion(self) -> int:
        return RATIO if self.criterion == "gain_ratio" else MULTIWAY

    def _probabilities(self, matrix: Matrix) -> Floats:
        return self.grove.mean(matrix)

    def _table_schema(self, name: str) -> pa.Schema:
        if name != "candidates":
            return super()._table_schema(name)
        gains = dict.fromkeys(["gain", "gain_ratio"], pa.float64())
        return pa.schema({"node": pa.int32(), "feature": pa.string(), **gains, "chosen": pa.bool_()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name != "candidates":
            return super()._table_columns(name)
        words, tree = self._description(), self.grove.trees
        split = np.array([each.node for each in words.branches() if tree.links[each.node, CHILD]], np.int32)
        places, features = np.nonzero(~np.isnan(tree.candidates[split, :, 0]))
        nodes = split[places]
        gains, information = tree.candidates[nodes, features].T
        ratios = gains / np.where(information > 0, information, 1.0)
        return [
            nodes,
            pa.array(words.names).take(features),
            gains,
            ratios,
            tree.links[nodes, FEATURE] == features,
        ]
