"""`fill`: a value in place of each null."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dalgo.errors import UsageError
from dalgo.tables.blocks import Block, decoded
from dalgo.tables.node import Node, require_columns
from dalgo.tables.steps.derive import AddColumns
from dalgo.tables.types import is_number, type_name


class Fill(AddColumns):
    def __init__(self, parent: Node, values: Mapping[str, Any]) -> None:
        require_columns(parent.schema, values)
        self.values = {name: _as_scalar(value, parent.schema.field(name)) for name, value in values.items()}
        super().__init__(parent, {name: value.type for name, value in self.values.items()})

    def computation(self, names: list[str]) -> tuple[list[str], Callable[[Block], Sequence[pa.Array]]]:
        return names, partial(_filled, {name: self.values[name] for name in names})


def _as_scalar(value: Any, column: pa.Field) -> pa.Scalar:
    """The value in the column's type, unless that would alter it or its kind."""
    try:
        given = pa.scalar(value, from_pandas=True)
        if given.is_valid and column.type == pa.null():
            return given
        if given.is_valid and is_number(given.type) and is_number(column.type):
            return (
                pa.scalar(str(value)).cast(column.type)
                if pa.types.is_decimal(column.type)
                else given.cast(column.type)
            )
        is_moment = pa.types.is_temporal(column.type) and (
            given.type == pa.string() or pa.types.is_temporal(given.type)
        )
        if given.is_valid and (is_moment or given.type.id == column.type.id):
            return given.cast(column.type)
    except pa.ArrowException, OverflowError:
        pass
    raise UsageError(
        f"expected {type_name(column.type)} to fill {column.name!r}, found {value!r}", about=(column.name,)
    )


def _filled(values: Mapping[str, pa.Scalar], block: Block) -> list[pa.Array]:
    return [
        pc.coalesce(decoded(block.column(name)).cast(value.type), value) for name, value in values.items()
    ]
