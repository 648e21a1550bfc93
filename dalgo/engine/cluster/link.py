"""Talking to a cluster. Dask waits for ever for a lost worker or scheduler, so every wait here is watched."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from dalgo.engine.cluster.admission import Requirement, identify, require_same, same_dalgo
from dalgo.engine.cluster.timeouts import LOCAL_SECONDS, SILENCE, WORKERS
from dalgo.errors import DalgoError

TICK_SECONDS = 0.25

_same_dalgo: WeakKeyDictionary[Any, Requirement] = WeakKeyDictionary()


class Unreachable(DalgoError):
    """The scheduler is gone, or silent."""


class Link:
    """The workers of a cluster that `is_own` were started from this process, and need no checks."""

    def __init__(self, client: Any, is_own: bool, requirements: Sequence[Requirement]) -> None:
        self.client, self.is_own, self._requirements = client, is_own, requirements
        self.address = getattr(client.scheduler, "address", "its address")
        self._empty_since: float | None = None

    def admit(self) -> dict[str, int]:
        """As `workers`, but waits until there is one."""
        if workers := self.workers():
            return workers
        demand = self.client.submit(int, pure=False)  # an adaptive cluster starts workers for waiting tasks
        try:
            while not (workers := self.watch()):
                time.sleep(TICK_SECONDS)
            return workers
        finally:
            demand.release()

    def workers(self) -> dict[str, int]:
        """The threads of each, by address. Those that are new are checked first."""
        self._require_connection()
        if self.is_own:
            return self.call(self.client.nthreads)
        if self.client not in _same_dalgo:
            require_same("scheduler", {self.address: self.call(self.client.run_on_scheduler, identify())})
            _same_dalgo[self.client] = Requirement(same_dalgo)
        workers = self.call(self.client.nthreads)
        for requirement in (_same_dalgo[self.client], *self._requirements):
            if new := sorted(workers.keys() - requirement.met_by):
                requirement.met_by |= requirement.check(partial(self._ask, new))
        return workers

    def watch(self) -> dict[str, int]:
        """As `workers`, but raises once there has been none for too long."""
        workers, now = self.workers(), time.monotonic()
        self._empty_since = None if workers else self._empty_since or now
        if now - (self._empty_since or now) > max(WORKERS.seconds, self.is_own * LOCAL_SECONDS):
            had_some = self.is_own or _same_dalgo[self.client].met_by
            raise DalgoError(
                f"the Dask scheduler at {self.address} has "
                f"{'lost all its workers' if had_some else 'no workers'}. {WORKERS.advice}"
            )
        return workers

    def _ask(self, workers: list[str], function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        async def off_the_event_loop() -> Any:
            return await asyncio.to_thread(function, *args)

        answers = self.call(self.client.run, off_the_event_loop, workers=workers, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise DalgoError(f"cannot check the worker {address}: {type(answer).__name__}: {answer}")
        return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}

    def call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self._require_connection()
        call, started = self.start(method, *args, **options), time.monotonic()
        try:
            while not wait([call], TICK_SECONDS).done:
                self._require_connection()
                if time.monotonic() - started > SILENCE.seconds:
                    raise Unreachable(
                        f"the Dask cluster at {self.address} has stopped answering. {SILENCE.advice}"
                    )
            return call.result()
        except (OSError, CancelledError) as error:
            raise self._lost() from error
        finally:
            call.cancel()

    def start(self, method: Callable[..., Any], *args: Any, **options: Any) -> Future[Any]:
        async def call() -> Any:
            return await method(*args, **options)  # on its own event loop, a client's methods are awaited

        return asyncio.run_coroutine_threadsafe(call(), self.client.loop.asyncio_loop)

    def _require_connection(self) -> None:
        stream = self.client.scheduler_comm  # a scheduler that shuts down closes it, and leaves the status
        if self.client.status != "running" or stream is None or stream.closed():
            raise self._lost()

    def _lost(self) -> DalgoError:
        return Unreachable(f"lost the connection to the Dask scheduler at {self.address}")
