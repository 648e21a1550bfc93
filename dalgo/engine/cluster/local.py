"""A cluster of this machine's own processes, on loopback."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import dask
from dask.system import CPU_COUNT
lazy from distributed import LocalCluster

from dalgo.engine import memory
from dalgo.engine.task import temporary_folder
from dalgo.errors import DalgoError, UsageError, counted

_LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(workers: int, memory_limit: int, dashboard: int | None) -> Iterator[Any]:
    if workers < 1:
        raise UsageError(f"expected at least 1 worker, found {workers}")
    least = memory.SMALLEST_LIMIT * (workers + 1)
    if memory_limit < least:
        raise UsageError(
            f"{counted(workers, 'worker')} and this process need a memory limit of at least "
            f"{memory.describe(least)}, found {memory.describe(memory_limit)}"
        )
    if dashboard is not None:
        _require_dashboard(dashboard)
    start = LocalCluster  # loaded now, or undoing the settings below would drop the defaults that it adds
    with ExitStack() as stack:
        # Dask sets the workers' thread counts in this process's environment too.
        stack.callback(_restore_environment, dict(os.environ))
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="dalgo-", dir=temporary_folder()))
        # Dask's sampling profiler takes the GIL a hundred times a second, and only the dashboard shows it.
        settings = {
            "temporary-directory": scratch,
            "distributed.worker.profile.enabled": dashboard is not None,
        }
        with dask.config.set(settings), _explained():
            cluster = start(
                n_workers=workers,
                threads_per_worker=max(1, CPU_COUNT // workers),
                memory_limit=(memory_limit - memory.SMALLEST_LIMIT) // workers,
                host=_LOOPBACK,
                dashboard_address=None,
                # With no dashboard the scheduler still serves HTTP, by default on a fixed port.
                scheduler_kwargs={
                    "dashboard": dashboard is not None,
                    "dashboard_address": f"{_LOOPBACK}:{dashboard or 0}",
                },
                silence_logs="CRITICAL",
                preload=[*dask.config.get("distributed.worker.preload"), "dalgo.engine.cluster.preload"],
            )
        yield stack.enter_context(cluster)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # such as Dask's settings demanding certificates that are not there
        raise DalgoError(f"cannot start the local workers: {error.__cause__ or error}") from error


def _require_dashboard(port: int) -> None:
    if type(port) is not int or not 0 <= port < 2**16:
        raise UsageError(f"expected a port from 0 to 65535 for the dashboard, found {port!r}")
    if find_spec("bokeh") is None:
        raise UsageError("the dashboard needs bokeh: install dalgo[dashboard]")
    try:  # Dask would move to another port
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise DalgoError(
            f"cannot serve the dashboard on port {port}: {os.strerror(error.errno or 0)}"
        ) from None


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)
