"""The exchange: rows sent to buckets in one pass, and read back a range of buckets at a time.

Each task keeps its own blocks, sorted by bucket, in the cache. Buckets are far finer than tasks, and
are grouped only once their sizes are known. A reader takes its slice of every task's blocks, in the
order of the tasks, so rows of one bucket keep their order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions, reference, unique_name
from dalgo.engine.session import current_session
from dalgo.engine.store import Stored
from dalgo.engine.weighing import bytes_of, row_bytes
from dalgo.numerics.arrays import Array, Floats

BUCKETS = 4096

_SLICED_AT_ONCE = 16  # if their worker is lost, one other has to fetch all of these writers' blocks


@dataclass(frozen=True)
class Bucketed:
    """A block whose rows are sorted by bucket; those of bucket b are `starts[b]:starts[b + 1]`."""

    block: Any
    starts: Array

    def __len__(self) -> int:
        return len(self.block)

    @property
    def nbytes(self) -> int:
        return bytes_of(self.block)


class Exchange[Block]:
    """`compact` joins slices of blocks into one that owns its memory, to be sent to another worker."""

    def __init__(
        self, sent: Partitions[Bucketed], compact: Callable[[list[Block]], Block], label: str
    ) -> None:
        (self.sizes, self.lengths), self._handles = sent.store(label, _measure)
        self._compact = compact

    def read(self, groups: Sequence[range]) -> Partitions[Block]:
        """A partition for each range of buckets."""
        name, graph, streams = unique_name("slice"), {}, []
        sites = self._by_site()
        stores = [[reference(self._handles[source]) for source in site] for site in sites]
        for target, group in enumerate(groups):
            keys = [(name, target, site) for site in range(len(sites))]
            for key, site, held in zip(keys, sites, stores, strict=True):
                graph[key] = Task(key, _slices, site, group.start, group.stop, self._compact, *held)
            streams.append(Task(None, _in_order, *map(TaskRef, keys)))
        return Partitions(tuple(streams), graph)

    def _by_site(self) -> list[list[int]]:
        """The writers whose blocks lie in one process, which one task can slice for a reader."""
        cluster = current_session().cluster
        if cluster is None:
            return [list(range(len(self._handles)))]
        holders, sites = cluster.holders({handle.key for handle in self._handles}), defaultdict(list)
        for source, handle in enumerate(self._handles):
            sites[min(holders.get(handle.key) or [str(source)])].append(source)
        return [
            site[at : at + _SLICED_AT_ONCE]
            for site in sites.values()
            for at in range(0, len(site), _SLICED_AT_ONCE)
        ]


def grouped(sizes: Floats) -> list[range]:
    """Ranges of buckets that a task can hold whole, unless one bucket is too large by itself."""
    return sizing.runs(sizes.tolist(), sizing.whole_share(float(sizes.sum())))


class _Slice:
    """One task's rows for one reader. Those in memory are copied only if they travel."""

    def __init__(self, stored: Stored, start: int, stop: int, compact: Callable[[list[Any]], Any]) -> None:
        self._stored, self._start, self._stop, self._compact = stored, start, stop, compact

    def __iter__(self) -> Iterator[Any]:
        for each in self._stored.blocks():
            rows = each.block[each.starts[self._start] : each.starts[self._stop]]
            # A slice of a mapped block would keep far more of the file in memory than its own rows.
            yield self._compact([rows]) if self._stored.has_spilled else rows

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([self._compact([block]) for block in self],)


def _slices(
    sources: list[int], start: int, stop: int, compact: Callable[[list[Any]], Any], *stores: Stored
) -> dict[int, _Slice]:
    return {source: _Slice(each, start, stop, compact) for source, each in zip(sources, stores, strict=True)}


def _in_order(*sites: dict[int, Iterable[Any]]) -> Iterator[Any]:
    slices = {source: blocks for site in sites for source, blocks in site.items()}
    return chain.from_iterable(slices[source] for source in sorted(slices))


def _measure(stored: Stored) -> tuple[Floats, list[int]]:
    sizes = np.zeros(BUCKETS)
    for each in stored.blocks():
        sizes += np.diff(each.starts) * row_bytes(each)
    return sizes, [sum(extent.rows for extent in stored.extents)]
