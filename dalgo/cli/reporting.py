"""`dalgo report`."""

from pathlib import Path
from typing import Annotated

import typer

from dalgo.cli.options import File, StateDir
from dalgo.cli.process import exit_on_error
from dalgo.errors import UsageError
lazy from dalgo.cli.terminal import say
lazy from dalgo.pipeline.definitions import state_of
lazy from dalgo.pipeline.report import write_report


def report(
    file: File,
    output: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="By default beside the file: flights.report.html for flights.yaml."
        ),
    ] = None,
    run: Annotated[
        int | None, typer.Option(metavar="N", help="Its number in `dalgo history`. By default, the latest.")
    ] = None,
    state_dir: StateDir = None,
) -> None:
    """Write a run as one HTML page that works offline."""
    with exit_on_error():
        if output and "://" in output:
            raise UsageError("expected a local path for --output, not a URL")
        state = state_of(file, state_dir)
        path = Path(output) if output else file.with_suffix(".report.html")
        say(f"Wrote run {write_report(state, path, run)} of {state.name} to {path}")
