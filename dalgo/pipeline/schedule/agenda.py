"""What a scheduler does next. Nothing here reads a clock, a file or a process."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from dalgo.pipeline.schedule.periods import Interval, Periods, instant_in, read_bound, zone_named
from dalgo.pipeline.schedule.spec import ScheduleSpec, duration

LONGEST_BACKOFF = timedelta(hours=1)
#: More than any two time zones differ by.
_CLEARLY_AHEAD = timedelta(days=2)


class Cursor(NamedTuple):
    """All before `bound` is done. The schedule's zone and `since` are as they were then."""

    bound: date
    timezone: str
    since: date | None = None

    @property
    def instant(self) -> datetime:
        return instant_in(zone_named(self.timezone), self.bound)

    def to_json(self) -> dict[str, Any]:
        return {key: str(value) for key, value in self._asdict().items() if value is not None}

    @staticmethod
    def from_json(given: Mapping[str, str]) -> Cursor:
        since = read_bound(given["since"]) if "since" in given else None
        return Cursor(read_bound(given["bound"]), given["timezone"], since)


class Job(NamedTuple):
    #: `$start` and `$end`, lookback included.
    covers: Interval
    #: The cursor until the run has succeeded, and from then on.
    before: Cursor
    after: Cursor
    #: What `catch_up: latest` passes over.
    skipped: Interval | None = None


@dataclass(frozen=True)
class Agenda:
    """Which period is next. A schedule that has never run has no cursor."""

    spec: ScheduleSpec
    periods: Periods

    def job(self, cursor: Cursor | None, now: datetime) -> Job | None:
        """The run that is due, if any."""
        periods, instant = self.periods, self.periods.instant
        begins, last = self._begins(cursor, now), periods.last_due(now)
        oldest = next(periods.between(begins, last), None)
        if oldest is None:
            return None
        ends = last if self.spec.catch_up == "latest" else periods.as_bound(oldest.end)
        # After a change of cron the cursor lies inside a period, of which only the rest is run.
        start = self._later(periods.reach(ends), self._since if periods.lookback else begins)
        skipped = periods.interval(begins, start) if instant(begins) < instant(start) else None
        before, after = (Cursor(bound, periods.timezone, self.spec.since) for bound in (begins, ends))
        return Job(periods.interval(start, ends), before, after, skipped)

    def next_due(self, cursor: Cursor | None, now: datetime) -> datetime:
        """The first tick after `now` at which there is something to run."""
        done = self._later(self._begins(cursor, now), self.periods.last_due(now))
        return self.periods.due(self.periods.after(done))

    @staticmethod
    def is_ahead(cursor: Cursor | None, now: datetime) -> bool:
        """Whether periods have run that, by this clock, are yet to come."""
        return cursor is not None and cursor.instant > now + _CLEARLY_AHEAD

    @property
    def _since(self) -> date | None:
        return None if self.spec.since is None else self.periods.as_bound(self.spec.since)

    def _begins(self, cursor: Cursor | None, now: datetime) -> date:
        periods = self.periods
        if cursor is None:
            return self._since or periods.before(periods.last_due(now))
        if self._since and self.spec.since != cursor.since and self.is_ahead(cursor, now):
            return self._since
        if isinstance(cursor.bound, datetime) or not periods.by_date:
            return self._later(periods.as_bound(cursor.instant), self._since)
        # Days stay whole, since paths and date columns need them so. In a zone further west the last
        # period ends later than it did, and is run again for the sake of those hours.
        day = cursor.bound
        while periods.instant(day) > cursor.instant:
            day = periods.before(day)
        return self._later(day, self._since)

    def _later(self, bound: date, other: date | None) -> date:
        return bound if other is None else max(bound, other, key=self.periods.instant)


@dataclass(frozen=True)
class Attempts:
    """The failures since the last success, and what the next attempt waits for."""

    failed: int = 0
    #: On the monotonic clock, so that a jump of the wall clock neither cuts a delay nor stretches it.
    retry_at: float | None = None
    #: Once no retry is left: the last period that was due then. The next tick lifts the hold.
    held_at: date | None = None

    def allow(self, agenda: Agenda, now: datetime, monotonic: float) -> bool:
        if self.held_at is not None:
            return agenda.periods.last_due(now) != self.held_at
        return self.retry_at is None or monotonic >= self.retry_at

    def after_failure(self, agenda: Agenda, now: datetime, monotonic: float, *, may_pass: bool) -> Attempts:
        failed = 1 if self.held_at is not None else self.failed + 1
        if not may_pass or failed > agenda.spec.retries:
            return Attempts(failed, held_at=agenda.periods.last_due(now))
        first = duration(agenda.spec.retry_delay).total_seconds()
        delay = min(first * 2 ** min(failed - 1, 32), max(first, LONGEST_BACKOFF.total_seconds()))
        return Attempts(failed, retry_at=monotonic + delay)
