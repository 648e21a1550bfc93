"""From whatever a caller passes as X and y to a table, and from results back to the caller's kind."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_array

from dalgo.engine import collections
from dalgo.errors import UsageError
from dalgo.learning.columns import Columns
from dalgo.learning.sparse import as_lists, is_sparse
from dalgo.numerics.arrays import Array
from dalgo.tables import frames
from dalgo.tables.blocks import Block, decoded, empty_block, sliced, to_table
from dalgo.tables.node import Node
from dalgo.tables.sources.memory import MemorySource, blocks_of, is_pandas
from dalgo.tables.steps import score
from dalgo.tables.steps.columns import Project
from dalgo.tables.steps.score import Method, Model
from dalgo.tables.table import Table


class Input(NamedTuple):
    table: Table
    target: str | None
    weight: str | None
    in_memory: bool
    #: Classes that count even if no row has them.
    classes: pa.Array | None = None
    #: Whether more rows are to follow, through `partial_fit`.
    is_part: bool = False


def as_input(X: Any, y: Any = None, weight: Any = None, columns: Columns | None = None) -> Input:
    """`y` and `weight` are each a column's name or values. `columns` are those of a fitted model."""
    given = {"(target)": y, "(weight)": weight}
    beside = {
        name: values for name, values in given.items() if values is not None and not isinstance(values, str)
    }
    target, weight = (name if name in beside else values for name, values in given.items())
    if isinstance(X, Table):
        if beside:
            raise UsageError("with a dalgo table, give the target and the weights as names of its columns")
        return Input(X, target, weight, False)
    if columns.sparse_width if columns else is_sparse(X):
        return Input(Table(MemorySource(_as_sparse(X, columns), beside)), target, weight, True)
    if is_sparse(X):
        X = X.toarray()  # the model was fitted on an array, so its rows are short
    source = MemorySource(X, beside)
    if not source.lazy and any(map(collections.is_dask_collection, beside.values())):
        raise UsageError("the features are in memory, so compute the target and the weights too")
    return Input(Table(_as_features(source, [target, weight], columns)), target, weight, not source.lazy)


def _as_sparse(X: Any, columns: Columns | None) -> pa.Table:
    if collections.is_dask_collection(X):
        raise UsageError("the model was fitted on a sparse matrix, so give it a sparse matrix or an array")
    X = X if is_sparse(X) else csr_array(np.asarray(X, float))
    if columns and X.shape[1:] != (columns.sparse_width,):
        raise UsageError(
            f"expected the {columns.sparse_width} features that the model was fitted on, found {X.shape[-1]}"
        )
    return as_lists(X)


def _as_features(source: MemorySource, others: Sequence[str | None], columns: Columns | None) -> Node:
    """pandas categories as text, whatever their values, and columns under the model's names for them."""
    own = [name for name in source.schema.names if name not in others]
    node = Table(source).cast({name: "text" for name in source.categorical if name in own}).node
    names = dict(zip(own, _model_names(source, own, columns), strict=True))
    return Project(node, [names.get(name, name) for name in node.schema.names], node.schema.names)


def _model_names(source: MemorySource, own: list[str], columns: Columns | None) -> Sequence[str]:
    """Features are matched by position where either side has no names for them."""
    if columns is None:
        return own
    unnamed = list(columns.features) == [f"x{index}" for index in range(len(columns.features))]
    if not source.is_array and (not unnamed or set(columns.features) <= set(own)):
        return own
    if len(own) != len(columns.features):
        raise UsageError(
            f"expected the {len(columns.features)} features that the model was fitted on, found {len(own)}"
        )
    return columns.features


def apply_model(model: Model, method: Method, columns: Columns | None, X: Any) -> Any:
    """A table gains columns. A Dask collection gives one of its own kind, and anything else an array."""
    if isinstance(X, Table):
        return X.with_node(score.apply(X.node, model, method))
    node = as_input(X, columns=columns).table.node
    scorer = model.scorer(method, node.schema)
    is_flat = (
        method in ("predict", "decision_function", "score_samples", "predict_std")
        and len(scorer.outputs) == 1
    )
    if not collections.is_dask_collection(X):
        results = (
            node.read(scorer.inputs)
            .map_streams(sliced, scorer.most_rows)
            .map(_score, scorer.compute, scorer.outputs)
            .collect(method)
        )
        return to_array(to_table(results), is_flat)
    named = dict(zip(node.schema.names, MemorySource(X).schema, strict=True))
    schema = pa.schema([named[name] for name in scorer.inputs])
    on_chunk = partial(_score_chunk, schema, node.schema, scorer, is_flat)
    return collections.map_chunks(
        X, on_chunk, _in_kind(collections.example_of(X), [empty_block(scorer.outputs)], is_flat)
    )


def to_array(results: pa.Table, is_flat: bool) -> Array:
    if not is_flat:
        return np.array([column.to_numpy() for column in results.columns]).T
    column = results.column(0)
    # NumPy has no null for integers or booleans, and floats would alter them.
    return (
        np.array(column.to_pylist(), object)
        if column.null_count and not pa.types.is_floating(column.type)
        else np.array(column)
    )


def _score(block: Block, compute: Callable[[Block], Sequence[pa.Array]], outputs: pa.Schema) -> Block:
    return pa.record_batch(list(compute(block)), names=outputs.names)


def _score_chunk(
    schema: pa.Schema, wanted: pa.Schema, scorer: score.Scorer, is_flat: bool, chunk: Any
) -> Any:
    results = []
    for block in sliced(blocks_of(schema, (), chunk), 0, scorer.most_rows):
        columns = [
            decoded(column).cast(wanted.field(name).type)
            for name, column in zip(scorer.inputs, block.columns, strict=True)
        ]
        results.append(_score(pa.record_batch(columns, names=scorer.inputs), scorer.compute, scorer.outputs))
    return _in_kind(chunk, results, is_flat)


def _in_kind(chunk: Any, results: list[Block], is_flat: bool) -> Any:
    if not is_pandas(chunk):
        return to_array(to_table(results), is_flat)
    frame = frames.partition_to_pandas(results).set_axis(chunk.index)
    return frame.iloc[:, 0] if is_flat else frame
