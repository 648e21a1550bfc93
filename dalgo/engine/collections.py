"""Passing between partitions and Dask's own DataFrames and arrays."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
import dask.base
import numpy as np
from dask.task_spec import Task, TaskRef
lazy from dask.array import from_array
lazy from dask.dataframe import from_delayed
lazy from dask.delayed import Delayed
lazy from dask.highlevelgraph import HighLevelGraph

from dalgo.engine.partitions import Partitions, unique_name
from dalgo.errors import UsageError


def is_dask_array(data: object) -> bool:
    return "dask.array" in sys.modules and isinstance(data, sys.modules["dask.array"].Array)


def is_dask_collection(data: object) -> bool:
    return dask.base.is_dask_collection(data)


def example_of(collection: Any) -> Any:
    """An empty pandas object or NumPy array with the collection's columns and types."""
    if is_dask_array(collection):
        return collection._meta.reshape(0, *collection.shape[1:])
    return collection._meta


def from_collections[Block](
    collections: Sequence[Any], to_blocks: Callable[..., Iterable[Block]]
) -> Partitions[Block]:
    """Partitions of `to_blocks(*chunks)`, given each collection's chunk of the same rows."""
    first = _whole_rows(collections[0])
    aligned = [first, *(_cut_like(first, other) for other in collections[1:])]
    graph: dict[Any, Any] = {}
    keys = []
    for collection in aligned:
        chunks = collection.to_delayed()
        chunks = list(chunks.ravel()) if is_dask_array(collection) else chunks
        graph.update(chunks[0].dask)
        keys.append([chunk.key for chunk in chunks])
    streams = (Task(None, to_blocks, *map(TaskRef, together)) for together in zip(*keys, strict=True))
    return Partitions(tuple(streams), graph)


def map_chunks(collection: Any, function: Callable[[Any], Any], example: Any) -> Any:
    """The collection of `function(chunk)`, which keeps the rows and looks like the empty `example`."""
    if not is_dask_array(collection):
        return collection.map_partitions(function, meta=example)
    array = _whole_rows(collection)
    if example.ndim == 1:
        return array.map_blocks(function, drop_axis=1, meta=example)
    return array.map_blocks(function, chunks=(array.chunks[0], example.shape[1:]), meta=example)


def to_dataframe[Block](
    partitions: Partitions[Block], to_frame: Callable[[Iterable[Block]], Any], example: Any
) -> Any:
    """A Dask DataFrame with `to_frame(blocks)` for each partition."""
    name = unique_name("to-dask")
    tasks = {(name, i): Task((name, i), to_frame, stream) for i, stream in enumerate(partitions.streams)}
    graph = HighLevelGraph.from_collections(name, {**partitions.graph, **tasks})
    with dask.config.set({"dataframe.convert-string": False}):
        return from_delayed([Delayed(key, graph, layer=name) for key in tasks], meta=example)


def _whole_rows(collection: Any) -> Any:
    return collection.rechunk({1: -1}) if is_dask_array(collection) and collection.ndim == 2 else collection


def _cut_like(model: Any, other: Any) -> Any:
    """`other` with the same rows in each chunk as `model`."""
    if not is_dask_collection(other):
        lengths = _chunk_lengths(model)
        _require_rows(sum(lengths), len(other))
        return from_array(np.asarray(other), chunks=(lengths,), name=False)
    if is_dask_array(model) and is_dask_array(other) and _known(model.chunks[0] + other.chunks[0]):
        _require_rows(model.shape[0], other.shape[0])
        return other.rechunk({0: model.chunks[0]})
    if other.npartitions != model.npartitions:
        raise UsageError(
            f"expected the features and the target in the same partitions, "
            f"found {model.npartitions} and {other.npartitions}"
        )
    return other


def _known(lengths: Sequence[float]) -> bool:
    return all(length == length for length in lengths)


def _chunk_lengths(collection: Any) -> tuple[int, ...]:
    if not is_dask_array(collection):
        return tuple(collection.map_partitions(len).compute())
    return (collection if _known(collection.chunks[0]) else collection.copy().compute_chunk_sizes()).chunks[0]


def _require_rows(expected: int, found: int) -> None:
    if expected != found:
        raise UsageError(f"expected a value for each of {expected:,} rows, found {found:,}")
