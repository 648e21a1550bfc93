"""All that a scheduler needs from the system: clocks, signals, child processes and a log."""

import json
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import dalgo
from dalgo.errors import CheckError, UsageError, without_secrets
from dalgo.pipeline.schedule.children import Ending, supervise
from dalgo.pipeline.schedule.periods import Interval
from dalgo.pipeline.schedule.spec import duration

HOOK_LIMIT = "1m"
_NAP_SECONDS = 0.1
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ")


class Outcome(NamedTuple):
    #: As `dalgo run` exits.
    status: int
    error: str = ""

    @property
    def was_busy(self) -> bool:
        """Another run took the lock first."""
        return self.status == 1 and bool(re.fullmatch("another run of .* is in progress", self.error))

    @property
    def may_pass(self) -> bool:
        """A mistake or a failed check would only come again, unless a source has yet to arrive in full."""
        at_a_source = re.match(r".*?:\d+: source ", self.error)
        return self.status not in (UsageError.exit_status, CheckError.exit_status) or bool(at_a_source)


class Host:
    def __init__(self, file: Path, arguments: Sequence[str], write: Callable[[str], None]) -> None:
        """`arguments` are for each `dalgo run`, and `write` takes the lines of the log."""
        self._file, self._arguments, self._write = file, arguments, write
        #: The signal that asked for a stop.
        self.stopped_by: int | None = None

    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.stopped_by and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _NAP_SECONDS))

    def log(self, message: str) -> None:
        self._write(without_secrets(message))

    @contextmanager
    def noting_signals(self) -> Iterator[None]:
        """An exception could come between a run's success and its record, so a signal only sets a flag."""

        def note(number: int, _: Any) -> None:
            self.stopped_by = number

        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def run(self, covers: Interval, timeout: str | None) -> Outcome:
        # Without -P, a file such as random.py in the working folder would hide the module of that name.
        safely = [] if Path(dalgo.__file__).parent.parent == Path.cwd() else ["-P"]
        bounds = [f"--set={name}={bound.isoformat()}" for name, bound in covers._asdict().items()]
        options = ["--json", "--trigger=schedule", *self._arguments, *bounds]
        return self._child(
            [sys.executable, *safely, "-m", "dalgo", "run", *options, "--", str(self._file)], timeout
        )

    def alert(self, command: str, details: Mapping[str, str]) -> Outcome:
        shell = ["/bin/sh", "-c", f"exec >&2\n{command}"]
        return self._child(shell, HOOK_LIMIT, folder=self._file.parent, variables=details)

    def _child(self, command: Sequence[str], timeout: str | None, **where: Any) -> Outcome:
        last_line = ""

        def relay(line: str) -> None:
            nonlocal last_line
            last_line = _TIMESTAMP.sub("", line)
            self.log(f"  {last_line}")

        limit = duration(timeout).total_seconds() if timeout else None
        try:
            ending = supervise(
                command, limit=limit, stopping=lambda: bool(self.stopped_by), relay=relay, **where
            )
        except (OSError, ValueError) as error:
            return self._reported(f"cannot start it: {error}")
        printed, error_in_result = _split(ending)
        for line in printed.splitlines():
            self.log(f"  {line}")
        if ending.status == 0:
            return Outcome(0)
        if ending.timed_out:
            return self._reported(f"stopped at the time limit of {timeout}")
        if ending.status < 0 and not self.stopped_by:
            hint = ", as when memory runs out" if ending.status == -signal.SIGKILL else ""
            return self._reported(f"killed by signal {-ending.status}{hint}")
        return Outcome(ending.status, without_secrets(error_in_result or last_line))

    def _reported(self, error: str) -> Outcome:
        self.log(f"  error: {error}")
        return Outcome(1, without_secrets(error))


def _split(ending: Ending) -> tuple[str, str]:
    """What users' code printed, and the error in the JSON result that follows it."""
    at = max(ending.output.rfind('{\n  "'), 0)
    with suppress(ValueError, AttributeError):
        result, length = json.JSONDecoder().raw_decode(ending.output[at:])
        return (ending.output[:at] + ending.output[at + length :]).strip(), str(result.get("error", ""))
    return ending.output, ""
