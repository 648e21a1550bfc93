"""Running a pipeline for a range of past periods."""

import time
from collections.abc import Callable
from datetime import date, datetime

from dalgo.errors import UsageError, counted
from dalgo.pipeline.definitions import BOUNDS, Pipeline
from dalgo.pipeline.parameters import mentioned
from dalgo.pipeline.results import RunResult
from dalgo.pipeline.schedule.periods import Interval, read_bound
from dalgo.pipeline.state import Busy

_BUSY_SECONDS = 1.0


def periods_to_fill(pipeline: Pipeline, start: str, end: str, now: datetime) -> list[Interval]:
    """From the texts of `--from` and `--to`."""
    periods, first, last = pipeline.periods, _bound("--from", start), _bound("--to", end)
    if not pipeline.uses_interval:
        raise UsageError(
            f"{pipeline.name} uses neither $start nor $end, so every period would be the same run"
        )
    if periods.instant(first) >= periods.instant(last):
        raise UsageError(f"expected --from before --to, which is not included; found {start} and {end}")
    if periods.instant(last) > now:
        local = now.astimezone(periods.zone)
        raise UsageError(
            f"--to {end} is in the future: it is now {local:%Y-%m-%d %H:%M} in {periods.timezone}"
        )
    return list(periods.between(first, last))


def overwritten(pipeline: Pipeline) -> list[str]:
    """The tables that differ from period to period, and that each period would replace whole."""
    return [
        name
        for name, output in pipeline.outputs.items()
        if not mentioned(output.written, BOUNDS)
        and output.spec.replace_where is None
        and pipeline.nodes[node := pipeline.node_of(name)].kind != "model"
        and any(mentioned(pipeline.nodes[each].written, BOUNDS) for each in pipeline.lineage(node))
    ]


def fill(periods: list[Interval], run: Callable[[Interval], RunResult], log: Callable[[str], None]) -> None:
    """Oldest first, up to the first failure."""
    for index, period in enumerate(periods):
        try:
            result = _when_free(run, period, log)
        except BaseException:
            done = f"{index:,} of {counted(len(periods), 'period')}"
            log(f"stopped at {period}, with {done} done; continue with --from {period.start.isoformat()}")
            raise
        unchanged = all(node.status == "cached" for node in result.nodes.values())
        how = "unchanged" if unchanged else f"done in {result.seconds:.1f} s"
        log(f"{index + 1:,} of {len(periods):,}: {period} {how}")


def _when_free(
    run: Callable[[Interval], RunResult], period: Interval, log: Callable[[str], None]
) -> RunResult:
    has_waited = False
    while True:
        try:
            return run(period)
        except Busy as busy:
            if not has_waited:
                log(f"{busy}; waiting for it")
            has_waited = True
            time.sleep(_BUSY_SECONDS)


def _bound(option: str, text: str) -> date:
    try:
        return read_bound(text)
    except ValueError:
        raise UsageError(
            f"expected a date or a time for {option}, such as 2013-01-31 or 2013-01-31T14:00; found {text!r}"
        ) from None
