"""Where passes run, under what memory limit, and who hears of them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from dalgo.engine import memory
from dalgo.engine.cluster.admission import Ask, Requirement
from dalgo.engine.cluster.connection import active_client, connected
from dalgo.engine.cluster.link import Link
from dalgo.engine.cluster.local import local_cluster
from dalgo.engine.cluster.running import Cluster
from dalgo.engine.cluster.timeouts import CONNECT, LOCAL_SECONDS
from dalgo.engine.cluster.tls import File, TlsFiles
from dalgo.engine.observer import Observer
from dalgo.engine.schedulers import Scheduler, Threads
from dalgo.errors import UsageError


@dataclass(frozen=True)
class Session:
    memory_limit: int
    observer: Observer
    client: Any = None
    #: Whether dalgo started the client's cluster, on this machine.
    owns_cluster: bool = False
    #: Where the dashboard is served, if one was asked for.
    dashboard_link: str | None = None
    requirements: list[Requirement] = field(default_factory=list)

    @property
    def where(self) -> Any:
        """The client whose cluster runs passes, or None for this process's threads."""
        return self.client or active_client()

    @property
    def cluster(self) -> Cluster | None:
        client = self.where
        return Cluster(Link(client, self.owns_cluster, self.requirements)) if client else None

    @property
    def scheduler(self) -> Scheduler:
        return self.cluster or Threads(self.memory_limit)

    def require_of_workers(self, check: Callable[[Ask], set[str]]) -> None:
        """Hold an existing cluster's workers to a check: those there now, and those that join."""
        if not self.owns_cluster and (cluster := self.cluster):
            self.requirements.append(Requirement(check))
            try:
                cluster.link.admit()
            except BaseException:
                self.requirements.pop()
                raise


_current: ContextVar[Session] = ContextVar("session")


def current_session() -> Session:
    return _current.get(None) or Session(memory.default_limit(), Observer())


@contextmanager
def session(
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    memory_limit: str | int | None = None,
    tls_ca_file: File = None,
    tls_cert: File = None,
    tls_key: File = None,
    dashboard: int | None = None,
    observer: Observer | None = None,
) -> Iterator[Session]:
    """Choose where the passes inside the `with` block run. What is left out stays as it was.

    Args:
        workers: Start a local cluster of this many processes, on loopback.
        scheduler: Use the existing cluster at this address.
        memory_limit: Such as `"2GB"`. It covers this process and the workers that it starts.
        tls_ca_file: For a `tls://` scheduler, the authority that signed its certificate.
        tls_cert: This process's certificate. Each TLS file defaults to Dask's configuration.
        tls_key: Its key, unless the certificate's file holds it.
        dashboard: Serve Dask's dashboard on this port of loopback, or with 0 on a free one. It needs a
            local cluster, so `workers` defaults to 1. The session's `dashboard_link` is its address.
        observer: Hears of progress.
    """
    chosen, files = current_session(), TlsFiles(tls_ca_file, tls_cert, tls_key)
    if workers is not None and scheduler is not None:
        raise UsageError("give workers or a scheduler, not both")
    if files.are_given and scheduler is None:
        raise UsageError("TLS files were given, so expected a scheduler with a tls:// address")
    if dashboard is not None and workers is None:
        if scheduler is not None or chosen.where:
            raise UsageError("an existing scheduler serves its own dashboard: give one or the other")
        workers = 1
    if memory_limit is not None:
        chosen = replace(chosen, memory_limit=memory.parse_limit(memory_limit))
    chosen = replace(chosen, observer=observer or chosen.observer, requirements=list(chosen.requirements))
    with ExitStack() as stack:
        link = None
        if workers is not None:
            local = stack.enter_context(local_cluster(workers, chosen.memory_limit, dashboard))
            scheduler, link = local.scheduler_address, None if dashboard is None else local.dashboard_link
        if scheduler is not None:
            seconds = CONNECT.seconds if workers is None else LOCAL_SECONDS
            client = stack.enter_context(connected(scheduler, files, seconds))
            chosen = Session(chosen.memory_limit, chosen.observer, client, workers is not None, link)
            Link(client, chosen.owns_cluster, ()).admit()
        stack.callback(_current.reset, _current.set(chosen))
        yield chosen
