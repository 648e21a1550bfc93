"""The scheduler on an injected clock, with real files, state and locks, and runs that only take note."""

import random
from contextlib import ExitStack
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from dalgo.errors import UsageError
from dalgo.pipeline import history
from dalgo.pipeline.results import RunResult
from dalgo.pipeline.schedule import scheduler
from dalgo.pipeline.schedule.host import Host, Outcome
from dalgo.pipeline.state import Busy, State

BODY = "sources: {rows: rows.csv}\ntables: {day: {from: rows, steps: [filter: t >= $start AND t < $end]}}\n"
DAILY = "cron: 0 3 * * *"
FAULT = Outcome(1, "the disk is on fire")


def at(text):
    return datetime.fromisoformat(f"2027-{text}+00:00")


class Simulated(Host):
    def __init__(self, folder):
        self.lines, self.file = [], folder / "p.yaml"
        super().__init__(self.file, [], self.lines.append)
        self.state = State(self.file, "p")
        self.runs, self.alerts, self.events = [], [], {}
        self.outcomes, self.run_seconds, self.elapsed = [], 0, 0.0

    def write(self, schedule, more=""):
        self.file.write_text(f"schedule: {{{schedule}}}\n{BODY}{more}")

    def serve(self, start, end=None):
        """With no end, it is `--once`."""
        self.wall, self.end, self.stopped_by = at(start), at(end or "12-31T00:00"), None
        return scheduler.Scheduler(self.file, {}, None, self).serve(once=end is None)

    def now(self):
        return self.wall

    def monotonic(self):
        return self.elapsed

    def sleep(self, seconds):
        coming = [at(when) for when in self.events] + [self.end]
        if seconds == scheduler.POLL_SECONDS:
            seconds = max(0, min(seconds, (min(coming) - self.wall).total_seconds()))
        self.wall += timedelta(seconds=seconds)
        self.elapsed += seconds
        for when in [each for each in self.events if at(each) <= self.wall]:
            self.events.pop(when)()
        if self.wall >= self.end:
            self.stopped_by = 15

    def run(self, covers, timeout):
        self.runs.append((self.wall, covers))
        self.sleep(self.run_seconds)
        return self.outcomes.pop(0) if self.outcomes else Outcome(0)

    def alert(self, command, details):
        self.alerts.append(details)
        return Outcome(1)

    @property
    def times(self):
        return [f"{when:%m-%dT%H:%M}" for when, _ in self.runs]

    @property
    def covered(self):
        return ["..".join(bound.isoformat()[5:16] for bound in covers) for _, covers in self.runs]

    def said(self, words):
        return sum(words in line for line in self.lines)


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 12 * 3600 + 1)
    return Simulated(tmp_path)


@pytest.mark.parametrize(
    ("cron", "start", "end", "times"),
    [
        ("30 2 * * *", "03-13T07:30", "03-15T12:00", ["03-13T07:30", "03-14T07:00", "03-15T06:30"]),
        ("30 1 * * *", "11-06T05:30", "11-08T12:00", ["11-06T05:30", "11-07T05:30", "11-08T06:30"]),
        ("30 * * * *", "11-07T04:30", "11-07T07:00", ["11-07T04:30", "11-07T05:30", "11-07T06:30"]),
    ],
)
def test_each_period_runs_once_as_the_clocks_change(host, cron, start, end, times):
    host.write(f"cron: {cron}", "timezone: America/New_York")
    assert host.serve(start, end) == 0
    assert host.times == times
    assert all(one.end == other.start for (_, one), (_, other) in pairwise(host.runs))


@pytest.mark.parametrize(
    ("settings", "covered", "skipped"),
    [
        ("", ["01-09..01-10", "01-10..01-11", "01-11..01-12", "01-12..01-13"], None),
        ("lookback: 2", ["01-07..01-10", "01-08..01-11", "01-09..01-12", "01-10..01-13"], None),
        (
            "since: 2027-01-09, lookback: 2",
            ["01-09..01-10", "01-09..01-11", "01-09..01-12", "01-10..01-13"],
            None,
        ),
        (
            "since: 2027-01-08",
            ["01-08..01-09", "01-09..01-10", "01-10..01-11", "01-11..01-12", "01-12..01-13"],
            None,
        ),
        ("since: 2027-01-12", ["01-12..01-13"], None),
        ("catch_up: latest", ["01-09..01-10", "01-12..01-13"], "--from 2027-01-10 --to 2027-01-12"),
        ("catch_up: latest, lookback: 2", ["01-07..01-10", "01-10..01-13"], None),
    ],
)
def test_a_first_start_and_then_downtime(host, settings, covered, skipped):
    host.write(f"{DAILY}, {settings}")
    assert [host.serve(day) for day in ("01-10T12:00", "01-11T02:59", "01-13T03:00", "01-13T04:00")] == [
        0
    ] * 4
    assert host.covered == covered
    assert host.said(skipped) if skipped else not host.said("skipped")


def test_runs_longer_than_their_period_follow_one_another_and_once_still_ends(host):
    host.write("cron: '@hourly', since: 2027-01-10")
    host.run_seconds = 5400
    assert host.serve("01-10T02:00") == 0
    assert host.times == ["01-10T02:00", "01-10T03:30"]
    host.serve("01-10T05:00", "01-10T07:00")
    assert host.covered == [f"01-10T0{hour}:00..01-10T0{hour + 1}:00" for hour in range(4)]


def test_pruned_history_repeats_nothing(host):
    host.write(DAILY)
    host.serve("01-10T12:00")
    result = RunResult(number=history.begin(host.state, "schedule", RunResult()))
    history.finish(host.state, result.to_json(), keep=0)
    host.serve("01-10T13:00")
    assert history.runs(host.state, 10) == []
    assert len(host.runs) == 1


def test_retries_back_off_and_a_failed_period_holds_the_later_ones_until_the_next_tick(host):
    host.write(f"{DAILY}, retries: 4, retry_delay: 10 minutes, on_failure: tell")
    host.outcomes = [FAULT] * 6
    host.serve("01-10T03:00", "01-11T12:00")
    first_day = ["01-10T03:00", "01-10T03:10", "01-10T03:30", "01-10T04:10", "01-10T05:10"]
    assert host.times == [*first_day, "01-11T03:00", "01-11T03:10", "01-11T03:10"]
    assert host.covered == ["01-09..01-10"] * 7 + ["01-10..01-11"]
    (alert,) = host.alerts
    assert (alert["DALGO_START"], alert["DALGO_ATTEMPTS"], alert["DALGO_ERROR"]) == (
        "2027-01-09",
        "5",
        FAULT.error,
    )


@pytest.mark.parametrize(
    ("outcome", "attempts"),
    [
        (FAULT, 3),
        (Outcome(2, "p.yaml:3: table day: unknown column 't'"), 1),
        (Outcome(3, "p.yaml:3: table day: 2 rows fail"), 1),
        (Outcome(2, "p.yaml:2: source rows: there is no file or folder rows.csv"), 3),
    ],
)
def test_once_exits_with_the_status_and_tries_the_period_again_next_time(host, outcome, attempts):
    host.write(f"{DAILY}, on_failure: tell")
    host.outcomes = [outcome] * attempts
    assert host.serve("01-10T03:00") == outcome.status
    assert [alert["DALGO_STATUS"] for alert in host.alerts] == [str(outcome.status)]
    assert host.serve("01-11T03:00") == 0
    assert host.covered == ["01-09..01-10"] * (attempts + 1) + ["01-10..01-11"]


def test_failures_are_told_of_though_newer_periods_keep_overtaking_them(host):
    host.write("cron: '* * * * *', catch_up: latest, retry_delay: 5m, on_failure: tell")
    host.outcomes = [FAULT] * 3
    host.serve("01-10T03:00", "01-10T03:17")
    assert len(host.alerts) == 1
    assert host.said("skipped [2027-01-10T02:59:00+00:00, 2027-01-10T03:15:00+00:00)")


@pytest.mark.parametrize(("edit", "period"), [("lookback: 0", "01-09..01-10"), ("since: 2027-01-10", None)])
def test_an_edit_tries_a_failed_period_again_or_passes_over_it(host, edit, period):
    host.write(DAILY)
    host.outcomes, host.events = [Outcome(3)], {"01-10T09:00": lambda: host.write(f"{DAILY}, {edit}")}
    host.serve("01-10T03:00", "01-11T04:00")
    assert host.covered[1:] == [*filter(None, [period]), "01-10..01-11"]
    assert host.times[1] == ("01-10T09:00" if period else "01-11T03:00")


def test_a_broken_edit_keeps_the_schedule_and_a_removed_one_pauses_it(host):
    host.write(f"{DAILY}, on_failure: tell")
    host.outcomes = [Outcome(0), Outcome(2, "p.yaml:1: broken")]
    host.events = {
        "01-10T09:00": lambda: host.file.write_text("{"),
        "01-11T09:00": lambda: host.file.write_text(BODY),
        "01-12T09:00": lambda: host.write(DAILY),
    }
    host.serve("01-10T03:00", "01-12T10:00")
    assert host.times == ["01-10T03:00", "01-11T03:00", "01-12T09:00", "01-12T09:00"]
    assert host.covered[2:] == ["01-10..01-11", "01-11..01-12"]
    assert (len(host.alerts), host.said("keeping the last"), host.said("no longer has")) == (1, 1, 1)


def test_a_pipeline_renamed_under_its_scheduler_keeps_its_place(host):
    host.write(DAILY)
    host.events = {"01-10T09:00": lambda: host.write(DAILY, "name: other")}
    host.serve("01-10T03:00", "01-10T10:00")
    host.serve("01-12T03:00")
    assert host.covered == ["01-09..01-10", "01-10..01-11", "01-11..01-12"]


def test_a_busy_lock_is_waited_for_and_is_no_failure(host):
    host.write(f"{DAILY}, retries: 0, on_failure: tell")
    with ExitStack() as lock:
        lock.enter_context(host.state.locked())
        with pytest.raises(Busy) as busy, host.state.locked():
            pass
        host.events, host.outcomes = {"01-10T03:00:02": lock.close}, [Outcome(1, str(busy.value))]
        assert host.serve("01-10T03:00") == 0
    assert [when.second for when, _ in host.runs] == [2, 3]
    assert not host.alerts


def test_a_second_scheduler_is_refused(host):
    host.write(DAILY)
    with host.state.locked("schedule.lock"), pytest.raises(Busy, match="another scheduler of p"):
        host.serve("01-10T03:00")
    assert not host.runs


def test_a_clock_that_jumps_neither_repeats_nor_skips_nor_stretches_a_delay(host):
    host.write(f"{DAILY}, retry_delay: 2h")
    host.events = {
        "01-10T09:00": lambda: setattr(host, "wall", at("01-09T01:00")),
        "01-10T12:00": lambda: setattr(host, "wall", at("01-12T12:00")),
        "01-12T13:00": lambda: setattr(host, "wall", at("01-12T04:00")),
    }
    host.outcomes = [Outcome(0), FAULT]
    host.serve("01-10T03:00", "01-12T23:00")
    assert not host.events
    assert host.covered == ["01-09..01-10", "01-10..01-11", "01-10..01-11", "01-11..01-12"]
    assert host.times[1:3] == ["01-12T12:00", "01-12T04:00"]


def test_since_brings_back_a_schedule_that_ran_on_a_clock_far_ahead(host):
    host.write(DAILY)
    host.serve("09-10T03:00")
    host.serve("01-10T03:00")
    assert host.said("If the clock was wrong")
    host.write(f"{DAILY}, since: 2027-01-09")
    host.serve("01-10T03:00")
    host.serve("01-01T03:00")
    host.serve("01-11T03:00")
    assert host.covered == ["09-09..09-10", "01-09..01-10", "01-10..01-11"]


@pytest.mark.parametrize("seed", range(4))
def test_changes_of_cron_and_zone_leave_no_gap_and_no_repeat(host, seed):
    chance, now, spans, by_date, zone = random.Random(seed), at("03-08T00:00"), [], False, None
    for _ in range(10):
        cron = chance.choice(["0 3 * * *", "30 22 * * *", "0 3 * * MON,THU", "0 */12 * * *", "15 2,9 * * *"])
        if not by_date and any(mark in cron.split()[1] for mark in ",/"):
            zone = None  # whole days cannot be tiled across two zones, and have a test of their own
        zone = zone or chance.choice(["UTC", "America/New_York", "Asia/Tokyo"])
        host.write(f"cron: '{cron}', timezone: {zone}")
        now += timedelta(hours=chance.uniform(0, 60))
        host.serve(f"{now:%m-%dT%H:%M}")
        periods = scheduler.read_pipeline(host.file, {}).periods
        by_date = periods.by_date if host.runs else by_date
        spans += [tuple(map(periods.instant, covers)) for _, covers in host.runs]
        host.runs.clear()
        assert spans[-1][1] >= periods.instant(periods.latest(now.replace(second=0)).end)
    assert all(start < end for start, end in spans)
    assert all(one[1] == other[0] for one, other in pairwise(spans))


@pytest.mark.parametrize(("zone", "again"), [("Asia/Tokyo", []), ("America/New_York", ["01-09..01-10"])])
def test_days_stay_whole_in_a_new_zone_and_no_hour_is_lost(host, zone, again):
    host.write(DAILY)
    host.serve("01-10T12:00")
    host.write(f"{DAILY}, timezone: {zone}")
    host.serve("01-11T12:00")
    assert host.covered == ["01-09..01-10", *again, "01-10..01-11"]


def test_mistakes_in_the_call(host):
    host.file.write_text(BODY)
    with pytest.raises(UsageError, match="has no schedule"):
        host.serve("01-10T03:00")
    with pytest.raises(UsageError, match="`start` comes from each period"):
        scheduler.Scheduler(host.file, {"start": "2027-01-01"}, None, host)
