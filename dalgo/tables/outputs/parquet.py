"""Writing Parquet, in files of a sensible size however the rows are spread over tasks.

A task that has many rows for one folder encodes them itself. The few rows that it has for others
go to a scratch file, unencoded, and a second pass gathers neighbouring scraps into files.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dalgo.engine import sizing
from dalgo.engine.memory import TASK_BYTES
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.engine.weighing import bytes_of
from dalgo.errors import DataError, UsageError
from dalgo.tables import storage
from dalgo.tables.blocks import Block, batched, decoded, decoded_block, empty_block, only
from dalgo.tables.hive import folder_name
from dalgo.tables.node import Node, require_columns, require_distinct
from dalgo.tables.outputs.contents import MANIFEST, PART_SUFFIX, Contents, Update, next_numbers
from dalgo.tables.sources.footer import layout_metadata
from dalgo.tables.types import type_name

MOST_FOLDERS = 100_000

# In decoded bytes.
_ROW_GROUP = 32 * 2**20
_SMALL_FILE = 4 * 2**20
_GATHERED_FILE = 96 * 2**20
_LARGEST_FILE = 1024 * 2**20
_WRITER_BYTES = 4 * _ROW_GROUP

_FEW_FILES = 16


class Part(NamedTuple):
    """A finished file, or one scrap in a scratch file."""

    folder: str
    path: str
    rows: int
    nbytes: int
    scrap: int | None = None


def require_writable(schema: pa.Schema, partition_by: Sequence[str]) -> None:
    require_columns(schema, partition_by)
    require_distinct(partition_by)
    if len(partition_by) == len(schema):
        raise UsageError("`partition_by` names every column, which leaves nothing for the files")
    for column in schema:
        kind = column.type
        keyable = pa.types.is_integer(kind) or pa.types.is_date(kind) or kind in (pa.string(), pa.bool_())
        if column.name in partition_by and not keyable:
            raise UsageError(
                "expected text, integers, dates or booleans to partition by, "
                f"but {column.name!r} is {type_name(kind)}",
                about=(column.name,),
            )
        if pa.types.is_interval(kind):
            raise UsageError(
                f"Parquet cannot hold the interval {column.name!r}; derive a number, such as its epoch()"
            )


def write_file(node: Node, location: str) -> int:
    (part,) = write_parts(node, (), os.path.dirname(location), one_file=True)
    storage.move(part.path, location)
    return part.rows


def write_folder(node: Node, location: str, partition_by: Sequence[str], old: str, update: Update) -> int:
    """The parts that are kept come from the folder `old`."""
    parts = write_parts(node, partition_by, os.path.dirname(location))
    for name in update.kept:
        storage.link(f"{old}/{name}", f"{location}/{name}")
    named = named_parts([part for part in parts if part.rows or not update.kept], update)
    for name, part in named.items():
        storage.move(part.path, f"{location}/{name}")
    if update.describe:
        filled = [name for name, part in named.items() if part.rows]
        manifest = update.describe(Contents.of_folder(location).parts, filled)
        with storage.writing(f"{location}/{MANIFEST}") as file:
            file.write(json.dumps(manifest).encode())
    return sum(part.rows for part in parts)


def named_parts(parts: Iterable[Part], update: Update, tag: str = "") -> dict[str, Part]:
    """By their paths within the output, where they follow those that are kept."""
    numbers = next_numbers(update.kept)
    return {
        os.path.join(folder, f"part-{number:05}{tag}{PART_SUFFIX}"): part
        for folder, together in groupby(parts, key=lambda part: part.folder)
        for number, part in enumerate(together, numbers[folder])
    }


def write_parts(
    node: Node, partition_by: Sequence[str], scratch: str, *, one_file: bool = False
) -> list[Part]:
    """Files in `scratch`, grouped by folder and in the rows' order; at least one.

    Each attempt at a task uses names of its own, so a task that runs twice does no harm.
    """
    stored = only(node.schema, [name for name in node.schema.names if name not in partition_by])
    stored = stored.with_metadata(layout_metadata(node.schema))
    blocks = node.read(node.schema.names)
    enough = _enough_for_a_file(len(blocks), bool(partition_by), one_file)
    spread = blocks.map_streams(_spread, stored, list(partition_by), scratch, enough).needing(_WRITER_BYTES)
    parts = sorted(spread.collect("write"), key=lambda part: part.folder)
    _require_few({part.folder for part in parts}, partition_by)

    plan: list[Part | list[Part]] = []
    # One task encodes each file, so a small table gets smaller files. Folders share out the work anyway.
    share = max(sum(part.nbytes for part in parts) / _FEW_FILES, 2 * _SMALL_FILE)
    file_bytes = np.inf if one_file else _GATHERED_FILE if partition_by else min(share, _GATHERED_FILE)
    for (_, finished), group in groupby(
        [p for p in parts if p.rows], key=lambda p: (p.folder, p.scrap is None)
    ):
        members = list(group)
        runs = sizing.runs([part.nbytes for part in members], file_bytes)
        plan += members if finished else [members[run.start : run.stop] for run in runs]
    jobs = [entry for entry in plan if isinstance(entry, list)] if plan else [[]]
    if not jobs:
        return [entry for entry in plan if isinstance(entry, Part)]
    sizes = [sum(part.nbytes for part in job) for job in jobs]
    tasks = sizing.runs(sizes, sizing.task_share(sum(sizes)))
    readers = (partial(_gather, jobs[task.start : task.stop], stored, scratch) for task in tasks)
    gathered = iter(Partitions.from_readers(readers, TASK_BYTES + _WRITER_BYTES).collect("gather"))
    return [entry if isinstance(entry, Part) else next(gathered) for entry in plan or jobs]


def _enough_for_a_file(tasks: int, is_partitioned: bool, one_file: bool) -> float:
    """The bytes of one folder from which a task encodes them itself."""
    if one_file:  # only one writer can make a file
        return 0 if tasks == 1 else np.inf
    return _ROW_GROUP / 3 if is_partitioned or tasks > _FEW_FILES else _SMALL_FILE


class _File:
    def __init__(self, folder: str, schema: pa.Schema, scratch: str, task: ExitStack) -> None:
        """`task` closes the file if it is never finished."""
        self._open = task.enter_context(ExitStack())
        self.part = Part(folder, _scratch_name(scratch), 0, 0)
        self._schema = schema
        self._writer: pq.ParquetWriter | None = None

    def write(self, blocks: Sequence[Block]) -> None:
        rows = pa.Table.from_batches(blocks, self._schema)
        if self._writer is None:
            dictionary = _worth_a_dictionary(rows)
            sink = self._open.enter_context(storage.writing(self.part.path))
            self._writer = self._open.enter_context(
                pq.ParquetWriter(sink, self._schema, use_dictionary=dictionary, write_page_checksum=True)
            )
        self._writer.write_table(rows)
        self.part = self.part._replace(
            rows=self.part.rows + len(rows), nbytes=self.part.nbytes + bytes_of(rows)
        )

    def finish(self) -> Part:
        self._open.close()
        return self.part


@dataclass
class _Waiting:
    blocks: list[Block] = field(default_factory=list)
    nbytes: int = 0

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self.nbytes += bytes_of(block)


def _spread(
    blocks: Iterable[Block], _: int, stored: pa.Schema, keys: list[str], scratch: str, enough: float
) -> Iterator[Part]:
    """Write one task's rows. For each folder, parts are given in the order of their rows."""
    waiting: dict[str, _Waiting] = defaultdict(_Waiting)
    files: dict[str, _File] = {}
    parts = [Part("", "", 0, 0)]  # a partition gives at least one block
    scraps_path, scraps_count = _scratch_name(scratch), 0
    with ExitStack() as task:
        scraps = task.enter_context(
            pa.ipc.new_file(task.enter_context(storage.writing(scraps_path, durable=False)), stored)
        )

        def flush(folder: str) -> None:
            nonlocal scraps_count
            rows = waiting.pop(folder)
            if folder not in files and rows.nbytes >= enough:
                files[folder] = _File(folder, stored, scratch, task)
            if folder in files:
                files[folder].write(rows.blocks)
                if enough and files[folder].part.nbytes >= _LARGEST_FILE:
                    parts.append(files.pop(folder).finish())
            else:
                scrap = pa.concat_batches(rows.blocks)
                scraps.write_batch(scrap)
                parts.append(Part(folder, scraps_path, len(scrap), rows.nbytes, scraps_count))
                scraps_count += 1

        for block in until_stopped(blocks):
            for folder, rows in _by_folder(block, keys, stored.names):
                waiting[folder].add(rows)
                if waiting[folder].nbytes >= _ROW_GROUP:
                    flush(folder)
            if sum(rows.nbytes for rows in waiting.values()) >= 2 * _ROW_GROUP:
                for folder in list(waiting):
                    flush(folder)
        for folder in list(waiting):
            flush(folder)
        parts += [file.finish() for file in files.values()]
    yield from parts


def _gather(jobs: list[list[Part]], stored: pa.Schema, scratch: str) -> Iterator[Part]:
    for scraps in jobs:
        with ExitStack() as task:
            file = _File(scraps[0].folder if scraps else "", stored, scratch, task)
            for blocks in batched(map(_read_scrap, until_stopped(scraps)), _ROW_GROUP):
                file.write(blocks or [empty_block(stored)])
        yield file.part


def _read_scrap(scrap: Part) -> Block:
    with storage.reading(scrap.path, scattered=True) as source:
        return pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(
            scrap.scrap
        )


def _by_folder(block: Block, keys: list[str], stored: list[str]) -> Iterator[tuple[str, Block]]:
    if not len(block):
        return
    if not keys:
        yield "", decoded_block(block)
        return
    groups = np.zeros(len(block), np.int64)
    for key in keys:
        encoded = pc.dictionary_encode(decoded(block.column(key)), "encode")
        pairs = groups * len(encoded.dictionary) + np.asarray(encoded.indices)
        groups = np.asarray(pc.dictionary_encode(pa.array(pairs)).indices, np.int64)
    ends = np.cumsum(np.bincount(groups))
    _require_few(ends, keys)
    order = np.argsort(groups.astype(np.min_scalar_type(len(ends))), kind="stable")
    starts = np.append(0, ends[:-1])
    values = [decoded(block.column(key).take(order[starts])).cast(pa.string()).to_pylist() for key in keys]
    rows = block.select(stored)
    rows = decoded_block(rows.take(order) if len(ends) > 1 else rows)
    for start, end, *names in zip(starts, ends, *values, strict=True):
        yield "/".join(map(folder_name, keys, names, strict=True)), rows[start:end]


def _require_few(folders: Sized, keys: Sequence[str]) -> None:
    if len(folders) > MOST_FOLDERS:
        raise DataError(f"partitioning by {', '.join(keys)} would make more than {MOST_FOLDERS:,} folders")


def _worth_a_dictionary(rows: pa.Table) -> list[str] | bool:
    """Building a dictionary, only to abandon it, is most of the cost of writing distinct values."""
    if any(pa.types.is_nested(kind) for kind in rows.schema.types) or len(rows) < 10_000:
        return True
    sample = rows[:4000]
    plain = [field.name for field in rows.schema if not isinstance(field.type, pa.BaseExtensionType)]
    return [name for name in plain if len(sample[name].unique()) < 0.9 * len(sample)]


def _scratch_name(scratch: str) -> str:
    return os.path.join(scratch, os.urandom(8).hex())
