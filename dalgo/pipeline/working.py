"""A spell of work on one node: it is announced and timed, and a failure is placed in the file."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dalgo.pipeline.definitions import Definition, Pipeline
from dalgo.pipeline.results import RunObserver


@contextmanager
def working(
    observer: RunObserver, pipeline: Pipeline, definition: Definition[Any], action: str = ""
) -> Iterator[None]:
    """For an output, the node is the one that it writes. A spell inside another is not counted twice."""
    name, outer, started = pipeline.node_of(definition.name), observer.current, time.perf_counter()
    nodes = observer.result.nodes
    observer.started(name, action)
    try:
        with definition.placing(), pipeline.placing_upstream(name):
            yield
    except BaseException:
        nodes[name].status = "failed"
        raise
    finally:
        seconds, observer.current = time.perf_counter() - started, outer
        nodes[name].seconds += seconds
        if outer is not None:
            nodes[outer].seconds -= seconds
