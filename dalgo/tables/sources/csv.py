"""Delimited text files as one table. Opening them takes a pass, which settles each column's type."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError
from dalgo.tables.blocks import Block, only, resized, without_nan
from dalgo.tables.hive import partition_columns
from dalgo.tables.node import Node
from dalgo.tables.sources import csv_cells, inference, text_chunks
from dalgo.tables.sources.csv_layout import Layout, find_layout
from dalgo.tables.sources.files import File
from dalgo.tables.sources.inference import Cell, Evidence
from dalgo.tables.sources.spellings import Spelling, plain_digits
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.sql.hints import Hint
from dalgo.tables.types import is_number

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class _Piece(NamedTuple):
    layout: Layout  # whose span is just this piece
    constants: dict[str, pa.Scalar]


class _Survey(NamedTuple):
    rows: int
    untidy_chunks: int
    columns: tuple[Evidence, ...]


class CsvSource(Node):
    """With `sampled`, only the start of each file is read."""

    worth_keeping = True

    def __init__(
        self, files: Sequence[File], options: TextOptions, declared: Mapping[str, pa.DataType], sampled: bool
    ) -> None:
        layouts = {file: layout for file in files if (layout := find_layout(file, options))}
        if not layouts:
            raise DataError(f"{files[0].path} is empty")
        names = list(dict.fromkeys(name for layout in layouts.values() for name in layout.names))
        keys = partition_columns([file.folders for file in layouts], declared)
        keys = {key: values for key, values in keys.items() if key not in names}
        constants = {file: {key: keys[key][index] for key in keys} for index, file in enumerate(layouts)}
        spans = [text_chunks.first_chunk(each.span) if sampled else each.span for each in layouts.values()]
        self._tasks = [
            [_Piece(layouts[span.file]._replace(span=span), constants[span.file]) for span in task]
            for task in text_chunks.share_out(spans)
        ]

        typed = [name for name in names if declared.get(name) != pa.string()]
        surveys = Partitions.from_readers(
            partial(_survey, task, typed, options, declared) for task in self._tasks
        )
        self._rows, untidy, found = surveys.total("types")
        self._is_tidy = not untidy
        evidence = dict(zip(typed, found, strict=True))
        chooser = inference.Chooser(evidence, options, next(iter(layouts.values())).delimiter, _locate)
        self._spellings = {
            name: chooser.declared(name, declared[name]) if name in declared else chooser.inferred(name)
            for name in typed
        }
        # Decimals go through text, since a float would round them.
        self._exact = {name for name in typed if pa.types.is_decimal(declared.get(name, pa.null()))}
        unnamed = {name for layout in layouts.values() for name in layout.unnamed}
        fields = [
            (
                name,
                spelling.type
                if (spelling := self._spellings.get(name)) and name not in self._exact
                else pa.string(),
            )
            for name in names
            if name not in unnamed or name not in evidence or evidence[name].first
        ]
        self.schema = pa.schema([*fields, *((key, values.type) for key, values in keys.items())])

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        spellings = {name: spelling for name in columns if (spelling := self._spellings.get(name))}
        return Partitions.from_readers(
            partial(_read, task, only(self.schema, columns), spellings, self._is_tidy) for task in self._tasks
        )


def _cells(
    layout: Layout,
    columns: Sequence[str],
    is_tidy: bool = False,
    numbers: Mapping[str, pa.DataType] | None = None,
) -> Iterator[tuple[int, bytes, bool, pa.Table]]:
    """For each chunk: its offset, its bytes, whether it needed no tidying, and its cells."""
    held = set(layout.names)
    present = [name for name in columns if name in held] or layout.names[:1]
    for offset, chunk in layout.span.chunks():
        data = chunk if is_tidy else csv_cells.tidied(chunk, layout)
        yield (
            offset,
            chunk,
            data is chunk,
            csv_cells.parse(layout, offset, chunk, data, present, numbers or {}),
        )


def _survey(
    pieces: list[_Piece], columns: list[str], options: TextOptions, declared: Mapping[str, object]
) -> Iterator[_Survey]:
    spellings = inference.candidates(options)
    yield _Survey(0, 0, tuple(Evidence() for _ in columns))
    for layout, _ in pieces:
        ending = None
        for offset, chunk, was_tidy, cells in _cells(layout, columns):
            ending = (offset, chunk, cells) if len(cells) else ending
            where = layout._replace(span=layout.span._replace(start=offset))
            found = (
                inference.examine(csv_cells.column_of(cells, name), spellings, layout.nulls, where)
                if cells.schema.get_field_index(name) >= 0
                else Evidence()
                for name in columns
            )
            yield _Survey(len(cells), not was_tidy, tuple(found))
        if ending and layout.span.stop is None and layout.names[0] not in declared:
            _refuse_totals(layout, *ending)


def _refuse_totals(layout: Layout, offset: int, chunk: bytes, cells: pa.Table) -> None:
    """A spreadsheet's closing row of totals would count everything twice."""
    name = layout.names[0]
    label = cells[name][-1].as_py() if name in cells.column_names else None
    if label and _TOTAL.fullmatch(label) and cells[name].to_pylist().count(label) == 1:
        found = csv_cells.find(layout, offset, chunk, lambda record: record.cells[0] == label)
        raise DataError(
            f"{found[0] if found else layout.span.file.path}: the last row looks like a row of totals. "
            f"Remove it, or keep it by making the column {name!r} text in `types`"
        )


def _locate(name: str, cell: Cell, refusing: Spelling | None) -> tuple[str, str]:
    layout: Layout = cell.where
    offset, chunk, _, cells = next(_cells(layout, [name]))
    text = cell.text
    if not text and refusing:
        suspects = csv_cells.as_null(csv_cells.column_of(cells, name), layout.nulls).drop_null()
        while len(suspects) > 1:
            half = len(suspects) // 2
            suspects = suspects[:half] if refusing.read(suspects[:half]) is None else suspects[half:]
        text = suspects[0].as_py()
    index = layout.names.index(name)
    found = csv_cells.find(layout, offset, chunk, lambda record: record.cells[index] == text.strip(" "))
    return found[0] if found else layout.span.file.path, text


def _read(
    pieces: list[_Piece], schema: pa.Schema, spellings: Mapping[str, Spelling], is_tidy: bool
) -> Iterator[Block]:
    numbers = {
        name: each.type
        for name, each in spellings.items()
        if each.strict and is_number(each.type) and schema.field(name).type == each.type
    }
    blocks = (
        pa.record_batch(
            [_column(cells, field, spellings.get(field.name), piece) for field in schema], names=schema.names
        )
        for piece in pieces
        for *_, cells in _cells(piece.layout, schema.names, is_tidy, numbers)
        if len(cells)
    )
    return resized(blocks, sizing.block_rows(16 * len(schema)), schema)


def _column(cells: pa.Table, field: pa.Field, spelling: Spelling | None, piece: _Piece) -> pa.Array:
    if field.name in piece.constants:
        return pa.repeat(piece.constants[field.name], len(cells))
    if cells.schema.get_field_index(field.name) < 0:
        return pa.nulls(len(cells), field.type)
    text = csv_cells.column_of(cells, field.name)
    if spelling is None or text.type != pa.string():
        return without_nan(text)
    if field.type == pa.string():
        return plain_digits(spelling.convention or ".", csv_cells.as_null(text, piece.layout.nulls))
    values = inference.read_as(spelling, text, piece.layout.nulls)
    if values is None:
        raise DataError(f"{piece.layout.span.file.path} has changed since the table was opened")
    return without_nan(values)
