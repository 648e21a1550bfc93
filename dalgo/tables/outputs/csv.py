"""Writing one CSV file: UTF-8, commas, and quotes only where a reader needs them."""

import os
import shutil
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine.task import until_stopped
from dalgo.errors import UsageError
from dalgo.tables import storage
from dalgo.tables.blocks import Block, decoded
from dalgo.tables.node import Node
from dalgo.tables.sources.text_options import NULL_MARKERS
from dalgo.tables.types import is_number, type_name

# A spreadsheet would run these as formulas. A plain signed number is harmless, and stays as it is.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_HARMLESS = r"^[+\-]?\d*[.,]?\d*([eE][+\-]?\d+)?$"
_NEEDS_QUOTES = r'[",;|\t\r\n]|^ | $'


def require_writable(schema: pa.Schema) -> None:
    for field in schema:
        kind = field.type
        timed = pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)
        if not (is_number(kind) or timed or kind in (pa.string(), pa.bool_(), pa.null())):
            raise UsageError(
                f"CSV cannot hold the column {field.name!r} ({type_name(kind)}); cast it, or write Parquet"
            )


def write_file(node: Node, location: str) -> int:
    """Tasks format their rows into pieces beside the file, which are then joined in order."""
    pieces = node.read(node.schema.names).map_streams(_write_piece, location).collect("write")
    with storage.writing(location) as whole:
        whole.write(_lines([pa.array([name]) for name in node.schema.names]))
        for piece, _ in pieces:
            with storage.reading(piece) as part:
                shutil.copyfileobj(part, whole, 2**22)
    return sum(rows for _, rows in pieces)


def _write_piece(blocks: Iterable[Block], index: int, location: str) -> Iterator[tuple[str, int]]:
    piece, rows = f"{location}-{index}-{os.urandom(6).hex()}", 0
    with storage.writing(piece, durable=False) as file:
        for block in until_stopped(blocks):
            if len(block):
                file.write(_lines(block.columns))
                rows += len(block)
    yield piece, rows


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    cells = [_cells(column) for column in columns]
    if all(column.null_count for column in cells):
        # A row of nulls must not look like a blank line, which readers skip.
        blank = np.logical_and.reduce([np.asarray(column.is_null()) for column in cells])
        cells[0] = pc.if_else(pa.array(blank), '""', cells[0])
    cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "", null_handling="replace")
    lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    offsets = np.frombuffer(lines.buffers()[1], np.int32, len(lines) + 1)
    return lines.buffers()[2][offsets[0] : offsets[-1]]


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type) and len(column.dictionary) < len(column):
        return _cells(column.dictionary).take(column.indices)
    column = decoded(column)
    text = column.cast(pa.string())
    if column.type == pa.string():
        formula = pc.match_substring_regex(text, _FORMULA)
        if formula.true_count:
            formula = pc.and_not(formula, pc.match_substring_regex(text, _HARMLESS))
            text = _wrap(text, formula, "'", text, "")
        special = pc.or_(
            pc.match_substring_regex(text, _NEEDS_QUOTES), pc.is_in(text, pa.array(NULL_MARKERS))
        )
        return (
            _wrap(text, special, '"', pc.replace_substring(text, '"', '""'), '"')
            if special.true_count
            else text
        )
    if pa.types.is_floating(column.type):
        # Arrow prints 2.0 as 2, which would read back as an integer.
        return _wrap(text, pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), "", text, ".0")
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        zeros = {"ms": 3, "us": 6, "ns": 9}.get(column.type.unit)
        return pc.replace_substring(text, "." + "0" * zeros, "") if zeros else text
    return text


def _wrap(text: pa.Array, where: pa.Array, before: str, inside: pa.Array, after: str) -> pa.Array:
    if not where.true_count:
        return text
    return pc.if_else(where, pc.binary_join_element_wise(before, inside, after, ""), text)
