"""What a scheduler is asked to run, and the one that runs it on threads of this process."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import dask
import dask.local
from dask.system import CPU_COUNT

from dalgo.engine.memory import resident_bytes
from dalgo.engine.task import Host, adopt_thread, temporary_folder

Graph = Mapping[Any, Any]

_GRACE_SECONDS = 1.0  # for running tasks to reach the end of a block; one that is compiling cannot
_DRIVER_BYTES = 100 * 2**20  # for summaries and models, and libraries that load late
_LEAST_FOR_TASKS = 400 * 2**20  # what is cached in a light pass must leave room for a heavy one


class Pass(NamedTuple):
    graph: Graph
    result: Any  # the key whose value is wanted
    keep: Sequence[Any]  # keys whose values later passes will use
    watch: Sequence[Any]  # keys for each of which `on_progress` is called
    on_progress: Callable[[], None] | None
    task_bytes: int


class Scheduler(Protocol):
    def run(self, work: Pass) -> tuple[Any, list[Any]]:
        """The result, and for each kept key a handle that later tasks can take."""


class Threads:
    """Dask's local scheduler, on as many threads as the cores and the memory limit allow."""

    def __init__(self, memory_limit: int) -> None:
        self._memory_limit = memory_limit

    def run(self, work: Pass) -> tuple[Any, list[Any]]:
        graph, result, keep, watch, on_progress, task_bytes = work
        is_lone = len(watch) == 1 and len(graph) <= 2
        room, threads = self._memory_limit - _DRIVER_BYTES, 1
        if not is_lone:
            cores = dask.config.get("num_workers", None) or CPU_COUNT
            # Tasks may take half of the limit even when it is used up: the cache has left them that room.
            threads = max(1, min(cores, max(room - resident_bytes(), room // 2) // task_bytes))
        stop = threading.Event()
        host = Host(room - max(threads * task_bytes, _LEAST_FOR_TASKS), temporary_folder(), stop.is_set)
        if is_lone:
            return _in_this_thread(work, host)
        watched = set(watch)

        def task_done(key: Any, *_: Any) -> None:
            if on_progress and key in watched:
                on_progress()

        # With some tasks queued, a thread that finishes need not wait for this one to choose its next.
        submitted, callbacks = threads + threads // 2, [(None, None, None, task_done, None)]
        with _pool(threads, host, stop) as submit:
            value, *kept = dask.local.get_async(
                submit, submitted, graph, [result, *keep], callbacks=callbacks, chunksize=1
            )
        return value, kept


def _in_this_thread(work: Pass, host: Host) -> tuple[Any, list[Any]]:
    """Starting a thread, or even ordering the graph, takes longer than a pass over a small table."""
    values: dict[Any, Any] = {}
    before = adopt_thread(host)
    try:
        for key, task in sorted(work.graph.items(), key=lambda item: item[0] == work.result):
            if key in (work.result, *work.keep) or key in work.graph[work.result].dependencies:
                values[key] = task(values)
    finally:
        adopt_thread(before)
    if work.on_progress:
        work.on_progress()
    return values[work.result], [values[key] for key in work.keep]


@contextmanager
def _pool(threads: int, host: Host, stop: threading.Event) -> Iterator[Callable[..., Any]]:
    started: list[threading.Thread] = []

    def start_thread() -> None:
        adopt_thread(host)
        started.append(threading.current_thread())

    pool = ThreadPoolExecutor(threads, "dalgo", start_thread)
    try:
        yield pool.submit
    except BaseException:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
        for thread in started:
            thread.join(_GRACE_SECONDS / len(started))
        raise
    pool.shutdown()
