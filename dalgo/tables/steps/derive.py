"""`derive` and `cast`: columns computed from the others in their row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.tables.blocks import Block, only, sliced
from dalgo.tables.depth import within_depth
from dalgo.tables.node import Node, RowForRow, require_columns
from dalgo.tables.sql.database import identifier
from dalgo.tables.sql.expression import Expression, Scope, evaluate
from dalgo.tables.sql.hints import Hint
from dalgo.tables.types import is_number, parse_type


class AddColumns(RowForRow):
    """The parent's columns and some new ones. One that takes an old one's name takes its place."""

    #: For one call of the computation, if it needs much memory for each row.
    most_rows: int | None = None
    #: Whether the computation takes NaN as null itself.
    takes_nan = False

    def __init__(self, parent: Node, added: Mapping[str, pa.DataType]) -> None:
        super().__init__(parent)
        self.added = added
        self.schema = pa.schema({**{field.name: field.type for field in parent.schema}, **added})

    def computation(self, names: list[str]) -> tuple[list[str], Callable[[Block], Sequence[pa.Array]]]:
        """The parent's columns that these new ones need, and a function from those to their values."""
        raise NotImplementedError

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        hints = [hint for hint in hints if hint.column not in self.added]
        new = [name for name in columns if name in self.added]
        if not new:
            return self.parent.read(columns, hints)
        inputs, compute = self.computation(new)
        kept = [name for name in columns if name not in self.added]
        needed = self.parent.needing([*kept, *inputs])
        may_hold_nan = (
            self.takes_nan
            and not hints
            and not any(map(pa.types.is_floating, only(self.parent.schema, kept).types))
        )
        blocks = self.parent.read_with_nan(needed) if may_hold_nan else self.parent.read(needed, hints)
        blocks = blocks if self.most_rows is None else blocks.map_streams(sliced, self.most_rows)
        return blocks.map(_add, compute, new, list(columns))


class Derive(AddColumns):
    """Expressions that do not depend on one another, evaluated in one query."""

    def __init__(
        self, parent: Node, expressions: Mapping[str, Expression], types: Mapping[str, pa.DataType]
    ) -> None:
        super().__init__(parent, types)
        self.expressions = expressions
        self.worth_keeping |= any(each.is_volatile for each in expressions.values())

    def computation(self, names: list[str]) -> tuple[list[str], Callable[[Block], Sequence[pa.Array]]]:
        expressions = [self.expressions[name] for name in names]
        return [column for each in expressions for column in each.columns], partial(evaluate, expressions)


def derive(parent: Node, texts: Mapping[str, str], scope: Scope) -> Node:
    """Each expression sees the columns before it."""
    queries = _Queries(parent)
    for name, text in texts.items():
        queries.add(name, Expression.over(queries.schema, text, scope))
    return queries.node()


def cast(parent: Node, types: Mapping[str, str], scope: Scope) -> Node:
    require_columns(parent.schema, types)
    queries = _Queries(parent)
    for name, type_text in types.items():
        source, target = parent.schema.field(name).type, parse_type(type_text)
        if source == target.arrow:
            continue
        column = identifier(name)
        sql = f"CAST({column} AS {target.sql})"
        if pa.types.is_integer(target.arrow) and (is_number(source) or source == pa.string()):
            # SQL would round 1.6 to 2 without a word.
            fraction = f"TRY_CAST({column} AS DOUBLE) <> trunc(TRY_CAST({column} AS DOUBLE))"
            refusal = f"error({column} || ' is not a whole number; round it first')"
            sql = f"CASE WHEN {fraction} THEN {refusal} ELSE {sql} END"
        elif pa.types.is_time(target.arrow):  # Arrow has no such time, and would take it for 00:00
            sql = f"CASE WHEN {sql} = TIME '24:00' THEN error('24:00 is not a time of day') ELSE {sql} END"
        expression = Expression.over(parent.schema, sql, scope)
        queries.add(name, replace(expression, text=f"cast {name} to {type_text}"))
    return queries.node()


class _Queries:
    """Columns added one by one. Each shares the last query, unless it depends on it or clashes with it."""

    def __init__(self, parent: Node) -> None:
        self.schema, self._whole = parent.schema, parent
        self._start(parent.parent if isinstance(parent, Derive) else parent)
        if isinstance(parent, Derive):
            for name, expression in parent.expressions.items():
                self._share(name, expression, parent.added[name])

    def add(self, name: str, expression: Expression) -> None:
        field = pa.field(name, expression.type_in(self.schema))
        needs = _needs(expression)
        if any(each in self._types for each in (name, *expression.columns)) or any(
            self._needs.get(key, value) != value for key, value in needs.items()
        ):
            self._start(self.node())
        self._share(name, expression, field.type)
        index = self.schema.get_field_index(name)
        self.schema = self.schema.append(field) if index < 0 else self.schema.set(index, field)

    def node(self) -> Node:
        if self.schema is self._whole.schema:
            return self._whole
        return within_depth(Derive(self._parent, self._expressions, self._types))

    def _start(self, parent: Node) -> None:
        self._parent = parent
        self._expressions: dict[str, Expression] = {}
        self._types: dict[str, pa.DataType] = {}
        self._needs: dict[str, str] = {}

    def _share(self, name: str, expression: Expression, arrow: pa.DataType) -> None:
        self._expressions[name], self._types[name] = expression, arrow
        self._needs |= _needs(expression)


def _needs(expression: Expression) -> dict[str, str]:
    """What one query can give only one meaning: the time zone, a parameter, or a name in any case."""
    return {
        "timezone": expression.timezone,
        **{f"${name}": repr(value) for name, value in expression.params.items()},
        **{f".{column.lower()}": column for column in expression.columns},
    }


def _add(
    block: Block, compute: Callable[[Block], Sequence[pa.Array]], new: list[str], columns: list[str]
) -> Block:
    values = dict(zip(new, compute(block), strict=True))
    return pa.record_batch(
        [values[name] if name in values else block.column(name) for name in columns], names=columns
    )
