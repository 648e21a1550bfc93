"""What a filter tells a source, so that it can skip files and row groups that hold no wanted row.

A hint is one conjunct of a filter that names a single column. It is tested on each piece's least
and greatest value by DuckDB itself, so that it compares exactly as the filter will.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.errors import DalgoError
from dalgo.numerics.arrays import Array
from dalgo.tables.sql import syntax
from dalgo.tables.sql.database import query
from dalgo.tables.sql.expression import Expression, resolve

# For `column OPERATOR value`, the test on the bounds; and for `value OPERATOR column`.
_BOUNDS_TESTS = {
    "COMPARE_EQUAL": ("(low <= {0} AND high >= {0})", "(low <= {0} AND high >= {0})"),
    "COMPARE_LESSTHAN": ("low < {0}", "high > {0}"),
    "COMPARE_LESSTHANOREQUALTO": ("low <= {0}", "high >= {0}"),
    "COMPARE_GREATERTHAN": ("high > {0}", "low < {0}"),
    "COMPARE_GREATERTHANOREQUALTO": ("high >= {0}", "low <= {0}"),
}
_MOST_LISTED = 100


@dataclass(frozen=True)
class Hint:
    column: str
    tree: syntax.Tree
    params: Mapping[str, Any]
    timezone: str

    def renamed(self, column: str) -> Hint:
        return replace(self, column=column)

    def may_hold_between(self, low: pa.Array, high: pa.Array) -> Array:
        """For each piece, whether a value within its bounds might pass. A null bound is unknown."""
        test = _bounds_test(self.tree, self._keeps_text_order if low.type == pa.string() else lambda _: True)
        return self._test(f"coalesce({test}, true)", {"low": low, "high": high})

    def holds_for(self, values: pa.Array) -> Array:
        """For each piece whose rows all have one value, whether they pass."""
        (name,) = syntax.names_in(self.tree)
        return self._test(f"coalesce({syntax.render(self.tree)}, false)", {name: values})

    def _test(self, sql: str, columns: dict[str, pa.Array]) -> Array:
        pieces = pa.record_batch(columns)
        params = {name: self.params[name] for name in syntax.parameters_in(syntax.parse(sql))}
        try:
            verdicts = query(f"SELECT {sql} FROM _pieces", {"_pieces": pieces}, params, self.timezone)
        except DalgoError:
            # An earlier filter may remove the value that fails; if not, this one will report it.
            return np.ones(len(pieces), bool)
        return np.array(verdicts.column(0).to_pylist(), bool)

    def _keeps_text_order(self, value: syntax.Tree) -> bool:
        """Against anything but text, a text column is cast, and its bounds mean nothing."""
        if value["class"] == "PARAMETER":
            return isinstance(self.params[value["identifier"]], str)
        return value.get("literal", {}).get("kind") == "STRING"


def hints_from(condition: Expression, schema: pa.Schema) -> list[Hint]:
    hints = []
    for conjunct in _conjuncts(syntax.parse(condition.sql)):
        names = syntax.names_in(conjunct)
        if len(names) == 1 and not syntax.is_volatile(conjunct) and (column := resolve(schema, names[0])):
            hints.append(Hint(column, conjunct, condition.params, condition.timezone))
    return hints


def _conjuncts(tree: syntax.Tree) -> Iterator[syntax.Tree]:
    if tree["type"] == "CONJUNCTION_AND":
        for child in tree["children"]:
            yield from _conjuncts(child)
    else:
        yield tree


def _bounds_test(tree: syntax.Tree, comparable: Callable[[syntax.Tree], bool]) -> str:
    """SQL over `low` and `high` that is false only if no value between them passes."""

    def compare(kind: str, left: syntax.Tree, right: syntax.Tree) -> str:
        for test, column, value in zip(_BOUNDS_TESTS[kind], (left, right), (right, left), strict=True):
            if syntax.bare_column(column) and not syntax.names_in(value) and comparable(value):
                return test.format(f"({syntax.render(value)})")
        return "true"

    kind, children = tree["type"], tree.get("children", [])
    if kind in _BOUNDS_TESTS:
        return compare(kind, tree["left"], tree["right"])
    if kind == "COMPARE_BETWEEN":
        above = compare("COMPARE_GREATERTHANOREQUALTO", tree["input"], tree["lower"])
        return f"({above} AND {compare('COMPARE_LESSTHANOREQUALTO', tree['input'], tree['upper'])})"
    if kind == "COMPARE_IN" and len(children) <= _MOST_LISTED:
        return "(" + " OR ".join(compare("COMPARE_EQUAL", children[0], value) for value in children[1:]) + ")"
    if tree["class"] == "CONJUNCTION":
        joiner = " AND " if kind == "CONJUNCTION_AND" else " OR "
        return "(" + joiner.join(_bounds_test(child, comparable) for child in children) + ")"
    return "true"
