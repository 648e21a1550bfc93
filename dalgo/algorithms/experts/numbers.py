"""Columns of numbers with no gaps, which is what experts, assets, payoffs and constraints are."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from dalgo.errors import DataError, UsageError
from dalgo.learning.columns import Columns
from dalgo.learning.options import AllBut, FitOptions
from dalgo.numerics.arrays import Floats
from dalgo.tables.blocks import Block, block_without_nan
from dalgo.tables.node import require_columns
from dalgo.tables.types import is_number, type_name


def chosen_features(schema: pa.Schema, options: FitOptions, others: Collection[str] = ()) -> list[str]:
    """The `features`; unless they are listed, without the `others`."""
    if not isinstance(options.features, list):
        excluded = [*others, *(options.features.names if options.features else ())]
        options = options.model_copy(update={"features": AllBut.model_validate({"except": excluded})})
    return list(Columns.choose(schema, options).features)


def require_numbers(schema: pa.Schema, names: Sequence[str], what: str) -> None:
    require_columns(schema, names)
    for name in names:
        found = schema.field(name).type
        if not is_number(found) and found != pa.bool_():
            raise UsageError(f"expected numbers as {what}, but {name!r} is {type_name(found)}", about=(name,))


def require_complete(block: Block, names: Sequence[str]) -> None:
    for name, column in zip(names, block.select(names).columns, strict=True):
        if column.null_count:
            raise DataError(f"the column {name!r} has nulls; filter those rows, or fill them")


def numbers_of(block: Block, names: Sequence[str]) -> Floats:
    """(columns, rows), in float64. NaN counts as null."""
    raw = Columns(tuple(names), ()).read(block)
    if raw.incomplete is not None:
        require_complete(block_without_nan(block), names)
    return raw.values.astype(float, copy=False)
