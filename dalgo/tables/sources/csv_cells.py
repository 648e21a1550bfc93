"""From a chunk of a delimited file to columns of text, and back from a cell to its line."""

import io
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dalgo.errors import DataError, counted
from dalgo.numerics.arrays import Array, Integers
from dalgo.tables.sources.csv_layout import Layout, Record, records
from dalgo.tables.sources.text_chunks import is_boundary, quote_marks


def parse(
    layout: Layout,
    offset: int,
    chunk: bytes,
    data: bytes,
    columns: Sequence[str],
    numbers: Mapping[str, pa.DataType],
) -> pa.Table:
    """Those columns' cells as text, with null markers as nulls. `data` is the chunk, tidied.

    `numbers` are known to be plainly spelled, and come in their types unless a marker prevents that.
    """
    if not data:
        return pa.table({name: pa.array([], pa.string()) for name in columns})
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=layout.names),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=numbers,
                default_column_type=pa.string(),
                include_columns=list(columns),
                null_values=[
                    marker for marker in layout.nulls if not (layout.code_columns and marker == "NA")
                ],
                strings_can_be_null=True,
                quoted_strings_can_be_null=layout.quotes_everything,
            ),
        ).combine_chunks()
    except pa.ArrowInvalid as error:
        if numbers:
            return parse(layout, offset, chunk, data, columns, {})
        raise _explained(layout, offset, chunk, error) from None
    if not layout.code_columns or b"NA" not in data:
        return cells
    as_they_are = {*layout.code_columns, *numbers}
    return pa.table({n: cells[n] if n in as_they_are else as_null(cells[n], ["NA"]) for n in columns})


def column_of(cells: pa.Table, name: str) -> pa.Array:
    return cells[name].chunk(0) if len(cells) else pa.array([], pa.string())


def as_null(cells: pa.Array, markers: Sequence[str]) -> pa.Array:
    marked = pc.is_in(cells, pa.array(markers, pa.string()))
    return pc.if_else(marked, None, cells) if pc.any(marked).as_py() else cells


def find(
    layout: Layout, offset: int, chunk: bytes, wanted: Callable[[Record], bool]
) -> tuple[str, Record] | None:
    """The first such record of the chunk, after `file, line N`."""
    lines = io.StringIO(chunk.decode(errors="surrogateescape"), newline="").readlines()
    for record in records(lines, layout.delimiter):
        if record.filled and wanted(record):
            return f"{layout.span.file.path}, line {layout.span.line_at(offset) + record.line}", record
    return None


def _explained(layout: Layout, offset: int, chunk: bytes, error: Exception) -> DataError:
    width = len(layout.names)
    if found := find(layout, offset, chunk, lambda record: len(record.cells) != width):
        where, record = found
        return DataError(
            f"{where}: expected {counted(width, 'field')} separated by {layout.delimiter!r}, found "
            f"{len(record.cells)}: {record.text.strip()[:80]!r}. Mend the line, or set `delimiter` or `skip`"
        )
    if found := find(
        layout, offset, chunk, lambda record: any("\udc80" <= c <= "\udcff" for c in record.text)
    ):
        return DataError(f"{found[0]}: the text is not UTF-8; set `encoding`, such as cp1252")
    return DataError(f"cannot read {layout.span.file.path}: {error}")


def tidied(chunk: bytes, layout: Layout) -> bytes:
    """The chunk without spaces around fields, and without rows of bare delimiters."""
    delimiter = layout.delimiter
    if delimiter != " " and b" " in chunk:
        data = np.frombuffer(chunk, np.uint8)
        spaces = np.flatnonzero(data == ord(" "))
        apart = np.diff(spaces) > 1
        starts, stops = spaces[np.append(True, apart)], spaces[np.append(apart, True)] + 1
        padding = is_boundary(data, starts - 1, delimiter) | is_boundary(data, stops, delimiter)
        chunk = _without(chunk, starts[padding], stops[padding], delimiter)
    bare = delimiter.encode() * (len(layout.names) - 1)
    if bare and (
        chunk.startswith(bare) or b"\n" + bare in chunk or (b"\n" not in chunk and b"\r" + bare in chunk)
    ):
        data = np.frombuffer(chunk, np.uint8)
        ends = np.append(np.flatnonzero((data == ord("\n")) | (data == ord("\r"))), len(data))
        stops = ends[np.diff(ends, prepend=-1) == len(bare) + 1]
        stops = stops[[chunk[stop - len(bare) : stop] == bare for stop in stops]]
        chunk = _without(chunk, stops - len(bare), stops, delimiter)
    return chunk


def _without(chunk: bytes, starts: Integers, stops: Integers, delimiter: str) -> bytes:
    """The chunk less those of the ranges that are not inside quotes."""
    if not len(starts):
        return chunk
    data = np.frombuffer(chunk, np.uint8)
    outside = np.searchsorted(quote_marks(data, delimiter), starts) % 2 == 0
    if not outside.any():
        return chunk
    edges: Array = np.column_stack([starts[outside], stops[outside]]).ravel()
    keep = np.repeat(np.arange(len(edges) + 1) % 2 == 0, np.diff(edges, prepend=0, append=len(data)))
    return data[keep].tobytes()
