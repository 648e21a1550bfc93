"""A user's SQL expression, checked against a schema and ready to run on blocks."""

import re
import zoneinfo
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from dalgo.errors import DalgoError, UsageError, unknown_name
from dalgo.tables.blocks import Block, empty_block, only
from dalgo.tables.sql import syntax
from dalgo.tables.sql.database import query

_UNKNOWN_COLUMN = re.compile(r'Referenced (?:column|table) "(.*?)" (?:was )?not found')
_NOT_ROW_WISE = {
    "SUBQUERY": "a subquery; use a `join` step",
    "WINDOW": "a window function; use a `window` step",
    "STAR": "`*` or COLUMNS(); name each column",
}


@dataclass(frozen=True)
class Scope:
    """What an expression sees beside its columns."""

    params: Mapping[str, Any] = field(default_factory=dict)
    timezone: str = "UTC"
    #: For parameters that are days of another time zone, that zone. Beside an instant, it is their midnight.
    zones: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.timezone != "UTC":
            try:
                zoneinfo.ZoneInfo(self.timezone)
            except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
                raise unknown_name(
                    "time zone", self.timezone, sorted(zoneinfo.available_timezones())
                ) from None

    def values_for(self, tree: syntax.Tree) -> dict[str, Any]:
        for name in syntax.parameters_in(tree):
            if name not in self.params:
                raise unknown_name("parameter", name, self.params)
        return {name: self.params[name] for name in syntax.parameters_in(tree)}


@dataclass(frozen=True)
class Expression:
    text: str  # as the user wrote it, for messages
    sql: str
    columns: tuple[str, ...]
    params: Mapping[str, Any]
    timezone: str

    @staticmethod
    def over(schema: pa.Schema, text: str, scope: Scope) -> Expression:
        """Parsed, with its columns and parameters found."""
        if not isinstance(text, str):
            raise UsageError(f"expected a SQL expression as text, found {text!r}")
        tree = syntax.parse(text)
        columns = {name: column for name in syntax.names_in(tree) if (column := resolve(schema, name))}
        params = scope.values_for(tree)
        _refuse_text_against_number(tree, {name: schema.field(c).type for name, c in columns.items()}, params)
        sql = text
        if scope.zones.keys() & params.keys():
            instants = {
                name for name, column in columns.items() if getattr(schema.field(column).type, "tz", None)
            }
            sql = syntax.render(syntax.rewrite(tree, partial(_at_midnight, instants, scope.zones)))
        # On its own line, the bracket survives a trailing comment.
        return Expression(text, f"({sql}\n)", tuple(dict.fromkeys(columns.values())), params, scope.timezone)

    @property
    def is_volatile(self) -> bool:
        return syntax.is_volatile(syntax.parse(self.sql))

    def refuse(self, *kinds: str) -> None:
        """Raise if it holds any of these kinds of tree: SUBQUERY, WINDOW or STAR."""
        for node in syntax.walk(syntax.parse(self.sql)):
            if node["class"] in kinds:
                raise self.mistake(f"this step cannot take {_NOT_ROW_WISE[node['class']]}")

    def type_in(self, schema: pa.Schema) -> pa.DataType:
        """The type of its value, which must follow from one row alone."""
        self.refuse(*_NOT_ROW_WISE)
        # Aggregates and unnest parse as plain functions, but do not bind in WHERE.
        return self.bind(schema, f"SELECT {self.sql} FROM _rows WHERE {self.sql} IS NULL")

    def bind(self, schema: pa.Schema, sql: str, beside: Sequence[str] = ()) -> pa.DataType:
        """The type of the first column of a query that holds this expression, over no rows."""
        columns = list(dict.fromkeys([*self.columns, *beside]))
        require_distinguishable(columns)
        rows = empty_block(only(schema, columns or schema.names[:1]))
        try:
            return query(sql, {"_rows": rows}, self.params, self.timezone).schema.types[0]
        except DalgoError as error:
            if unknown := _UNKNOWN_COLUMN.search(error.message):
                raise unknown_name("column", unknown[1], schema.names) from None
            if "WHERE clause cannot contain aggregates" in error.message:
                raise self.mistake(
                    "this step works row by row, but found an aggregate; use an `aggregate` step"
                ) from None
            if "UNNEST" in error.message:
                raise self.mistake(
                    "this step gives one value a row, but found unnest; use an `explode` step"
                ) from None
            raise self.mistake(error.message) from None

    def mistake(self, cause: str) -> UsageError:
        return UsageError(f"in {self.text!r}: {cause}", about=(self.text,))


def evaluate(expressions: Sequence[Expression], block: Block) -> list[pa.Array]:
    """Their values on the block, in one query. Only the columns that they name pass through DuckDB."""
    columns = list(dict.fromkeys(name for each in expressions for name in each.columns))
    values = ", ".join(f"{each.sql} AS v{index}" for index, each in enumerate(expressions))
    params = parameters_of(expressions)
    rows = block.select(columns) if columns else pa.record_batch({"_row": pa.nulls(len(block))})
    try:
        return query(f"SELECT {values} FROM _rows", {"_rows": rows}, params, expressions[0].timezone).columns
    except DalgoError as error:
        if len(expressions) > 1:
            for each in expressions:
                evaluate([each], block)
        text = expressions[0].text
        raise type(error)(f"in {text!r}: {error.message}", about=(text,)) from None


def parameters_of(expressions: Iterable[Expression]) -> dict[str, Any]:
    return {name: value for each in expressions for name, value in each.params.items()}


def resolve(schema: pa.Schema, name: str) -> str | None:
    """The column that SQL means by `name`: the exact one, or else one that differs only in case."""
    if schema.get_field_index(name) >= 0:
        return name
    matches = [column for column in schema.names if column.lower() == name.lower()]
    require_distinguishable(matches)
    return matches[0] if matches else None


def require_distinguishable(columns: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in columns:
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise UsageError(f"SQL cannot tell the columns {other!r} and {name!r} apart; rename one first")


def _at_midnight(instants: set[str], zones: Mapping[str, str], node: syntax.Tree) -> syntax.Tree | None:
    """DuckDB would compare an instant with the day's midnight in the pipeline's own zone."""
    sides = {key: node[key] for key in ("left", "right", "input", "lower", "upper") if key in node}
    if node["class"] not in ("COMPARISON", "BETWEEN") or instants.isdisjoint(
        map(syntax.bare_column, sides.values())
    ):
        return None
    for key, side in sides.items():
        zone = next((zones[name] for name in syntax.parameters_in(side) if name in zones), None)
        if zone and not syntax.names_in(side) and side.get("function_name") != "timezone":
            node = node | {key: syntax.parse(f"timezone('{zone}', ({syntax.render(side)})::TIMESTAMP)")}
    return node


def _refuse_text_against_number(
    tree: syntax.Tree, types: Mapping[str, pa.DataType], params: Mapping[str, Any]
) -> None:
    """DuckDB would cast each text, so that '007' equals 7 and the first other text fails the run."""

    def is_numeral(node: syntax.Tree) -> bool:
        if node["class"] == "PARAMETER":
            value = params[node["identifier"]]
            return type(value[0] if isinstance(value, list) and value else value) in (int, float)
        return node.get("literal", {}).get("kind") in ("INTEGER", "NUMERIC")

    for node in syntax.walk(tree):
        if node["class"] == "COMPARISON":
            sides = [node["left"], node["right"]]
        else:
            sides = node["children"] if node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN") else []
        for name in filter(None, map(syntax.bare_column, sides)):
            if types.get(name) == pa.string() and any(map(is_numeral, sides)):
                raise UsageError(
                    f"the column {name!r} is text but is compared with a number; "
                    "quote the value or cast the column",
                    about=(name,),
                )
