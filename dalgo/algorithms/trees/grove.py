"""Fitted trees with all that applying them needs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dalgo.algorithms.trees.bins import Bins
from dalgo.algorithms.trees.blocks import Units
from dalgo.learning.columns import Columns
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.trees import FEATURE, Trees


def feature_names(columns: Columns) -> list[str]:
    """In the order by which trees number them."""
    return [*columns.numeric, *columns.text]


class Grove(NamedTuple):
    bins: Bins
    units: Units
    trees: Trees
    #: The features that any split tests. No other need be binned.
    used: Integers

    @staticmethod
    def of(bins: Bins, units: Units, trees: Sequence[Trees]) -> Grove:
        whole = Trees.joined(trees) if len(trees) > 1 else trees[0]
        return Grove(bins, units, whole, np.flatnonzero(np.bincount(whole.links[whole.is_split, FEATURE])))

    def state(self) -> dict[str, Any]:
        """As a model saves it."""
        parts = {name: getattr(self, name)._asdict() for name in ("bins", "units", "trees")}
        return parts | {"used": self.used}

    @staticmethod
    def restored(state: dict[str, Any]) -> Grove:
        return Grove(Bins(**state["bins"]), Units(**state["units"]), Trees(**state["trees"]), state["used"])

    @property
    def size(self) -> int:
        return len(self.trees.roots)

    def only(self, index: int) -> Grove:
        return Grove.of(self.bins, self.units, [self.trees.tree(index)])

    def add_to(self, out: Floats, matrix: Matrix) -> Floats:
        """As `Trees.add_to`, in the trees' own units."""
        return self.trees.add_to(out, self.bins.of(matrix, self.used))

    def mean(self, matrix: Matrix) -> Floats:
        """(outputs, rows): the classes' shares, or the target."""
        total = self.add_to(np.zeros((self.trees.values.shape[1], len(matrix))), matrix)
        return self.as_given(total / self.size if self.size > 1 else total)

    def each(self, matrix: Matrix) -> Iterator[Floats]:
        return map(self.as_given, self.trees.each(self.bins.of(matrix, self.used)))

    def as_given(self, values: Floats) -> Floats:
        return values if self.units == Units() else values * self.units.unit + self.units.centre

    def importances(self, columns: Columns, say: Floats | None = None) -> Floats:
        """Each feature's share of the gain, in the user's order; or the mean of each tree's, by its `say`."""
        trees, gain, names = self.trees, self.trees.gain, feature_names(columns)
        if say is not None:
            totals = np.add.reduceat(gain, trees.roots)
            gain = gain * np.repeat(
                say / np.where(totals > 0, totals, 1.0), np.diff(trees.roots, append=trees.size)
            )
        gains = dict(zip(names, np.bincount(trees.links[:, FEATURE], gain, len(names)), strict=True))
        return np.array([gains[name] for name in columns.features]) / (gain.sum() or 1.0)
