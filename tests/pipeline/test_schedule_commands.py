"""`dalgo schedule` as a real process, and `dalgo backfill`."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import typer
from typer.testing import CliRunner

from dalgo.cli import scheduling
from dalgo.pipeline import history
from dalgo.pipeline.schedule import backfill as backfilling
from dalgo.pipeline.schedule.host import Host
from dalgo.pipeline.schedule.periods import Interval
from dalgo.pipeline.state import State
from tests.helpers import write_files, write_text

PIPELINE = """
sources: {rows: data}
tables:
  part: {from: rows, steps: [filter: t >= $start AND t < $end]}
outputs:
  part: {path: out, replace_where: t >= $start AND t < $end}
"""
STEP = """
import os, sys, time

def wait(rows):
    print("waiting in a step", file=sys.stderr, flush=True)
    while not os.path.exists("go"):
        time.sleep(0.02)
    return rows
"""
YEARLY = f"schedule: {{cron: '@yearly', catch_up: latest, lookback: 100, retries: 0, %s}}{PIPELINE}"
HOURS = [datetime(2013, 3, 8, tzinfo=UTC) + timedelta(hours=n) for n in range(120)]
COMMAND = [
    sys.executable,
    "-c",
    "import typer; from dalgo.cli.scheduling import schedule; typer.run(schedule)",
]


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "data", {"t": HOURS, "n": range(120)})
    return State(write_text(tmp_path / "p.yaml", PIPELINE), "p")


def published():
    return sorted(pq.read_table("out")["n"].to_pylist())


def invoke(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, ["p.yaml", *arguments], catch_exceptions=False)


def backfill(start, end, *more):
    return invoke(scheduling.backfill, "--from", start, "--to", end, *more)


def statuses(state):
    return [(run.trigger, run.result.status) for run in reversed(history.runs(state, 20))]


@contextmanager
def daemon():
    with subprocess.Popen([*COMMAND, "p.yaml"], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    lines = []
    for line in process.stderr:
        if words in line:
            return line
        lines.append(line)
    raise AssertionError("".join(lines))


def test_a_killed_scheduler_leaves_no_lock_and_a_stopped_one_loses_no_period(state, tmp_path):
    write_text(tmp_path / "slow.py", STEP)
    step = "steps: [python: 'slow:wait', "
    write_text(tmp_path / "p.yaml", (YEARLY % "on_failure: touch told").replace("steps: [", step))
    with daemon() as first:
        read_until(first, "waiting in a step")
    with daemon() as second:
        read_until(second, "waiting in a step")
        second.terminate()
        read_until(second, "is still to run")
        assert second.wait() == 0
    (tmp_path / "go").touch()
    assert invoke(scheduling.schedule, "--once").exit_code == 0
    assert statuses(state) == [("schedule", "interrupted"), ("schedule", "interrupted"), ("schedule", "done")]
    assert published() == list(range(120))
    assert not os.path.exists("told")


def test_a_run_is_stopped_at_its_time_limit(state, tmp_path):
    hook = """timeout: 0.01s, on_failure: 'echo "$DALGO_PIPELINE $DALGO_STATUS $DALGO_ERROR" > told'"""
    write_text(tmp_path / "p.yaml", YEARLY % hook)
    assert invoke(scheduling.schedule, "--once").exit_code == 1
    assert (tmp_path / "told").read_text() == "p 1 stopped at the time limit of 0.01s\n"


def test_a_real_run_tells_of_a_busy_lock_and_of_a_source_yet_to_come(state, tmp_path):
    host, period = Host(tmp_path / "p.yaml", [], print), Interval(date(2013, 3, 8), date(2013, 3, 9))
    with state.locked():
        assert host.run(period, None).was_busy
    (tmp_path / "data").rename(tmp_path / "elsewhere")
    outcome = host.run(period, None)
    assert (outcome.status, outcome.may_pass, outcome.was_busy) == (2, True, False)


def test_a_backfill_covers_the_days_of_the_schedules_zone_and_leaves_its_cursor(state, tmp_path):
    write_text(
        tmp_path / "p.yaml",
        f"schedule: {{cron: 0 3 * * *, timezone: America/New_York, lookback: 1}}{PIPELINE}",
    )
    assert backfill("2013-03-09", "2013-03-11").exit_code == 0
    assert published() == list(range(24 + 5, 72 + 4))  # the clocks went forward on the 10th
    assert [run.result.params["start"] for run in history.runs(state, 5)] == ["2013-03-10", "2013-03-09"]
    assert statuses(state) == [("backfill", "done")] * 2
    assert state.records("schedule") == {}
    assert "unchanged" in backfill("2013-03-10", "2013-03-11").stderr
    assert "unchanged" not in backfill("2013-03-10", "2013-03-11", "--force").stderr


def test_a_backfill_waits_for_the_lock_and_says_how_to_continue(state, tmp_path, monkeypatch):
    write_text(tmp_path / "p.yaml", PIPELINE.replace("$end]}", "$end], checks: [n <> 50]}"))
    with ExitStack() as lock:
        lock.enter_context(state.locked())
        monkeypatch.setattr(backfilling, "time", SimpleNamespace(sleep=lambda _: lock.close()))
        result = backfill("2013-03-08", "2013-03-12")
    assert result.exit_code == 3
    assert "waiting for it" in result.stderr and "warning" not in result.stderr
    assert "2 of 4 periods done; continue with --from 2013-03-10" in result.stderr
    assert published() == list(range(48))


def test_a_backfill_warns_of_an_output_that_each_period_replaces(state, tmp_path):
    write_text(tmp_path / "p.yaml", PIPELINE.split("  part: {path")[0] + "  part: out\n  rows: copy")
    result = backfill("2013-03-08T06:00", "2013-03-08T12:00+02:00")
    assert "output part has no replace_where" in result.stderr and "output rows" not in result.stderr
    assert published() == [6, 7, 8, 9]


@pytest.mark.parametrize(
    ("text", "start", "end", "message"),
    [
        (PIPELINE, "2013-03-08", "2999-01-01", "in the future"),
        (PIPELINE, "2013-03-08", "2013-03-08", "--from before --to"),
        (PIPELINE, "March", "2013-03-08", "expected a date or a time for --from"),
        ("sources: {rows: data}", "2013-03-08", "2013-03-09", "neither $start nor $end"),
        (f"params: {{start: 5, end: 6}}{PIPELINE}", "2013-03-08", "2013-03-09", "must be dates"),
    ],
    ids=["future", "empty", "no date", "no bounds", "other bounds"],
)
def test_a_backfill_is_refused(state, tmp_path, text, start, end, message):
    write_text(tmp_path / "p.yaml", text)
    result = backfill(start, end)
    assert (result.exit_code, statuses(state)) == (2, [])
    assert message in result.stderr
