"""One run of a pipeline: under its lock, and in its history."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from dalgo.engine.memory import parse_limit
from dalgo.errors import DalgoError, without_secrets
from dalgo.pipeline import history
from dalgo.pipeline.receipt import Receipts
from dalgo.pipeline.results import RunObserver, RunResult
from dalgo.pipeline.state import State
lazy from dalgo.pipeline.definitions import Pipeline, state_of
lazy from dalgo.pipeline.execution import Execution
lazy from dalgo.tables.outputs.publication import Publication


def run(
    path: str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    *,
    force: bool = False,
    only: str | Sequence[str] = (),
    state_dir: str | os.PathLike[str] | None = None,
    observer: RunObserver | None = None,
    trigger: str = "run",
    workers: int | None = None,
    scheduler: str | None = None,
    memory_limit: str | int | None = None,
    tls_ca_file: str | os.PathLike[str] | None = None,
    tls_cert: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
    dashboard: int | None = None,
) -> RunResult:
    """Run what has changed in a pipeline, and publish its outputs. If it raises, no output has changed.

    The keywords are the options of `dalgo run`. `trigger` is what the history says started the run.
    """
    started, observer = time.perf_counter(), observer or RunObserver()
    result, only = observer.result, [only] if isinstance(only, str) else list(only)
    where: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "memory_limit": memory_limit}
    where |= {"tls_ca_file": tls_ca_file, "tls_cert": tls_cert, "tls_key": tls_key, "dashboard": dashboard}
    if memory_limit is not None:
        parse_limit(memory_limit)
    receipts = Receipts(path, state_dir, params or {}, only)
    if not force and (receipt := receipts.read()):
        state = State(path, receipt.result["name"], state_dir)
        with state.locked():
            if not state.journal.exists() and receipt.still_holds():
                with _in_history(state, trigger, result, receipt.runs_kept, started):
                    receipt.repeated(result)
                return result

    try:
        pipeline = Pipeline(path, params)
    except DalgoError as mistake:
        _remember_mistake(lambda: state_of(path, state_dir), trigger, result, mistake)
        raise
    state, result.params = State(path, pipeline.name, state_dir), pipeline.shown_params
    with state.locked():
        receipts.discard()
        with (
            _in_history(state, trigger, result, pipeline.keep.runs, started),
            Publication(state.journal) as publication,
        ):
            execution = Execution(pipeline, state, observer, publication, force, only)
            execution.run(where)
        if receipt := execution.receipt():
            receipts.write(receipt)
    return result


@contextmanager
def _in_history(
    state: State, trigger: str, result: RunResult, keep: int | None, started: float
) -> Iterator[None]:
    result.name = state.name
    result.number, status = history.begin(state, trigger, result), "failed"
    try:
        yield
        result.status = status = "done"
    except KeyboardInterrupt:
        result.error = status = "interrupted"
        raise
    except Exception as error:
        result.error = without_secrets(str(error) if isinstance(error, DalgoError) else repr(error))
        raise
    finally:
        result.seconds = time.perf_counter() - started
        history.finish(state, result.to_json() | {"status": status}, keep)


def _remember_mistake(
    find_state: Callable[[], State], trigger: str, result: RunResult, mistake: DalgoError
) -> None:
    """A pipeline that has a history keeps this failure in it, if its name can still be read."""
    with suppress(DalgoError):
        state = find_state()
        if state.path("sqlite").exists():
            with state.locked(), _in_history(state, trigger, result, None, time.perf_counter()):
                raise mistake
