"""Progress on standard error: a bar on a terminal, and plain log lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

from dalgo.cli.terminal import console, plain
from dalgo.errors import counted
from dalgo.pipeline.results import RunObserver

_QUIET_SECONDS = 10


class Display(RunObserver):
    def __init__(self) -> None:
        super().__init__()
        self._title = "planning"
        self._passes = 0

    def started(self, node: str, action: str) -> None:
        super().started(node, action)
        self._title, self._passes = plain(f"{node}: {action or 'reading'}").plain, 0

    def dashboard_at(self, link: str | None) -> None:
        if link:
            print(f"Dask's dashboard is at {link}", file=sys.stderr, flush=True)

    def stop(self) -> None:
        pass

    def _next_pass(self, label: str) -> str:
        self._passes += 1
        return f"{self._title}, pass {self._passes} ({label})"


class Bar(Display):
    def __init__(self) -> None:
        super().__init__()
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
        )
        self._progress = Progress(*columns, TimeElapsedColumn(), console=console(stderr=True), transient=True)
        self._task = self._progress.add_task(self._title, total=None)
        self._progress.start()

    @contextmanager
    def watch_pass(self, label: str, tasks: int) -> Iterator[Callable[[], None]]:
        self._progress.update(self._task, description=self._next_pass(label), total=tasks, completed=0)
        self._progress.tasks[0].finished_time = None  # or the last pass would have stopped the clock
        yield partial(self._progress.advance, self._task)

    def stop(self) -> None:
        self._progress.stop()


class Log(Display):
    """A line as each piece of work begins, and one every so often while it lasts."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line = time.monotonic()

    def started(self, node: str, action: str) -> None:
        super().started(node, action)
        if action:
            self._log(self._title)

    @contextmanager
    def watch_pass(self, label: str, tasks: int) -> Iterator[Callable[[], None]]:
        description, done = self._next_pass(label), 0

        def advance() -> None:
            nonlocal done
            done += 1
            if time.monotonic() - self._last_line > _QUIET_SECONDS:
                self._log(f"{description}: {done:,} of {counted(tasks, 'task')}")

        yield advance

    def _log(self, message: str) -> None:
        self._last_line = time.monotonic()
        print(time.strftime("%Y-%m-%d %H:%M:%S"), message, file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[Display]:
    display = Bar() if sys.stderr.isatty() else Log()
    try:
        yield display
    finally:
        display.stop()
