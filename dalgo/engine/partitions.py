"""Ordered blocks of data, and the passes over them.

A partition is one task's work: it streams blocks, so that it need not fit in memory. Every
partition has at least one block, which may be empty. Each pass is one Dask graph.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate, chain, islice
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from dalgo.engine import sizing
from dalgo.engine.memory import TASK_BYTES
from dalgo.engine.naming import staged, unique
from dalgo.engine.replay import recalled
from dalgo.engine.schedulers import Graph, Pass
from dalgo.engine.session import current_session
from dalgo.engine.store import Extent, Stored
from dalgo.engine.task import tally, until_stopped, with_tallies

_MERGED_AT_ONCE = 8

_logs: ContextVar[tuple[list[str], ...]] = ContextVar("logs", default=())


@dataclass(frozen=True)
class Partitions[Block]:
    #: For each partition, an expression whose value is its blocks.
    streams: tuple[Task, ...]
    #: The tasks that those expressions refer to.
    graph: Graph = field(default_factory=dict)
    #: The memory that one running task is expected to need.
    task_bytes: int = TASK_BYTES
    #: Each partition's rows, where they are known without a pass.
    lengths: tuple[int, ...] | None = None
    #: The size of all the blocks, once they are cached.
    nbytes: int = 0

    @staticmethod
    def from_readers[Mapped](
        readers: Iterable[Callable[[], Iterable[Mapped]]], task_bytes: int = TASK_BYTES
    ) -> Partitions[Mapped]:
        """A partition for each reader. A reader can be pickled, and gives the same blocks at each call."""
        return Partitions(tuple(Task(None, reader) for reader in readers), task_bytes=task_bytes)

    def __len__(self) -> int:
        return len(self.streams)

    def __getitem__(self, part: slice) -> Partitions[Block]:
        return replace(self, streams=self.streams[part], lengths=self.lengths and self.lengths[part])

    def map[Mapped](self, function: Callable[..., Mapped], *args: Any) -> Partitions[Mapped]:
        """Lazily replace each block by `function(block, *args)`."""
        return self.map_streams(_each, function, args)

    def map_streams[Mapped](
        self, function: Callable[..., Iterable[Mapped]], *args: Any
    ) -> Partitions[Mapped]:
        """Lazily replace each partition's blocks by `function(blocks, partition_number, *args)`."""
        streams = (_then(stream, function, index, *args) for index, stream in enumerate(self.streams))
        return Partitions(tuple(streams), self.graph, self.task_bytes)

    def map_beside[Mapped](
        self,
        other: Partitions[Any],
        prepare: Callable[[Iterable[Any]], Any],
        function: Callable[..., Iterable[Mapped]],
    ) -> Partitions[Mapped]:
        """Lazily replace each partition's blocks by `function(blocks, prepare(other's blocks))`.

        `other` has as many partitions, or just one, which is then prepared once for all.
        """
        graph = {**self.graph, **other.graph}
        prepared: list[Any] = [Task(None, prepare, stream) for stream in other.streams]
        if len(other) != len(self):
            (stream,), key = other.streams, unique_name("broadcast")
            graph[key] = Task(key, prepare, stream)
            prepared = [TaskRef(key)] * len(self)
        streams = (_then(stream, function, each) for stream, each in zip(self.streams, prepared, strict=True))
        return Partitions(tuple(streams), graph, max(self.task_bytes, other.task_bytes))

    def as_one(self) -> Partitions[Block]:
        """A single partition of all the blocks."""
        return Partitions((Task(None, chain, *self.streams),), self.graph, self.task_bytes)

    @staticmethod
    def concatenate[Mapped](parts: Sequence[Partitions[Mapped]]) -> Partitions[Mapped]:
        streams = tuple(stream for part in parts for stream in part.streams)
        graph = {key: task for part in parts for key, task in part.graph.items()}
        return Partitions(streams, graph, max(part.task_bytes for part in parts))

    def needing(self, more_bytes: int) -> Partitions[Block]:
        """The same, with each task expected to use this much more memory."""
        return replace(self, task_bytes=self.task_bytes + more_bytes)

    def numbered(self) -> Partitions[tuple[int, Block]]:
        """Pair each block with the number of rows before it. Uncached data is counted in a pass first."""
        lengths = self.lengths or self.map_streams(_length).collect(label="count")
        firsts = accumulate(lengths, initial=0)
        streams = (Task(None, _number, *pair) for pair in zip(self.streams, firsts, strict=False))
        return Partitions(tuple(streams), self.graph, self.task_bytes)

    def scan[Summary](
        self, kernel: Callable[..., Summary], start: Summary, *args: Any, label: str = "scan"
    ) -> tuple[Partitions[tuple[Summary, Block]], Summary]:
        """One pass, and then lazily each block after `start` plus `kernel(block, *args)` over all before it.

        Also gives that sum over all the blocks. The addition need not commute.
        """
        sums = self.map_streams(_summary_in_list, kernel, args).collect(label)
        *before, total = accumulate(sums, merge, initial=start)
        streams = (
            Task(None, _scanned, stream, DataNode(None, each), kernel, args)
            for stream, each in zip(self.streams, before, strict=True)
        )
        return Partitions(tuple(streams), self.graph, self.task_bytes), total

    def reduce_scanned[Summary, Mapped](
        self,
        kernel: Callable[[Block], Summary],
        start: Summary,
        use: Callable[..., Mapped],
        label: str = "scan",
    ) -> tuple[Mapped, Summary]:
        """As `scan` and then a `reduce` of `use`, but in one pass: each partition is read once.

        It is kept until those before it have been summed. Blocks need a length and `nbytes`.
        """
        name, graph, uses = unique_name(label), dict(self.graph), []
        before: Any = DataNode(None, start)
        for index, stream in enumerate(self.streams):
            kept, total, after = ((staged(name, stage), index) for stage in ("store", "sum", "prefix"))
            graph[kept] = Task(kept, _store, name, stream)
            graph[total] = Task(total, _stored_summary, TaskRef(kept), kernel)
            graph[after] = Task(after, merge, before, TaskRef(total))
            last = TaskRef(after) if index == len(self) - 1 else None
            uses.append(Task(None, _used, TaskRef(kept), before, kernel, use, last))
            before = TaskRef(after)
        used, (whole,) = replace(self, graph=graph)._run(label, uses)[0]
        return used, whole

    def fold[Summary](
        self, step: Callable[..., Summary], state: Summary, *args: Any, label: str = "fold"
    ) -> list[Summary]:
        """One sequential pass of `state = step(state, block, *args)`, which must not alter its argument.

        Gives the state before each partition, from which `map_streams` can replay it, and then the last.
        """
        name, graph = staged(unique_name(label), "state"), dict(self.graph)
        before: Any = DataNode(None, (state, Counter()))
        for index, stream in enumerate(self.streams):
            graph[name, index] = Task((name, index), _folded, before, stream, step, args)
            before = TaskRef((name, index))
        states = [Task(None, _reported, TaskRef((name, index))) for index in range(len(self))]
        return [state, *replace(self, graph=graph)._run(label, states)[0]]

    def reduce[Summary](self, kernel: Callable[..., Summary], *args: Any, label: str = "pass") -> Summary:
        """One pass: the sum of `kernel(block, *args)` over the blocks, as `merge` adds.

        The order of addition is fixed, so the result does not depend on where tasks run.
        """
        return self._run(label, [Task(None, _summarise, each, kernel, args) for each in self.streams])[0]

    def total(self, label: str = "pass") -> Block:
        """One pass: the sum of blocks that are summaries already."""
        return self.reduce(_itself, label=label)

    def collect(self, label: str = "collect") -> list[Block]:
        """One pass that brings every block here."""
        return self.reduce(_in_list, label=label)

    @contextmanager
    def cache(self, label: str = "cache") -> Iterator[Partitions[Block]]:
        """One pass that keeps the blocks until the `with` ends, on disk where memory runs short.

        Blocks need a length and `nbytes`. A large partition comes back as several, so that even a
        single row group is shared among the cores from here on.
        """
        extents, handles = self.store(label, _extents)
        try:
            yield _read_back(extents, handles)
        finally:
            for handle in handles:
                handle.release()

    def hold(self, label: str = "hold") -> Partitions[Block]:
        """As `cache`, but the blocks are kept for as long as anything refers to the result."""
        return _read_back(*self.store(label, _extents))

    def store[Summary](self, label: str, measure: Callable[[Stored], Summary]) -> tuple[Summary, list[Any]]:
        """One pass that keeps each partition. Gives the sum of their measures, and a handle to each."""
        name = unique_name(label)
        keys = [(staged(name, "store"), index) for index in range(len(self))]
        stores = {
            key: Task(key, _store, name, stream)
            if stream.dependencies
            else Task(key, _store_repeatable, name, partial(stream))
            for key, stream in zip(keys, self.streams, strict=True)
        }
        filling = replace(self, graph={**self.graph, **stores})
        return filling._run(label, [Task(None, _measured, measure, TaskRef(key)) for key in keys], keys)

    def _run(self, label: str, summaries: Sequence[Task], keep: Sequence[Any] = ()) -> tuple[Any, list[Any]]:
        for log in _logs.get():
            log.append(label)
        run = partial(self._compute, label, summaries, keep)
        (result, tallies), handles = run() if keep else recalled(label, run)
        for event, rows in tallies.items():
            current_session().observer.tallied(event, rows)
        return result, handles

    def _compute(self, label: str, summaries: Sequence[Task], keep: Sequence[Any]) -> tuple[Any, list[Any]]:
        name = unique_name(label)
        graph = dict(self.graph)
        level = leaves = [(name, index) for index in range(len(summaries))]
        for key, summary in zip(leaves, summaries, strict=True):
            graph[key] = Task(key, with_tallies, summary.func, *summary.args)
        while len(level) > 1:
            groups = [level[at : at + _MERGED_AT_ONCE] for at in range(0, len(level), _MERGED_AT_ONCE)]
            level = [(staged(name, "merge"), len(graph) + index) for index in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                graph[key] = Task(key, _merge_all, *map(TaskRef, group))

        session = current_session()
        with session.observer.watch_pass(label, len(leaves)) as on_progress:
            return session.scheduler.run(Pass(graph, level[0], keep, leaves, on_progress, self.task_bytes))


@contextmanager
def logged_passes() -> Iterator[list[str]]:
    """The labels of the passes that are run inside the `with`, those of a table's own steps included."""
    log: list[str] = []
    token = _logs.set((*_logs.get(), log))
    try:
        yield log
    finally:
        _logs.reset(token)


def merge(left: Any, right: Any) -> Any:
    """Add two summaries: tuples item by item, None to None, and anything else by its `+`."""
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(merge, left, right, strict=True))
    return None if left is None else left + right


def _read_back(extents: list[list[Extent]], handles: list[Any]) -> Partitions[Any]:
    nbytes = sum(extent.nbytes for blocks in extents for extent in blocks)
    share = sizing.task_share(nbytes)
    streams, lengths = [], []
    for blocks, handle in zip(extents, handles, strict=True):
        sizes = [extent.nbytes for extent in blocks]
        for run in sizing.runs(sizes, share if sum(sizes) > 2 * share else 2 * share):
            streams.append(Task(None, Stored.blocks, reference(handle), run.start, run.stop))
            lengths.append(sum(blocks[index].rows for index in run))
    return Partitions(tuple(streams), lengths=tuple(lengths), nbytes=nbytes)


def reference(handle: Any) -> Any:
    """A kept result as a task's argument. A future already is one; a value from a thread is wrapped."""
    return handle if isinstance(handle, TaskRef) else DataNode(None, handle)


def unique_name(label: str) -> str:
    return unique(current_session().observer.task_name(label))


def _then(stream: Task, function: Callable[..., Any], *args: Any) -> Task:
    """`function(stream, *args)` as one flat task. Nested ones are pickled by a recursion that ends early."""
    stages, *earlier = stream.args if stream.func is _piped else ((), stream)
    return Task(None, _piped, (*stages, (function, len(args))), *earlier, *args)


def _piped(stages: Sequence[tuple[Callable[..., Any], int]], blocks: Any, *args: Any) -> Any:
    remaining = iter(args)
    for function, count in stages:
        blocks = function(blocks, *islice(remaining, count))
    return blocks


def _each(
    blocks: Iterable[Any], _: int, function: Callable[..., Any], args: tuple[Any, ...]
) -> Iterator[Any]:
    for block in until_stopped(blocks):
        yield function(block, *args)


def _summarise(blocks: Iterable[Any], kernel: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return reduce(merge, _each(blocks, 0, kernel, args))


def _summary_in_list(
    blocks: Iterable[Any], _: int, kernel: Callable[..., Any], args: tuple[Any, ...]
) -> list[Any]:
    return [_summarise(blocks, kernel, args)]


def _scanned(
    blocks: Iterable[Any], before: Any, kernel: Callable[..., Any], args: tuple[Any, ...]
) -> Iterator[Any]:
    waiting = None  # summed only if another block follows
    for block in until_stopped(blocks):
        before = before if waiting is None else merge(before, kernel(waiting, *args))
        yield before, block
        waiting = block


def _stored_summary(stored: Stored, kernel: Callable[..., Any]) -> Any:
    return _summarise(stored.blocks(), kernel, ())


def _used(
    stored: Stored, before: Any, kernel: Callable[..., Any], use: Callable[..., Any], last: Any
) -> tuple[Any, list[Any]]:
    scanned = _scanned(_measured(Stored.blocks, stored), before, kernel, ())
    return _summarise(scanned, use, ()), [] if last is None else [last]


def _folded(
    before: tuple[Any, Any], blocks: Iterable[Any], step: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[Any, Any]:
    return with_tallies(
        reduce, lambda state, block: step(state, block, *args), until_stopped(blocks), before[0]
    )


def _reported(folded: tuple[Any, Counter[Any]]) -> list[Any]:
    for event, count in folded[1].items():
        tally(event, count)
    return [folded[0]]


def _merge_all(*summaries: Any) -> Any:
    return reduce(merge, summaries)


def _itself[Block](block: Block) -> Block:
    return block


def _in_list(block: Any) -> list[Any]:
    return [block]


def _length(blocks: Iterable[Any], _: int) -> list[int]:
    return [sum(map(len, until_stopped(blocks)))]


def _number(blocks: Iterable[Any], first: int) -> Iterator[tuple[int, Any]]:
    for block in blocks:
        yield first, block
        first += len(block)


def _store(name: str, blocks: Iterable[Any]) -> Stored:
    return Stored(name).fill(blocks)


def _store_repeatable(name: str, reread: Callable[[], Iterable[Any]]) -> Stored:
    return Stored(name, reread).fill(reread())


def _measured[Summary](measure: Callable[[Stored], Summary], stored: Stored) -> Summary:
    for event, count in stored.tallies.items():
        tally(event, count)
    return measure(stored)


def _extents(stored: Stored) -> list[list[Extent]]:
    return [stored.measured()]
