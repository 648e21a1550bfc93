"""Which rows are held out. Each form comes down to a number for each row, and a bound to lie below."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.columns import Columns
from dalgo.learning.inputs import Input, as_input
from dalgo.learning.options import FitOptions, Holdout
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node, RowForRow, require_columns, unused_name
from dalgo.tables.sql.database import identifier
from dalgo.tables.sql.hints import Hint
from dalgo.tables.steps.sampling import drawn_by_key
from dalgo.tables.table import Table, flatten
from dalgo.tables.types import is_number, type_name

HOLDOUT, FOLD = "holdout", "fold"


class Marked(NamedTuple):
    node: Node
    #: From `HOLDOUT` and `FOLD` to the columns of their numbers. Without one, positions are hashed.
    draws: dict[str, str]
    #: Rows whose number is below this are held out.
    below: float | None
    passes: int


def marked(rows: Input, columns: Columns, options: FitOptions, seed: int) -> Marked:
    table, holdout, draws, passes = rows.table, options.held_out, {}, 0
    stem = unused_name("_draw", table.schema)
    if options.folds.key:
        draws[FOLD] = stem + FOLD
        # Its own seed, or the keys left in training would miss the first folds.
        table = table.with_node(
            drawn_by_key(table.node, flatten(options.folds.key), draws[FOLD], f"{seed} folds")
        )
    if holdout is None:
        return Marked(table.node, draws, None, passes)
    name, node = stem + HOLDOUT, table.node
    if holdout.key:
        node = drawn_by_key(node, flatten(holdout.key), name, str(seed))
    elif holdout.time:
        table, passes = table.cache() if node.worth_keeping else table, 2
        node = _IsEarlier(table.node, holdout.time, _first_held_time(table, holdout), name)
    elif holdout.table is not None:
        test = (
            test_rows(holdout, columns)
            .select(columns.used)
            .derive(dict.fromkeys([*draws.values(), name], "0::DOUBLE"))
        )
        node = table.select(columns.used, draws.values()).derive({name: "1::DOUBLE"}).union(test).node
    draws |= {} if node is table.node else {HOLDOUT: name}
    return Marked(node, draws, holdout.fraction or 0.5, passes)


def require_splittable(schema: pa.Schema, columns: Columns, options: FitOptions) -> None:
    """The mistakes that schemas show."""
    holdout = options.held_out
    require_columns(schema, flatten(options.folds.key or (), (holdout and holdout.key) or ()))
    if holdout and holdout.time:
        require_columns(schema, [holdout.time])
        found = schema.field(holdout.time).type
        is_time = pa.types.is_date(found) or pa.types.is_timestamp(found)
        if not (is_time or (is_number(found) and not isinstance(holdout.last, str))):
            wanted = (
                "dates or timestamps" if isinstance(holdout.last, str) else "dates, timestamps or numbers"
            )
            raise UsageError(
                f"expected {wanted} as the holdout's `time`, but {holdout.time!r} is {type_name(found)}",
                about=("holdout", "time"),
            )
    if holdout and holdout.table is not None:
        theirs = test_rows(holdout, columns).schema
        try:
            columns.require_features(theirs)
            require_columns(theirs, columns.used)
            if columns.target and not columns.numeric_target:
                _require_same_labels(columns, theirs.field(columns.target).type)
        except UsageError as error:
            raise UsageError(f"in the holdout's table: {error.message}", about=("holdout",)) from None


def test_rows(holdout: Holdout, columns: Columns) -> Table:
    rows = as_input(holdout.table).table
    if (
        columns.target not in rows.columns
        or columns.target_type is None
        or not is_number(columns.target_type)
    ):
        return rows
    # Labels come back in training's type, however the test table stores them.
    differs = not columns.numeric_target and rows.schema.field(columns.target).type != columns.target_type
    is_cast = differs and is_number(rows.schema.field(columns.target).type)
    return rows.with_node(_Recast(rows.node, columns.target, columns.target_type)) if is_cast else rows


def _require_same_labels(columns: Columns, found: pa.DataType) -> None:
    if found != columns.target_type:
        raise UsageError(
            f"{columns.target!r} is {type_name(found)}, but in training {type_name(columns.target_type)}"
        )


def _first_held_time(table: Table, holdout: Holdout) -> pa.Scalar:
    assert holdout.time is not None and holdout.last is not None
    times = table.select(holdout.time).rename({holdout.time: "t"})
    totals = times.aggregate(rows="count(*)", known="count(t)", latest="max(t)").to_arrow()
    rows, known = totals["rows"][0].as_py(), totals["known"][0].as_py()
    if known < rows or not rows:
        raise DataError(
            f"the holdout's `time`, {holdout.time!r}, has {counted(rows - known, 'null')}"
            if rows
            else "the table has no rows",
            about=("holdout",),
        )
    if isinstance(holdout.last, str):
        try:
            span = table.with_node(as_input(totals).table.node).bind(span=holdout.last)
            start = span.derive(start="latest - CAST($span AS INTERVAL)").to_arrow()["start"][0].as_py()
        except UsageError, DataError:
            raise UsageError(
                f"expected a span such as `30 days` for `last`, found {holdout.last!r}",
                about=("holdout", "last"),
            ) from None
        latest = times.bind(start=start).filter(f"{identifier('t')} > $start")
    else:
        wanted = holdout.last if isinstance(holdout.last, int) else ceil(round(holdout.last * rows, 6))
        latest = times.sort("t desc").limit(wanted)
    return latest.aggregate(t="min(t)").to_arrow()["t"][0]


class _IsEarlier(RowForRow):
    """Adds a column that is 1 before the time, and 0 from it on."""

    def __init__(self, parent: Node, column: str, time: pa.Scalar, name: str) -> None:
        super().__init__(parent)
        self.column, self.time, self.name = column, time, name
        self.schema = parent.schema.append(pa.field(name, pa.bool_()))

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        needed = self.parent.needing([*(name for name in columns if name != self.name), self.column])
        return self.parent.read(needed).map(
            _with_is_earlier, self.column, self.time, self.name, list(columns)
        )


def _with_is_earlier(block: Block, column: str, time: pa.Scalar, name: str, columns: list[str]) -> Block:
    return block.append_column(name, pc.less(block.column(column), time).fill_null(True)).select(columns)


class _Recast(RowForRow):
    def __init__(self, parent: Node, column: str, arrow: pa.DataType) -> None:
        super().__init__(parent)
        self.column = column
        self.schema = parent.schema.set(parent.schema.get_field_index(column), pa.field(column, arrow))

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        return self.parent.read(columns).map(_recast, self.schema.field(self.column))


def _recast(block: Block, field: pa.Field) -> Block:
    if field.name not in block.schema.names:
        return block
    try:
        return block.set_column(
            block.schema.get_field_index(field.name), field, block.column(field.name).cast(field.type)
        )
    except pa.ArrowInvalid as error:
        raise DataError(f"the holdout's labels in {field.name!r} are not like training's: {error}") from None
