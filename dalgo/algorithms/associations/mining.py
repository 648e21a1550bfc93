"""The passes of Apriori: items, then pairs, then a level of candidates at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.algorithms.associations.forms import Baskets
from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.errors import DataError, counted
from dalgo.learning.profile import Levels
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.baskets import Indexed, Projected, Ragged, starts_of
from dalgo.numerics.lattice import Level

MOST_ITEMS = 10_000_000

_COUNTERS_A_PASS = 2**22
#: An item in this share of the baskets has a bitset no larger than the list of its rows.
_DENSE = 1 / 16


def least_count(support: float, baskets: int) -> int:
    """The least count whose support is at least that. The product alone may round up, as 0.07 * 100 does."""
    count = max(math.ceil(support * baskets) - 1, 1)
    while count / baskets < support:
        count += 1
    return count


@dataclass
class Search:
    #: From the number of baskets to the least count of a frequent itemset.
    threshold: Callable[[int], int]
    max_length: float
    max_candidates: int

    baskets: int = 0
    null_rows: int = 0
    distinct_items: int = 0
    min_count: int = 0
    candidates: int = 0
    #: The frequent ones, from the rarest.
    items: pa.Array = None
    #: From the empty set on.
    levels: list[Level] = field(default_factory=list)

    def run(self, source: Partitions[Baskets], column: str) -> None:
        """Each form of the blocks is cached until the next is made."""
        with ExitStack() as first, ExitStack() as second:
            baskets = first.enter_context(source.cache("read"))
            counts = self._find_items(baskets, column)
            if not self._may_grow():
                return
            sparse = int(np.searchsorted(counts, _DENSE * self.baskets))
            indexed = second.enter_context(baskets.map(_indexed, self.items, sparse).cache("index"))
            first.close()
            self._find_pairs(indexed)
            if not (candidates := self._next_candidates()):
                return
            partners = self.levels[2].children
            with indexed.map_streams(_projected, partners).cache("project") as projected:
                second.close()
                while candidates:
                    self._find_level(projected, partners, candidates)
                    candidates = self._next_candidates()

    def _find_items(self, baskets: Partitions[Baskets], column: str) -> Floats:
        found, rows, self.null_rows = baskets.reduce(_item_counts, column, label="items")
        self.baskets, found = rows - self.null_rows, found.sorted()
        if not self.baskets:
            raise DataError("there are no baskets to learn from")
        self.distinct_items, self.min_count = len(found.values), self.threshold(self.baskets)
        frequent = np.flatnonzero(found.weights >= self.min_count)[::-1]
        frequent = frequent[np.argsort(found.weights[frequent], kind="stable")]
        self.items, self.levels = found.values.take(frequent), [Level.of_empty_set(self.baskets)]
        self._spend(len(frequent))
        self._add_level([(np.zeros(len(frequent), int), np.arange(len(frequent)), found.weights[frequent])])
        return found.weights[frequent]

    def _find_pairs(self, blocks: Partitions[Indexed]) -> None:
        found, lengths = [], np.arange(len(self.items))[::-1]
        for roots in _stripes(lengths):
            lines = starts_of(lengths[roots])
            counts = self._counted(blocks, Indexed.count_pairs, int(lines[-1]), roots.start, lines)
            places = np.flatnonzero(counts >= self.min_count)
            self._spend(len(places))
            line = np.searchsorted(lines, places, "right") - 1
            found.append((roots.start + line, roots.start + line + 1 + places - lines[line], counts[places]))
        self._add_level(found)

    def _next_candidates(self) -> Ragged | None:
        if not self._may_grow():
            return None
        room = self.max_candidates - self.candidates
        candidates = self.levels[-1].candidates(room)
        self._spend(room + 1 if candidates is None else len(candidates.values))
        return candidates if candidates and len(candidates.values) else None

    def _find_level(self, blocks: Partitions[Projected], partners: Ragged, candidates: Ragged) -> None:
        found, lengths = [], np.diff(candidates.starts)
        for stripe in _stripes(lengths):
            parents = stripe.start + np.flatnonzero(lengths[stripe])
            values = candidates.values[candidates.starts[stripe.start] : candidates.starts[stripe.stop]]
            prefixes = self.levels[-1].items.take(parents, axis=0)
            endings = Ragged.of(lengths[parents], values)
            counts = self._counted(blocks, Projected.count, len(values), partners, prefixes, endings)
            kept = counts >= self.min_count
            found.append((np.repeat(parents, lengths[parents])[kept], values[kept], counts[kept]))
        self._add_level(found)

    def _counted(self, blocks: Partitions[Any], add: Callable[..., None], size: int, *args: Any) -> Integers:
        totals = blocks.map_streams(_totals, add, size, *args)
        kind = np.uint32 if self.baskets < 2**32 else np.int64
        return totals.reduce(partial(np.asarray, dtype=kind), label=f"itemsets of {len(self.levels)}")

    def _may_grow(self) -> bool:
        """An itemset one longer would have that many subsets in the last level."""
        length = len(self.levels) - 1
        return length < self.max_length and len(self.levels[-1].counts) > length

    def _add_level(self, stripes: list[tuple[Any, Any, Any]]) -> None:
        self.levels.append(self.levels[-1].extended(*map(np.concatenate, zip(*stripes, strict=True))))

    def _spend(self, candidates: int) -> None:
        self.candidates += candidates
        if self.candidates > self.max_candidates:
            raise DataError(
                f"itemsets of {counted(len(self.levels), 'item')} would pass `max_candidates`, which is "
                f"{self.max_candidates:,}; raise it or `min_support`, or set `max_length`"
            )


def _stripes(lengths: Integers) -> list[slice]:
    """Consecutive lines, with about as many counters as one pass may have."""
    ends = np.cumsum(lengths)
    inner = np.searchsorted(ends, np.arange(_COUNTERS_A_PASS, ends[-1], _COUNTERS_A_PASS)) + 1
    cuts = sorted({0, *inner.tolist(), len(lengths)})
    return list(starmap(slice, pairwise(cuts)))


def _item_counts(baskets: Baskets, column: str) -> tuple[Levels, int, int]:
    seen = np.flatnonzero(baskets.counts)
    found = Levels(column, MOST_ITEMS, baskets.dictionary.take(seen), baskets.counts[seen].astype(float))
    return found, len(baskets), baskets.nulls


def _indexed(baskets: Baskets, frequent: pa.Array, sparse: int) -> Indexed:
    return Indexed.of(baskets.codes, baskets.counts, baskets.ranks_among(frequent), len(frequent), sparse)


def _projected(blocks: Iterable[Indexed], _: int, partners: Ragged) -> Iterator[Projected]:
    for block in blocks:
        parts = 1 + block.projected_bytes(partners) // sizing.WHOLE_BYTES
        yield from (block.projected(partners, part, parts) for part in range(parts))


def _totals(blocks: Iterable[Any], _: int, add: Callable[..., None], size: int, *args: Any) -> list[Integers]:
    """A task's blocks share their counters, which may be larger than a block."""
    counts = np.zeros(size, np.uint32)
    for block in until_stopped(blocks):
        add(block, *args, counts)
    return [counts]
