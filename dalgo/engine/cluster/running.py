"""A pass on a cluster. Kept results stay on the workers, and are computed again if one is lost."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from dask.tokenize import normalize_token
lazy from distributed import KilledWorker

from dalgo.engine.cluster import bundles
from dalgo.engine.cluster.link import TICK_SECONDS, Link, Unreachable
from dalgo.engine.naming import shown
from dalgo.engine.schedulers import Graph, Pass
from dalgo.errors import DalgoError

# Dask pauses for up to 10 ms after each message, so a release just before the next pass would delay that.
_RELEASE_SECONDS = 0.015

_habits: WeakKeyDictionary[Any, dict[str, bundles.Habit]] = WeakKeyDictionary()


class _Unhashed(dict[Any, Any]):
    """A graph whose keys are unique. To name any other, Dask pickles and hashes every task's arguments."""


normalize_token.register(_Unhashed, lambda _: uuid.uuid4().hex)


class _Unbundle(Exception):
    """The pass must start again, with a task for each partition."""


class _Progress:
    """Reports each partition once, though the pass may start again."""

    def __init__(self, work: Pass) -> None:
        self._report, self._left = work.on_progress, len(work.watch) if work.on_progress else 0

    def advance(self, partitions: int) -> None:
        for _ in range(min(partitions, self._left)):
            self._left -= 1
            if self._report:
                self._report()


class Cluster:
    def __init__(self, link: Link) -> None:
        self.link, self._client = link, link.client

    def threads(self) -> int:
        return sum(self.link.admit().values())

    def holders(self, keys: set[Any]) -> dict[Any, list[str]]:
        """The workers that have each kept result."""
        return self.link.call(self._client.scheduler.who_has, keys=list(keys))

    def run(self, work: Pass) -> tuple[Any, list[Any]]:
        workers, progress = self.link.admit(), _Progress(work)
        try:
            value, kept = self._run_in_bundles(work, workers, progress), list[Any]()
        except _Unbundle:
            value, kept = self._run_whole(work, progress)
        if not self.link.is_own:
            self.link.workers()  # one that joined meanwhile may have had a hand in the result
        progress.advance(len(work.watch))
        return value, kept

    def _run_whole(self, work: Pass, progress: _Progress) -> tuple[Any, list[Any]]:
        def report(future: Any) -> None:
            future.release()  # or its summary would stay until the pass ends
            progress.advance(1)

        watched = [key for key in work.watch if work.on_progress and key != work.result]
        with self._submitted(work.graph, [work.result, *work.keep, *watched]) as (answer, *rest):
            kept, reporting = rest[: len(work.keep)], rest[len(work.keep) :]
            (value,) = self._gather([answer], reporting, report)
        _release([answer, *reporting])
        return value, kept

    def _run_in_bundles(self, work: Pass, workers: Mapping[str, int], progress: _Progress) -> Any:
        habit = _habits.setdefault(self._client, defaultdict(bundles.Habit))[shown(work.watch[0][0])]
        if habit.is_large or not (inputs := bundles.cached_inputs(work)):
            raise _Unbundle
        if not (groups := bundles.by_holder(work, self.holders(inputs), workers, habit.size)):
            raise _Unbundle
        graph = bundles.as_graph(work, groups)
        sizes = dict(zip(graph, map(len, groups), strict=True))

        def report(future: Any) -> None:
            if future.type is type(None):
                habit.is_large = True
                raise _Unbundle
            progress.advance(sizes[future.key])

        with self._submitted(graph, list(graph)) as futures:
            # A lost worker's bundle would draw all of its partitions to one other.
            found = self._gather(futures, futures, report, needed=set(workers))
        self._client.loop.add_callback(self._client.loop.call_later, _RELEASE_SECONDS, _release, futures)
        if None in found:
            habit.is_large = True
            raise _Unbundle
        habit.learn(found)
        return bundles.added(work, groups, found)

    @contextmanager
    def _submitted(self, graph: Graph, keys: list[Any]) -> Iterator[list[Any]]:
        futures = self._client.get(_Unhashed(graph), keys, sync=False)
        try:
            yield futures
        except BaseException as error:
            _release(futures)
            if isinstance(error, Exception) and not isinstance(error, Unreachable):
                self.link.workers()  # an unfit newcomer, or a lost scheduler, is the better explanation
            if isinstance(error, KilledWorker):
                other = "" if self.link.is_own else ", or because workers that joined late have no dalgo"
                raise DalgoError(
                    f"several workers died on one task, most likely for want of memory{other}"
                ) from error
            if isinstance(error, CancelledError):
                raise DalgoError(f"the Dask scheduler at {self.link.address} cancelled the work") from error
            raise

    def _gather(
        self,
        answers: list[Any],
        watched: list[Any],
        report: Callable[[Any], None],
        needed: set[str] | None = None,
    ) -> list[Any]:
        """The answers' values. Meanwhile each watched future is reported as it finishes."""
        ended: SimpleQueue[Any] = SimpleQueue()
        gathering = self.link.start(_results, answers)
        gathering.add_done_callback(ended.put)
        for future in watched:
            future.add_done_callback(ended.put)
        next_watch = time.monotonic() + TICK_SECONDS
        try:
            while not gathering.done():
                with suppress(Empty):
                    future = ended.get(timeout=TICK_SECONDS)
                    if future is not gathering and future.status == "finished":
                        report(future)
                if time.monotonic() > next_watch:
                    if not self.link.watch().keys() >= (needed or set()):
                        raise _Unbundle
                    next_watch = time.monotonic() + TICK_SECONDS
            return gathering.result()
        finally:
            gathering.cancel()


async def _results(futures: list[Any]) -> list[Any]:
    return await asyncio.gather(*(future.result() for future in futures))


def _release(futures: list[Any]) -> None:
    for future in futures:
        future.release()
