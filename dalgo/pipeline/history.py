"""The record of a pipeline's runs."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from dalgo.errors import UsageError
from dalgo.pipeline.results import RunResult
from dalgo.pipeline.state import Busy, State


class Run(NamedTuple):
    started: datetime
    trigger: str  # run, schedule or backfill
    #: Its `status` may also be running, interrupted or killed.
    result: RunResult


def begin(state: State, trigger: str, result: RunResult) -> int:
    """Enter a run, and give its number. The caller holds the lock, so no earlier run is still alive."""
    with state.database() as database:
        database.execute("UPDATE runs SET status = 'killed' WHERE status = 'running'")
        started = datetime.now(UTC).isoformat(timespec="seconds")
        row = [started, trigger, json.dumps(result.to_json())]
        return database.execute("INSERT INTO runs VALUES (NULL, ?, ?, 'running', ?)", row).lastrowid or 0


def finish(state: State, result: dict[str, Any], keep: int | None) -> None:
    """Complete the entry from the result as JSON, and drop all but the latest `keep` runs."""
    with state.database() as database:
        row = [result["status"], json.dumps(result), result["number"]]
        database.execute("UPDATE runs SET status = ?, result = ? WHERE number = ?", row)
        if keep is not None:
            database.execute("DELETE FROM runs WHERE number <= ?", [result["number"] - keep])


def runs(state: State, limit: int, until: int | None = None) -> list[Run]:
    """The latest runs, newest first; with `until`, those up to that number."""
    if not state.path("sqlite").exists():
        return []
    with state.database() as database:
        rows = database.execute(
            "SELECT number, started, trigger, status, result FROM runs "
            "WHERE number <= coalesce(?, number) ORDER BY number DESC LIMIT ?",
            [until, limit],
        ).fetchall()
    return [
        Run(
            datetime.fromisoformat(started),
            trigger,
            RunResult.from_json(json.loads(result) | {"number": number, "status": _present(state, status)}),
        )
        for number, started, trigger, status, result in rows
    ]


def numbered(state: State, number: int) -> Run:
    for run in runs(state, 1, min(max(number, 0), 2**62)):
        if run.result.number == number:
            return run
    raise UsageError(f"run {number} of {state.name} is not on record; `dalgo history` lists those that are")


def _present(state: State, status: str) -> str:
    if status == "running":
        with suppress(Busy), state.locked():
            return "killed"
    return status
