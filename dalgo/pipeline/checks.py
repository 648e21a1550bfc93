"""Checks on a table. All those that look at one row at a time share a single pass."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from dalgo.errors import UsageError, counted
from dalgo.learning.validation import Settings
from dalgo.pipeline.results import CheckResult
from dalgo.pipeline.steps import Keys, Names, Nodes, Sql
from dalgo.tables.blocks import Block, decoded_block
from dalgo.tables.node import require_columns
from dalgo.tables.sql import syntax
from dalgo.tables.sql.database import identifier
from dalgo.tables.sql.expression import Expression, Scope, evaluate
from dalgo.tables.steps.filter import condition
from dalgo.tables.steps.join import repeated_keys
from dalgo.tables.table import Table, flatten

_EXAMPLES = 3
_COLUMNS_SHOWN = 6

_Value = bool | int | float | datetime.datetime | datetime.date | str


class Rows(Settings):
    min: int | None = None
    max: int | None = None


class Range(Settings):
    column: str
    min: _Value | None = None
    max: _Value | None = None


class Accepted(Settings):
    column: str
    values: Annotated[list[_Value], Field(min_length=1)]


class References(Settings):
    table: Annotated[str, Field(description="The table that must hold each key.")]
    on: Keys


class Check(Settings):
    """One of these keys, and `warn` if a failure is not to stop the run."""

    not_null: Annotated[Names | None, Field(description="These columns hold no null.")] = None
    unique: Annotated[Names | None, Field(description="No two rows agree in all of these columns.")] = None
    rows: Annotated[Rows | None, Field(description="Bounds on the number of rows.")] = None
    range: Annotated[Range | None, Field(description="Bounds on a column's values.")] = None
    accepted: Annotated[Accepted | None, Field(description="A column holds only these values.")] = None
    references: Annotated[References | None, Field(description="Each key is in another table.")] = None
    sql: Annotated[Sql | None, Field(description="A condition on each row, or on aggregates of all.")] = None
    warn: bool = False

    @model_validator(mode="after")
    def _is_one_check(self) -> Self:
        given = [name for name, value in self if value not in (None, []) and name != "warn"]
        if len(given) != 1:
            raise ValueError(f"expected one check in each item, found {' and '.join(given) or 'none'}")
        for bounds in (self.rows, self.range):
            if bounds is not None and bounds.min is None and bounds.max is None:
                raise ValueError("expected `min`, `max` or both")
        return self

    @property
    def title(self) -> str:
        name, value = next((name, value) for name, value in self if value not in (None, []))
        if isinstance(value, Settings):
            return f"{name}: " + ", ".join(f"{key} {each}" for key, each in value if each is not None)
        return value if name == "sql" else f"{name}: {', '.join(flatten(value))}"

    @property
    def is_row_wise(self) -> bool:
        if self.sql is not None:
            return not syntax.has_aggregate(syntax.parse(self.sql))
        return self.unique is None and self.rows is None


def as_check(check: Check | str) -> Check:
    return Check(sql=check) if isinstance(check, str) else check


class _RowRule(NamedTuple):
    title: str
    holds: Expression  # a row fails only where this is false


#: Says what is wrong with the whole table, if anything is.
_TableRule = Callable[[], str | None]


@dataclass(frozen=True)
class _Offenders:
    rows: int
    examples: list[Block]

    def __add__(self, later: _Offenders) -> _Offenders:
        return _Offenders(self.rows + later.rows, (self.examples + later.examples)[:_EXAMPLES])


class TableChecks:
    """Making it finds the checks' own mistakes; `results` reads the data."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._checks: list[Check] = []
        self._rules: list[tuple[int, _RowRule | _TableRule]] = []

    def add(self, check: Check, nodes: Nodes) -> None:
        self._rules += [(len(self._checks), rule) for rule in self._rules_of(check, nodes)]
        self._checks.append(check)

    def results(self) -> list[CheckResult]:
        """One for each check."""
        by_row = [rule for _, rule in self._rules if isinstance(rule, _RowRule)]
        messages = iter(self._test_rows(by_row) if by_row else ())
        faults: list[list[str]] = [[] for _ in self._checks]
        for index, rule in self._rules:
            faults[index] += filter(None, [next(messages) if isinstance(rule, _RowRule) else rule()])
        return [
            CheckResult(
                check.title,
                "passed" if not found else "warned" if check.warn else "failed",
                "\n  ".join(found),
            )
            for check, found in zip(self._checks, faults, strict=True)
        ]

    def _rules_of(self, check: Check, nodes: Nodes) -> Iterator[_RowRule | _TableRule]:
        table = self._table
        if check.not_null is not None:
            for name in flatten(check.not_null):
                yield self._row_rule(f"not_null {name}", name, "{} IS NOT NULL")
        elif check.range is not None:
            name, bounds = check.range.column, {"min": check.range.min, "max": check.range.max}
            bounds = {key: value for key, value in bounds.items() if value is not None}
            sql = " AND ".join("{0} >= $min" if key == "min" else "{0} <= $max" for key in bounds)
            yield self._row_rule(
                f"range of {name} ({', '.join(f'{k} {v}' for k, v in bounds.items())})", name, sql, **bounds
            )
        elif check.accepted is not None:
            name, values = (
                check.accepted.column,
                {f"v{i}": value for i, value in enumerate(check.accepted.values)},
            )
            yield self._row_rule(
                f"accepted values of {name}",
                name,
                f"{{}} IN ({', '.join(f'${key}' for key in values)})",
                **values,
            )
        elif check.rows is not None:
            yield partial(self._test_count, check.rows)
        elif check.unique is not None:
            require_columns(table.schema, flatten(check.unique))
            yield partial(self._test_unique, flatten(check.unique))
        elif check.references is not None:
            on = check.references.on
            known = table.filter(" AND ".join(f"{identifier(name)} IS NOT NULL" for name in flatten(on)))
            orphans = known.join(nodes.table(check.references.table), on, "anti")
            yield partial(
                _test_none, f"references {check.references.table}", orphans.select(self._shown(flatten(on)))
            )
        elif check.sql is not None:
            yield self._sql_rule(check.sql)

    def _row_rule(self, title: str, column: str, sql: str, **params: Any) -> _RowRule:
        require_columns(self._table.schema, [column])
        scope = Scope(params, self._table.scope.timezone)
        return _RowRule(title, condition(self._table.schema, sql.format(identifier(column)), scope))

    def _sql_rule(self, sql: str) -> _RowRule | _TableRule:
        try:
            return _RowRule(f"`{sql}`", condition(self._table.schema, sql, self._table.scope))
        except UsageError as error:
            if "an `aggregate` step" not in error.message:
                raise
        verdict = self._table.aggregate(holds=sql)
        if verdict.schema.types != [pa.bool_()]:
            raise UsageError(f"expected a condition that is true or false, found {sql!r}")
        return lambda: None if verdict.to_arrow()["holds"][0].as_py() else f"`{sql}` is not true of the table"

    def _shown(self, columns: Sequence[str]) -> list[str]:
        """The columns at fault, then the table's first, which tend to say what row it is."""
        return list(dict.fromkeys([*columns, *self._table.columns]))[: max(_COLUMNS_SHOWN, len(columns))]

    def _test_rows(self, rules: list[_RowRule]) -> list[str | None]:
        node, shown = self._table.node, [self._shown(rule.holds.columns) for rule in rules]
        blocks = node.read(node.needing(name for columns in shown for name in columns))
        rows, found = blocks.reduce(_offenders, [rule.holds for rule in rules], shown, label="check")
        node.counted(rows)
        return [
            _described(rule.title, counted(each.rows, "row"), pa.Table.from_batches(each.examples))
            if each.rows
            else None
            for rule, each in zip(rules, found, strict=True)
        ]

    def _test_count(self, bounds: Rows) -> str | None:
        rows = self._table.count()
        if bounds.min is not None and rows < bounds.min:
            return f"expected at least {counted(bounds.min, 'row')}, found {rows:,}"
        return (
            f"expected at most {counted(bounds.max, 'row')}, found {rows:,}"
            if bounds.max is not None and rows > bounds.max
            else None
        )

    def _test_unique(self, keys: list[str]) -> str | None:
        count, examples = repeated_keys(self._table.node, keys, _EXAMPLES)
        return (
            _described(f"unique {', '.join(keys)}", counted(count, "repeated value"), examples)
            if count
            else None
        )


def _test_none(title: str, offending: Table) -> str | None:
    offending = offending.cache()
    rows = offending.count()
    return _described(title, counted(rows, "row"), offending.head(_EXAMPLES)) if rows else None


def _offenders(
    block: Block, conditions: list[Expression], shown: list[list[str]]
) -> tuple[int, tuple[_Offenders, ...]]:
    found = []
    for holds, columns in zip(conditions, shown, strict=True):
        (verdicts,) = evaluate([holds], block)
        rows = (
            np.flatnonzero(~np.asarray(verdicts.fill_null(True)))[:_EXAMPLES] if verdicts.false_count else ()
        )
        found.append(
            _Offenders(
                verdicts.false_count, [decoded_block(block.select(columns).take([row])) for row in rows]
            )
        )
    return len(block), tuple(found)


def _described(title: str, amount: str, examples: pa.Table) -> str:
    def cell(value: Any) -> str:
        text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
        return text if len(text) <= 40 else text[:37] + "..."

    lines = (
        "    " + ", ".join(f"{name}={cell(value)}" for name, value in row.items())
        for row in examples.to_pylist()
    )
    return "\n".join([f"{title} fails for {amount}, such as:", *lines])
