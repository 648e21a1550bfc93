"""What code inside a task can ask of the engine, on a thread or on a worker."""

import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import dask

from dalgo.engine.memory import keep_freed_pages, resident_bytes

# Stay under the share of its limit at which a Dask worker starts to spill.
_SHARE_OF_WORKER = 0.55


@dataclass(frozen=True)
class Host:
    """The process in which a task runs."""

    #: The resident size past which cached blocks go to disk.
    cache_ceiling: float
    #: Where they go.
    spill_folder: str
    stopping: Callable[[], bool]


_thread = threading.local()
_tallies: ContextVar[Counter[Any]] = ContextVar("tallies")


def adopt_thread(host: Host | None) -> Host | None:
    """Make it this thread's host, and give the one before."""
    before, _thread.host = getattr(_thread, "host", None), host
    return before


def current_host() -> Host:
    if getattr(_thread, "host", None):
        return _thread.host
    worker = _worker()
    if worker is None:  # one of Dask's own threads, computing a table that was handed to it
        return Host(float("inf"), temporary_folder(), lambda: False)
    keep_freed_pages()
    limit = worker.memory_manager.memory_limit or float("inf")
    return Host(_SHARE_OF_WORKER * limit, worker.local_directory, lambda: False)


def _worker() -> Any:
    try:
        return sys.modules["distributed"].get_worker()
    except KeyError, ValueError:
        return None


def spare_bytes() -> float:
    """Memory that no cache or task has a claim on."""
    return max(0.0, current_host().cache_ceiling - resident_bytes())


def temporary_folder() -> str:
    return dask.config.get("temporary-directory", None) or tempfile.gettempdir()


def until_stopped[Block](blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, ending in an error as soon as the pass is abandoned."""
    stopping = current_host().stopping
    try:
        for block in blocks:
            if stopping():
                raise CancelledError
            yield block
    finally:
        if isinstance(blocks, Generator):
            blocks.close()  # or a traceback would keep its files open


def tally(event: Any, count: int) -> None:
    """Count rows that met `event`. The session's observer hears the total when the pass ends."""
    tallies = _tallies.get(None)
    if count and tallies is not None:
        tallies[event] += count


def with_tallies(work: Callable[..., Any], *args: Any) -> tuple[Any, Counter[Any]]:
    tallies: Counter[Any] = Counter()
    token = _tallies.set(tallies)
    try:
        return work(*args), tallies
    finally:
        _tallies.reset(token)
