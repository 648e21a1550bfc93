"""Rows as trees learn from them: a byte for each feature, a weight and a target."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dalgo.algorithms.trees.bins import Bins
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Array, Floats, read_only
from dalgo.numerics.histograms import Sample


@dataclass(frozen=True)
class Binned:
    bins: Array  # (features, rows)
    weights: Floats
    values: Floats  # positions in the classes, or targets in `Units`
    first: int = 0  # the position of its first row in the table
    #: As `Rows.memo`.
    memo: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, part: slice) -> Binned:
        return Binned(self.bins[:, part], self.weights[part], self.values[part])

    def __reduce__(self) -> tuple[Any, ...]:
        return Binned, (self.bins, self.weights, self.values, self.first)

    @property
    def nbytes(self) -> int:
        return self.bins.nbytes + self.weights.nbytes + self.values.nbytes

    @staticmethod
    def joined(blocks: Iterable[Binned]) -> Binned:
        """Of blocks that follow one another."""
        parts = list(blocks)
        if len(parts) == 1 and parts[0].bins.flags.c_contiguous:
            return parts[0]
        return Binned(
            np.concatenate([each.bins for each in parts], axis=1),
            np.concatenate([each.weights for each in parts]),
            np.concatenate([each.values for each in parts]),
            parts[0].first,
        )

    def sample(self, weights: Floats | None = None, values: Floats | None = None) -> Sample:
        """With these in place of its own."""
        return Sample(
            read_only(self.bins),
            read_only(self.weights if weights is None else weights),
            read_only(self.values if values is None else values),
        )


#: From a block, its state in this round and a tree's number to that tree's view of the rows.
Sampler = Callable[[Binned, Any, int], Sample]


class Units(NamedTuple):
    """Trees learn (target - centre) / unit, whose mean square is near 1. Both are round in binary."""

    centre: float = 0.0
    unit: float = 1.0

    @staticmethod
    def of(data: Dataset) -> Units:
        if data.profile.target is None:
            return Units()
        mean, spread = float(data.profile.target.mean[0]), float(data.profile.target.std[0])
        if not spread:
            return Units(mean)
        unit = float(2 ** np.ceil(np.log2(spread) - 1e-9))
        return Units(round(mean / unit + 1e-7) * unit, unit)


def in_bins(rows: Rows, bins: Bins, units: Units, class_weights: Floats | None) -> Binned:
    weights = rows.weights
    if class_weights is None:
        values = np.where(weights > 0, rows.targets - units.centre, 0.0) / units.unit
    else:
        labels = np.maximum(rows.labels, 0)
        weights, values = weights * class_weights.take(labels), labels.astype(float)
    return Binned(bins.of(rows.matrix), weights, values, rows.first)


def joined_up(blocks: Iterable[Binned], _: int, rows: int) -> Iterator[Binned]:
    """To about this many rows. Each block brings a node's whole histogram into the processor's cache."""
    waiting: list[Binned] = []
    for block in blocks:
        if waiting and sum(map(len, waiting)) + len(block) // 2 > rows:
            yield Binned.joined(waiting)
            waiting = []
        waiting.append(block)
    yield Binned.joined(waiting)
