"""A pass over cached data as a few tasks a worker, since Dask spends milliseconds on each task.

A bundle runs partitions that one worker holds, and returns their summaries apart. The driver adds those
in the pass's own order, so bundling changes no bit. Summaries too large for that are added on the cluster.
"""

import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import cloudpickle
from dask.task_spec import DataNode, Task, TaskRef

from dalgo.engine.naming import staged
from dalgo.engine.schedulers import Graph, Pass

_SECONDS = 1.0  # for a bundle: progress shows, an abandoned pass ends, and Dask can still move work
_FIRST_SIZE, _LARGEST_SIZE = 8, 64
_MOST_UNEVEN = 1.3  # past which it is better that Dask moves partitions to idle workers
_SENT_BYTES = 4 * 2**20
_GATHERED_BYTES = 64 * 2**20


class Summaries(NamedTuple):
    pickled: list[bytes]
    seconds: float


@dataclass
class Habit:
    """What the last pass of this name was like."""

    size: int = _FIRST_SIZE
    is_large: bool = False

    def learn(self, found: Sequence[Summaries]) -> None:
        each = sum(one.seconds for one in found) / sum(len(one.pickled) for one in found)
        self.size = int(min(max(_SECONDS / max(each, 1e-6), 1), _LARGEST_SIZE))


def cached_inputs(work: Pass) -> set[Any]:
    """The kept results that the pass reads, or none if it needs anything else or keeps anything."""
    needs = [work.graph[leaf].dependencies for leaf in work.watch]
    inputs = set().union(*needs)
    return set() if work.keep or not all(needs) or not inputs.isdisjoint(work.graph) else inputs


def by_holder(
    work: Pass, holders: Mapping[Any, Sequence[str]], threads: Mapping[str, int], size: int
) -> list[list[Any]]:
    """The pass's leaves in bundles, or none if its data is scattered or unevenly spread."""
    shares: dict[str, list[Any]] = {worker: [] for worker in threads}
    for leaf in work.watch:
        able = set.intersection(*(set(holders.get(key, ())) for key in work.graph[leaf].dependencies))
        if not (able := {worker for worker in able if worker in threads}):
            return []
        shares[min(able, key=lambda worker: (len(shares[worker]) / threads[worker], worker))].append(leaf)
    even = ceil(len(work.watch) / sum(threads.values()))
    if any(len(leaves) / threads[worker] > _MOST_UNEVEN * even for worker, leaves in shares.items()):
        return []
    bundles = []
    for worker, leaves in shares.items():
        count = min(len(leaves), threads[worker] * ceil(len(leaves) / threads[worker] / size))
        bundles += [leaves[start::count] for start in range(count)]
    return bundles


def as_graph(work: Pass, bundles: list[list[Any]]) -> dict[Any, Task]:
    """Tasks travel as bytes, which the scheduler need not open, unless each would copy a large argument."""
    name, allowed, graph = staged(work.watch[0][0], "bundle"), _GATHERED_BYTES // len(work.watch), {}
    are_light = True
    for index, leaves in enumerate(bundles):
        tasks = [work.graph[leaf] for leaf in leaves]
        keys = list({key: None for task in tasks for key in task.dependencies})
        pickled = cloudpickle.dumps((tasks, keys)) if are_light else b""
        are_light = are_light and len(pickled) * len(bundles) <= _SENT_BYTES
        payload = DataNode(None, pickled if are_light else (tasks, keys))
        graph[name, index] = Task((name, index), _run, payload, allowed, *map(TaskRef, keys))
    return graph


def added(work: Pass, bundles: list[list[Any]], found: Sequence[Summaries]) -> Any:
    pairs = (zip(leaves, each.pickled, strict=True) for leaves, each in zip(bundles, found, strict=True))
    return _value(work.graph, work.result, {leaf: pickled for pair in pairs for leaf, pickled in pair})


def _value(graph: Graph, key: Any, pickled: Mapping[Any, bytes]) -> Any:
    if key in pickled:
        return pickle.loads(pickled[key])  # noqa: S301
    return graph[key]({each: _value(graph, each, pickled) for each in graph[key].dependencies})


def _run(payload: Any, allowed: int, *inputs: Any) -> Summaries | None:
    """None as soon as the summaries take more than is allowed for each."""
    tasks, keys = pickle.loads(payload) if isinstance(payload, bytes) else payload  # noqa: S301
    values, pickled, room = dict(zip(keys, inputs, strict=True)), [], 0
    started = time.perf_counter()
    for task in tasks:
        pickled.append(cloudpickle.dumps(task(values)))
        room += allowed - len(pickled[-1])
        if room < 0:
            return None
    return Summaries(pickled, time.perf_counter() - started)
