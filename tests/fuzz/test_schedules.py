"""Cron expressions, lengths of time and the bounds of a period."""

from datetime import UTC, datetime, timedelta

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from dalgo.learning.validation import validate
from dalgo.pipeline.schedule.periods import Periods
from dalgo.pipeline.schedule.spec import ScheduleSpec, duration
from tests.fuzz.inputs import or_refusal, soup

NOW = datetime(2027, 3, 14, 7, 30, tzinfo=UTC)
FIELD = st.sampled_from(["*", "1"]) | soup([*"*,-/#?LW012359", "29", "31", "MON", "feb", "*/", "@daily"], 3)


@given(st.lists(FIELD, min_size=5, max_size=5).map(" ".join), st.sampled_from(["UTC", "America/New_York"]))
def test_a_cron_has_a_period_around_now_or_is_refused(cron, zone):
    with or_refusal():
        periods = Periods(cron, zone)
        start, end = periods.latest(NOW)
        assert periods.due(start) < periods.due(end) <= NOW < periods.due(periods.after(end))
        assert periods.after(start) == end


@st.composite
def minutes(draw):
    """A field, and the minutes that it names."""
    parts, named = [], set()
    for _ in range(draw(st.integers(1, 3))):
        first = draw(st.integers(0, 59))
        last, step = draw(st.integers(first, 59)), draw(st.integers(1, 70))
        text, values = draw(
            st.sampled_from(
                [
                    (f"{first:02}", [first]),
                    (f"{first}-{last}", range(first, last + 1)),
                    (f"{first}-{last}/{step}", range(first, last + 1, step)),
                    (f"*/{step}", range(0, 60, step)),
                ]
            )
        )
        parts, named = [*parts, text], named.union(values)
    return ",".join(parts), sorted(named)


@given(minutes())
def test_a_cron_fires_in_the_minutes_that_it_names(drawn):
    field, named = drawn
    hour = NOW.replace(minute=0)
    periods = Periods(f"{field} * * * *", "UTC").between(
        hour - timedelta(seconds=1), hour + timedelta(hours=1)
    )
    assert [each.start.minute for each in periods][1:] == named


TERM = st.tuples(
    soup([*"0159."], 3), st.sampled_from(["s", " sec", "m ", " minutes ", "h", " days", "x", ""])
)


@given(st.lists(TERM.map("".join), max_size=3).map("".join))
def test_a_length_of_time_is_what_pandas_takes_it_for(text):
    with or_refusal():
        found = duration(text)
        assert found > timedelta(0)
        if text.isascii() and text.isprintable() and found.days < 10_000:
            assert abs(found - pd.Timedelta(text)) < timedelta(milliseconds=1)


WORDS = [
    "2027",
    "-01",
    "-31",
    "T",
    "24:00",
    "03:00",
    "Z",
    "+23:59",
    "-W",
    "1900",
    "Europe/Paris",
    "../",
    "/",
    "UTC",
]


@given(st.sampled_from(["since", "timezone", "timeout"]), soup(WORDS, 5))
def test_any_text_in_a_schedule_is_taken_or_refused(key, text):
    with or_refusal():
        spec = validate(ScheduleSpec, {"cron": "@daily", key: text})
        periods = Periods(spec.cron, spec.timezone or "UTC")
        assert periods.instant(periods.after(spec.since or NOW)) > periods.instant(spec.since or NOW)
