"""One schema for many files, with columns matched by name."""

from collections.abc import Iterable

import pyarrow as pa

from dalgo.errors import DataError
from dalgo.tables.types import is_number, type_name


def unify(schemas: Iterable[tuple[str, pa.Schema]]) -> pa.Schema:
    """Columns in the order first met, each with a type that holds every part's values.

    Each schema comes with the name of its part, for the message when two cannot agree.
    """
    types: dict[str, pa.DataType] = {}
    set_by: dict[str, str] = {}
    previous = None
    for part, schema in schemas:
        if previous is not None and schema.equals(previous):
            continue
        previous = schema
        for field in schema:
            before = types.get(field.name, pa.null())
            common = common_type(before, field.type)
            if common is None:
                raise DataError(
                    f"the column {field.name!r} is {type_name(before)} in {set_by[field.name]} "
                    f"but {type_name(field.type)} in {part}"
                )
            if common != before:
                set_by[field.name] = part
            types[field.name] = common
    return pa.schema(types)


def common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    if left == right:
        return left
    if is_number(left) and is_number(right) and (pa.types.is_floating(left) or pa.types.is_floating(right)):
        return pa.float64()
    if (
        pa.types.is_timestamp(left)
        and pa.types.is_timestamp(right)
        and left.tz
        and right.tz != left.tz
        and right.tz
    ):
        left, right = pa.timestamp(left.unit, "UTC"), pa.timestamp(right.unit, "UTC")
    if {left, right} == {pa.string(), pa.binary()}:
        return pa.string()  # older writers leave text unmarked
    try:
        both = [pa.schema([("column", left)]), pa.schema([("column", right)])]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    except pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError:
        return None
