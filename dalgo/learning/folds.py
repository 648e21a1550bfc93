"""Folds of the training rows, as views of one cached read.

Rows with a key go to a fold by its hash. Others are dealt out class by class: each run of k rows of a
class fills the k folds, from a random one on. Every fold then has each class's share to within a row.
"""

from dataclasses import dataclass, replace

import numpy as np

from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, counted
from dalgo.learning.columns import RawBlock
from dalgo.learning.dataset import Dataset
from dalgo.learning.encoding import Encoding
from dalgo.learning.holdout import FOLD
from dalgo.numerics.arrays import Integers
from dalgo.numerics.randomness import Generator, deal, draw_key


@dataclass(frozen=True)
class _Dealer:
    count: int
    key: int
    encoding: Encoding

    def strata(self, raw: RawBlock) -> Integers:
        """From 0, or -1 for a row that weighs nothing. Unlabelled rows are a stratum too."""
        labels = self.encoding.labels(raw)
        strata = np.zeros(len(raw), np.int32) if labels is None else np.maximum(labels + 1, 0)
        return np.where(raw.weighed > 0, strata, np.int32(-1))

    def tally(self, raw: RawBlock) -> Integers:
        return np.bincount(self.strata(raw) + 1, minlength=self.encoding.class_count + 2)[1:]

    def mark(self, scanned: tuple[Integers, RawBlock]) -> RawBlock:
        before, raw = scanned
        folds = deal(self.strata(raw), before, self.count, self.key)
        return replace(raw, draws={**raw.draws, FOLD: (folds + 0.5) / self.count})


class Folds:
    def __init__(self, data: Dataset, count: int, generator: Generator) -> None:
        if data.rows < count:
            raise DataError(f"{count} folds need as many rows, but training has {counted(data.rows, 'row')}")
        self.count, self._data = count, data
        self._raw: Partitions[RawBlock] = data.raw
        if not data.options.folds.key:
            dealer = _Dealer(count, draw_key(generator), data.encoding)
            data.ledger.passes += 1
            scanned, _ = data.raw.scan(
                dealer.tally, np.zeros(data.encoding.class_count + 1, int), label="folds"
            )
            self._raw = scanned.map(dealer.mark)

    def split(self, index: int, *, relearn: bool = True) -> tuple[Dataset, Dataset]:
        """The rows outside the fold and those in it, prepared from the former alone if `relearn`."""
        data = self._data
        training = data.profiled(self._raw.map(_side, self.count, index, False))
        if training.rows in (0, data.rows):
            raise DataError(
                f"fold {index + 1} of {self.count} has {'no row' if training.rows else 'every row'}; "
                "use fewer folds, or a key with more values",
                about=("cv",),
            )
        training = training.relearned() if relearn else training
        test = self._raw.map(_side, self.count, index, True)
        return training, training.for_testing(test, data.rows - training.rows, data.weight - training.weight)

    def marked(self) -> Dataset:
        """All the rows, with each one's fold in `Rows.folds`, for out-of-fold predictions."""
        return replace(self._data, raw=self._raw.map(_with_folds, self.count))


def _with_folds(raw: RawBlock, count: int) -> RawBlock:
    return replace(raw, folds=_folds(raw, count))


def _folds(raw: RawBlock, count: int) -> Integers:
    return np.minimum((raw.draws[FOLD] * count).astype(np.int32), count - 1)


def _side(raw: RawBlock, count: int, index: int, is_inside: bool) -> RawBlock:
    return replace(raw, weights=raw.weighed * ((_folds(raw, count) == index) == is_inside))
