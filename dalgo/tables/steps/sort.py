"""`sort`: by ranges chosen from a sample. It is stable, and nulls come last unless asked otherwise."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.exchange import BUCKETS
from dalgo.engine.partitions import Partitions
from dalgo.errors import UsageError
from dalgo.numerics.arrays import Array
from dalgo.tables import shuffle
from dalgo.tables.blocks import Block, taken
from dalgo.tables.node import Node, RowForRow, require_columns, unused_name
from dalgo.tables.ordering import SortKey, comparable, order_of
from dalgo.tables.sql.hints import Hint
lazy from dalgo.numerics.ranges import ranks_among  # only a large sort pays for loading the compiler

_KEY = re.compile(r'(?is)\s*"?(.*?)"?(?:\s+(asc|desc))?(?:\s+nulls\s+(first|last))?\s*')
_SAMPLED_FOR_A_RANGE = 16
_RANGES_FOR_A_TASK = 8


def sort_keys(schema: pa.Schema, texts: Sequence[str]) -> list[SortKey]:
    """From such as `a`, `b desc` and `c nulls first`."""
    keys = []
    for text in texts:
        name, direction, nulls = (text, "", "") if text in schema.names else _KEY.fullmatch(text).groups("")  # type: ignore[union-attr]
        keys.append(SortKey(name, direction.lower() == "desc", nulls.lower() == "first"))
    require_columns(schema, [key.column for key in keys])
    return keys


class Sort(RowForRow):
    def __init__(self, parent: Node, keys: Sequence[SortKey]) -> None:
        if not keys:
            raise UsageError("expected at least one column to sort by")
        super().__init__(parent)
        self.schema, self.keys, self.worth_keeping = parent.schema, keys, True

    def read(
        self, columns: Sequence[str], hints: Sequence[Hint] = (), *, first: int | None = None
    ) -> Partitions[Block]:
        """With `first`, only that many rows from the start need be right."""
        blocks = self.parent.read(self.parent.needing([*columns, *(key.column for key in self.keys)]), hints)
        if first is not None:
            blocks = blocks.map(_leading, self.keys, first)
        return sorted_blocks(blocks, self.keys, list(columns), unused_name("_place", self.schema))


def sorted_blocks(
    blocks: Partitions[Block], keys: Sequence[SortKey], columns: list[str], place: str
) -> Partitions[Block]:
    held = blocks.hold("gather to sort")
    tasks = held.nbytes / sizing.whole_share(held.nbytes)
    if tasks <= 1:
        return held.as_one().map_streams(_sort, keys, columns).needing(shuffle.WHOLE_TASK_BYTES)
    # With its place in the key, each row is distinct, and so a common value is shared among tasks too.
    placed, distinct = shuffle.with_places(held, place), [*keys, SortKey(place)]
    ranges = min(int(tasks * _RANGES_FOR_A_TASK), BUCKETS - 1)
    every = max(1, sum(held.lengths or ()) // (ranges * _SAMPLED_FOR_A_RANGE))
    sample = pa.concat_arrays(placed.map(_sampled_keys, distinct, every).collect("sample")).sort()
    splitters = sample.take(np.linspace(0, len(sample), ranges + 1, endpoint=False, dtype=int)[1:])
    # Equal keys arrive in their order, so the place need not travel.
    exchange = shuffle.send(placed, partial(_range_of, distinct, splitters), "sort", without=[place])
    return shuffle.in_groups(exchange).map_streams(_sort, keys, columns)


def _leading(block: Block, keys: Sequence[SortKey], first: int) -> Block:
    return block if len(block) <= first else block.take(order_of(block, keys, first))


def _sort(blocks: Iterable[Block], _: int, keys: Sequence[SortKey], columns: list[str]) -> Iterator[Block]:
    rows = shuffle.together(blocks)
    return taken(rows.select(columns), order_of(rows, keys))


def _sampled_keys(block: Block, keys: Sequence[SortKey], every: int) -> pa.Array:
    rows = np.random.default_rng(len(block)).integers(max(len(block), 1), size=-(-len(block) // every))
    return comparable(block.take(rows), keys)


def _range_of(keys: Sequence[SortKey], splitters: pa.Array, block: Block) -> Array:
    def strings(array: pa.Array) -> tuple[Array, Array]:
        _, offsets, data = array.buffers()
        return np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset), np.frombuffer(
            data, np.uint8
        )

    return (
        ranks_among(strings(comparable(block, keys)), strings(splitters))
        if len(block)
        else np.empty(0, np.uint16)
    )
