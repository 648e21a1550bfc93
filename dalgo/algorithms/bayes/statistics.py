"""All that naive Bayes needs of the rows, class by class, gathered before the classes are known.

A summary names its classes and its categories by their values, so any two can be added.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.errors import DataError
from dalgo.learning.columns import Coded, RawBlock
from dalgo.learning.profile import MOST_CLASSES
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.moments import Moments

MOST_COUNTS = 10_000_000


@dataclass(frozen=True)
class Counts:
    """The weight of each value of one column in each class."""

    values: pa.Array
    weights: Floats  # (classes, values)

    @staticmethod
    def of(coded: Coded, labels: Integers, classes: int, weights: Floats) -> Counts:
        size = _require_room(classes, len(coded.dictionary) + 1)
        counts = np.bincount(labels * size + coded.codes, weights, classes * size).reshape(classes, size)[
            :, :-1
        ]
        seen = np.flatnonzero(counts.any(axis=0))
        return Counts(coded.dictionary.take(seen), counts[:, seen].astype(float))

    def __add__(self, other: Counts) -> Counts:
        both = pa.concat_arrays([self.values, other.values]).dictionary_encode()
        size, places = _require_room(len(self.weights), len(both.dictionary)), np.asarray(both.indices)
        lines = [np.bincount(places, line, size) for line in np.hstack([self.weights, other.weights])]
        return Counts(both.dictionary, np.array(lines, float).reshape(len(lines), size))

    def among(self, values: pa.Array) -> Floats:
        """(classes, those values), which include all of these."""
        return (Counts(values, np.zeros((len(self.weights), len(values)))) + self).weights


@dataclass(frozen=True)
class Wanted:
    """A `Survey`. Each class's weight and counts of text are always gathered."""

    moments: bool = False
    #: Count the values above this.
    above: float | None = None
    #: Count each numeric column's values, as if they were text.
    values: bool = False

    def __call__(self, raw: RawBlock) -> ByClass:
        assert raw.labels is not None
        dictionary, weights = raw.labels.dictionary, raw.weighed
        present = np.flatnonzero(np.bincount(raw.labels.codes, weights, len(dictionary) + 1)[:-1])[
            : MOST_CLASSES + 1
        ]
        places = np.zeros(len(dictionary) + 1, np.intp)
        places[present] = np.arange(len(present))
        labels, count = places[raw.labels.codes], max(len(present), 1)
        weights = weights * ~raw.labels.is_null if raw.nulls[-1] else weights
        coded = [
            *raw.texts,
            *(
                Coded.of(pa.array(line + 0.0, pa.float64(), from_pandas=True))
                for line in (raw.values if self.values else ())
            ),
        ]
        found = ByClass(
            dictionary.take(present),
            np.bincount(labels, weights, count).astype(float),
            *self._of_numbers(raw, labels, count, weights),
            tuple(Counts.of(each, labels, count, weights) for each in coded),
        )
        return found.placed(np.arange(len(present)), found.labels)

    def _of_numbers(
        self, raw: RawBlock, labels: Integers, count: int, weights: Floats
    ) -> tuple[Moments, Floats, Floats, Floats]:
        """The fields of `ByClass` from `moments` to `has_non_binary`."""
        if raw.sparse is not None:
            return self._of_sparse(raw, labels, count, weights)
        width = len(raw.values) * (not self.values)
        moments, above = np.zeros((3, count, width)), np.zeros((count, width))
        for position, (values, own) in enumerate(
            _by_class(raw.values, labels, count, weights) if width else ()
        ):
            found = Moments.of(values, own)
            moments[:, position] = found.weight, found.mean, found.std
            if self.above is not None:
                above[position] = np.einsum("ij,j->i", values > self.above, own)
        negative, other = np.zeros((2, width))
        if not self.moments and width:
            negative = (np.fmin.reduce(raw.values, axis=1, initial=0.0, where=weights > 0) < 0).astype(float)
        elif self.above is not None:
            other = (
                ((raw.values != 0) & (raw.values != 1) & ~np.isnan(raw.values) & (weights > 0))
                .any(axis=1)
                .astype(float)
            )
        return Moments(*moments), above, negative, other

    def _of_sparse(
        self, raw: RawBlock, labels: Integers, count: int, weights: Floats
    ) -> tuple[Moments, Floats, Floats, Floats]:
        matrix = raw.sparse
        width, lengths = _require_room(count, matrix.shape[1]), np.diff(matrix.indptr)
        places, spread = np.repeat(labels * width, lengths) + matrix.indices, np.repeat(weights, lengths)
        totals = np.repeat(np.bincount(labels, weights, count)[:, None], width, axis=1).astype(float)
        amounts = matrix.data if self.above is None else matrix.data > self.above
        sums = np.bincount(places, spread * amounts, count * width).reshape(count, width).astype(float)
        negative = np.bincount(matrix.indices, spread * (matrix.data < 0), width).astype(float)
        return (
            Moments(totals, sums / np.where(totals > 0, totals, 1.0), 0 * totals),
            sums,
            negative,
            0 * negative,
        )


@dataclass(frozen=True)
class ByClass:
    labels: pa.Array
    totals: Floats  # (classes,)
    moments: Moments  # (classes, numeric columns)
    above: Floats  # (classes, numeric columns)
    has_negative: Floats  # (numeric columns,), as a number that is not 0
    has_non_binary: Floats
    counts: tuple[Counts, ...]

    def placed(self, positions: Integers, labels: pa.Array) -> ByClass:
        """With its classes at those positions among other labels."""

        def moved(lines: Floats) -> Floats:
            out = np.zeros((len(labels), *lines.shape[1:]))
            out[positions] = lines[: len(positions)]
            return out

        moments = Moments(moved(self.moments.weight), moved(self.moments.mean), moved(self.moments.std))
        counts = tuple(Counts(each.values, moved(each.weights)) for each in self.counts)
        return ByClass(
            labels,
            moved(self.totals),
            moments,
            moved(self.above),
            self.has_negative,
            self.has_non_binary,
            counts,
        )

    def among(self, labels: pa.Array) -> ByClass:
        return (
            self
            if labels.equals(self.labels)
            else self.placed(np.asarray(pc.index_in(self.labels, labels), np.intp), labels)
        )

    def __add__(self, other: ByClass) -> ByClass:
        labels = pc.unique(pa.concat_arrays([self.labels, other.labels]))
        a, b = self.among(labels), other.among(labels)
        counts = tuple(mine + theirs for mine, theirs in zip(a.counts, b.counts, strict=True))
        flags = a.has_negative + b.has_negative, a.has_non_binary + b.has_non_binary
        return ByClass(labels, a.totals + b.totals, a.moments + b.moments, a.above + b.above, *flags, counts)


def _by_class(
    values: Floats, labels: Integers, count: int, weights: Floats
) -> Iterator[tuple[Floats, Floats]]:
    if count <= 4:  # sweeping all the rows for each is then quicker than gathering its own
        yield from ((values, weights * (labels == position)) for position in range(count))
        return
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1]):
        yield values.take(rows, axis=1), weights[rows]


def _require_room(classes: int, values: int) -> int:
    if classes * values > MOST_COUNTS:
        raise DataError(
            f"{classes:,} classes by {values:,} values make more than {MOST_COUNTS:,} counts, "
            "which is the limit"
        )
    return values
