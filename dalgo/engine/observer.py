"""Who hears of passes."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dalgo.errors import DalgoWarning, counted


class Observer:
    """Hears of passes. This one shows no progress, and warns of tallied events."""

    def watch_pass(self, label: str, tasks: int) -> AbstractContextManager[Callable[[], None] | None]:
        """Spans a pass, giving what to call as each task ends."""
        return nullcontext()

    def task_name(self, label: str) -> str:
        """What Dask's dashboard calls the tasks of a pass."""
        return label

    def tallied(self, event: Any, rows: int) -> None:
        warnings.warn(f"{event} ({counted(rows, 'row')})", DalgoWarning, stacklevel=2)
