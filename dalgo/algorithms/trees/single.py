"""A model that is one tree: how it is fitted, and its tables."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dalgo.algorithms.trees.blocks import Binned
from dalgo.algorithms.trees.description import Branch, Description
from dalgo.algorithms.trees.grove import Grove, feature_names
from dalgo.algorithms.trees.rule import Rule
from dalgo.algorithms.trees.settings import IMPORTANCES, TreeModel
from dalgo.algorithms.trees.training import TrainingRows
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome, Report
from dalgo.learning.saving import Saved
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.histograms import Sample
from dalgo.numerics.randomness import draw_key, stream
from dalgo.numerics.trees import CHILD, FEATURE, NUMERIC_TESTS, TEST

TREE_METRICS = {
    "leaves": "The number of leaves.",
    "depth": "The most splits from the root to a leaf.",
    "impurity": "The leaves' mean impurity on the training rows.",
}
TREE_TABLES = {
    "nodes": "Depth first: each `node`, its `parent` and `depth`, and the `condition` that leads to it; the "
    "`feature` that it tests, any `threshold`, and the `gain` in impurity; its rows' `weight`, `impurity` "
    "and `prediction`, with a class's `probability`.",
    "rules": "Each leaf's `node`, its `rule` in SQL, and its `weight` and `prediction`, with a class's "
    "`probability`.",
    "text": "Each `line` of the tree as `export_text` writes it.",
    **IMPORTANCES,
}


class SingleTree(TreeModel):
    @property
    def _criterion(self) -> int:
        raise NotImplementedError

    def rule(self, rows: TrainingRows, most_draws: int = 1) -> Rule:
        """For rows whose weights may be multiplied by up to `most_draws`."""
        return self._rule(rows, rows.layout(self._criterion, 2 * rows.weight * most_draws))

    def holding(self, grove: Grove, owner: Estimator) -> Self:
        """A fitted copy, whose tree was grown as a member of that ensemble."""
        params = self.get_params(deep=False)
        report = Report.of(self.algorithm(), _outcome(grove, owner), int(grove.trees.rows[0]), 0)
        return self.restored(
            Saved(params, owner._columns, owner._encoding, report, {"grove_": grove.state()}, {})
        )

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        super()._plan(schema, options)
        self.booleans_ = [name for name in self._columns.numeric if schema.field(name).type == pa.bool_()]

    def _fit(self, data: Dataset) -> Outcome:
        with self.training_rows(data) as rows:
            trees = rows.grow(
                self.rule(rows), _as_they_are, [draw_key(stream(self.random_state or 0, "tree"))]
            )
        self.grove_ = Grove.of(rows.bins, rows.units, trees).state()
        return _outcome(self.grove, self)

    def get_depth(self) -> int:
        return int(self.report_.metrics["depth"])

    def get_n_leaves(self) -> int:
        return int(self.report_.metrics["leaves"])

    @property
    def tree_(self) -> SimpleNamespace:
        """The arrays of scikit-learn's `tree_`. Nodes are numbered by level; text has no threshold."""
        self._require_fitted()
        grove, names = self.grove, self._columns.features
        tree, positions = grove.trees, np.array([names.index(name) for name in feature_names(self._columns)])
        return SimpleNamespace(
            node_count=tree.size,
            n_leaves=self.get_n_leaves(),
            max_depth=self.get_depth(),
            children_left=np.where(tree.is_split, tree.links[:, CHILD], -1),
            children_right=np.where(tree.is_split, tree.links[:, CHILD] + 1, -1),
            feature=np.where(tree.is_split, positions[tree.links[:, FEATURE]], -2),
            threshold=np.where(tree.is_split, _thresholds(grove), -2.0),
            impurity=_squared_units(grove, tree.impurity),
            n_node_samples=tree.rows.copy(),
            weighted_n_node_samples=tree.weight.copy(),
            value=grove.as_given(tree.values.copy())[:, None, :],
        )

    def export_text(self, max_depth: int | None = None) -> str:
        """The tree as indented conditions. A leaf, or a node at `max_depth`, gives its prediction."""
        self._require_fitted()
        return "\n".join(self._lines(max_depth))

    def _lines(self, max_depth: int | None = None) -> list[str]:
        words, tree = self._description(), self.grove.trees
        deepest = tree.depth.max() if max_depth is None else max_depth
        branches = [each for each in words.branches() if tree.depth[each.node] <= deepest]
        outcomes = (pa.array(each).to_pylist() for each in self._outcomes(_nodes(branches)))
        lines = []
        for branch, weight, prediction, *probability in zip(branches, *outcomes, strict=True):
            depth, is_split = tree.depth[branch.node], tree.links[branch.node, CHILD] > 0
            line = "|   " * (depth - 1) + (words.condition(branch) or "all rows")
            if not is_split or depth == deepest:
                result = (
                    f"{prediction} ({probability[0]:.0%} of " if probability else f"{prediction:.6g} (of "
                )
                lines.append(f"{line}: {result}{weight:,.10g}){' ...' * bool(is_split)}")
            elif depth:
                lines.append(line)
        return lines

    def _description(self) -> Description:
        return Description(self.grove, self._columns, self._encoding, vars(self).get("booleans_", ()))

    def _outcomes(self, nodes: Integers) -> list[Any]:
        """The nodes' weights and predictions, and for classes their probabilities."""
        grove = self.grove
        weights, values = grove.trees.weight[nodes], grove.as_given(grove.trees.values[nodes])
        if self._encoding.classes is None:
            return [weights, values[:, 0]]
        return [weights, self._encoding.classes.take(values.round(12).argmax(axis=1)), values.max(axis=1)]

    def _table_schema(self, name: str) -> pa.Schema:
        number, whole, text = pa.float64(), pa.int32(), pa.string()
        outcome = {"weight": number, "prediction": number}
        if self.traits.target == "classes":
            outcome |= {"prediction": self._columns.target_type, "probability": number}
        if name == "nodes":
            place = {"node": whole, "parent": whole, "depth": whole, "condition": text}
            split = {"feature": text, "threshold": number, "gain": number, "impurity": number}
            return pa.schema(place | split | outcome)
        if name == "rules":
            return pa.schema({"node": whole, "rule": text} | outcome)
        return pa.schema({"line": text}) if name == "text" else super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name not in ("nodes", "rules"):
            return [self._lines()] if name == "text" else super()._table_columns(name)
        words, grove = self._description(), self.grove
        tree = grove.trees
        if name == "rules":
            rules = {
                each.node: words.rule(each) for each in words.branches() if not tree.links[each.node, CHILD]
            }
            return [list(rules), list(rules.values()), *self._outcomes(np.array(list(rules)))]
        places = [(each.node, each.parent, words.condition(each)) for each in words.branches()]
        numbers, parents, conditions = zip(*places, strict=True)
        nodes = np.array(numbers, np.int32)
        is_leaf, thresholds = ~tree.is_split[nodes], _thresholds(grove)[nodes]
        return [
            nodes,
            list(parents),
            tree.depth[nodes],
            list(conditions),
            pa.array(words.names).take(pa.array(tree.links[nodes, FEATURE], mask=is_leaf)),
            pa.array(thresholds, mask=is_leaf | ~np.isfinite(thresholds)),
            pa.array(
                _squared_units(grove, tree.gain[nodes] / np.maximum(tree.weight[nodes], 1e-300)), mask=is_leaf
            ),
            _squared_units(grove, tree.impurity[nodes]),
            *self._outcomes(nodes),
        ]


def _as_they_are(block: Binned, _state: None, _number: int) -> Sample:
    return block.sample()


def _nodes(branches: Sequence[Branch]) -> Integers:
    return np.array([each.node for each in branches])


def _outcome(grove: Grove, owner: Estimator) -> Outcome:
    tree = grove.trees
    leaves = ~tree.is_split
    impurity = (tree.impurity * tree.weight)[leaves].sum() / (tree.weight[0] or 1.0)
    return Outcome(
        {"leaves": leaves.sum(), "depth": int(tree.depth.max()), "impurity": _squared_units(grove, impurity)},
        "none",
        "Each split is the best at its node; the tree as a whole need not be.",
        grove.bins.notes(feature_names(owner._columns)),
    )


def _squared_units(grove: Grove, amounts: Any) -> Any:
    return amounts * grove.units.unit * grove.units.unit


def _thresholds(grove: Grove) -> Floats:
    """NaN for text, and infinite for a split of the nulls from the rest."""
    links, edges = grove.trees.links, grove.bins.edges
    thresholds, last = np.full(len(links), np.nan), links[:, TEST] // 2
    nodes = np.flatnonzero(grove.trees.is_split & (links[:, TEST] < NUMERIC_TESTS))
    thresholds[nodes] = np.where(last[nodes] > 0, edges[links[nodes, FEATURE], last[nodes] - 1], -np.inf)
    return thresholds
