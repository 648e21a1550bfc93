"""A child process that has a time limit, and that does not outlive its parent."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

#: Between SIGTERM and SIGKILL. Docker gives the scheduler itself 10 seconds.
GRACE_SECONDS = 8.0
_POLL_SECONDS = 0.05
_MOST_OUTPUT = 2**24


class Ending(NamedTuple):
    #: Negative if a signal ended it.
    status: int
    timed_out: bool
    #: The end of its standard output.
    output: str


def supervise(
    command: Sequence[str],
    *,
    limit: float | None,
    stopping: Callable[[], bool],
    relay: Callable[[str], None],
    folder: Path | None = None,
    variables: Mapping[str, str] = {},
    grace: float = GRACE_SECONDS,
) -> Ending:
    """Run until it ends, `limit` seconds pass or `stopping()` holds. `relay` gets the lines of its stderr."""
    # Files, since a pipe would block a talkative child and be held open by what it leaves behind.
    with tempfile.TemporaryFile("a+b") as output, tempfile.TemporaryFile("a+b") as errors:
        lines = _Lines(errors, relay)
        with _group(grace) as guard:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=folder,
                env={**os.environ, **variables},
                process_group=guard.pid,
            )
            try:
                timed_out = not _wait(child, limit, stopping, lines) and not stopping()
            finally:
                _end(child, guard.pid, grace)
        lines.pass_on(unfinished=True)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT))
        return Ending(child.returncode, timed_out, output.read().decode(errors="replace"))


@contextmanager
def _group(grace: float) -> Iterator[subprocess.Popen[bytes]]:
    """While its leader is unreaped, the group's number cannot pass to a stranger."""
    script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py")), str(grace)]
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        script, stdin=subprocess.PIPE, stdout=silent, stderr=silent, process_group=0
    ) as guard:
        try:
            yield guard
        finally:
            guard.kill()


def _wait(
    child: subprocess.Popen[bytes], limit: float | None, stopping: Callable[[], bool], lines: _Lines
) -> bool:
    """Whether it ended by itself."""
    started = time.monotonic()
    while not stopping() and (limit is None or time.monotonic() - started < limit):
        with suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS)
            return True
        lines.pass_on()
    return child.poll() is not None


def _end(child: subprocess.Popen[bytes], group: int, grace: float) -> None:
    """Only the child is asked, as a run stops its own workers. What a success leaves running may go on."""
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(grace)
    if child.returncode != 0:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        child.kill()  # in case it has left the group
        child.wait()


class _Lines:
    """Follows a file that a child is writing."""

    def __init__(self, file: IO[bytes], relay: Callable[[str], None]) -> None:
        self._descriptor, self._relay = file.fileno(), relay
        self._offset, self._rest = 0, b""

    def pass_on(self, *, unfinished: bool = False) -> None:
        size = os.fstat(self._descriptor).st_size
        new = os.pread(self._descriptor, size - self._offset, self._offset)
        self._offset += len(new)
        *lines, self._rest = (self._rest + new + (b"\n" if unfinished else b"")).split(b"\n")
        for line in lines:
            if line.strip():
                self._relay(line.decode(errors="replace").rstrip())
