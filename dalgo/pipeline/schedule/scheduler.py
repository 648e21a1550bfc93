"""The loop of `dalgo schedule`: read the file, ask the agenda, run a period, record it."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

from dalgo.errors import DalgoError, UsageError, counted
from dalgo.pipeline.definitions import Pipeline
from dalgo.pipeline.schedule.agenda import Agenda, Attempts, Cursor, Job
from dalgo.pipeline.schedule.host import Host, Outcome
from dalgo.pipeline.schedule.periods import Interval
from dalgo.pipeline.state import Busy, State

#: How soon an edit, or a jump of the clock, is noticed.
POLL_SECONDS = 5.0
BUSY_SECONDS = 1.0
_LONGEST_ERROR = 4000


def read_pipeline(file: Path, params: Mapping[str, Any]) -> Pipeline:
    for name in params.keys() & set(Interval._fields):
        raise UsageError(f"`{name}` comes from each period, so it cannot be set here")
    pipeline = Pipeline(file, params)
    if pipeline.interval is None and (pipeline.schedule or pipeline.uses_interval):
        raise UsageError(f"each period sets `start` and `end`, so in {file} their defaults must be dates")
    return pipeline


class Scheduler:
    def __init__(self, file: Path, params: Mapping[str, Any], state_dir: Path | None, host: Host) -> None:
        self._file, self._params, self._state_dir, self._host = file, params, state_dir, host
        self._attempts = Attempts()
        self._lock = ExitStack()
        #: The last thing said of a wait, so that it is said once.
        self._waiting_for = ""

        pipeline = read_pipeline(file, params)
        if pipeline.schedule is None:
            raise UsageError(f'{file} has no schedule; add one, such as `schedule: {{cron: "0 3 * * *"}}`')
        self._agenda: Agenda | None = Agenda(pipeline.schedule, pipeline.periods)
        self._state = State(file, pipeline.name, state_dir)
        self._version = _version(pipeline)

    def serve(self, *, once: bool = False) -> int:
        """Until a signal comes or, with `once`, until what is due now is done. Gives the exit status."""
        with self._lock:
            self._lock.enter_context(self._state.locked("schedule.lock", "scheduler"))
            # Or runs that take longer than their period would keep it going for ever.
            horizon = self._host.now() if once else None
            while not self._host.stopped_by:
                try:
                    status = self._step(horizon)
                except (DalgoError, OSError) as error:
                    if once or isinstance(error, BrokenPipeError):
                        raise
                    status = None
                    self._wait(f"error: {error}", POLL_SECONDS)  # such as a full disk, which may pass
                if once and status is not None:
                    return status
                self._read_again()
            self._host.log("stopped")
            return 128 + self._host.stopped_by if once else 0

    def _step(self, horizon: datetime | None) -> int | None:
        """Make one attempt, or wait a little. Gives a status if no more can be done before the next tick."""
        agenda, host, once = self._agenda, self._host, horizon is not None
        if agenda is None:
            self._wait("the file no longer has a schedule, so nothing runs", 0 if once else POLL_SECONDS)
            return UsageError.exit_status
        cursor, now = _cursor(self._state), host.now()
        job = agenda.job(cursor, horizon or now)
        if job is None:
            self._attempts = Attempts()
            self._idle(agenda, cursor, now, once)
            return 0
        if not self._attempts.allow(agenda, now, host.monotonic()):
            retry_at, to_tick = self._attempts.retry_at, (agenda.next_due(cursor, now) - now).total_seconds()
            host.sleep(min(to_tick if retry_at is None else retry_at - host.monotonic(), POLL_SECONDS))
            return None
        try:
            with self._state.locked():
                pass
        except Busy as busy:
            self._wait(f"{busy}; waiting for it", BUSY_SECONDS)
            return None
        return self._attempt(agenda, job, once)

    def _attempt(self, agenda: Agenda, job: Job, once: bool) -> int | None:
        host, self._waiting_for = self._host, ""
        _record(self._state, job.before)  # so that a first period is still owed if it fails
        host.log(f"running {self._state.name} for {job.covers}")
        started = host.monotonic()
        outcome = host.run(job.covers, agenda.spec.timeout)
        if outcome.status == 0:
            _record(self._state, job.after)
            self._attempts = Attempts()
            host.log(f"done {job.covers} in {host.monotonic() - started:.1f} s")
            if job.skipped:
                start, end = (bound.isoformat() for bound in job.skipped)
                host.log(f"skipped {job.skipped}; `dalgo backfill` runs it, with --from {start} --to {end}")
        elif host.stopped_by:
            host.log(f"{job.covers} was cut short, and is still to run")
        elif outcome.was_busy:
            host.sleep(BUSY_SECONDS)
        else:
            return self._failed(agenda, job, outcome, once)
        return None

    def _failed(self, agenda: Agenda, job: Job, outcome: Outcome, once: bool) -> int | None:
        host, now, monotonic = self._host, self._host.now(), self._host.monotonic()
        attempts = self._attempts.after_failure(agenda, now, monotonic, may_pass=outcome.may_pass)
        self._attempts = attempts
        if attempts.retry_at is not None:
            delay, retries = attempts.retry_at - monotonic, agenda.spec.retries
            host.log(f"failed {job.covers}; retry {attempts.failed} of {retries} in {delay:g} s")
            return None
        status = outcome.status if outcome.status in (2, 3) else 1
        again = f"at {_local(agenda, agenda.next_due(job.before, now))}, or when the file is edited"
        host.log(
            f"failed {job.covers} with status {status} after {counted(attempts.failed, 'attempt')}; "
            f"the next attempt is {'on the next start' if once else again}"
        )
        if agenda.spec.on_failure:
            details = {
                "DALGO_PIPELINE": self._state.name,
                "DALGO_FILE": str(self._file.absolute()),
                "DALGO_START": job.covers.start.isoformat(),
                "DALGO_END": job.covers.end.isoformat(),
                "DALGO_STATUS": str(status),
                "DALGO_ATTEMPTS": str(attempts.failed),
                "DALGO_ERROR": outcome.error[:_LONGEST_ERROR],
            }
            host.log("running on_failure")
            alerted = host.alert(agenda.spec.on_failure, {k: _for_environment(v) for k, v in details.items()})
            if alerted.status:
                host.log(f"on_failure failed with status {alerted.status}")
        return status

    def _idle(self, agenda: Agenda, cursor: Cursor | None, now: datetime, once: bool) -> None:
        due = agenda.next_due(cursor, now)
        message = f"{self._state.name} is next due at {_local(agenda, due)}"
        if cursor and agenda.is_ahead(cursor, now):
            message = (
                f"warning: {message}, since periods up to {cursor.bound.isoformat()} have run. "
                "If the clock was wrong then, set `since` to the date to go on from"
            )
        self._wait(message, 0 if once else min((due - now).total_seconds(), POLL_SECONDS))

    def _wait(self, reason: str, seconds: float) -> None:
        if reason != self._waiting_for:
            self._waiting_for = reason
            self._host.log(reason)
        self._host.sleep(seconds)

    def _read_again(self) -> None:
        """A broken file keeps its last schedule, so that its runs fail and `on_failure` tells of it."""
        try:
            pipeline = read_pipeline(self._file, self._params)
            if pipeline.name != self._state.name:
                self._follow(State(self._file, pipeline.name, self._state_dir))
        except (DalgoError, OSError) as error:
            if str(error) != self._version:
                self._version = str(error)
                self._host.log(f"error: {error}")
                self._host.log("keeping the last schedule until the file is mended")
            return
        if _version(pipeline) != self._version:
            self._version, self._attempts, self._waiting_for = _version(pipeline), Attempts(), ""
            self._agenda = Agenda(pipeline.schedule, pipeline.periods) if pipeline.schedule else None
            self._host.log(f"read the edited {self._file}")

    def _follow(self, renamed: State) -> None:
        with ExitStack() as stack:
            stack.enter_context(renamed.locked("schedule.lock", "scheduler"))
            if cursor := _cursor(self._state):
                _record(renamed, cursor)
            self._lock.close()
            self._lock.push(stack.pop_all())
            self._state = renamed


def _version(pipeline: Pipeline) -> str:
    return " ".join(document.digest for document in pipeline.documents)


def _cursor(state: State) -> Cursor | None:
    kept = state.records("schedule").get("cursor")
    return Cursor.from_json(kept) if kept else None


def _record(state: State, cursor: Cursor) -> None:
    state.record("schedule", {"cursor": cursor.to_json()})


def _local(agenda: Agenda, moment: datetime) -> str:
    return f"{moment.astimezone(agenda.periods.zone):%Y-%m-%d %H:%M %Z}"


def _for_environment(text: str) -> str:
    encoding = sys.getfilesystemencoding()
    return text.replace("\0", "\\0").encode(encoding, "backslashreplace").decode(encoding)
