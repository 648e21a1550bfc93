"""Aggregates taken apart, so that each task sums up its own rows and only those sums are exchanged."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from dalgo.errors import UsageError
from dalgo.tables.blocks import empty_block, only
from dalgo.tables.sql import syntax
from dalgo.tables.sql.database import identifier, query
from dalgo.tables.sql.expression import Expression, Scope

_COUNT = "coalesce(sum({0}), 0)"
# {mean} is that of the whole group, so that the squares are of small differences.
_SQUARES = "sum({0} * ({2} + ({1} - {mean}) ** 2))"
_MOMENTS = ("count", "avg", "var_pop")

#: For each aggregate, those that a task computes on the same argument, and how their results combine.
_RULES: dict[str, tuple[tuple[str, ...], str]] = {
    **{name: ((name,), f"{name}({{0}})") for name in ("sum", "min", "max", "product", "bool_and", "bool_or")},
    **{name: ((name,), f"{name}({{0}})") for name in ("bit_and", "bit_or", "bit_xor")},
    **{name: ((name,), _COUNT) for name in ("count", "count_star")},
    **{name: ((name,), "sum({0})") for name in ("count_if", "countif")},
    **dict.fromkeys(("avg", "mean"), (("sum", "count"), "sum({0})::DOUBLE / sum({1})::DOUBLE")),
    **dict.fromkeys(("var_samp", "variance"), (_MOMENTS, f"{_SQUARES} / nullif(sum({{0}}) - 1, 0)")),
    **dict.fromkeys(("stddev_samp", "stddev"), (_MOMENTS, f"sqrt({_SQUARES} / nullif(sum({{0}}) - 1, 0))")),
    "var_pop": (_MOMENTS, f"{_SQUARES} / sum({{0}})"),
    "stddev_pop": (_MOMENTS, f"sqrt({_SQUARES} / sum({{0}}))"),
}
#: A part's value for one row, where that is not just its argument.
_ALONE = {"count": "{} IS NOT NULL", "var_pop": "{} * 0"}


class Partials(NamedTuple):
    #: What each task selects beside the keys, by name.
    parts: dict[str, str]
    #: The same, for a group of one row, without grouping.
    alone: dict[str, str]
    #: What the combining query reads from, and its expression for each value.
    source: str
    values: list[str]


def take_apart(
    expressions: Sequence[Expression], keys: Sequence[str], schema: pa.Schema, prefix: str
) -> Partials | None:
    """None if some aggregate needs all of a group's rows at once, as a median does.

    No column's name starts with `prefix`.
    """
    pieces = _Pieces(schema, prefix)
    values = []
    for expression in expressions:
        outer = syntax.rewrite(syntax.parse(expression.sql), partial(pieces.name_for, expression))
        results = pa.schema([*only(schema, keys), *pieces.types.items()])
        try:  # what is left must follow from the keys and the combined results alone
            scope = Scope(expression.params, expression.timezone)
            Expression.over(results, syntax.render(outer), scope).type_in(results)
        except UsageError:
            return None
        values.append(syntax.render(syntax.rewrite(outer, pieces.combination_for)))

    whole = f"PARTITION BY {', '.join(map(identifier, keys))}" if keys else ""
    source = f"(SELECT *, {', '.join(pieces.means)} FROM _rows WINDOW whole AS ({whole}))"
    parts = {name: sql for sql, name in pieces.parts.items()}
    return (
        Partials(parts, pieces.alone, source if pieces.means else "_rows", values) if parts or keys else None
    )


class _Pieces:
    """Collects what the calls of aggregates need from each task."""

    def __init__(self, schema: pa.Schema, prefix: str) -> None:
        self._schema, self._prefix = schema, prefix
        self._combinations: dict[str, str] = {}
        self._known_types: dict[str, tuple[str, pa.DataType]] = {}
        self.parts: dict[str, str] = {}  # from SQL to name, so that equal parts are computed once
        self.alone: dict[str, str] = {}
        self.means: list[str] = []
        self.types: dict[str, pa.DataType] = {}

    def name_for(self, expression: Expression, call: syntax.Tree) -> syntax.Tree | None:
        """A column that stands for the call, if it is one that can be taken apart."""
        if not _has_rule(call):
            return None
        sql_type, arrow = self._type_of(call, expression)
        functions, combine = _RULES[call["function_name"].lower()]
        if len(functions) > 1 and sql_type != "DOUBLE":  # the mean of dates, say
            return None
        parts = [self._part(_renamed(call, function), expression) for function in functions]
        name = f"{self._prefix}_{len(self.types)}"
        if functions == _MOMENTS:
            self.means.append(
                f"sum({parts[0]} * {parts[1]}) OVER whole / sum({parts[0]}) OVER whole AS {name}"
            )
        self._combinations[name] = f"CAST({combine.format(*parts, mean=name)} AS {sql_type})"
        self.types[name] = arrow
        return syntax.parse(name)

    def _part(self, call: syntax.Tree, expression: Expression) -> str:
        name = self.parts.setdefault(syntax.render(call), f"{self._prefix}{len(self.parts)}")
        value = f"({syntax.render(call['arguments'][0]['expression'])})" if call["arguments"] else "1"
        if call["filter"]:
            value = f"(CASE WHEN {syntax.render(call['filter'])} THEN {value} END)"
        if call["function_name"] in ("count_if", "countif"):
            value = f"{value}::BOOLEAN"
        alone = _ALONE.get(call["function_name"].removesuffix("_star"), "{}").format(value)
        self.alone[name] = f"CAST({alone} AS {self._type_of(call, expression)[0]})"
        return name

    def _type_of(self, call: syntax.Tree, expression: Expression) -> tuple[str, pa.DataType]:
        sql = syntax.render(call)
        if sql not in self._known_types:
            rows = {"_rows": empty_block(only(self._schema, expression.columns or self._schema.names[:1]))}
            params = {name: expression.params[name] for name in syntax.parameters_in(call)}
            result = query(f"SELECT typeof({sql}), {sql} FROM _rows", rows, params, expression.timezone)
            self._known_types[sql] = result.column(0)[0].as_py(), result.schema.types[1]
        return self._known_types[sql]

    def combination_for(self, tree: syntax.Tree) -> syntax.Tree | None:
        sql = self._combinations.get(syntax.bare_column(tree) or "")
        return None if sql is None else syntax.parse(sql)


def _has_rule(tree: syntax.Tree) -> bool:
    return (
        tree["class"] == "FUNCTION"
        and tree["function_name"].lower() in _RULES
        and len(tree["arguments"]) <= 1
        and not (tree["distinct"] or tree["order_bys"]["orders"] or tree["schema"] or tree["export_state"])
        and not any(node["class"] == "COLLATE" for node in syntax.walk(tree))
    )


def _renamed(call: syntax.Tree, function: str) -> syntax.Tree:
    return call | {"function_name": function, "qualified_name": {"path": [function]}}
