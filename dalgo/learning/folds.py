"""Folds of the training rows, as views of one cached read.

Rows with a key go to a fold by its hash. Others are dealt out class by class: each run of k rows of a
class fills the k folds, from a random one on. Every fold then has each class's share to within a row.
"""

from dataclasses import dataclass, replace

import numpy as np

from dalgo.engine.partitions import unique_name
from dalgo.errors import DataError, counted
from dalgo.learning.columns import RawBlock
from dalgo.learning.dataset import Dataset
from dalgo.learning.encoding import Encoding
from dalgo.learning.holdout import FOLD
from dalgo.numerics.arrays import Integers
from dalgo.numerics.randomness import Generator, deal, draw_key

_NESTED = 3  # dealings that a block remembers, for folds within folds


@dataclass(frozen=True)
class _Dealer:
    """Every pass over a fold would deal again, so a block in memory remembers its hands."""

    count: int
    key: int
    encoding: Encoding
    name: str

    def strata(self, raw: RawBlock) -> Integers:
        """From 0, or -1 for a row that weighs nothing. Unlabelled rows are a stratum too."""
        labels = self.encoding.labels(raw)
        strata = np.zeros(len(raw), np.int32) if labels is None else np.maximum(labels + 1, 0)
        return np.where(raw.weighed > 0, strata, np.int32(-1))

    def tally(self, raw: RawBlock) -> Integers:
        if self.name in raw.dealt:
            return raw.dealt[self.name][0]
        return np.bincount(self.strata(raw) + 1, minlength=self.encoding.class_count + 2)[1:]

    def mark(self, scanned: tuple[Integers, RawBlock]) -> tuple[RawBlock, Integers]:
        before, raw = scanned
        found = raw.dealt.pop(self.name, None)
        if found is None:
            folds = deal(self.strata(raw), before, self.count, self.key)
            found = self.tally(raw), folds.astype(np.min_scalar_type(self.count))
        for name in list(raw.dealt)[: 1 - _NESTED]:
            raw.dealt.pop(name, None)
        raw.dealt[self.name] = found
        return raw, found[1]


class Folds:
    def __init__(self, data: Dataset, count: int, generator: Generator) -> None:
        if data.rows < count:
            raise DataError(f"{count} folds need as many rows, but training has {counted(data.rows, 'row')}")
        self.count, self._data = count, data
        self._raw = data.raw.map(_by_key, count)
        if not data.options.folds.key:
            dealer = _Dealer(count, draw_key(generator), data.encoding, unique_name("folds"))
            data.ledger.passes += 1
            scanned, _ = data.raw.scan(
                dealer.tally, np.zeros(data.encoding.class_count + 1, int), label="folds"
            )
            self._raw = scanned.map(dealer.mark)

    def split(self, index: int, *, relearn: bool = True) -> tuple[Dataset, Dataset]:
        """The rows outside the fold and those in it, prepared from the former alone if `relearn`."""
        data = self._data
        training = data.profiled(self._raw.map(_side, index, False))
        if training.rows in (0, data.rows):
            raise DataError(
                f"fold {index + 1} of {self.count} has {'no row' if training.rows else 'every row'}; "
                "use fewer folds, or a key with more values",
                about=("cv",),
            )
        training = training.relearned() if relearn else training
        test = self._raw.map(_side, index, True)
        return training, training.for_testing(test, data.rows - training.rows, data.weight - training.weight)

    def marked(self) -> Dataset:
        """All the rows, with each one's fold in `Rows.folds`, for out-of-fold predictions."""
        return replace(self._data, raw=self._raw.map(_with_folds))


def _by_key(raw: RawBlock, count: int) -> tuple[RawBlock, Integers]:
    return raw, np.minimum((raw.draws[FOLD] * count).astype(np.int32), count - 1)


def _with_folds(marked: tuple[RawBlock, Integers]) -> RawBlock:
    return replace(marked[0], folds=marked[1].astype(np.int32))


def _side(marked: tuple[RawBlock, Integers], index: int, is_inside: bool) -> RawBlock:
    raw, folds = marked
    kept = folds == index if is_inside else folds != index
    return replace(raw, weights=kept.astype(float) if raw.weights is None else raw.weights * kept)
