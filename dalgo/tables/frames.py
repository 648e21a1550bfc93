"""From Arrow to pandas, without turning integers into floats."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
lazy import pandas as pd

from dalgo.tables.blocks import Block, to_table


def to_pandas(rows: pa.Table, *, always_nullable: bool = False) -> Any:
    def nullable(arrow: pa.DataType) -> Any:
        if pa.types.is_integer(arrow):
            return pd.api.types.pandas_dtype(str(arrow).replace("uint", "UInt").replace("int", "Int"))
        if pa.types.is_nested(arrow):
            return pd.ArrowDtype(arrow)
        return pd.BooleanDtype() if arrow == pa.bool_() else None

    columns = {
        name: pd.Series(column, dtype="str")
        if column.type == pa.string()
        else column.to_pandas(types_mapper=nullable if always_nullable or _needs_more(column) else None)
        for name, column in zip(rows.column_names, rows.columns, strict=True)
    }
    return pd.DataFrame(columns, copy=True)


def partition_to_pandas(blocks: Iterable[Block]) -> Any:
    """Every partition must have the same types, whether or not it holds a null."""
    return to_pandas(to_table(blocks), always_nullable=True)


def _needs_more(column: pa.ChunkedArray) -> bool:
    return column.null_count > 0 or pa.types.is_nested(column.type)
