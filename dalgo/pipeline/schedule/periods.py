"""The periods into which a cron expression cuts time."""

import zoneinfo
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from dalgo.errors import UsageError, unknown_name

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAY = timedelta(days=1)
_MOST_DAYS_WITHOUT_A_TICK = 50


class Interval(NamedTuple):
    """Half-open. Each bound is a date, or a datetime in UTC."""

    start: date
    end: date

    def __str__(self) -> str:
        return f"[{self.start.isoformat()}, {self.end.isoformat()})"


@dataclass(frozen=True)
class Periods:
    """A period ends at each tick of the cron, and begins at the tick before.

    If the cron fires at most once a day, the bounds are the ticks' local dates. Otherwise they are the ticks.
    """

    cron: str
    timezone: str
    lookback: int = 0

    def __post_init__(self) -> None:
        self._tick(datetime(2030, 1, 1, tzinfo=UTC), later=True)  # refuses a cron that never fires

    @cached_property
    def zone(self) -> zoneinfo.ZoneInfo:
        return zone_named(self.timezone)

    @cached_property
    def by_date(self) -> bool:
        return len(self._parsed.hours) == len(self._parsed.minutes) == 1

    def latest(self, now: datetime) -> Interval:
        """What the run due at the last tick up to `now` covers, lookback included."""
        end = self.last_due(now)
        return Interval(self.reach(end), end)

    def between(self, start: date, end: date) -> Iterator[Interval]:
        """The single periods that tile [start, end), the first and the last cut at the bounds."""
        start, end = self.as_bound(start), self.as_bound(end)
        while self.instant(start) < self.instant(end):
            stop = min(self.after(start), end, key=self.instant)
            if self.instant(start) < self.instant(stop):  # a zone that crosses the date line skips a day
                yield self.interval(start, stop)
            start = stop

    def interval(self, start: date, end: date) -> Interval:
        """Of two dates if both are dates, and otherwise of two datetimes."""
        start, end = self.as_bound(start), self.as_bound(end)
        if isinstance(start, datetime) or isinstance(end, datetime):
            return Interval(self.instant(start), self.instant(end))
        return Interval(start, end)

    def reach(self, end: date) -> date:
        """The start of the period with that end, moved back by the lookback."""
        for _ in range(1 + self.lookback):
            end = self.before(end)
        return end

    def last_due(self, now: datetime) -> date:
        """The end of the last period that is due by `now`."""
        tick, day = self._tick(now, later=False)
        return day if self.by_date else tick

    def due(self, end: date) -> datetime:
        """When the period with that end is run."""
        return end if isinstance(end, datetime) else self._ticks_on(end)[0]

    def after(self, bound: date) -> date:
        """The first bound of a period that is later than `bound`."""
        if not self.by_date:
            return self._tick(self.instant(bound), later=True)[0]
        return next(self._days(self._day_of(bound) + _DAY, later=True))

    def before(self, bound: date) -> date:
        """The last bound of a period that is earlier than `bound`."""
        earlier = self.instant(bound) - timedelta.resolution
        if not self.by_date:
            return self._tick(earlier, later=False)[0]
        day = self._day_of(earlier) if isinstance(bound, datetime) else bound - _DAY
        return next(self._days(day, later=False))

    def instant(self, bound: date) -> datetime:
        """In UTC. A date stands for the start of that day in the schedule's zone."""
        return instant_in(self.zone, bound)

    def as_bound(self, moment: date) -> date:
        """A date if periods go by date and `moment` starts a day, and otherwise a datetime in UTC."""
        if not self.by_date:
            return self.instant(moment)
        day = self._day_of(moment)
        return day if self.instant(day) == self.instant(moment) else self.instant(moment)

    def _day_of(self, bound: date) -> date:
        return bound.astimezone(self.zone).date() if isinstance(bound, datetime) else bound

    @cached_property
    def _fields(self) -> list[str]:
        text = self.cron.strip()
        if text.startswith("@") and text.lower() not in _ALIASES:
            raise unknown_name("schedule", text, _ALIASES)
        fields = _ALIASES.get(text.lower(), text).split()
        if len(fields) != 5:
            raise UsageError(
                "expected five fields for `cron` (minute, hour, day of month, month, day of week) "
                f"or a name such as @daily, found {self.cron!r}"
            )
        return fields

    @cached_property
    def _parsed(self) -> CronSim:
        fields = self._fields
        try:
            return CronSim(" ".join(fields), datetime.min)
        except (CronSimError, TypeError, ValueError) as error:
            problem = str(error).lower() if isinstance(error, CronSimError) else "bad field"
            raise UsageError(f"the cron {self.cron!r} can never fire: it has a {problem}") from None

    def _days(self, first: date, *, later: bool) -> Iterator[date]:
        """The days that the cron names, from `first` on or back."""
        midnight = datetime.combine(first, time())
        outside = midnight + timedelta(seconds=-1 if later else 1)
        for match in CronSim(" ".join(["0", "0", *self._parsed.parts[3:]]), outside, reverse=not later):
            yield match.date()
        raise self._never_fires()

    def _tick(self, moment: datetime, *, later: bool) -> tuple[datetime, date]:
        """The first tick after `moment`, or the last up to it; and the day whose tick it is."""
        # A change of clocks can carry a tick over midnight, so the days on both sides are tried too.
        days = self._days(self._day_of(moment) + (-_DAY if later else _DAY), later=later)
        found: list[tuple[datetime, date]] = []
        for day in islice(days, _MOST_DAYS_WITHOUT_A_TICK):
            is_last = bool(found)
            ticks = self._ticks_on(day)
            index = bisect_right(ticks, moment.astimezone(UTC)) - (0 if later else 1)
            if 0 <= index < len(ticks):
                found.append((ticks[index], day))
            if is_last:
                return min(found) if later else max(found)
        raise self._never_fires()

    def _ticks_on(self, day: date) -> list[datetime]:
        at_set_times = self.by_date or not any(field.startswith("*") for field in self._fields[:2])
        hours, minutes = frozenset(self._parsed.hours), frozenset(self._parsed.minutes)
        return _ticks(self.zone, day, hours, minutes, at_set_times)

    def _never_fires(self) -> UsageError:
        return UsageError(f"the cron {self.cron!r} can never fire: no day has such a time")


def zone_named(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        raise unknown_name("time zone", name, sorted(zoneinfo.available_timezones())) from None


def read_bound(text: str) -> date:
    """A date or a datetime, from ISO text. Raises ValueError."""
    try:
        bound = date.fromisoformat(text)
    except ValueError:
        bound = datetime.fromisoformat(text)
    if not 1900 <= bound.year <= 9000:  # so that no step of a calendar overflows
        raise ValueError(text)
    return bound


def instant_in(zone: zoneinfo.ZoneInfo, moment: date) -> datetime:
    """In UTC. A date, or a datetime with no zone, is the first instant when `zone`'s clocks reach it."""
    wall = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    if wall.tzinfo:
        return wall.astimezone(UTC)
    while not (instants := _instants(zone, wall)):
        wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
    return instants[0]


def _instants(zone: zoneinfo.ZoneInfo, wall: datetime) -> list[datetime]:
    """When the clocks show `wall`: never if they skip it, and twice if they go back over it."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return [first] if first == second else [first, second] if first < second else []


@lru_cache(maxsize=16)
def _ticks(
    zone: zoneinfo.ZoneInfo, day: date, hours: frozenset[int], minutes: frozenset[int], at_set_times: bool
) -> list[datetime]:
    """As in Debian's cron, a set time fires once whatever the clocks do, and a `*` follows the clocks.

    cronsim is asked only for days, since it steps by whole hours and some zones change by half an hour.
    """
    walls = [datetime.combine(day, time(hour, minute)) for hour in hours for minute in minutes]
    if at_set_times:
        return sorted({instant_in(zone, wall) for wall in walls})
    return sorted(instant for wall in walls for instant in _instants(zone, wall))
