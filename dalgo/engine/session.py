"""Where passes run, under what memory limit, and who hears of them."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import dask.base
from dask.system import CPU_COUNT

from dalgo.engine import memory
from dalgo.engine.observer import Observer
from dalgo.engine.schedulers import Cluster, Scheduler, Threads
from dalgo.engine.task import temporary_folder
from dalgo.errors import DalgoError, UsageError, counted

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Session:
    memory_limit: int
    observer: Observer
    client: Any = None

    @property
    def where(self) -> Any:
        """The client whose cluster runs passes, or None for this process's threads."""
        return self.client or _active_client()

    @property
    def scheduler(self) -> Scheduler:
        client = self.where
        return Cluster(client) if client else Threads(self.memory_limit)


_current: ContextVar[Session] = ContextVar("session")


def current_session() -> Session:
    return _current.get(None) or Session(memory.default_limit(), Observer())


@contextmanager
def session(
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    memory_limit: str | int | None = None,
    observer: Observer | None = None,
) -> Iterator[Session]:
    """Choose where the passes inside the `with` block run. What is left out stays as it was.

    Args:
        workers: Start a local cluster of this many processes, on loopback.
        scheduler: Use the existing cluster at this address.
        memory_limit: Such as `"2GB"`. It covers this process and the workers that it starts.
        observer: Hears of progress.
    """
    if workers is not None and scheduler is not None:
        raise UsageError("give workers or a scheduler, not both")
    chosen = current_session()
    if memory_limit is not None:
        chosen = replace(chosen, memory_limit=memory.parse_limit(memory_limit))
    with ExitStack() as stack:
        if workers is not None:
            scheduler = stack.enter_context(_local_cluster(workers, chosen.memory_limit))
        if scheduler is not None:
            chosen = replace(chosen, client=stack.enter_context(_connect(scheduler)))
        chosen = replace(chosen, observer=observer or chosen.observer)
        stack.callback(_current.reset, _current.set(chosen))
        yield chosen


def _active_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


@contextmanager
def _local_cluster(workers: int, memory_limit: int) -> Iterator[str]:
    if workers < 1:
        raise UsageError(f"expected at least 1 worker, found {workers}")
    least = memory.SMALLEST_LIMIT * (workers + 1)
    if memory_limit < least:
        raise UsageError(
            f"{counted(workers, 'worker')} and this process need a memory limit of at least "
            f"{memory.describe(least)}, found {memory.describe(memory_limit)}"
        )
    from distributed import LocalCluster

    with ExitStack() as stack:
        # Dask sets the workers' thread counts in this process's environment too.
        stack.callback(_restore_environment, dict(os.environ))
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="dalgo-", dir=temporary_folder()))
        with dask.config.set({"temporary-directory": scratch}):
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=max(1, CPU_COUNT // workers),
                memory_limit=(memory_limit - memory.SMALLEST_LIMIT) // workers,
                host="127.0.0.1",
                dashboard_address=None,
                # With no dashboard the scheduler still serves HTTP, by default on a fixed port.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs="CRITICAL",
            )
        yield stack.enter_context(cluster).scheduler_address


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(
            f"expected a scheduler address such as tcp://host:8786, found {address!r}"
        ) from error
    except OSError as error:
        raise DalgoError(
            f"cannot reach the Dask scheduler at {address}: {error.__cause__ or error}"
        ) from error
