"""The `dalgo` command. What the subcommands need is imported lazily, so that `--help` is instant."""

import gc
import json
from pathlib import Path
from typing import Annotated
lazy import shlex
lazy from importlib.metadata import version

import typer

from dalgo.cli import compiling, records, reporting, scheduling
from dalgo.cli.options import AsJson, File, RunOptions, Settings, parameters, with_run_options
from dalgo.cli.process import exit_on_error, leave, stop_on_signals
lazy from dalgo.cli import reference
lazy from dalgo.cli.progress import showing_progress
lazy from dalgo.cli.summary import print_run
lazy from dalgo.cli.terminal import print_grid, say
lazy from dalgo.cli.views import print_plan, print_rows
lazy from dalgo.pipeline import examples, inspection, runner
lazy from dalgo.pipeline.schema import pipeline_schema

app = typer.Typer(
    help="Data pipelines on Dask: Parquet in, checked tables and fitted models out.\n\n"
    "Exit status: 0 done; 1 the run failed; 2 the file or the call is wrong; 3 a check failed.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dalgo {version('dalgo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_run_options
def run(
    file: File,
    options: RunOptions,
    force: Annotated[bool, typer.Option("--force", help="Run every node, changed or not.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Run and publish just this node, with what it needs. May be repeated."
        ),
    ] = None,
    as_json: AsJson = False,
    trigger: Annotated[str, typer.Option(hidden=True)] = "run",
) -> None:
    """Run what has changed in a pipeline, and publish its outputs."""
    with exit_on_error(), showing_progress() as observer:
        result = observer.result
        try:
            runner.run(
                file,
                force=force,
                only=only or (),
                observer=observer,
                trigger=trigger,
                **options.keywords(),
            )
        except BaseException as error:
            result.error = result.error or str(error) or "interrupted"
            raise
        finally:
            observer.stop()
            if as_json:
                print(json.dumps(result.to_json(), indent=2))
            elif not result.error:
                print_run(result)


@app.command()
def check(file: File, settings: Settings = None) -> None:
    """Find a pipeline's mistakes, and print its plan."""
    with exit_on_error():
        print_plan(inspection.check(file, parameters(settings)))


@app.command()
def preview(
    file: File,
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="A source, a table, or a model's table such as model.metrics."),
    ],
    settings: Settings = None,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, metavar="N", help="Rows to show.")] = 10,
) -> None:
    """Print a table's schema and first rows."""
    with exit_on_error():
        with showing_progress() as observer:
            head = inspection.preview(file, name, parameters(settings), rows, observer)
        print_rows(head)


@app.command()
def example(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the examples.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="By default, the example's name.")
    ] = None,
) -> None:
    """List the examples, or write one with its data."""
    with exit_on_error():
        if name is None:
            print_grid([], list(examples.examples().items()))
        else:
            path = examples.write_example(name, folder or Path(name))
            say(f"Wrote {path}. Run it with:\n  dalgo run {shlex.quote(str(path))}")


@app.command()
def algorithms(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the algorithms.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page.")] = False,
) -> None:
    """List the algorithms, or describe one."""
    with exit_on_error():
        if markdown:
            print(reference.as_markdown(name), end="")
        else:
            reference.print_reference(name)


@app.command()
def schema() -> None:
    """Print the JSON Schema of pipeline files, for editors."""
    print(json.dumps(pipeline_schema(), indent=2))


app.command()(scheduling.schedule)
app.command()(scheduling.backfill)
app.command()(records.history)
app.command()(reporting.report)
app.command()(records.rollback)
app.command("compile")(compiling.compile_kernels)


def main() -> None:
    gc.set_threshold(700, 10, 1000)  # a full collection walks every library's objects, and finds little
    stop_on_signals()
    try:
        app(prog_name="dalgo")
    except SystemExit as ending:
        leave(ending.code if isinstance(ending.code, int) else int(bool(ending.code)))
