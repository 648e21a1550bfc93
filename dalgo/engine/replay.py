"""Where a long fit's checkpoints meet its passes.

A fit is a fixed sequence of passes, so one that starts again asks for the same summaries in the same order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

#: From a pass's label, and what would run it, to its result.
Recall = Callable[[str, Callable[[], Any]], Any]

_recall: ContextVar[Recall | None] = ContextVar("recall", default=None)


@contextmanager
def recalling(recall: Recall | None) -> Iterator[None]:
    """Inside the `with`, each pass that keeps no blocks goes through `recall`."""
    token = _recall.set(recall)
    try:
        yield
    finally:
        _recall.reset(token)


def recalled(label: str, run: Callable[[], Any]) -> Any:
    recall = _recall.get()
    return run() if recall is None else recall(label, run)
