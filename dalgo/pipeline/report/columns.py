"""Reading a result table's columns for drawing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.numerics.arrays import Floats, Integers
from dalgo.pipeline.report.words import label


def is_number(arrow: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow) or pa.types.is_floating(arrow))


def numbers(rows: pa.Table, column: str | int) -> Floats:
    """Nulls are NaN."""
    return np.array(pc.cast(rows.column(column), pa.float64(), safe=False).to_numpy())


def labels(rows: pa.Table, column: str | int) -> list[str]:
    return [label(value) for value in rows.column(column).to_pylist()]


def coded(column: pa.ChunkedArray) -> tuple[Integers, pa.Array]:
    """Each value's number, and the distinct values in the order that they come."""
    values = pc.unique(column)
    return pc.index_in(column, values).to_numpy(), values


def names_at(values: pa.Array, places: Integers) -> list[str]:
    return [label(value) for value in values.take(places).to_pylist()]


def largest(values: Floats, most: int) -> Integers:
    """Their places, from the largest down. NaN comes last."""
    return np.argsort(-values, kind="stable")[:most]


def spread(count: int, most: int) -> Integers:
    """Places at even steps, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
