"""One run as a single HTML page that needs no script and no network."""

import os
import uuid
from pathlib import Path

from dalgo.errors import UsageError
from dalgo.pipeline import history
from dalgo.pipeline.state import State
lazy from dalgo.pipeline.report.page import render  # slow to import, so mistakes are found first

_RUNS_SHOWN = 30

#: How every report begins, by which an earlier one is known.
_OPENING = '<!doctype html>\n<html lang="en" data-generator="dalgo report">'


def write_report(state: State, path: Path, run: int | None = None) -> int | None:
    """Of the run with that number, or else the latest. Gives the number."""
    runs = history.runs(
        state, _RUNS_SHOWN, None if run is None else history.numbered(state, run).result.number
    )
    if not runs:
        raise UsageError(f"{state.name} has no run on record in {state.folder}; `dalgo run` makes one")
    target = Path(os.path.realpath(path))
    _require_replaceable(target)

    page = f"{_OPENING}\n{render(state, runs)}\n"
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = target.with_name(f".dalgo-report-{uuid.uuid4().hex}")
    try:
        staged.write_bytes(page.encode())
        _require_replaceable(target)
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)
    return runs[0].result.number


def _require_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_OPENING)) == _OPENING.encode():
                return
    if path.exists():
        what = "a folder" if path.is_dir() else "not a dalgo report"
        raise UsageError(f"{path} is {what}, so it is left as it is; name another file with --output")
