"""The commands that look back: `history` and `rollback`."""

import json
from typing import Annotated

import typer

from dalgo.cli.options import AsJson, File, Settings, StateDir, parameters
from dalgo.cli.process import exit_on_error
lazy from dalgo.cli.summary import listed_metrics, near, print_history, print_record
lazy from dalgo.cli.terminal import print_grid, say
lazy from dalgo.pipeline import history as records
lazy from dalgo.pipeline import production
lazy from dalgo.pipeline.definitions import state_of


def history(
    file: File,
    number: Annotated[int | None, typer.Option("--run", metavar="N", help="Print this run in full.")] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=10**9, metavar="N", help="Runs to list.")
    ] = 20,
    as_json: AsJson = False,
    state_dir: StateDir = None,
) -> None:
    """List a pipeline's runs, newest first."""
    with exit_on_error():
        state = state_of(file, state_dir)
        runs = records.runs(state, limit) if number is None else [records.numbered(state, number)]
        if as_json:
            listed = [
                {"started": run.started.isoformat(), "trigger": run.trigger} | run.result.to_json()
                for run in runs
            ]
            print(json.dumps(listed if number is None else listed[0], indent=2))
        elif number is not None:
            print_record(runs[0])
        elif runs:
            print_history(runs)
        else:
            say(f"{state.name} has no run on record in {state.folder}.")


def rollback(
    file: File,
    name: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Needed if several are versioned.")
    ] = None,
    to: Annotated[
        int | None,
        typer.Option(metavar="N", help="A version. By default, the one that production's replaced."),
    ] = None,
    settings: Settings = None,
    state_dir: StateDir = None,
) -> None:
    """Put an earlier version of a model in production."""
    with exit_on_error():
        found = production.rollback(file, name, to=to, params=parameters(settings), state_dir=state_dir)
        say(f"Version {found.production} of {near(found.folder)} is in production.\n", "bold green")
        rows = [
            (
                "*" * (each.number == found.production),
                each.number,
                each.published,
                listed_metrics(
                    {key: value for key, value in list(each.metrics.items())[:3] if value is not None}
                ),
            )
            for each in found.versions[::-1]
        ]
        print_grid(["", "version", "published", "metrics when fitted"], rows, right=(1,))
        say("\nTables that use it are made again by their next run.")
