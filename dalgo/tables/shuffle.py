"""Bringing rows of equal keys together, and afterwards putting rows back in their order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.engine.exchange import BUCKETS, Bucketed, Exchange, grouped
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.numerics.arrays import Array
from dalgo.tables.blocks import Block, batched, decoded_block, taken
from dalgo.tables.ordering import stable_order
from dalgo.tables.sql.database import query

#: What a task needs beside the usual to work on a whole share: the rows, a copy, and DuckDB's tables.
WHOLE_TASK_BYTES = 3 * sizing.WHOLE_BYTES

_PARTITION_SHIFT = 40  # a row's place is its partition's number above this bit, and its offset below


def send(
    blocks: Partitions[Block], bucket_of: Callable[[Block], Array], label: str, without: Sequence[str] = ()
) -> Exchange[Block]:
    """One pass, which sends each row to its bucket, `without` the columns that serve only to choose it."""
    sent = blocks.map_streams(_sort_by_bucket, bucket_of, list(without))
    return Exchange(sent.needing(sizing.WHOLE_BYTES), pa.concat_batches, label)


def send_by_key(blocks: Partitions[Block], keys: Sequence[str], label: str) -> Exchange[Block]:
    """Rows meet if their keys are equal and have the same types."""
    return send(blocks, partial(_hashed, list(keys)), label)


def in_groups(exchange: Exchange[Block]) -> Partitions[Block]:
    return exchange.read(grouped(exchange.sizes)).needing(WHOLE_TASK_BYTES)


def together(blocks: Iterable[Block]) -> Block:
    """A partition as one block."""
    return pa.concat_batches([decoded_block(block) for block in until_stopped(blocks)])


def with_places(blocks: Partitions[Block], name: str, first_partition: int = 0) -> Partitions[Block]:
    """Add a column that rises with the rows' order. It takes no pass."""
    return blocks.map_streams(_add_places, name, first_partition)


def in_order(blocks: Partitions[Block], place: str, lengths: Sequence[int]) -> Partitions[Block]:
    """The rows by their places, without that column. `lengths` are those of their first partitions."""
    if len(blocks) > 1:
        firsts = np.array([*accumulate(lengths, initial=0)])
        blocks = in_groups(send(blocks, partial(_by_place, place, firsts), "restore order"))
    return blocks.map_streams(_sort_by_place, place)


def _sort_by_bucket(
    blocks: Iterable[Block], _: int, bucket_of: Callable[[Block], Array], without: list[str]
) -> Iterator[Bucketed]:
    # Larger blocks than usual, since every reader takes a slice of each.
    for batch in batched(map(decoded_block, until_stopped(blocks)), 1.5 * sizing.BLOCK_BYTES):
        block = pa.concat_batches(batch) if len(batch) > 1 else batch[0]
        buckets = bucket_of(block).astype(np.uint16, copy=False)
        starts = np.append(0, np.cumsum(np.bincount(buckets, minlength=BUCKETS)))
        rows = pc.take(block.drop_columns(without), np.argsort(buckets, kind="stable"), boundscheck=False)
        yield Bucketed(rows, starts.astype(np.int32))


def _hashed(keys: list[str], block: Block) -> Array:
    if not keys:
        return np.zeros(len(block), np.uint16)
    names = [f"k{index}" for index in range(len(keys))]
    rows = block.select(keys).rename_columns(names)
    # DuckDB's own tables go by the lowest and the highest bits, which must still vary within a bucket.
    sql = f"SELECT ((hash({', '.join(names)}) >> 28) & {BUCKETS - 1})::USMALLINT FROM _rows"
    return np.asarray(query(sql, {"_rows": rows}, {}).column(0))


def _add_places(blocks: Iterable[Block], index: int, name: str, first_partition: int) -> Iterator[Block]:
    place = (first_partition + index) << _PARTITION_SHIFT
    for block in blocks:
        yield block.append_column(name, pa.array(np.arange(place, place + len(block))))
        place += len(block)


def _by_place(name: str, firsts: Array, block: Block) -> Array:
    places = np.asarray(block.column(name))
    rows = firsts[places >> _PARTITION_SHIFT] + (places & (2**_PARTITION_SHIFT - 1))
    return rows // (firsts[-1] // BUCKETS + 1)


def _sort_by_place(blocks: Iterable[Block], _: int, name: str) -> Iterator[Block]:
    rows = together(blocks)
    return taken(rows.drop_columns(name), stable_order([np.asarray(rows.column(name))]))
