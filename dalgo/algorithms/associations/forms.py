"""The forms that baskets come in, and their blocks as lists of codes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine.partitions import Partitions
from dalgo.engine.weighing import bytes_of
from dalgo.errors import DataError, UsageError
from dalgo.learning.options import AllBut, FitOptions
from dalgo.numerics.arrays import Integers
from dalgo.numerics.baskets import Ragged, without_repeats
from dalgo.tables import shuffle
from dalgo.tables.blocks import Block, decoded
from dalgo.tables.node import Node, require_columns
from dalgo.tables.sources.baskets import COLUMN
from dalgo.tables.types import is_list, type_name

_FORMS = "`items` (a list column), `transaction` and `item` (order lines), or `features` (boolean columns)"


@dataclass(frozen=True)
class Baskets:
    """A block, in which no basket repeats an item."""

    codes: Ragged
    dictionary: pa.Array
    #: The baskets that hold each item of the dictionary.
    counts: Integers
    #: Rows that are no basket, since their list or their transaction is null. Each is empty here.
    nulls: int = 0

    @staticmethod
    def of_lists(lists: pa.Array) -> Baskets:
        lengths = pc.list_value_length(lists)
        codes, dictionary = _encoded(lists.flatten())
        listed = Ragged.of(np.asarray(lengths.fill_null(0) if lists.null_count else lengths), codes)
        unique, counts = without_repeats(listed, len(dictionary))
        return Baskets(unique, dictionary, counts, lists.null_count)

    def ranks_among(self, known: pa.Array) -> Integers:
        """Of each item of the dictionary, or -1."""
        try:
            return np.asarray(pc.index_in(self.dictionary, known).fill_null(-1))
        except pa.ArrowException as error:
            raise DataError(f"cannot match these items with the model's: {error}") from None

    def __len__(self) -> int:
        return len(self.codes.starts) - 1

    @property
    def nbytes(self) -> int:
        return sum(map(bytes_of, (*self.codes, self.dictionary, self.counts)))


class Form(NamedTuple):
    """Where a table has its baskets: `column` holds lists, or with `transaction` items; or else `flags`."""

    column: str | None
    transaction: str | None
    flags: list[str]

    @staticmethod
    def choose(schema: pa.Schema, options: FitOptions) -> Form:
        given = [key for key in ("items", "transaction", "item", "features") if getattr(options, key)]
        if given not in ([], ["items"], ["transaction", "item"], ["features"]):
            raise UsageError(f"expected one of {_FORMS}; found {' and '.join(given)}", about=(given[-1],))
        lists = [field.name for field in schema if is_list(field.type)]
        if not given and (COLUMN in lists or len(lists) == 1):
            form = Form(COLUMN if COLUMN in lists else lists[0], None, [])
        elif options.items or options.item:
            form = Form(options.items or options.item, options.transaction, [])
        elif isinstance(options.features, list):
            form = Form(None, None, list(dict.fromkeys(options.features)))
        else:
            excluded = options.features.names if isinstance(options.features, AllBut) else []
            require_columns(schema, excluded)
            form = Form(None, None, [name for name in schema.names if name not in excluded])
        form.require_fits(schema)
        return form

    @property
    def columns(self) -> list[str]:
        return self.flags or [name for name in (self.transaction, self.column) if name is not None]

    def item_type(self, schema: pa.Schema) -> pa.DataType:
        if self.column is None:
            return pa.string()
        found = schema.field(self.column).type
        found = found if self.transaction else found.value_type
        return pa.string() if found == pa.null() else found

    def require_fits(self, schema: pa.Schema) -> None:
        require_columns(schema, self.columns)
        if not self.columns or len(set(self.columns)) < len(self.columns):
            raise UsageError(f"expected {_FORMS}, each naming columns of its own")
        for name in self.columns:
            found = schema.field(name).type
            if self.flags:
                fits = found == pa.bool_() or pa.types.is_integer(found)
            elif self.transaction:
                fits = not pa.types.is_nested(found) and found != pa.null()
            else:
                fits = is_list(found) and not pa.types.is_nested(found.value_type)
            if not fits:
                raise UsageError(f"expected {_FORMS}, but {name!r} is {type_name(found)}", about=(name,))

    def for_prediction(self, schema: pa.Schema) -> Form:
        """Each row must be a whole basket, so order lines are wanted as lists."""
        names = [
            field.name for field in schema if field.name in (self.column, COLUMN) and is_list(field.type)
        ]
        if names and not (self.flags and set(self.flags) <= set(schema.names)):
            form = Form(self.column if self.column in names else COLUMN, None, [])
        elif self.transaction:
            raise UsageError(
                f"expected each basket as a list in a column {COLUMN!r}: aggregate the order lines by "
                f"{self.transaction!r}, with the value {COLUMN}: list({self.column})"
            )
        else:
            form = self
        form.require_fits(schema)
        return form

    def read(self, node: Node) -> Partitions[Baskets]:
        blocks = node.read(self.columns)
        if self.transaction is None:
            return blocks.map(self.baskets_of)
        # An order's lines are mostly side by side, and travel as one row.
        exchange = shuffle.send_by_key(blocks.map(_runs_of_lines), ["key"], "gather baskets")
        return shuffle.in_groups(exchange).map_streams(_whole_orders)

    def baskets_of(self, block: Block) -> Baskets:
        if self.column is not None:
            return Baskets.of_lists(block.column(self.column))
        held = np.empty((len(self.flags), len(block)), bool)
        for line, name in zip(held, self.flags, strict=True):
            column = block.column(name)
            values = np.asarray(
                column.fill_null(pa.scalar(0).cast(column.type)) if column.null_count else column
            )
            line[:] = values
            if values.dtype != bool and (values != line).any():
                found = values[values != line][0]
                raise DataError(
                    f"expected booleans, or 0 and 1, but {name!r} holds {found}; derive a boolean"
                )
        places = np.flatnonzero(held.T)
        starts = np.searchsorted(places, np.arange(len(block) + 1) * len(held))
        codes = Ragged(starts, (places % len(held)).astype(np.int32))
        return Baskets(codes, pa.array(self.flags), np.count_nonzero(held, axis=1))


def _encoded(items: pa.Array) -> tuple[Integers, pa.Array]:
    """Codes, with -1 for null, and their dictionary."""
    if pa.types.is_signed_integer(items.type) and len(items) and not items.null_count:
        values = np.asarray(items)
        low, high = int(values.min()), int(values.max())
        if high - low < len(items) // 8:  # close numbers need no hashing
            codes = (
                np.subtract(values, low, dtype=np.int32, casting="unsafe")
                if abs(low) < 2**30
                else values - low
            )
            return codes.astype(np.int32, copy=False), pa.array(low + np.arange(high - low + 1), items.type)
    if items.type == pa.null():
        items = items.cast(pa.string())
    elif pa.types.is_floating(items.type):
        items = pc.if_else(pc.is_nan(items), None, items)
    coded = decoded(items).dictionary_encode()
    return np.asarray(coded.indices.fill_null(-1) if coded.null_count else coded.indices), coded.dictionary


def _run_starts(keys: pa.Array) -> Integers:
    """Where each run of equal keys starts, and then the end. Each null is a run."""
    changes = pc.not_equal(keys[1:], keys[:-1]).fill_null(True) if len(keys) else pa.array([], pa.bool_())
    inner = np.flatnonzero(np.asarray(changes)) + 1
    return np.concatenate([[0], inner, [len(keys)] if len(keys) else []], dtype=np.int32, casting="unsafe")


def _runs_of_lines(block: Block) -> Block:
    keys, items = map(decoded, block.columns)
    starts = _run_starts(keys)
    return pa.record_batch({"key": keys.take(starts[:-1]), "items": pa.ListArray.from_arrays(starts, items)})


def _whole_orders(blocks: Iterable[Block], _: int) -> Iterator[Baskets]:
    keys, runs = shuffle.together(blocks).columns
    orders = keys.dictionary_encode().indices
    order = pc.array_sort_indices(orders)
    orders, runs = orders.take(order), runs.take(order)
    starts = _run_starts(orders)
    unnamed = orders.take(starts[:-1]).is_null()
    yield Baskets.of_lists(
        pa.ListArray.from_arrays(np.asarray(runs.offsets)[starts], runs.values, mask=unnamed)
    )
