"""Rows that stay where they are, while only the columns that a step works on go through the exchange.

What the step finds comes back by each row's place, so the other columns are neither moved nor sorted.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.exchange import BUCKETS, Exchange
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.engine.weighing import row_bytes
from dalgo.numerics.arrays import Array
from dalgo.tables import shuffle
from dalgo.tables.blocks import Block, bounded
from dalgo.tables.ordering import stable_order


class Staying:
    def __init__(self, blocks: Partitions[Block], place: str, label: str) -> None:
        """One pass, which keeps the rows. `place` names the column of their positions."""
        self._held, self._place, self._label = blocks.hold(label), place, label
        self._firsts = [*accumulate(self._held.lengths or (), initial=0)]

    def sent(self, columns: Sequence[str], keys: Sequence[str]) -> Exchange[Block]:
        """One pass, which sends the keys, these columns and the places by key."""
        return shuffle.send_by_key(self._narrowed([*keys, *columns]), keys, self._label)

    def in_groups(self, columns: Sequence[str], keys: Sequence[str]) -> Partitions[Block]:
        """As `sent`, with each key's rows in one partition and in their order."""
        if self._held.nbytes <= sizing.whole_share(self._held.nbytes):
            return self._narrowed([*keys, *columns]).as_one().needing(shuffle.WHOLE_TASK_BYTES)
        return shuffle.in_groups(self.sent(columns, keys))

    def rejoined(self, found: Partitions[Block], columns: Sequence[str]) -> Partitions[Block]:
        """A row for each of `found`, by their places and then in their own order.

        A column comes from `found` if it is there, and otherwise from the row at that place.
        """
        rows, join = self._held.numbered(), partial(_rejoined, list(columns))
        prepare = partial(_by_place, self._place)
        if len(found) == 1:
            return rows.map_beside(found, prepare, join)
        step = self._firsts[-1] // BUCKETS + 1
        exchange = shuffle.send(found, partial(_range_of, self._place, step), "restore order")
        # Twice the usual, or a partition of just the usual size would leave a task for its last few rows.
        share = min(2 * sizing.whole_share(float(exchange.sizes.sum())), sizing.WHOLE_BYTES)
        parts, groups = [], []
        for index, (first, end) in enumerate(pairwise(self._firsts)):
            # Neighbours may share a bucket. Rows that have found more than a task can hold get several.
            low, high = first // step, max(first, end - 1) // step
            for run in sizing.runs(exchange.sizes[low : high + 1].tolist(), share):
                parts.append(rows[index : index + 1])
                groups.append(range(low + run.start, low + run.stop))
        joined = Partitions.concatenate(parts).map_beside(exchange.read(groups), prepare, join)
        return joined.needing(shuffle.WHOLE_TASK_BYTES)

    def _narrowed(self, columns: Sequence[str]) -> Partitions[Block]:
        names = [name for name in dict.fromkeys(columns) if name != self._place]
        return self._held.numbered().map(_with_places, names, self._place)


def _with_places(numbered: tuple[int, Block], columns: list[str], place: str) -> Block:
    first, block = numbered
    return block.select(columns).append_column(place, pa.array(np.arange(first, first + len(block))))


def _range_of(place: str, step: int, block: Block) -> Array:
    return np.asarray(block.column(place)) // step


def _by_place(place: str, blocks: Iterable[Block]) -> tuple[Array, Array, Block]:
    """The places in order, where each lies among the rows, and the rows."""
    rows = shuffle.together(blocks)
    places = np.asarray(rows.column(place))
    order = stable_order([places])
    return places[order], order, rows


def _rejoined(
    columns: list[str], blocks: Iterable[tuple[int, Block]], found: tuple[Array, Array, Block]
) -> Iterator[Block]:
    places, order, results = found
    new = [name for name in columns if name in results.schema.names]
    old, results, any_given = [name for name in columns if name not in new], results.select(new), False
    for first, block in until_stopped(blocks):
        start, stop = np.searchsorted(places, [first, first + len(block)])
        if start == stop and any_given:
            continue
        block, any_given = block.select(old), True
        step = 2 * sizing.block_rows(row_bytes(block) + row_bytes(results))
        for at in range(start, max(stop, start + 1), step):
            part = slice(at, min(at + step, stop))
            rows = places[part] - first
            is_each_once = len(rows) == len(block) and (np.diff(rows) == 1).all()
            values = dict(zip(old, (block if is_each_once else block.take(rows)).columns, strict=True))
            values.update(zip(new, results.take(order[part]).columns, strict=True))
            yield from bounded(pa.record_batch([values[name] for name in columns], names=columns))
