"""Data that the caller already holds, as a table: Arrow, pandas and NumPy, or Dask collections of them."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.engine import collections, sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.weighing import bytes_of, fixed_bytes
from dalgo.errors import DataError, UsageError
from dalgo.numerics.arrays import Array
from dalgo.tables.blocks import Block, conform, only, resized
from dalgo.tables.node import Node, require_distinct, require_width
from dalgo.tables.sql.hints import Hint
from dalgo.tables.types import is_list, plain_type

_TRANSPOSED_AT_ONCE = 256 * 2**10  # bytes; more, and each column's stride leaves the cache
_TYPICAL_BYTES = 32


class MemorySource(Node):
    """`data`, and beside it further named columns, each of the same rows.

    The columns of an array are named `x0`, `x1` and so on. Nothing is copied until a pass reads it.
    """

    def __init__(self, data: Any, beside: dict[str, Any] | None = None) -> None:
        self.beside = beside or {}
        self.lazy = collections.is_dask_collection(data)
        if self.lazy:
            self.data, example = data, as_rows(collections.example_of(data))
        else:
            self.data = example = as_rows(data)
            self.beside = {name: _as_column(values, len(example)) for name, values in self.beside.items()}
        require_width(example.shape[1], "the data")
        fields = _fields(example, self.lazy) + [(name, _type_of(each)) for name, each in self.beside.items()]
        require_distinct(name for name, _ in fields)
        if not fields:
            raise UsageError("expected at least one column, found none")
        self.schema = pa.schema([(name, plain_type(arrow)) for name, arrow in fields])
        self.is_array = isinstance(example, np.ndarray)
        self.categorical = [name for name, arrow in fields if pa.types.is_dictionary(arrow)]

    def _count(self) -> int:
        return super()._count() if self.lazy else len(self.data)

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        schema = only(self.schema, columns)
        names = [name for name in self.beside if name in columns]
        others = [self.beside[name] for name in names]
        if self.lazy:
            return collections.from_collections([self.data, *others], partial(blocks_of, schema, names))
        rows, row_bytes = len(self.data), _row_bytes(schema, self.data)
        step = max(1, int(sizing.task_share(rows * row_bytes) // row_bytes))
        return Partitions.from_readers(
            partial(
                blocks_of,
                schema,
                names,
                *(_slice(each, start, start + step) for each in (self.data, *others)),
            )
            for start in range(0, max(rows, 1), step)
        )


def is_pandas(data: object, kind: str = "DataFrame") -> bool:
    return "pandas" in sys.modules and isinstance(data, getattr(sys.modules["pandas"], kind))


def as_rows(data: Any) -> Any:
    """An Arrow table, a pandas DataFrame or a two-dimensional array."""
    if isinstance(data, pa.Table) or is_pandas(data):
        return data
    if not is_pandas(data, "Series") and (hasattr(data, "__arrow_c_stream__") or isinstance(data, dict)):
        return pa.table(data)
    if hasattr(data, "toarray") or isinstance(data, str | np.ma.MaskedArray) or hasattr(data, "__fspath__"):
        hint = "; read files with dalgo.read" if isinstance(data, str) or hasattr(data, "__fspath__") else ""
        raise UsageError(f"expected a table, a DataFrame or a plain array, found {type(data).__name__}{hint}")
    array = np.asarray(data)
    if array.ndim != 2:
        raise UsageError(f"expected rows by columns, found an array of shape {array.shape}; reshape it")
    # Rows of mixed values must not all turn into text.
    return np.asarray(data, object) if array.dtype.kind == "U" and isinstance(data, list) else array


def blocks_of(schema: pa.Schema, beside: Sequence[str], data: Any, *others: Any) -> Iterator[Block]:
    others = tuple(_as_column(values, len(data)) for values in others)
    rows = sizing.block_rows(_row_bytes(schema, data))
    rows = -(-len(data) // -(-len(data) // rows)) if len(data) else 1

    def block_at(start: int) -> Block:
        column = _column_getter(_slice(data, start, start + rows))
        extra = {
            name: _slice(values, start, start + rows) for name, values in zip(beside, others, strict=True)
        }
        arrays = [_to_arrow(extra[f.name] if f.name in extra else column(f.name), f) for f in schema]
        return pa.record_batch(arrays, names=schema.names)

    return resized(map(block_at, range(0, len(data), rows)), rows, schema)


def _as_column(values: Any, rows: int) -> Any:
    if not (isinstance(values, pa.Array | pa.ChunkedArray) or is_pandas(values, "Series")):
        values = np.asarray(values) if hasattr(values, "__array__") else _converted("a list", list(values))
        if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
            values = values[:, 0]
    if getattr(values, "ndim", 1) != 1 or len(values) != rows:
        found = f"shape {values.shape}" if getattr(values, "ndim", 1) != 1 else f"{len(values):,}"
        raise UsageError(f"expected one value for each of {rows:,} rows, found {found}")
    return values


def _fields(data: Any, lazy: bool) -> list[tuple[str, pa.DataType]]:
    if isinstance(data, pa.Table):
        return [(field.name, field.type) for field in data.schema]
    if is_pandas(data):
        return [(str(name), _type_of(column, lazy)) for name, column in data.items()]
    shared = None if data.dtype == object else _type_of(np.empty(0, data.dtype))
    return [(f"x{index}", shared or _type_of(data[:, index], lazy)) for index in range(data.shape[1])]


def _type_of(values: Any, lazy: bool = False) -> pa.DataType:
    if collections.is_dask_collection(values):
        return _type_of(collections.example_of(values), lazy=True)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.type
    if not hasattr(values, "dtype"):
        return _converted("a list", values).type
    if values.dtype != object:
        return _converted(getattr(values, "name", "an array"), _slice(values, 0, 0)).type
    # Only the values can tell, and a lazy collection has none to show.
    return pa.string() if lazy else _converted(getattr(values, "name", "an array"), values).type


def _converted(name: object, values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"expected values of one plain type in {name!r}: {error}") from None


def _column_getter(data: Any) -> Callable[[str], Any]:
    if isinstance(data, pa.Table):
        return data.column
    if is_pandas(data):
        return {str(name): column for name, column in data.items()}.__getitem__
    columns = _transposed(data)
    return lambda name: columns[int(name[1:])]


def _transposed(array: Array) -> Array:
    if array.strides[0] == array.itemsize:
        return array.T
    columns = np.empty(array.shape[::-1], array.dtype)
    step = max(16, _TRANSPOSED_AT_ONCE // (array.shape[1] * array.itemsize))
    for start in range(0, len(array), step):
        columns[:, start : start + step] = array[start : start + step].T
    return columns


def _to_arrow(values: Any, field: pa.Field) -> pa.Array:
    if is_pandas(values, "Series") and isinstance(values.dtype, np.dtype):
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        values = pa.array(values)  # shares the memory; `conform` looks for NaN faster
    elif not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _converted(field.name, values)
    try:
        return conform(values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values, field.type)
    except pa.ArrowException as error:
        raise DataError(f"the column {field.name!r} changes its type from part to part: {error}") from None


def _slice(data: Any, start: int, stop: int) -> Any:
    return getattr(data, "iloc", data)[start:stop]


def _row_bytes(schema: pa.Schema, data: Any) -> float:
    def column_bytes(field: pa.Field) -> float:
        if (
            is_list(field.type)
            and isinstance(data, pa.Table)
            and len(data)
            and field.name in data.schema.names
        ):
            return bytes_of(data.column(field.name)) / len(data)
        return fixed_bytes(field.type) or _TYPICAL_BYTES

    return sum(map(column_bytes, schema))
