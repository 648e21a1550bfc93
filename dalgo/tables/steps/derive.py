"""`derive` and `cast`: columns computed from the others in their row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.tables.blocks import Block, sliced
from dalgo.tables.node import Node, RowForRow, require_columns
from dalgo.tables.sql.database import identifier
from dalgo.tables.sql.expression import Expression, Scope, evaluate
from dalgo.tables.sql.hints import Hint
from dalgo.tables.types import is_number, parse_type


class AddColumns(RowForRow):
    """The parent's columns and some new ones. One that takes an old one's name takes its place."""

    #: For one call of the computation, if it needs much memory for each row.
    most_rows: int | None = None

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
        needed = self.parent.needing([*(name for name in columns if name not in self.added), *inputs])
        blocks = self.parent.read(needed, hints)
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
    for name, text in texts.items():
        parent = _extended(parent, name, Expression.over(parent.schema, text, scope))
    return parent


def cast(parent: Node, types: Mapping[str, str], scope: Scope) -> Node:
    require_columns(parent.schema, types)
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
        expression = Expression.over(parent.schema, sql, scope)
        parent = _extended(parent, name, replace(expression, text=f"cast {name} to {type_text}"))
    return parent


def _extended(node: Node, name: str, expression: Expression) -> Derive:
    """`node` with one more column, sharing its query where the column does not depend on it."""
    result = expression.type_in(node.schema)
    if isinstance(node, Derive) and not node.added.keys() & {name, *expression.columns}:
        others = node.expressions.values()
        inputs = {column for each in (expression, *others) for column in each.columns}
        same_scope = all(
            each.timezone == expression.timezone
            and all(
                repr(each.params.get(key, value)) == repr(value) for key, value in expression.params.items()
            )
            for each in others
        )
        if same_scope and len(inputs) == len({column.lower() for column in inputs}):
            return Derive(node.parent, {**node.expressions, name: expression}, {**node.added, name: result})
    return Derive(node, {name: expression}, {name: result})


def _add(
    block: Block, compute: Callable[[Block], Sequence[pa.Array]], new: list[str], columns: list[str]
) -> Block:
    values = dict(zip(new, compute(block), strict=True))
    return pa.record_batch(
        [values[name] if name in values else block.column(name) for name in columns], names=columns
    )
