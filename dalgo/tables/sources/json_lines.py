"""Files of one JSON object a line as one table. Opening them takes a pass, which finds every key."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError
from dalgo.tables.blocks import Block, conform, only, resized
from dalgo.tables.hive import partition_columns
from dalgo.tables.node import Node, require_width
from dalgo.tables.sources import text_chunks
from dalgo.tables.sources.files import File
from dalgo.tables.sources.text_chunks import Span
from dalgo.tables.sources.unify import unify
from dalgo.tables.sql.hints import Hint
from dalgo.tables.types import DEEPEST_TYPE

_EXACT_IN_FLOAT = 2**53


class JsonLinesSource(Node):
    """With `sampled`, only the start of each file is read."""

    worth_keeping = True

    def __init__(
        self, files: Sequence[File], encoding: str | None, declared: dict[str, pa.DataType], sampled: bool
    ) -> None:
        spans = [text_chunks.whole_file(file, encoding) for file in files]
        self._tasks = text_chunks.share_out(
            [text_chunks.first_chunk(span) if sampled else span for span in spans]
        )
        found = Partitions.from_readers(partial(_survey, task) for task in self._tasks).collect("types")
        self._rows = sum(rows for rows, _ in found)
        stored = unify((path, schema) for _, schemas in found for path, schema in schemas)
        if not stored.names:
            raise DataError(f"{files[0].path} is empty")
        keys = partition_columns([file.folders for file in files], declared)
        keys = {key: values for key, values in keys.items() if key not in stored.names}
        self._constants = {file: {key: keys[key][index] for key in keys} for index, file in enumerate(files)}
        self.schema = pa.schema([*stored, *((key, values.type) for key, values in keys.items())])

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        schema = only(self.schema, columns)
        return Partitions.from_readers(
            partial(_read, [(span, self._constants[span.file]) for span in task], schema)
            for task in self._tasks
        )


def _survey(spans: list[Span]) -> Iterator[tuple[int, list[tuple[str, pa.Schema]]]]:
    rows, schemas = 0, []
    for span in spans:
        for offset, chunk in span.chunks():
            table = _parse(span, offset, chunk, None)
            rows += len(table)
            schemas.append((span.file.path, pa.schema([(f.name, _as_written(f.type)) for f in table.schema])))
    yield rows, schemas


def _as_written(arrow: pa.DataType) -> pa.DataType:
    """Arrow takes some text for timestamps, chunk by chunk. JSON has none, so `types` decides."""
    if pa.types.is_list(arrow):
        return pa.list_(_as_written(arrow.value_type))
    if pa.types.is_struct(arrow):
        return pa.struct([(field.name, _as_written(field.type)) for field in arrow])
    return pa.string() if pa.types.is_timestamp(arrow) else arrow


def _parse(span: Span, offset: int, chunk: bytes, schema: pa.Schema | None) -> pa.Table:
    parse = pyarrow.json.ParseOptions(
        schema, unexpected_field_behavior="infer" if schema is None else "ignore"
    )
    try:
        if schema is None:
            chunk.decode()  # Arrow does not check the text
        read = pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(chunk), read, parse).combine_chunks()
    except pa.ArrowInvalid as error:
        _refuse_lines(span, offset, chunk)
        raise DataError(f"cannot read {span.file.path} as JSON Lines: {error}") from None
    except UnicodeDecodeError as error:
        line = span.line_at(offset + error.start)
        raise DataError(f"{span.file.path}, line {line}: the text is not UTF-8; set `encoding`") from None
    require_width(table.num_columns, span.file.path)
    for field in (field for field in table.schema if _depth(field.type) > DEEPEST_TYPE):
        raise DataError(
            f"{span.file.path}: in {field.name!r}, values are nested more than {DEEPEST_TYPE} deep"
        )
    # Arrow reads a whole number as a float if it is too long, or shares its column with a fraction.
    if large := [field for field in table.schema if any(map(_has_large_float, table[field.name].chunks))]:
        _refuse_lines(span, offset, chunk, large)
    return table


def _refuse_lines(span: Span, offset: int, chunk: bytes, floats: Sequence[pa.Field] = ()) -> None:
    for number, text in enumerate(chunk.splitlines()):
        if text.strip() and (fault := _fault_in(text, floats)):
            raise DataError(f"{span.file.path}, line {span.line_at(offset) + number}: {fault}") from None


def _depth(arrow: pa.DataType) -> int:
    return max((1 + _depth(arrow.field(index).type) for index in range(arrow.num_fields)), default=0)


def _has_large_float(values: pa.Array) -> bool:
    if pa.types.is_list(values.type):
        return _has_large_float(values.flatten())
    if pa.types.is_struct(values.type):
        return any(map(_has_large_float, values.flatten()))
    return pa.types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= _EXACT_IN_FLOAT


def _rounded(value: Any, arrow: pa.DataType) -> Iterator[int]:
    """The whole numbers in a value that its type would alter."""
    if isinstance(value, list) and pa.types.is_list(arrow):
        for item in value:
            yield from _rounded(item, arrow.value_type)
    elif isinstance(value, dict) and pa.types.is_struct(arrow):
        for field in arrow:
            yield from _rounded(value.get(field.name), field.type)
    elif isinstance(value, int) and pa.types.is_floating(arrow) and float(str(value)) != value:
        yield value


def _fault_in(line: bytes, floats: Sequence[pa.Field]) -> str | None:
    """`floats` are the columns in which to look for rounding, if Arrow could read the line."""
    try:
        values = json.loads(line)
    except ValueError, RecursionError:
        values = None
    if not isinstance(values, dict):
        return f"expected one JSON object a line, found {line[:60].decode(errors='replace')!r}"
    for field in floats:
        for value in _rounded(values.get(field.name), field.type):
            return f"{field.name!r} holds {value}, which a float would round; write it in quotes"
    if floats:
        return None
    long = (
        f"{name!r} holds {value}"
        for name, value in values.items()
        if isinstance(value, int) and abs(value) >= 2**64
    )
    return next((f"{what}, which is too long for an integer; write it in quotes" for what in long), None)


def _read(pieces: list[tuple[Span, dict[str, pa.Scalar]]], schema: pa.Schema) -> Iterator[Block]:
    def blocks() -> Iterator[Block]:
        for span, constants in pieces:
            stored = only(schema, [name for name in schema.names if name not in constants])
            for offset, chunk in span.chunks():
                if len(table := _parse(span, offset, chunk, stored)):
                    columns = [
                        pa.repeat(constants[f.name], len(table))
                        if f.name in constants
                        else conform(table[f.name].chunk(0), f.type)
                        for f in schema
                    ]
                    yield pa.record_batch(columns, names=schema.names)

    return resized(blocks(), sizing.block_rows(16 * len(schema)), schema)
