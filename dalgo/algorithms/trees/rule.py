"""How one fit's trees are grown, and what is kept of them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dalgo.engine.memory import describe
from dalgo.errors import DataError
from dalgo.numerics.growth import Grower, Root
from dalgo.numerics.histograms import GINI, NEWTON, SQUARED, Layout, Sample
from dalgo.numerics.splits import Limits, Sapling
from dalgo.numerics.trees import NUMERIC_TESTS, TEST, Trees


class Rule(NamedTuple):
    layout: Layout
    limits: Limits
    classes: int
    #: The memory that all the model's trees may take.
    most_bytes: int
    #: The gain that a split must bring to survive pruning.
    cost: float = 0.0

    def require_room(self, nbytes: float) -> None:
        if nbytes > self.most_bytes:
            raise DataError(
                f"the trees would take more than {describe(self.most_bytes)}, their share of the memory "
                "limit; set `max_depth`, `max_leaf_nodes` or `min_samples_leaf`, grow fewer trees, "
                "or raise the limit"
            )

    def grower(self, rows: int) -> Grower:
        return Grower(self.layout, self.limits, rows, self.most_bytes)

    def grown(self, grower: Grower, sample: Sample, root: Root) -> Trees:
        sapling = grower.grow(self.layout, self.limits, sample, root)
        self.require_room(np.inf if sapling is None else 0)
        assert sapling is not None
        return self.harvested(sapling)

    def harvested(self, sapling: Sapling) -> Trees:
        """Every node, in the order of growth."""
        size, criterion, scale = int(sapling.size[0]), self.layout.criterion, self.layout.scale
        nodes, sums = sapling.nodes[:size], sapling.sums[:size].T
        links = np.stack([nodes["feature"], nodes["test"], nodes["child"]], axis=1)
        links *= nodes["is_split"][:, None]
        has_mask = np.flatnonzero(links[:, TEST] < 0)
        links[has_mask, TEST] = NUMERIC_TESTS + np.arange(len(has_mask))
        if criterion < SQUARED:
            classes = np.arange(self.classes)
            parts = sums[classes // 3 * 4 + 1 + classes % 3]
            weight = parts.sum(axis=0)
            values = parts / np.maximum(weight, 1)
            surprise = 1 - values if criterion == GINI else -np.log2(np.where(values > 0, values, 1.0))
            impurity = (values * surprise).sum(axis=0) + 0.0
        else:
            weight = sums[1]
            values = sums[2:3] / np.maximum(weight + self.limits.l2, 1.0) * (-1 if criterion == NEWTON else 1)
            impurity = np.maximum(sums[3] / np.maximum(weight, 1) - np.square(values[0]), 0.0)
        return Trees(
            np.zeros(1, np.int64),
            sapling.masks[has_mask],
            links,
            np.ascontiguousarray(values.T),
            nodes["depth"].copy(),
            nodes["rows"].copy(),
            weight / scale,
            impurity,
            nodes["gain"] / scale,
            sapling.candidates[:size].copy(),
        )

    def finished(self, trees: Iterable[Trees], of: int) -> Iterator[Trees]:
        """Pruned and in order. The first few show whether `of` such trees will fit."""
        nbytes = 0
        for count, tree in enumerate(trees, 1):
            tree = tree.pruned(self.cost) if self.cost else tree.tree()
            nbytes += tree.nbytes
            self.require_room(nbytes / count * of)
            yield tree
