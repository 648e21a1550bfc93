"""`aggregate`: a row for each group, in the order of the keys."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.errors import DataError, UsageError
from dalgo.tables import shuffle
from dalgo.tables.blocks import Block, batched, conform, only, to_table
from dalgo.tables.node import Node, require_columns, require_distinct, unused_name
from dalgo.tables.ordering import SortKey
from dalgo.tables.sql import syntax
from dalgo.tables.sql.database import identifier, query, query_blocks
from dalgo.tables.sql.expression import Expression, Scope, parameters_of, require_distinguishable
from dalgo.tables.sql.hints import Hint
from dalgo.tables.sql.partials import take_apart
from dalgo.tables.steps.sort import sorted_blocks
from dalgo.tables.types import type_name

# If a block of this many rows keeps this share of them as groups, summing up costs more than it saves.
_TELLING_ROWS, _HARDLY_FEWER = 20_000, 0.85
_WIDE_INTEGER = pa.decimal128(38, 0)  # as which DuckDB gives a sum of integers


@dataclass(frozen=True)
class _Grouping:
    sql: str
    params: Mapping[str, Any]
    timezone: str

    @staticmethod
    def of(
        keys: Sequence[str],
        values: Mapping[str, str],
        source: str,
        params: Mapping[str, Any],
        timezone: str,
        *,
        grouped: bool = True,
    ) -> _Grouping:
        quoted = list(map(identifier, keys))
        selected = [*quoted, *(f"{sql} AS {identifier(name)}" for name, sql in values.items())]
        used = {name for sql in values.values() for name in syntax.parameters_in(syntax.parse(sql))}
        sql = f"SELECT {', '.join(selected)} FROM {source}"
        sql += f" GROUP BY {', '.join(quoted) or '()'}" if grouped else ""
        return _Grouping(sql, {name: params[name] for name in used}, timezone)


class Aggregate(Node):
    worth_keeping = True

    def __init__(self, parent: Node, keys: Sequence[str], values: Mapping[str, str], scope: Scope) -> None:
        require_columns(parent.schema, keys)
        require_distinct([*keys, *values])
        if not keys and not values:
            raise UsageError("expected `by`, `values` or both")
        self.parent, self.keys, self.timezone = parent, list(keys), scope.timezone
        self.values = {name: Expression.over(parent.schema, text, scope) for name, text in values.items()}
        require_distinguishable([*keys, *(name for each in self.values.values() for name in each.columns)])
        types = {name: self._type_of(each) for name, each in self.values.items()}
        self.schema = pa.schema([*only(parent.schema, keys), *types.items()])

    def _type_of(self, value: Expression) -> pa.DataType:
        value.refuse("SUBQUERY", "WINDOW", "STAR")
        groups = ", ".join(map(identifier, self.keys)) or "()"
        arrow = value.bind(self.parent.schema, f"SELECT {value.sql} FROM _rows GROUP BY {groups}", self.keys)
        return whole_number_type(arrow, value, self.parent.schema)

    def _count(self) -> int:
        return self._groups([]).reduce(len, label="count") if self.keys else 1

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        # A whole group passes or fails a test of its key, unless equal keys can print differently.
        hints = [
            h
            for h in hints
            if h.column in self.keys and not pa.types.is_floating(self.schema.field(h.column).type)
        ]
        groups = self._groups([name for name in columns if name in self.values], hints)
        if not self.keys:
            return groups
        return sorted_blocks(
            groups, [SortKey(key) for key in self.keys], list(columns), unused_name("_place", self.schema)
        )

    def _groups(self, names: list[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        expressions = [self.values[name] for name in names]
        params, prefix = parameters_of(expressions), unused_name("_part", self.parent.schema)
        blocks = self.parent.read(
            self.parent.needing([*self.keys, *(c for each in expressions for c in each.columns)]), hints
        )
        source, values = "_rows", [each.sql for each in expressions]
        if partials := take_apart(expressions, self.keys, self.parent.schema, prefix):
            first = _Grouping.of(self.keys, partials.parts, "_rows", params, self.timezone)
            alone = _Grouping.of(self.keys, partials.alone, "_rows", params, self.timezone, grouped=False)
            # DuckDB groups by one dictionary's codes, but with more keys it hashes each row's text.
            used = {name for each in expressions for name in each.columns}
            coded = [key for key in self.keys if key not in used and len(self.keys) > 1]
            blocks = blocks.map_streams(_sum_up, first, alone, coded).needing(shuffle.WHOLE_TASK_BYTES)
            source, values = partials.source, partials.values
        last = _Grouping.of(
            self.keys,
            {f"{prefix}_value{i}": sql for i, sql in enumerate(values)},
            source,
            params,
            self.timezone,
        )
        gathered = shuffle.in_groups(shuffle.send_by_key(blocks, self.keys, "aggregate"))
        return gathered.map_streams(_finish, last, only(self.schema, [*self.keys, *names]))


def whole_number_type(arrow: pa.DataType, value: Expression, schema: pa.Schema) -> pa.DataType:
    """A sum of integers is an integer. One that overflows is an error, which a cast to decimal avoids."""
    has_decimals = "decimal" in value.text.lower() or any(
        pa.types.is_decimal(schema.field(c).type) for c in value.columns
    )
    return pa.int64() if arrow == _WIDE_INTEGER and not has_decimals else arrow


def as_declared(columns: Sequence[pa.Array], schema: pa.Schema) -> list[pa.Array]:
    results = []
    for column, field in zip(columns, schema, strict=True):
        try:
            results.append(conform(column, field.type))
        except pa.ArrowException as error:
            raise DataError(
                f"a value of {field.name!r} does not fit {type_name(field.type)}; "
                f"cast its input to decimal: {error}"
            ) from None
    return results


def _sum_up(
    blocks: Iterable[Block], _: int, grouping: _Grouping, alone: _Grouping, coded: list[str]
) -> Iterator[Block]:
    """`coded` are keys that may be grouped by their codes, where they have a dictionary."""

    def applied(which: _Grouping, batch: list[Block]) -> Block:
        rows = (
            pa.Table.from_batches(batch)
            if all(b.schema == batch[0].schema for b in batch)
            else to_table(batch)
        )
        dictionaries = {}
        for name in coded if len(rows) else ():
            if pa.types.is_dictionary(rows[name].type):
                chunks = rows[name].unify_dictionaries().chunks
                dictionaries[name], codes = chunks[0].dictionary, [chunk.indices for chunk in chunks]
                rows = rows.set_column(rows.schema.get_field_index(name), name, pa.chunked_array(codes))
        # A NaN here, from infinities, must spoil the total, as it would in one sum.
        sums = query(which.sql, {"_rows": rows}, which.params, which.timezone, keep_nan=True)
        for name, dictionary in dictionaries.items():
            sums = sums.set_column(sums.schema.get_field_index(name), name, dictionary.take(sums[name]))
        return sums

    stream = until_stopped(blocks)
    first = next(stream)
    yield (sums := applied(grouping, [first]))
    if len(first) >= _TELLING_ROWS and len(sums) > _HARDLY_FEWER * len(first):
        yield from (applied(alone, [block]) for block in stream)
    else:
        yield from (applied(grouping, batch) for batch in batched(stream, sizing.WHOLE_BYTES) if batch)


def _finish(blocks: Iterable[Block], _: int, grouping: _Grouping, schema: pa.Schema) -> Iterator[Block]:
    for block in query_blocks(grouping.sql, to_table(blocks), grouping.params, grouping.timezone):
        yield pa.record_batch(as_declared(block.columns, schema), schema=schema)
