"""Parquet files as one table. Only the wanted columns, and the row groups that may match, are read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.memory import TASK_BYTES
from dalgo.engine.partitions import Partitions
from dalgo.engine.weighing import fixed_bytes
from dalgo.errors import DataError
from dalgo.tables import delta, storage
from dalgo.tables.blocks import Block, block_without_nan, conform, only, resized
from dalgo.tables.hive import partition_columns
from dalgo.tables.node import Node
from dalgo.tables.sources.files import File, natural_order
from dalgo.tables.sources.footer import Footer, open_parquet, read_footers, unwrapped_int96
from dalgo.tables.sources.unify import unify
from dalgo.tables.sql.hints import Hint
from dalgo.tables.types import type_name

_READ_BUFFER = 64 * 2**10
_REMOTE_READ_BUFFER = 2 * 2**20
_BYTES_PER_OPEN_COLUMN = 2 * 2**20  # a page, its dictionary and the buffer


class _Held(NamedTuple):
    """Those of the wanted columns that a file has."""

    names: list[str]
    leaves: list[int]
    among: int  # leaves in all


class _Piece(NamedTuple):
    """Row groups of one file, for one task."""

    path: str
    group_rows: list[int]  # of the whole file, as planned
    groups: list[int]
    held: _Held
    as_dictionary: list[str]
    constants: dict[str, pa.Scalar]
    int96: list[str]


class ParquetSource(Node):
    def __init__(
        self, footers: Sequence[Footer], schema: pa.Schema, constants: Mapping[str, pa.Array]
    ) -> None:
        """`constants` are the partition columns, each with its value for each file."""
        self.footers, self.schema, self.constants = footers, schema, constants

    @staticmethod
    def of_files(files: Sequence[File], partition_types: Mapping[str, pa.DataType]) -> ParquetSource:
        footers = read_footers(files)
        stored = _unified(footers)
        written = footers[0].table_schema() or pa.schema([])
        known = {**_types(written), **partition_types, **_types(stored)}
        constants = partition_columns([file.folders for file in files], known)
        types = _types(stored) | {name: values.type for name, values in constants.items()}
        order = dict.fromkeys([*(name for name in written.names if name in types), *types])
        if not order:
            raise DataError(f"{files[0].path} has no columns")
        return ParquetSource(footers, pa.schema([(name, types[name]) for name in order]), constants)

    @staticmethod
    def of_delta_table(location: str) -> ParquetSource:
        """As of now; the log names the files, in no order of its own."""
        found = delta.snapshot(location)
        order = sorted(range(len(found.paths)), key=lambda index: natural_order(found.paths[index]))
        paths = [path if storage.is_url(path) else f"{location}/{path}" for path in found.paths]
        footers = read_footers([File(paths[index], found.sizes[index], ()) for index in order])
        return ParquetSource(
            footers, found.schema, {key: values.take(order) for key, values in found.partitions.items()}
        )

    def _count(self) -> int:
        return sum(sum(footer.group_rows) for footer in self.footers)

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        return self._partitions(columns, hints, False)

    def read_with_nan(self, columns: Sequence[str]) -> Partitions[Block]:
        return self._partitions(columns, (), True)

    def _partitions(
        self, columns: Sequence[str], hints: Sequence[Hint], keeps_nan: bool
    ) -> Partitions[Block]:
        groups = self.row_groups(hints)
        schema = only(self.schema, columns)
        readers: list[Callable[[], Iterable[Block]]] = []
        # Wide tables are mostly numbers, about which no footer need be asked.
        widths = dict(zip(columns, map(fixed_bytes, schema.types), strict=True))
        varying = [name for name, width in widths.items() if width is None]
        timestamps = [name for name, arrow in _types(schema).items() if pa.types.is_timestamp(arrow)]
        fixed = sum(filter(None, widths.values()))
        sizes = [
            fixed * self.footers[file].group_rows[group]
            + sum(self.footers[file].decoded_bytes(group, name) for name in varying)
            for file, group in groups
        ]
        held = self._held(columns)
        for run in sizing.runs(sizes, sizing.task_share(sum(sizes))):
            members = groups[run.start : run.stop]
            row_bytes = [sizes[i] / self.footers[groups[i][0]].group_rows[groups[i][1]] for i in run]
            pieces = [
                self._piece(file, [group for _, group in together], held[file], varying, timestamps)
                for file, together in groupby(members, key=lambda member: member[0])
            ]
            block_rows = sizing.block_rows(max(row_bytes, default=1))
            readers.append(partial(_read, pieces, schema, block_rows, keeps_nan))
        if keeps_nan and len(readers) == 1 and sum(sizes) <= sizing.BLOCK_BYTES:
            readers = [_Remembered(readers[0])]  # a fit keeps NaN, and may read again to measure
        open_columns = min(len(columns) * _BYTES_PER_OPEN_COLUMN, int(max(sizes, default=0)))
        buffered = max(
            (self.footers[file].buffered_bytes(group, columns) for file, group in groups), default=0
        )
        # Twice, since a buffer that grows is copied.
        return Partitions.from_readers(readers, TASK_BYTES + open_columns + 2 * buffered)

    def row_groups(self, hints: Sequence[Hint] = ()) -> list[tuple[int, int]]:
        """The (file, row group) pairs that may hold a row that passes the hints."""
        counts = [len(footer.group_rows) for footer in self.footers]
        wanted = np.array([rows > 0 for footer in self.footers for rows in footer.group_rows], bool)
        for hint in hints:
            if hint.column in self.constants and not any(hint.column in f.types for f in self.footers):
                wanted &= np.repeat(hint.holds_for(self.constants[hint.column]), counts)
            elif wanted.sum() > 1:
                target = self.schema.field(hint.column).type
                lows, highs = zip(
                    *(footer.bounds(hint.column, target) for footer in self.footers), strict=True
                )
                wanted &= hint.may_hold_between(pa.concat_arrays(lows), pa.concat_arrays(highs))
        pairs = ((file, group) for file, count in enumerate(counts) for group in range(count))
        return [pair for pair, keep in zip(pairs, wanted, strict=True) if keep]

    def _held(self, columns: Sequence[str]) -> list[_Held]:
        """For each file. Those that share their columns share the answer."""
        found = {}
        for key, leaves in {id(footer.leaves): footer.leaves for footer in self.footers}.items():
            names = [name for name in columns if name in leaves]
            wanted = [leaf for name in names for leaf in leaves[name]]
            found[key] = _Held(names, wanted, sum(map(len, leaves.values())))
        return [found[id(footer.leaves)] for footer in self.footers]

    def _piece(
        self, file: int, groups: list[int], held: _Held, varying: list[str], timestamps: list[str]
    ) -> _Piece:
        footer = self.footers[file]
        return _Piece(
            footer.file.path,
            footer.group_rows,
            groups,
            held,
            [name for name in varying if all(footer.is_dictionary_text(group, name) for group in groups)],
            {name: values[file] for name, values in self.constants.items()},
            [name for name in timestamps if footer.is_int96(name)],
        )


class _Remembered:
    """Reads a few rows only once, however many passes go over them in this process."""

    def __init__(self, read: Callable[[], Iterable[Block]]) -> None:
        self._read = read
        self._blocks: list[Block] | None = None

    def __call__(self) -> Iterator[Block]:
        if self._blocks is not None:
            yield from self._blocks
            return
        blocks, size = list[Block](), 0
        for block in self._read():
            size += block.get_total_buffer_size()  # a footer can understate text by far
            blocks = [*blocks, block] if size <= sizing.WHOLE_BYTES else []
            yield block
        self._blocks = blocks or None

    def __reduce__(self) -> tuple[type, tuple[Callable[[], Iterable[Block]]]]:
        return _Remembered, (self._read,)


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))


def _unified(footers: Sequence[Footer]) -> pa.Schema:
    if all(footer.types == footers[0].types for footer in footers[1:]):
        return footers[0].schema()
    try:
        return unify((footer.file.path, footer.schema()) for footer in footers)
    except DataError:
        # Slower, since it reads statistics: a column with no value in some file cannot truly clash.
        return unify((footer.file.path, footer.schema(blank_as_null=True)) for footer in footers)


def _read(pieces: list[_Piece], schema: pa.Schema, block_rows: int, keeps_nan: bool) -> Iterator[Block]:
    batches = (batch for piece in pieces for batch in _read_piece(piece, schema, block_rows))
    for block in resized(batches, block_rows, schema):
        yield block if keeps_nan else block_without_nan(block)


def _read_piece(piece: _Piece, schema: pa.Schema, block_rows: int) -> Iterator[Block]:
    options = {
        "buffer_size": _REMOTE_READ_BUFFER if storage.is_url(piece.path) else _READ_BUFFER,
        "page_checksum_verification": True,
    }
    changed = f"{piece.path} has changed since the table was opened"
    with open_parquet(piece.path, read_dictionary=piece.as_dictionary, **options) as parquet:
        metadata = parquet.metadata
        if (
            metadata.num_row_groups != len(piece.group_rows)
            or metadata.num_columns != piece.held.among
            or any(metadata.row_group(group).num_rows != piece.group_rows[group] for group in piece.groups)
        ):
            raise DataError(changed)
        rows = sum(piece.group_rows[group] for group in piece.groups)
        even_rows = -(-rows // -(-rows // block_rows))
        for batch in parquet.iter_batches(even_rows, piece.groups, piece.held.leaves, use_threads=False):
            if batch.schema.equals(schema) and not piece.int96:
                yield batch.replace_schema_metadata()
            elif batch.schema.names != piece.held.names:
                raise DataError(changed)
            else:
                columns = dict(zip(piece.held.names, batch.columns, strict=True))
                yield pa.record_batch(
                    [_column(columns.get(field.name), len(batch), field, piece) for field in schema],
                    names=schema.names,
                )


def _column(column: pa.Array | None, rows: int, field: pa.Field, piece: _Piece) -> pa.Array:
    if column is None:
        constant = piece.constants.get(field.name)
        return pa.nulls(rows, field.type) if constant is None else pa.repeat(constant, rows)
    if column.type == field.type and not piece.int96:
        return column
    try:
        return conform(unwrapped_int96(column) if field.name in piece.int96 else column, field.type)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"the column {field.name!r} of {piece.path} does not fit {type_name(field.type)}, "
            f"its type in the other files: {error}"
        ) from None
