"""The order of one block's rows.

DuckDB orders keys of any type. Numbers and moments are turned into unsigned integers instead, which
NumPy sorts several times as fast.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.numerics.arrays import Array
from dalgo.tables.blocks import Block
from dalgo.tables.sql.database import query

_SIGN = np.uint64(2**63)
_PLAIN = (pa.types.is_integer, pa.types.is_floating, pa.types.is_date, pa.types.is_timestamp)


class SortKey(NamedTuple):
    column: str
    descending: bool = False
    nulls_first: bool = False

    @property
    def direction(self) -> str:
        return f"{'DESC' if self.descending else 'ASC'} NULLS {'FIRST' if self.nulls_first else 'LAST'}"


def order_of(block: Block, keys: Sequence[SortKey], first: int | None = None) -> Array:
    """The positions of the rows in sorted order; of equals, the earlier comes first."""
    if first is None and _are_plain(block, keys):
        return stable_order([word for key in keys for word in _words(block.column(key.column), key)])
    order = ", ".join(f"k{index} {key.direction}" for index, key in enumerate(keys))
    limit = "" if first is None else f" LIMIT {first}"
    sql = f"SELECT position FROM _rows ORDER BY {order}, position{limit}"
    return np.asarray(query(sql, _keyed(block, keys), {}).column(0))


def comparable(block: Block, keys: Sequence[SortKey]) -> pa.Array:
    """For each row, bytes that order as its keys do."""
    if not _are_plain(block, keys):
        parts = ", ".join(f"k{index}, '{key.direction}'" for index, key in enumerate(keys))
        return query(f"SELECT create_sort_key({parts}) FROM _rows", _keyed(block, keys), {}).column(0)
    words = [word for key in keys for word in _words(block.column(key.column), key)]
    records = np.rec.fromarrays(words, formats=[word.dtype.newbyteorder(">") for word in words])
    offsets = np.arange(0, records.nbytes + 1, records.itemsize, dtype=np.int32)
    return pa.Array.from_buffers(pa.binary(), len(block), [None, *map(pa.py_buffer, (offsets, records))])


def stable_order(words: Sequence[Array]) -> Array:
    """By the first of the arrays of integers, then by the second, and so on.

    With the position in its low bits, a plain sort is stable, and many times quicker than an argsort. It
    takes a round for each stretch of a word's range that fits above those bits, the least weighty first.
    """
    positions = np.arange(len(words[0]))
    bits, order = len(positions).bit_length(), positions
    for word in reversed(words) if len(positions) else ():
        least = word.min()
        for shift in range(0, (int(word.max()) - int(least)).bit_length(), 64 - bits):
            packed = ((word if order is positions else word[order]) - least).astype(np.uint64, copy=False)
            packed >>= shift
            packed <<= bits
            packed |= positions.view(np.uint64)
            packed.sort()
            packed &= 2**bits - 1
            order = packed.view(np.int64) if order is positions else order[packed.view(np.int64)]
    return order


def _are_plain(block: Block, keys: Sequence[SortKey]) -> bool:
    return all(any(test(block.schema.field(key.column).type) for test in _PLAIN) for key in keys)


def _words(column: pa.Array, key: SortKey) -> Iterator[Array]:
    """Whether each value comes on the late side of null, and then the value."""
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    is_null = np.asarray(column.is_null()) if column.null_count else np.zeros(len(column), bool)
    yield (is_null != key.nulls_first).view(np.uint8)
    values = np.asarray(column.fill_null(0) if column.null_count else column)
    if values.dtype.kind == "f":
        # Adding 0 makes -0 equal to it. The bits of a negative float rise as it falls.
        bits = np.add(values, 0.0, dtype=np.float64).view(np.int64)
        word = bits.view(np.uint64) ^ ((bits >> 63).view(np.uint64) | _SIGN)
    else:
        word = values.astype(np.uint64, copy=False) ^ (_SIGN if values.dtype.kind == "i" else 0)
    yield ~word if key.descending else word


def _keyed(block: Block, keys: Sequence[SortKey]) -> dict[str, Block]:
    columns = {f"k{index}": block.column(key.column) for index, key in enumerate(keys)}
    return {"_rows": pa.record_batch(columns | {"position": np.arange(len(block), dtype=np.int32)})}
