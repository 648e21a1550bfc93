"""Periods against a clock that is watched minute by minute."""

from bisect import bisect_right
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dalgo.errors import UsageError
from dalgo.learning.validation import validate
from dalgo.pipeline.schedule.periods import Periods
from dalgo.pipeline.schedule.spec import ScheduleSpec, duration

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
CHANGES = [
    ("UTC", "2028-02-29"),
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("America/Sao_Paulo", "2017-10-15"),  # midnight is skipped
    ("America/Sao_Paulo", "2018-02-18"),  # 23:00 comes twice
    ("America/Havana", "2023-11-05"),  # midnight comes twice
    ("America/Nuuk", "2024-03-31"),  # the day's last hour is skipped
    ("America/St_Johns", "2010-11-07"),  # 00:01 goes back to the day before
    ("Australia/Lord_Howe", "2023-10-01"),  # by half an hour
    ("Australia/Lord_Howe", "2023-04-02"),
    ("Pacific/Apia", "2011-12-30"),  # the whole day is skipped
]
MINUTES = {"0": {0}, "30": {30}, "59": {59}, "15,45": {15, 45}, "*/20": {0, 20, 40}, "0-2": {0, 1, 2}}
HOURS = {str(hour): {hour} for hour in (0, 1, 2, 3, 23)} | {
    "*": set(range(24)),
    "*/6": {0, 6, 12, 18},
    "1-3": {1, 2, 3},
    "0,23": {0, 23},
}
WEEKDAYS = {"*": set(range(1, 8)), "SUN,TUE,THU,FRI": {7, 2, 4, 5}, "1-6": set(range(1, 7))}


@cache
def watched(zone, day):
    """For each minute around the day: the instant, what the clock shows, and the times it first reaches."""
    moment = datetime.fromisoformat(day).replace(tzinfo=UTC) - 8 * DAY
    highest, minutes = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None), []
    for _ in range(11 * 1440):
        moment += MINUTE
        wall = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        minutes.append(
            (moment, [wall], [highest + MINUTE * (n + 1) for n in range((wall - highest) // MINUTE)])
        )
        highest = max(highest, wall)
    named = set().union(*MINUTES.values())
    return [each for each in minutes if any(wall.minute in named for wall in each[1] + each[2])]


def ticks(change, minute, hour, weekday):
    """Each as its instant and its bound. A set time fires when it is first reached, and a * when shown."""
    follows_clock, daily = "*" in minute + hour, len(MINUTES[minute]) == len(HOURS[hour]) == 1
    minutes, hours, weekdays = MINUTES[minute], HOURS[hour], WEEKDAYS[weekday]
    found = {
        (moment, wall.date() if daily else moment)
        for moment, shown, reached in watched(*change)
        for wall in (shown if follows_clock else reached)
        if wall.minute in minutes and wall.hour in hours and wall.isoweekday() in weekdays
    }
    return sorted(found)


@pytest.mark.parametrize("change", CHANGES, ids=" ".join)
@settings(max_examples=20)
@given(st.tuples(*(st.sampled_from(list(each)) for each in (MINUTES, HOURS, WEEKDAYS))), st.integers(0, 1))
def test_periods_are_those_of_a_watched_clock(change, fields, lookback):
    periods = Periods("{} {} * * {}".format(*fields), change[0], lookback)
    moments, bounds = zip(*ticks(change, *fields), strict=True)
    middle = datetime.fromisoformat(change[1]).replace(tzinfo=UTC)
    for moment in (each for each in moments if -DAY / 2 < each - middle < DAY):
        for now in (moment - timedelta.resolution, moment):
            last = bisect_right(moments, now) - 1
            assert periods.latest(now) == (bounds[last - 1 - lookback], bounds[last])
    assert [periods.due(bound) for bound in bounds] == list(moments)
    skipped_day = (date(2011, 12, 30), date(2011, 12, 31))
    assert list(periods.between(bounds[0], bounds[-1])) == [
        pair for pair in pairwise(bounds) if pair != skipped_day
    ]


@settings(max_examples=100)
@given(
    st.sampled_from(CHANGES),
    st.sampled_from(["@daily", "30 2 * * *", "0 3 * * MON", "0 */6 * * *", "30 1,2 * * *"]),
    st.lists(st.integers(-4, 4) | st.floats(-4, 4), min_size=2, max_size=2),
)
def test_any_range_is_tiled_exactly(change, cron, offsets):
    periods, day = Periods(cron, change[0], lookback=2), date.fromisoformat(change[1])
    midnight = datetime.fromisoformat(change[1]).replace(tzinfo=UTC)
    start, end = ((day if isinstance(each, int) else midnight) + each * DAY for each in offsets)
    tiles = list(periods.between(start, end))
    if periods.instant(start) >= periods.instant(end):
        assert tiles == []
        return
    edges = [periods.instant(bound) for bound in (start, *(each for tile in tiles for each in tile), end)]
    assert edges[::2] == edges[1::2]
    assert all(type(tile.start) is type(tile.end) and tile.start < tile.end for tile in tiles)
    assert all(periods.instant(periods.after(tile.start)) >= periods.instant(tile.end) for tile in tiles)


@pytest.mark.parametrize(
    ("cron", "start", "end"),
    [
        ("0 3 * * *", "2027-01-05", "2027-01-06"),
        ("0 13 * * *", "2027-01-04", "2027-01-05"),
        ("0 3 * * MON", "2026-12-28", "2027-01-04"),
        ("@weekly", "2026-12-27", "2027-01-03"),
        ("@monthly", "2026-12-01", "2027-01-01"),
        ("0 0 L * *", "2026-11-30", "2026-12-31"),
        ("0 0 29 2 *", "2020-02-29", "2024-02-29"),
        ("0 0 5 * MON", "2027-01-04", "2027-01-05"),
        ("@hourly", "2027-01-06T11:00:00+00:00", "2027-01-06T12:00:00+00:00"),
    ],
)
def test_the_latest_period(cron, start, end):
    assert str(Periods(cron, "UTC").latest(datetime(2027, 1, 6, 12, 30, tzinfo=UTC))) == f"[{start}, {end})"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30s", 30), ("10 minutes", 600), ("2h", 7200), ("1h 30m", 5400), ("0.5 Days", 43200)],
)
def test_durations(text, seconds):
    assert duration(text).total_seconds() == seconds


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("cron", "0 0 30 2 *", "can never fire"),
        ("cron", "0 0 */31 2 MON#5", "can never fire"),
        ("cron", "61 * * * *", "bad minute"),
        ("cron", "* * * * * *", "five fields"),
        ("cron", "@dayly", "Did you mean '@daily'"),
        ("timezone", "America/NewYork", "Did you mean 'America/New_York'"),
        ("timezone", "../passwd", "unknown time zone"),
        ("lookback", -1, ">= 0"),
        ("since", "yesterday", "a date such as"),
        ("since", date(1, 1, 1), "a date such as"),
        *(("timeout", each, "such as 30s") for each in (30, "30", "0s", "-1s", "1 month", "soon", "1h 3x")),
    ],
)
def test_a_wrong_setting_is_named(key, value, message):
    with pytest.raises(UsageError, match=message) as caught:
        validate(ScheduleSpec, {"cron": "@daily", key: value})
    assert caught.value.about[0] == key


def test_a_cron_that_only_names_skipped_times_is_refused():
    with pytest.raises(UsageError, match="can never fire"):
        Periods("* 2 8-14 3 */7", "America/New_York")
