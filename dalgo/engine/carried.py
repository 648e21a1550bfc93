"""State for each row that an algorithm carries from round to round, beside cached blocks.

Each round's state is made from the last one's and kept as a cache is: on disk where memory runs short,
and on a cluster as Dask results, so that a lost worker's share is made again. Nothing is altered in
place, and only the latest state is held.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

from dask.system import CPU_COUNT
from dask.task_spec import Task

from dalgo.engine.partitions import Partitions, merge, reference
from dalgo.engine.session import current_session
from dalgo.engine.store import Stored

_LARGEST_TASK = 128 * 2**20  # on a cluster, where it may have to travel whole


class _State:
    def __init__(self, rows: int, arrays: tuple[Any, ...], summary: Any) -> None:
        self.rows, self.arrays, self.summary = rows, arrays, summary
        self.nbytes = sum(array.nbytes for array in arrays)

    def __len__(self) -> int:
        return self.rows


class Carried:
    def __init__(self, blocks: Partitions[Any]) -> None:
        self._blocks = blocks
        self._handles: list[Any] = []
        #: Each block with its state, which is None at first.
        self.paired: Partitions[tuple[Any, Any]] = blocks.map(_with_no_state)

    def advance(self, step: Callable[..., tuple[Any, Any]], *args: Any, label: str = "update") -> Any:
        """One pass of `state, summary = step(block, state, *args)`, where a state is a tuple of arrays.

        Gives the sum of the summaries, added block by block however the blocks are shared among tasks.
        """
        summaries, handles = self.paired.map(_stepped, step, args).store(label, _summaries)
        self.release()
        self._handles = handles
        self.paired = self._blocks.map_beside(_whole(handles), iter, _with_states)
        return reduce(merge, summaries)

    def release(self) -> None:
        _release(self._handles)
        self._handles = []


@contextmanager
def in_few_tasks[Block](cached: Partitions[Block]) -> Iterator[Partitions[Block]]:
    """The same blocks in about as few tasks as keep every core busy, for very many or very wide passes.

    The tasks then follow from the machine, so only a sum whose order cannot matter may be taken over them.
    """
    cluster = current_session().cluster
    wanted = CPU_COUNT
    if cluster:
        wanted = max(cluster.threads(), cached.nbytes // _LARGEST_TASK, 1)
    if wanted >= len(cached):
        yield cached
        return
    cuts = [len(cached) * index // wanted for index in range(wanted + 1)]
    few = Partitions.concatenate([cached[cuts[at] : cuts[at + 1]].as_one() for at in range(wanted)])
    if not cluster:
        yield few
        return
    _, handles = few.store("gather", _nothing)  # or each pass would fetch blocks from other workers
    try:
        yield replace(_whole(handles), task_bytes=few.task_bytes)
    finally:
        _release(handles)


def _whole(handles: list[Any]) -> Partitions[Any]:
    return Partitions(tuple(Task(None, Stored.blocks, reference(handle)) for handle in handles))


def _release(handles: list[Any]) -> None:
    for handle in handles:
        handle.release()


def _with_no_state(block: Any) -> tuple[Any, None]:
    return block, None


def _with_states(blocks: Iterable[Any], states: Iterable[_State]) -> Iterator[tuple[Any, Any]]:
    return ((block, state.arrays) for block, state in zip(blocks, states, strict=True))


def _stepped(pair: tuple[Any, Any], step: Callable[..., tuple[Any, Any]], args: tuple[Any, ...]) -> _State:
    return _State(len(pair[0]), *step(*pair, *args))


def _summaries(stored: Stored) -> list[Any]:
    return [state.summary for state in stored.blocks()]


def _nothing(_: Stored) -> None:
    return None
