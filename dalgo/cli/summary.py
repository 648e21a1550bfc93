"""What is printed of runs: one's summary, and the history. Nothing heavy is imported."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dalgo.cli.terminal import plain, print_grid, print_section, say
from dalgo.errors import counted, without_secrets
from dalgo.learning.wording import format_metric
from dalgo.pipeline.history import Run
from dalgo.pipeline.results import Published, RunResult

_LONGEST_REMARK = 100


def print_run(result: RunResult) -> None:
    is_done = result.status == "done"
    heading = f"{result.name}: {result.status} {'in' if is_done else 'after'} {result.seconds:.1f} s"
    say(
        f"{heading}{', for ' * bool(interval := _interval(result))}{interval}\n",
        f"bold {'green' if is_done else 'red'}",
    )
    nodes = [
        (
            name,
            node.kind,
            "" if node.rows is None else f"{node.rows:,}",
            f"{node.seconds:.2f} s" if node.status != "cached" else "",
            (node.status != "cached" and node.passes) or "",
            plain(
                node.status + ": " * bool(node.reason) + node.reason, "dim" if node.status == "cached" else ""
            ),
        )
        for name, node in result.nodes.items()
    ]
    print_grid(["node", "kind", "rows", "time", "passes", "status"], nodes, right=(2, 3, 4))
    print_section(
        "Metrics",
        [
            (name, f"on {node.measured_on}" if node.measured_on else "", listed_metrics(node.metrics))
            for name, node in result.nodes.items()
            if node.metrics
        ],
    )
    print_section(
        "Notes",
        [
            (name, plain(without_secrets(note), "yellow", one_line=False))
            for name, node in result.nodes.items()
            for note in node.notes
        ],
    )
    print_section(
        "Published", [(name, near(each.path), *_outcome(each)) for name, each in result.outputs.items()]
    )


def print_record(run: Run) -> None:
    """One run of the history, in full."""
    result = run.result
    say(f"Run {result.number}, started by `dalgo {run.trigger}` at {_local(run)}")
    print_run(result)
    print_section("Parameters", list(result.params.items()))
    nodes = result.nodes.items()
    print_section(
        "Inputs",
        [
            (
                name,
                node.input["path"],
                counted(node.input["files"], "file"),
                counted(node.input["bytes"], "byte"),
            )
            for name, node in nodes
            if node.input
        ],
    )
    print_section(
        "Checks", [(name, check.status, check.title) for name, node in nodes for check in node.checks]
    )
    print_section("Error", [(plain(result.error, one_line=False),)] if result.error else [])


def print_history(runs: Sequence[Run]) -> None:
    rows = [
        (
            run.result.number,
            _local(run),
            run.trigger,
            _interval(run.result),
            plain(run.result.status, "" if run.result.status == "done" else "red"),
            f"{run.result.seconds:.1f} s" if run.result.seconds else "",
            _remark(run.result),
        )
        for run in runs
    ]
    print_grid(["run", "started", "by", "interval", "status", "time", ""], rows, right=(0, 5))


def listed_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{metric} {format_metric(metric, value)}" for metric, value in metrics.items())


def near(location: str) -> str:
    return without_secrets(
        os.path.relpath(location) if Path(location).is_relative_to(Path.cwd()) else location
    )


def _outcome(output: Published) -> tuple[str, str]:
    state = {"written": "", "cached": "unchanged", "kept": "not replaced"}[output.status]
    size = "" if output.status == "kept" else "model" if output.rows is None else counted(output.rows, "row")
    return size, state if output.status == "cached" else ": ".join(filter(None, [state, output.detail]))


def _interval(result: RunResult) -> str:
    return (
        f"[{result.params['start']}, {result.params['end']})"
        if {"start", "end"} <= result.params.keys()
        else ""
    )


def _local(run: Run) -> str:
    return f"{run.started.astimezone():%Y-%m-%d %H:%M:%S}"


def _remark(result: RunResult) -> str:
    if result.status != "done":
        line = (result.error or "").partition("\n")[0].removeprefix("interrupted")
        return line if len(line) <= _LONGEST_REMARK else line[: _LONGEST_REMARK - 3] + "..."
    statuses = [node.status for node in result.nodes.values()]
    kept = [f"{name} not replaced" for name, each in result.outputs.items() if each.status == "kept"]
    return ", ".join(
        [*(f"{statuses.count(each)} {each}" for each in ("ran", "cached") if each in statuses), *kept]
    )
