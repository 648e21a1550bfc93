"""`window` and `distinct`: what a row's group says about it. Rows keep their order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.errors import UsageError, unknown_name
from dalgo.numerics.arrays import Array
from dalgo.tables import shuffle
from dalgo.tables.blocks import Block, only, to_table
from dalgo.tables.node import Node, RowForRow, require_columns, unused_name
from dalgo.tables.ordering import SortKey, order_of
from dalgo.tables.sql import syntax
from dalgo.tables.sql.database import identifier, query, query_blocks, scalar
from dalgo.tables.sql.expression import Expression, Scope, parameters_of, require_distinguishable
from dalgo.tables.sql.hints import Hint
from dalgo.tables.steps.aggregate import as_declared, whole_number_type
from dalgo.tables.steps.staying import Staying

_RANKS = {"rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist"}
#: Their values depend on the order of tied rows, which is therefore made the table's own.
_POSITIONAL = {"row_number", "lag", "lead", "ntile", "fill"}
_PICKS = {"first_value", "last_value", "nth_value"}


class Window(RowForRow):
    def __init__(
        self,
        parent: Node,
        keys: Sequence[str],
        order: Sequence[SortKey],
        values: Mapping[str, str],
        scope: Scope,
    ) -> None:
        super().__init__(parent)
        require_columns(parent.schema, keys)
        self.keys, self.timezone, self.worth_keeping = list(keys), scope.timezone, True
        self.place = unused_name("_place", parent.schema, pa.schema([(name, pa.null()) for name in values]))
        placed = parent.schema.append(pa.field(self.place, pa.int64()))
        self.values: dict[str, Expression] = {}
        types = {field.name: field.type for field in parent.schema}
        for name, text in values.items():
            written = Expression.over(parent.schema, text, scope)
            written.refuse("SUBQUERY", "STAR")
            sql = syntax.render(
                syntax.rewrite(syntax.parse(written.sql), lambda call: self._windowed(call, order))
            )
            value = self.values[name] = replace(Expression.over(placed, sql, scope), text=text)
            types[name] = whole_number_type(
                value.bind(placed, f"SELECT {value.sql} FROM _rows"), value, placed
            )
        require_distinguishable([name for value in self.values.values() for name in value.columns])
        self.schema = pa.schema(types)

    def _windowed(self, call: syntax.Tree, order: Sequence[SortKey]) -> syntax.Tree | None:
        """The call over the step's window. Its own OVER may add groups, and set an order or a frame."""
        if call["class"] == "FUNCTION" and call["function_name"].lower() in _window_functions():
            call = syntax.parse(f"{syntax.render(call).replace('count_star()', 'count(*)')} OVER ()")
        if call["class"] != "WINDOW":
            return None
        name = call["function_name"].lower()
        groups = [syntax.parse(identifier(key)) for key in self.keys]
        orders = call["orders"] or _orders(order)
        if name in _POSITIONAL or "ROWS" in call["start"] + call["end"]:
            orders = orders + _orders([SortKey(self.place)])
        return call | {"partitions": groups + call["partitions"], "orders": orders}

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        new = [name for name in columns if name in self.values]
        hints = [
            hint for hint in hints if hint.column not in self.values and (not new or hint.column in self.keys)
        ]
        if not new:
            return self.parent.read(columns, hints)
        values = [self.values[name] for name in new]
        inputs = list(dict.fromkeys([*(name for value in values for name in value.columns), self.place]))
        needed = [*(name for name in columns if name not in self.values), *inputs, *self.keys]
        blocks = self.parent.read(self.parent.needing(name for name in needed if name != self.place), hints)
        rows = Staying(blocks, self.place, "window")
        selected = ", ".join(f"{value.sql} AS v{index}" for index, value in enumerate(values))
        numbered = f"SELECT *, row_number() OVER () AS {self.place}_at FROM _rows"
        sql = f"SELECT {selected} FROM ({numbered}) ORDER BY {self.place}_at"
        job = sql, inputs, parameters_of(values), self.timezone, only(self.schema, new), self.place
        return rows.rejoined(rows.in_groups(inputs, self.keys).map_streams(_compute, *job), columns)


class Distinct(Node):
    """For each value of the keys, the first or the last row, by `order` and then by the table's own."""

    worth_keeping = True

    def __init__(self, parent: Node, keys: Sequence[str], order: Sequence[SortKey], keep: str) -> None:
        require_columns(parent.schema, keys)
        if keep not in ("first", "last"):
            raise unknown_name("`keep`", keep, ["first", "last"])
        if not keys and order:
            raise UsageError("`order_by` chooses among rows with the same keys, so it needs `by`")
        self.parent, self.schema, self.keys = parent, parent.schema, list(keys or parent.schema.names)
        self.place = unused_name("_place", parent.schema)
        # A row with no value to order by is chosen only for want of another, from either end.
        self.order = [key._replace(descending=key.descending != (keep == "last")) for key in order]
        self.keep = keep

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        needed = self.parent.needing([*columns, *self.keys, *(key.column for key in self.order)])
        blocks = self.parent.read(needed, [hint for hint in hints if hint.column in self.keys])
        choice = (self.keys, self.order, self.keep)
        # Thinning each block first bounds what a common key sends to one task.
        rows = Staying(blocks.map(_one_of_each, *choice), self.place, "distinct")
        groups = rows.in_groups([key.column for key in self.order], self.keys)
        return rows.rejoined(groups.map_streams(_choose, choice, self.place), columns)


@cache
def _window_functions() -> set[str]:
    listed = scalar(
        "SELECT list(DISTINCT function_name) FROM duckdb_functions() WHERE function_type IN "
        "('aggregate', 'window')"
    )
    return {*listed, *_RANKS, *_POSITIONAL, *_PICKS}


def _orders(keys: Sequence[SortKey]) -> list[syntax.Tree]:
    terms = ", ".join(f"{identifier(key.column)} {key.direction}" for key in keys)
    return syntax.parse(f"count(*) OVER (ORDER BY {terms})")["orders"] if keys else []


def _compute(
    blocks: Iterable[Block],
    _: int,
    sql: str,
    inputs: list[str],
    params: Mapping[str, Any],
    timezone: str,
    new: pa.Schema,
    place: str,
) -> Iterator[Block]:
    rows, start = to_table(blocks), 0
    for result in query_blocks(sql, rows.select(inputs), params, timezone):
        places = rows[place].slice(start, len(result)).combine_chunks()
        yield pa.record_batch([*as_declared(result.columns, new), places], names=[*new.names, place])
        start += len(result)


def _chosen(block: Block, keys: list[str], order: Sequence[SortKey], keep: str) -> Array:
    """A row for each key, in no order. Rows of one key must come in the table's."""
    ranked = np.arange(len(block))[:: 1 if keep == "first" else -1]
    ranked = (
        ranked[order_of(block.select(list(dict.fromkeys(k.column for k in order))).take(ranked), order)]
        if order
        else ranked
    )
    ranks = np.empty(len(block), np.int64)
    ranks[ranked] = np.arange(len(block))
    names = [f"k{index}" for index in range(len(keys))]
    rows = block.select(keys).rename_columns(names).append_column("rank", pa.array(ranks))
    best = query(f"SELECT min(rank) FROM _rows GROUP BY {', '.join(names)}", {"_rows": rows}, {}).column(0)
    return ranked[np.asarray(best)]


def _one_of_each(block: Block, *choice: Any) -> Block:
    rows = _chosen(block, *choice)
    return block if len(rows) == len(block) else block.take(np.sort(rows))


def _choose(blocks: Iterable[Block], _: int, choice: tuple[Any, ...], place: str) -> Iterator[Block]:
    rows = shuffle.together(blocks)
    yield rows.select([place]).take(_chosen(rows, *choice))
