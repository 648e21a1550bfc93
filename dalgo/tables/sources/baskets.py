"""Text files of one basket a line, as the list column `items`. Opening them takes a pass, for its type."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError
from dalgo.tables.blocks import Block, only, resized
from dalgo.tables.hive import partition_columns
from dalgo.tables.node import Node
from dalgo.tables.sources import text_chunks
from dalgo.tables.sources.files import File
from dalgo.tables.sources.text_chunks import Span
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.sql.hints import Hint

COLUMN = "items"

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"  # so that 007 stays text
_WORDS = re.compile(rb"[^\s\d] +\S|\d +[^\s\d-]")  # with spaces between them
_TYPICAL_BASKET_BYTES = 128


class BasketsSource(Node):
    """With `sampled`, only the start of each file is read."""

    worth_keeping = True

    def __init__(
        self, files: Sequence[File], options: TextOptions, declared: dict[str, pa.DataType], sampled: bool
    ) -> None:
        spans = [text_chunks.whole_file(file, options.encoding) for file in files]
        self._delimiter = options.delimiter or _delimiter_of(spans)
        self._tasks = text_chunks.share_out([*map(text_chunks.first_chunk, spans)] if sampled else spans)
        surveys = Partitions.from_readers(partial(_survey, task, self._delimiter) for task in self._tasks)
        self._rows, words = surveys.reduce(tuple, label="types")
        self._folders = partition_columns([file.folders for file in files], declared)
        self._folders.pop(COLUMN, None)
        self._files = {file: index for index, file in enumerate(files)}
        types = {name: values.type for name, values in self._folders.items()}
        self.schema = pa.schema({COLUMN: pa.list_(pa.string() if words else pa.int64())} | types)

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        def constants(span: Span) -> dict[str, pa.Scalar]:
            return {name: values[self._files[span.file]] for name, values in self._folders.items()}

        schema = only(self.schema, columns)
        return Partitions.from_readers(
            partial(_read, [(span, constants(span)) for span in task], self._delimiter, schema)
            for task in self._tasks
        )


def _delimiter_of(spans: Sequence[Span]) -> str | None:
    """None stands for any spaces or tabs."""
    found: set[str] = set()
    for span in spans:
        head = span.head()
        lines = [line for line in map(bytes.strip, head.splitlines()) if line]
        # A name may hold a stray semicolon, and numbers may be lined up with both tabs and spaces.
        marks = ";\t" if _WORDS.search(head) else ";"
        found.update(mark for mark in marks if 4 * sum(mark.encode() in line for line in lines) > len(lines))
        found.update("," if b"," in head else "")
        if found >= {",", ";"}:
            raise DataError(
                f"{span.file.path}: items may be separated by commas or by semicolons; set `delimiter`"
            )
    return next((mark for mark in ",;\t" if mark in found), None)


def _survey(spans: list[Span], delimiter: str | None) -> Iterator[tuple[int, int]]:
    """The number of baskets, and of chunks with an item that is no integer."""
    rows = words = 0
    for span in spans:
        for baskets in _baskets(span, delimiter):
            rows += len(baskets)
            plain = pc.match_substring_regex(baskets.values.unique(), _PLAIN_INTEGER)
            words += plain.false_count > 0
    yield rows, words


def _read(
    pieces: list[tuple[Span, dict[str, pa.Scalar]]], delimiter: str | None, schema: pa.Schema
) -> Iterator[Block]:
    blocks = (
        pa.record_batch(
            [
                baskets.cast(f.type) if f.name == COLUMN else pa.repeat(folders[f.name], len(baskets))
                for f in schema
            ],
            schema=schema,
        )
        for span, folders in pieces
        for baskets in _baskets(span, delimiter)
    )
    return resized(blocks, sizing.block_rows(_TYPICAL_BASKET_BYTES), schema)


def _baskets(span: Span, delimiter: str | None) -> Iterator[pa.ListArray]:
    """A list of text for each line that has an item."""
    for offset, chunk in span.chunks():
        try:
            text = pa.array([chunk.replace(b"\r", b"\n")], pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:
            raise DataError(f"{span.file.path} is not {span.encoding} text; set `encoding`") from None
        lines = pc.split_pattern(text, "\n").values
        if delimiter in (None, " "):
            fields = pc.ascii_split_whitespace(lines)
            items = fields.values
        else:
            fields = pc.split_pattern(lines, delimiter)
            items = pc.ascii_trim_whitespace(fields.values)
        if delimiter is None and b"," in chunk:
            raise DataError(
                f"{span.file.path}, line {span.line_at(offset + chunk.index(b','))}: found a comma, "
                "but the first lines have only spaces between items; set `delimiter`"
            )
        if b'"' in chunk and len(quoted := items.filter(pc.starts_with(items, '"'))):
            line = span.line_at(offset + chunk.index(quoted[0].as_py().encode()))
            raise DataError(
                f"{span.file.path}, line {line}: items cannot be quoted; "
                "leave the quotes out, and use a `delimiter` that no item holds"
            )
        filled = np.asarray(pc.binary_length(items)) > 0
        ends = np.append(0, np.cumsum(filled))[np.asarray(fields.offsets)]
        yield pa.ListArray.from_arrays(np.unique(ends).astype(np.int32), items.filter(filled))
