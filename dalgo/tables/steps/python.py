"""`python`: a user's function of each batch of rows, with its result's columns declared."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.engine.weighing import bytes_of
from dalgo.errors import DataError, UsageError, listing, unknown_name
from dalgo.tables import frames
from dalgo.tables.blocks import Block, conform, decoded_block, only, resized
from dalgo.tables.node import Node
from dalgo.tables.sources.memory import is_pandas
from dalgo.tables.sql.hints import Hint
from dalgo.tables.steps.user_code import described
from dalgo.tables.types import parse_type, type_name


class Python(Node):
    worth_keeping = True

    def __init__(
        self,
        parent: Node,
        function: Callable[..., Any],
        columns: Mapping[str, str] | None,
        adds: Mapping[str, str] | None,
        batches: str,
        params: Mapping[str, Any],
    ) -> None:
        if batches not in ("arrow", "pandas"):
            raise unknown_name("kind of batch", batches, ["arrow", "pandas"])
        if columns is not None and (adds is not None or not columns):
            raise UsageError(
                "give `columns`, which are all that the function returns, or `adds`, which join the table's"
            )
        kept = {} if columns else {field.name: field.type for field in parent.schema}
        self.schema = pa.schema(
            kept | {name: parse_type(text).arrow for name, text in (columns or adds or {}).items()}
        )
        self.parent, self._call = parent, (function, batches, dict(params))

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        return self.parent.read(self.parent.schema.names).map_streams(
            _apply, self._call, self.schema, list(columns)
        )


def _apply(
    blocks: Iterable[Block], _: int, call: tuple[Any, ...], schema: pa.Schema, columns: list[str]
) -> Iterator[Block]:
    results = (
        _owned(each.select(columns))
        for block in until_stopped(blocks)
        if len(block)
        for each in _call(block, schema, *call)
    )
    return resized(results, sizing.block_rows(16 * len(columns)), only(schema, columns))


def _owned(block: Block) -> Block:
    """A few rows sliced from a large block would keep all of it in memory while they wait for more."""
    return pa.concat_batches([block]) if block.get_total_buffer_size() > 2 * bytes_of(block) else block


def _call(
    block: Block, schema: pa.Schema, function: Callable[..., Any], batches: str, params: Mapping[str, Any]
) -> Iterator[Block]:
    name = getattr(function, "__name__", "the function")
    rows = frames.partition_to_pandas([block]) if batches == "pandas" else pa.table(decoded_block(block))
    try:
        result = function(rows, **params)
        if not (is_pandas(result) or isinstance(result, pa.Table | pa.RecordBatch | dict)):
            raise TypeError(f"expected it to return a table, found {type(result).__name__}")
        result = (
            pa.Table.from_pandas(result, preserve_index=False, nthreads=1)
            if is_pandas(result)
            else pa.table(result)
        )
    except Exception as error:
        raise DataError(f"{name} failed: {described(error)}", about=(name,)) from error
    if sorted(result.column_names) != sorted(schema.names):
        raise DataError(
            f"{name} returned the columns {listing(result.column_names)}, "
            f"but the step declares {listing(schema.names)}",
            about=(name,),
        )
    for batch in result.combine_chunks().to_batches():
        yield pa.record_batch(
            [_as_declared(batch.column(field.name), field, name) for field in schema], names=schema.names
        )


def _as_declared(column: pa.Array, field: pa.Field, name: str) -> pa.Array:
    try:
        return conform(column, field.type)
    except pa.ArrowException as error:
        raise DataError(
            f"{name} returned values of {field.name!r} that are not {type_name(field.type)}: {error}",
            about=(name,),
        ) from None
