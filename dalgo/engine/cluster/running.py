"""A pass on a cluster. Dask waits for ever for a lost worker or scheduler, so every wait here is watched."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from dalgo.engine.cluster.admission import Requirement, identify, require_same, same_dalgo
from dalgo.engine.cluster.timeouts import SILENCE, WORKERS
from dalgo.engine.schedulers import Pass
from dalgo.errors import DalgoError

_TICK_SECONDS = 0.25
_RESTART_SECONDS = 60  # for a local worker, which its nanny is sure to start again

_same_dalgo: WeakKeyDictionary[Any, Requirement] = WeakKeyDictionary()


class Cluster:
    """A `distributed.Client`. Kept results stay on the workers, and are recomputed if one is lost.

    The workers of a cluster that `is_own` were started from this process, and need no checks.
    """

    def __init__(self, client: Any, is_own: bool, requirements: Sequence[Requirement]) -> None:
        self._client, self._is_own, self._requirements = client, is_own, requirements
        self._address = getattr(client.scheduler, "address", "its address")
        self._empty_since: float | None = None

    def admit(self) -> None:
        """Wait for a worker, and check all that there are."""
        if not self._client_is_checked():
            found = self._call(self._client.run_on_scheduler, identify())
            require_same("scheduler", {self._address: found})
            _same_dalgo[self._client] = Requirement(same_dalgo)
        if not self._check_workers():
            # An adaptive cluster starts workers only for tasks that wait.
            demand = self._client.submit(int, pure=False)
            try:
                while not self._watch():
                    time.sleep(_TICK_SECONDS)
            finally:
                demand.release()

    def threads(self) -> int:
        return sum(self._workers().values())

    def run(self, work: Pass) -> tuple[Any, list[Any]]:
        from distributed import KilledWorker

        if not self._client_is_checked():
            self.admit()
        self._require_connection()
        graph, result, keep, watch, on_progress, _ = work
        watched = [key for key in watch if on_progress and key != result]
        futures = self._client.get(graph, [result, *keep, *watched], sync=False)
        try:
            value = self._follow(futures[0], futures[1 + len(keep) :], on_progress)
        except BaseException as error:
            for future in futures:
                future.release()
            if isinstance(error, Exception):
                self._check_workers()  # an unfit newcomer, or a lost scheduler, is the better explanation
            if isinstance(error, KilledWorker):
                raise DalgoError(
                    "several workers died on one task, most likely for want of memory"
                ) from error
            if isinstance(error, CancelledError):
                raise DalgoError(f"the Dask scheduler at {self._address} cancelled the work") from error
            raise
        if not self._is_own:
            self._check_workers()
        return value, futures[1 : 1 + len(keep)]

    def _follow(self, answer: Any, watched: list[Any], on_progress: Callable[[], None] | None) -> Any:
        ended: SimpleQueue[Any] = SimpleQueue()
        for future in watched:
            future.add_done_callback(ended.put)
        gathering = self._start(self._client.gather, answer)
        gathering.add_done_callback(ended.put)
        unreported, next_watch = len(watched), time.monotonic() + _TICK_SECONDS
        try:
            while not gathering.done():
                with suppress(Empty):
                    future = ended.get(timeout=_TICK_SECONDS)
                    if on_progress and future is not gathering and future.status == "finished":
                        future.release()
                        unreported -= 1
                        on_progress()
                if time.monotonic() > next_watch:
                    self._watch()
                    next_watch = time.monotonic() + _TICK_SECONDS
            value = gathering.result()
        finally:
            gathering.cancel()
        for future in watched:
            future.release()
        for _ in range(unreported):
            if on_progress:
                on_progress()
        return value

    def _watch(self) -> bool:
        """Whether there is a worker. Raises once there has been none for too long."""
        if self._check_workers():
            self._empty_since = None
            return True
        self._empty_since = self._empty_since or time.monotonic()
        if time.monotonic() - self._empty_since > max(WORKERS.seconds, self._is_own * _RESTART_SECONDS):
            had_some = self._is_own or _same_dalgo[self._client].met_by
            raise DalgoError(
                f"the Dask scheduler at {self._address} has "
                f"{'lost all its workers' if had_some else 'no workers'}. {WORKERS.advice}"
            )
        return False

    def _client_is_checked(self) -> bool:
        return self._is_own or self._client in _same_dalgo

    def _check_workers(self) -> bool:
        """Check those that are new, and say whether there are any at all."""
        workers = self._workers().keys()
        for requirement in () if self._is_own else (_same_dalgo[self._client], *self._requirements):
            if new := sorted(workers - requirement.met_by):
                requirement.met_by |= requirement.check(partial(self._ask, new))
        return bool(workers)

    def _workers(self) -> dict[str, int]:
        return self._call(self._client.nthreads)

    def _ask(self, workers: list[str], function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        async def off_the_event_loop() -> Any:
            return await asyncio.to_thread(function, *args)

        answers = self._call(self._client.run, off_the_event_loop, workers=workers, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise DalgoError(f"cannot check the worker {address}: {type(answer).__name__}: {answer}")
        return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}

    def _call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self._require_connection()
        call, deadline = self._start(method, *args, **options), time.monotonic() + SILENCE.seconds
        try:
            while time.monotonic() < deadline:
                with suppress(TimeoutError):
                    return call.result(_TICK_SECONDS)
                self._require_connection()
        except (OSError, CancelledError) as error:
            raise self._lost() from error
        finally:
            call.cancel()
        raise DalgoError(f"the Dask cluster at {self._address} has stopped answering. {SILENCE.advice}")

    def _start(self, method: Callable[..., Any], *args: Any, **options: Any) -> Future[Any]:
        async def call() -> Any:
            return await method(*args, **options)  # on its own event loop, a client's methods are awaited

        return asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop)

    def _require_connection(self) -> None:
        if self._client.status != "running":
            raise self._lost()

    def _lost(self) -> DalgoError:
        return DalgoError(f"lost the connection to the Dask scheduler at {self._address}")
