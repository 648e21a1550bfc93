"""The commands `schedule` and `backfill`."""

import sys
import time
from datetime import UTC, datetime
from typing import Annotated

import typer

from dalgo.cli.options import File, RunOptions, parameters, with_run_options
from dalgo.cli.process import exit_on_error
lazy from dalgo.cli.progress import showing_progress
lazy from dalgo.cli.terminal import plain
lazy from dalgo.engine.memory import parse_limit
lazy from dalgo.engine.session import session
lazy from dalgo.pipeline import runner
lazy from dalgo.pipeline.results import RunResult
lazy from dalgo.pipeline.schedule.backfill import fill, overwritten, periods_to_fill
lazy from dalgo.pipeline.schedule.host import Host
lazy from dalgo.pipeline.schedule.periods import Interval
lazy from dalgo.pipeline.schedule.scheduler import Scheduler, read_pipeline


@with_run_options
def schedule(
    file: File,
    options: RunOptions,
    once: Annotated[bool, typer.Option("--once", help="Run what is due, and exit with its status.")] = False,
) -> None:
    """Run a pipeline on its schedule, in the foreground."""
    with exit_on_error():
        if options.memory_limit is not None:
            parse_limit(options.memory_limit)  # now, and not at the first tick
        host = Host(file, options.arguments(), _log)
        with host.noting_signals():
            status = Scheduler(file, parameters(options.settings), options.state_dir, host).serve(once=once)
    raise typer.Exit(status)


@with_run_options
def backfill(
    file: File,
    options: RunOptions,
    start: Annotated[
        str, typer.Option("--from", metavar="DATE", help="The first day or time, in the schedule's zone.")
    ],
    end: Annotated[str, typer.Option("--to", metavar="DATE", help="The end, which is not included.")],
    force: Annotated[bool, typer.Option("--force", help="Run every node, changed or not.")] = False,
) -> None:
    """Run a pipeline for past periods, oldest first."""
    with exit_on_error():
        params = parameters(options.settings)
        pipeline = read_pipeline(file, params)
        periods = periods_to_fill(pipeline, start, end, datetime.now(UTC))
        for name in overwritten(pipeline):
            _log(f"warning: the output {name} has no replace_where, so it will hold only the last period")

        def run(period: Interval) -> RunResult:
            with showing_progress() as observer:
                return runner.run(
                    file,
                    params | period._asdict(),
                    force=force,
                    state_dir=options.state_dir,
                    observer=observer,
                    trigger="backfill",
                )

        with session(**options.session()):
            fill(periods, run, _log)


def _log(message: str) -> None:
    print(time.strftime("%Y-%m-%d %H:%M:%S"), plain(message).plain, file=sys.stderr, flush=True)
