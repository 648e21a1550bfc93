"""The right side of a join, indexed by its keys. A key with a null in it matches nothing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.numerics.arrays import Array
lazy from dalgo.numerics.hashing import IntegerTable

_DENSITY = 8  # integer keys that fill at least one part in this many of their range index an array
_FEW_KEYS = 20_000  # too few to repay loading the compiler


class _Numbering:
    """A number for each distinct value of one column; -1 for null and for any other value."""

    #: Values that Arrow hashes again at every call.
    hashed_values = 0

    def __init__(self, column: pa.Array) -> None:
        known = _canonical(column).drop_null()
        self._number: Callable[[pa.Array], Array]
        if pa.types.is_signed_integer(column.type) and len(known):
            values = np.asarray(known, np.int64)
            low, high = int(values.min()), int(values.max())
            if high - low < _DENSITY * len(values) + 2**16 and abs(low) < 2**62:
                present = np.zeros(high - low + 3, bool)  # with a miss at each end
                present[values - (low - 1)] = True
                table = np.where(present, np.cumsum(present, dtype=np.int32) - 1, np.int32(-1))
                self.count, self._number = int(present.sum()), partial(_by_offset, low - 1, table)
                return
            if len(values) > _FEW_KEYS:
                integers = IntegerTable(values)
                self.count, self._number = integers.count, partial(_by_hash, integers.numbers)
                return
        distinct = known.unique()
        self.count = self.hashed_values = len(distinct)
        self._number = partial(_by_arrow, distinct)

    def of(self, column: pa.Array) -> Array:
        if not pa.types.is_dictionary(column.type):
            return self._number(column)
        numbers = np.append(self._number(column.dictionary), np.int32(-1))
        return numbers[np.asarray(column.indices.fill_null(-1))]


def _integers(column: pa.Array, for_null: int) -> Array:
    column = column.cast(pa.int64())
    return np.asarray(column.fill_null(for_null) if column.null_count else column)


def _by_offset(before: int, table: Array, column: pa.Array) -> Array:
    return table.take(_integers(column, before) - before, mode="clip")


def _by_hash(numbers_of: Callable[[Array], Array], column: pa.Array) -> Array:
    numbers = numbers_of(_integers(column, 0))
    return np.where(column.is_null(), np.int32(-1), numbers) if column.null_count else numbers


def _by_arrow(distinct: pa.Array, column: pa.Array) -> Array:
    return np.asarray(pc.index_in(_canonical(column), distinct).fill_null(-1))


class Lookup:
    def __init__(self, keys: Sequence[pa.Array]) -> None:
        self._columns = [_Numbering(column) for column in keys]
        self._pairs: list[_Numbering] = []
        groups = self.groups_of(keys, learning=True)
        count = (self._pairs or self._columns)[-1].count
        # With a last, empty group, which -1 finds.
        self._sizes = np.append(np.bincount(groups[groups >= 0], minlength=count), 0)
        self._is_unique = self._sizes.max() <= 1
        self.groups = groups
        if self._is_unique:
            self._rows = np.full(count + 1, -1)
            self._rows[groups] = np.arange(len(groups))
            self._rows[-1] = -1
        else:
            self._rows = np.argsort(groups, kind="stable")
            self._starts = np.count_nonzero(groups < 0) + np.cumsum(self._sizes) - self._sizes

    @property
    def hashed_values(self) -> int:
        return sum(each.hashed_values for each in (*self._columns, *self._pairs))

    @property
    def group_count(self) -> int:
        return len(self._sizes) - 1

    def groups_of(self, keys: Sequence[pa.Array], *, learning: bool = False) -> Array:
        """For each row, the number of its keys among the right side's, or -1."""
        groups = self._columns[0].of(keys[0])
        for index, (numbering, column) in enumerate(zip(self._columns[1:], keys[1:], strict=True)):
            numbers = numbering.of(column)
            pairs = pa.array(
                groups.astype(np.int64) * numbering.count + numbers, mask=(groups < 0) | (numbers < 0)
            )
            if learning:
                self._pairs.append(_Numbering(pairs))
            groups = self._pairs[index].of(pairs)
        return groups

    def pairs(self, groups: Array, keep_unmatched: bool, step: int) -> Iterator[tuple[Array | None, Array]]:
        """Left and right rows that match, in order and some at a time. None is every left row; -1 is none."""
        if self._is_unique:
            right = self._rows.take(groups)
            left = None if keep_unmatched or right.min(initial=0) >= 0 else np.flatnonzero(right >= 0)
            yield left, right if left is None else right[left]
            return
        sizes = np.maximum(self._sizes[groups], int(keep_unmatched))
        ends = np.cumsum(sizes)
        total = int(ends[-1]) if len(ends) else 0
        for start in range(0, max(total, 1), step):
            positions = np.arange(start, min(start + step, total))
            left = np.searchsorted(ends, positions, side="right")
            at = self._starts[groups[left]] + positions - (ends - sizes)[left]
            yield left, np.where(groups[left] >= 0, self._rows.take(at, mode="clip"), -1)


def _canonical(column: pa.Array) -> pa.Array:
    """-0.0 equals 0.0, but Arrow hashes their bits."""
    return pc.add(column, pa.scalar(0, column.type)) if pa.types.is_floating(column.type) else column
