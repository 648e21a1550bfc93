"""What one pass learns about the training rows: moments, categories, classes and gaps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.errors import DataError
from dalgo.learning.columns import Coded, Columns, RawBlock
from dalgo.learning.sparse import SparseSums
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.moments import Moments

MOST_CATEGORIES = 1_000_000
MOST_CLASSES = 1_000


@dataclass(frozen=True)
class Levels:
    """The distinct values of a column, with the weight of each."""

    column: str
    limit: int
    values: pa.Array
    weights: Floats

    def __post_init__(self) -> None:
        if len(self.values) > self.limit:
            raise DataError(
                f"the column {self.column!r} has more than {self.limit:,} distinct values, "
                f"which is the limit{' for classes' * (self.limit == MOST_CLASSES)}"
            )

    @staticmethod
    def of(column: str, limit: int, coded: Coded, weights: Floats) -> Levels:
        totals = np.bincount(coded.codes, weights, len(coded.dictionary) + 1)[:-1].astype(float)
        seen = np.flatnonzero(totals)
        return Levels(column, limit, coded.dictionary.take(seen), totals[seen])

    def __add__(self, other: Levels) -> Levels:
        both = pa.concat_arrays([self.values, other.values]).dictionary_encode()
        totals = np.bincount(both.indices, np.append(self.weights, other.weights), len(both.dictionary))
        return Levels(self.column, self.limit, both.dictionary, totals.astype(float))

    def sorted(self) -> Levels:
        merged = self + Levels(
            self.column, self.limit, self.values[:0], self.weights[:0]
        )  # a dictionary may repeat
        order = pc.array_sort_indices(merged.values)
        return Levels(self.column, self.limit, merged.values.take(order), merged.weights[np.asarray(order)])


class Profile(NamedTuple):
    rows: int  # of positive weight
    weight: float
    holdout_rows: int
    holdout_weight: float
    dropped_rows: int
    nulls: Integers  # over all rows, as in `RawBlock`
    moments: Moments
    categories: tuple[Levels, ...]
    classes: Levels | None
    target: Moments | None  # a regression's
    sparse: SparseSums | None


def profile(raw: RawBlock, columns: Columns) -> Profile:
    weights = raw.weighed
    return Profile(
        int(np.count_nonzero(weights)),
        float(weights.sum()),
        0 if raw.held is None else int(np.count_nonzero(raw.held)),
        0.0 if raw.held is None else float(raw.held.sum()),
        raw.dropped_rows,
        raw.nulls,
        Moments.of(raw.values, weights),
        tuple(
            Levels.of(name, MOST_CATEGORIES, coded, weights)
            for name, coded in zip(columns.text, raw.texts, strict=True)
        ),
        raw.labels and Levels.of(columns.target or "", MOST_CLASSES, raw.labels, weights),
        None if raw.targets is None else Moments.of(raw.targets[None], weights),
        None if raw.sparse is None else SparseSums.of(raw.sparse, weights),
    )
