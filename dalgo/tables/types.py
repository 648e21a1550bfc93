"""Column types: their names for users, and the one Arrow type that stands for each kind."""

import re
from typing import NamedTuple

import pyarrow as pa

from dalgo.errors import UsageError, unknown_name


class ColumnType(NamedTuple):
    arrow: pa.DataType
    sql: str


#: Levels of lists and structs. Arrow cannot read back a Parquet file with many more.
DEEPEST_TYPE = 30

_BY_NAME = {
    "text": ColumnType(pa.string(), "VARCHAR"),
    "integer": ColumnType(pa.int64(), "BIGINT"),
    "float": ColumnType(pa.float64(), "DOUBLE"),
    "boolean": ColumnType(pa.bool_(), "BOOLEAN"),
    "date": ColumnType(pa.date32(), "DATE"),
    "time": ColumnType(pa.time64("us"), "TIME"),
    "timestamp": ColumnType(pa.timestamp("us"), "TIMESTAMP"),
    "timestamptz": ColumnType(pa.timestamp("us", "UTC"), "TIMESTAMPTZ"),
    "int8": ColumnType(pa.int8(), "TINYINT"),
    "int16": ColumnType(pa.int16(), "SMALLINT"),
    "int32": ColumnType(pa.int32(), "INTEGER"),
    "float32": ColumnType(pa.float32(), "FLOAT"),
    "binary": ColumnType(pa.binary(), "BLOB"),
}
_ALIASES = {
    "string": "text",
    "varchar": "text",
    "int": "integer",
    "int64": "integer",
    "bigint": "integer",
    "double": "float",
    "float64": "float",
    "bool": "boolean",
    "datetime": "timestamp",
}
_ALREADY_PLAIN = {each.id for each in (pa.int64(), pa.int32(), pa.float64(), pa.float32(), pa.string())}
_DECIMAL = re.compile(r"decimal\(\s*(\d{1,9})\s*,\s*(\d{1,9})\s*\)")


def parse_type(name: str) -> ColumnType:
    key = str(name).strip().lower()
    if key.count("list of ") > DEEPEST_TYPE:
        raise UsageError(f"expected a type with at most {DEEPEST_TYPE} levels of `list of`", about=(name,))
    if key.startswith("list of "):
        item = parse_type(key.removeprefix("list of "))
        return ColumnType(pa.list_(item.arrow), f"{item.sql}[]")
    if match := _DECIMAL.fullmatch(key):
        digits, places = map(int, match.groups())
        if not (1 <= digits <= 38 and places <= digits):
            raise UsageError(
                f"expected at most 38 digits, the places among them, found {name!r}", about=(name,)
            )
        return ColumnType(pa.decimal128(digits, places), f"DECIMAL({digits}, {places})")
    if _ALIASES.get(key, key) not in _BY_NAME:
        raise unknown_name("type", name, [*_BY_NAME, "decimal(digits, places)"])
    return _BY_NAME[_ALIASES.get(key, key)]


def type_name(arrow: pa.DataType) -> str:
    if pa.types.is_decimal(arrow):
        return f"decimal({arrow.precision}, {arrow.scale})"
    if pa.types.is_timestamp(arrow):
        return "timestamptz" if arrow.tz else "timestamp"
    if is_list(arrow):
        return f"list of {type_name(arrow.value_type)}"
    return next((name for name, known in _BY_NAME.items() if known.arrow == arrow), str(arrow))


def plain_type(arrow: pa.DataType) -> pa.DataType:
    """The type with its choice of storage taken away, so that equal data has equal types."""
    if arrow.id in _ALREADY_PLAIN:
        return arrow
    if pa.types.is_dictionary(arrow):
        return plain_type(arrow.value_type)
    if pa.types.is_large_string(arrow) or pa.types.is_string_view(arrow):
        return pa.string()
    if pa.types.is_large_binary(arrow) or pa.types.is_binary_view(arrow):
        return pa.binary()
    if pa.types.is_list(arrow) or pa.types.is_large_list(arrow):
        return pa.list_(plain_type(arrow.value_type))
    if pa.types.is_struct(arrow):
        return pa.struct([(field.name, plain_type(field.type)) for field in arrow])
    if pa.types.is_decimal(arrow) and arrow.precision <= 38:
        return pa.decimal128(arrow.precision, arrow.scale)
    return {pa.lib.Type_HALF_FLOAT: pa.float32(), pa.lib.Type_DATE64: pa.date32()}.get(arrow.id, arrow)


def is_number(arrow: pa.DataType) -> bool:
    return pa.types.is_integer(arrow) or pa.types.is_floating(arrow) or pa.types.is_decimal(arrow)


def is_list(arrow: pa.DataType) -> bool:
    return pa.types.is_list(arrow) or pa.types.is_fixed_size_list(arrow)
