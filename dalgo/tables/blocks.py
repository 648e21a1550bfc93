"""The blocks that tables stream: Arrow record batches of bounded size.

A block has at least one column, and its floats hold no NaN. Its types are those of its table's
schema, except that text may be dictionary-encoded, which is smaller and faster to work on.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from operator import is_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.engine.sizing import BLOCK_BYTES
from dalgo.engine.weighing import bytes_of, row_bytes
from dalgo.numerics.arrays import Array

type Block = pa.RecordBatch


def empty_block(schema: pa.Schema) -> Block:
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)


def pooled_array(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """Not initialised. Arrow's allocator keeps freed pages for the next block, and so spares their faults."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(prod(shape) * np.dtype(dtype).itemsize))


def only(schema: pa.Schema, columns: Iterable[str]) -> pa.Schema:
    return pa.schema([schema.field(name) for name in columns])


def conform(column: pa.Array, target: pa.DataType) -> pa.Array:
    """A column from outside, as a block holds it. A value that would change raises `ArrowInvalid`."""
    if column.null_count == len(column) and column.type != target:
        return pa.nulls(len(column), target)
    if pa.types.is_dictionary(column.type) and target == pa.string() and not column.dictionary.null_count:
        if column.type.value_type == target and column.type.index_type == pa.int32():
            return column
        return column.cast(pa.dictionary(pa.int32(), target))
    return without_nan(column if column.type == target else column.cast(target))


def without_nan(column: pa.Array) -> pa.Array:
    if column.type.id not in (pa.lib.Type_DOUBLE, pa.lib.Type_FLOAT) or not len(column):
        return column
    size = column.type.byte_width
    raw = np.frombuffer(column.buffers()[1], f"f{size}", len(column), column.offset * size)
    if not np.isnan(raw.max()):  # far faster than a mask, and most columns are clean
        return column
    return pc.if_else(pc.is_nan(column), None, column)


def block_without_nan(block: Block) -> Block:
    columns = block.columns
    cleaned = list(map(without_nan, columns))
    return (
        block
        if all(map(is_, cleaned, columns, strict=True))
        else pa.record_batch(cleaned, schema=block.schema)
    )


def decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def decoded_block(block: Block) -> Block:
    """The block with exactly its table's types."""
    return pa.record_batch([decoded(column) for column in block.columns], names=block.schema.names)


def concatenate(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    if any(block.schema != blocks[0].schema for block in blocks):
        blocks = [decoded_block(block) for block in blocks]
    return pa.concat_batches(blocks)


def to_table(blocks: Iterable[Block]) -> pa.Table:
    return pa.Table.from_batches([decoded_block(block) for block in blocks])


def resized(blocks: Iterable[Block], rows: int, schema: pa.Schema) -> Iterator[Block]:
    """At least one block: small ones joined towards `rows`, and any that would decode too large cut."""
    waiting: list[Block] = []
    count, size, any_given = 0, 0, False

    def joined() -> Iterable[Block]:
        block = concatenate(waiting)
        return [block] if block.schema.equals(schema) else bounded(block)

    for block in blocks:
        if len(block):
            waiting.append(block)
            count += len(block)
            size += bytes_of(block) if 2 * count < rows else 0
        if 2 * count >= rows or size >= BLOCK_BYTES:
            yield from joined()
            waiting, count, size, any_given = [], 0, 0, True
    if waiting:
        yield from joined()
    elif not any_given:
        yield empty_block(schema)


def batched(blocks: Iterable[Block], nbytes: float) -> Iterator[list[Block]]:
    """Consecutive blocks in lists of about that size; at least one."""
    batch: list[Block] = []
    size = 0
    for block in blocks:
        if size >= nbytes:
            yield batch
            batch, size = [], 0
        batch.append(block)
        size += bytes_of(block)
    yield batch


def sliced(blocks: Iterable[Block], _: int, rows: int) -> Iterator[Block]:
    """For `map_streams`: blocks of at most that many rows."""
    for block in blocks:
        yield from (block[start : start + rows] for start in range(0, max(len(block), 1), rows))


def taken(block: Block, rows: Array) -> Iterator[Block]:
    """Those rows, in blocks of the usual size; at least one."""
    step = sizing.block_rows(row_bytes(block))
    for start in range(0, max(len(rows), 1), step):
        yield pc.take(block, rows[start : start + step], boundscheck=False)


def bounded(block: Block) -> Iterator[Block]:
    """The block, halved until its dictionaries decode to a modest size."""
    if len(block) > 1 and sum(map(_expansion, block.columns)) > 4 * BLOCK_BYTES:
        yield from bounded(block[: len(block) // 2])
        yield from bounded(block[len(block) // 2 :])
    else:
        yield block


def _expansion(column: pa.Array) -> int:
    """The bytes that decoding would add; an upper bound where that is small."""
    if not pa.types.is_dictionary(column.type) or not len(column.dictionary):
        return 0
    lengths = pc.binary_length(column.dictionary)
    most = pc.max(lengths).as_py() * len(column)
    return most if most <= BLOCK_BYTES else pc.sum(lengths.take(column.indices)).as_py() or 0
