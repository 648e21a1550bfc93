"""Hive partitioning: a column's value in the name of a folder, as `key=value`."""

import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote_to_bytes

import pyarrow as pa

from dalgo.errors import DataError
from dalgo.tables.types import type_name

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 255
# Only values that print back as they were written, so that `007` stays text.
_INFERRED = (
    (re.compile(r"0|-?[1-9]\d{0,17}"), pa.int64()),
    (re.compile(r"\d{4}-\d\d-\d\d"), pa.date32()),
    (re.compile(r"true|false"), pa.bool_()),
)


def encode_schema(schema: pa.Schema) -> str:
    """As text. Folders' names have no types, so a writer keeps the whole table's schema beside the rows."""
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def folder_name(key: str, value: str | None) -> str:
    text = _NULL if value is None else quote(value, safe="")
    if value == _NULL:
        text = "%5F" + text[1:]
    name = f"{quote(key, safe='')}={text}"
    if len(name) > _LONGEST_NAME:
        raise DataError(
            f"a value of the partition column {key!r} is too long for a folder's name: {text[:40]}..."
        )
    return name


def partition_columns(
    folders: Sequence[Sequence[str]], types: Mapping[str, pa.DataType]
) -> dict[str, pa.Array]:
    """For each key, its value for each file. Keys not in `types` are typed by their values."""
    pairs = [dict(key_and_value(name) for name in names if "=" in name[1:]) for names in folders]
    keys = dict.fromkeys(key for each in pairs for key in each)
    return {key: _typed(key, [each.get(key) for each in pairs], types.get(key)) for key in keys}


def key_and_value(folder: str) -> tuple[str, str | None]:
    key, value = folder.split("=", 1)
    try:
        return _unescaped(key), None if value == _NULL else _unescaped(value)
    except UnicodeError:
        raise DataError(f"the name of the folder {folder!a} is not UTF-8 text; rename it") from None


def _unescaped(text: str) -> str:
    """Strictly, since replacing bad bytes would give different values one name."""
    return unquote_to_bytes(text).decode()


def _typed(key: str, values: list[str | None], known: pa.DataType | None) -> pa.Array:
    texts = pa.array(values, pa.string())
    if known is not None:
        try:
            return texts.cast(known)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"expected {type_name(known)} in the folders named {key}=...: {error}") from None
    for pattern, arrow in _INFERRED:
        if all(value is None or pattern.fullmatch(value) for value in values):
            with suppress(pa.ArrowInvalid):
                return texts.cast(arrow)
    return texts
