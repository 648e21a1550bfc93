"""Conditions that only compare columns with constants, which Arrow tests many times quicker than a query.

DuckDB still computes each constant, and says whether it would be compared in the column's own type.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dalgo.errors import DalgoError
from dalgo.tables.blocks import Block
from dalgo.tables.sql import syntax
from dalgo.tables.sql.database import identifier, query
from dalgo.tables.sql.expression import Expression, resolve

_FUNCTIONS = {
    "COMPARE_EQUAL": "equal",
    "COMPARE_NOTEQUAL": "not_equal",
    "COMPARE_LESSTHAN": "less",
    "COMPARE_LESSTHANOREQUALTO": "less_equal",
    "COMPARE_GREATERTHAN": "greater",
    "COMPARE_GREATERTHANOREQUALTO": "greater_equal",
}
_TYPES = (pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float64(), pa.date32())


class Comparison(NamedTuple):
    column: str
    function: str
    constant: pa.Scalar


def comparisons_in(condition: Expression, schema: pa.Schema) -> list[Comparison] | None:
    """Those that must all hold; None if the condition is anything more."""
    tests, constants = [], list[str]()
    for kind, left, right in _terms(syntax.parse(condition.sql)):
        column = resolve(schema, syntax.bare_column(left) or "")
        is_constant = not syntax.names_in(right) and not syntax.is_volatile(right)
        if not (kind in _FUNCTIONS and column and is_constant and schema.field(column).type in _TYPES):
            return None
        tests.append((column, _FUNCTIONS[kind]))
        constants.append(f"coalesce({identifier(column)}, {syntax.render(right)}) AS v{len(constants)}")
    nulls = pa.record_batch({column: pa.nulls(1, schema.field(column).type) for column, _ in tests})
    try:
        found = query(
            f"SELECT {', '.join(constants)} FROM _rows",
            {"_rows": nulls},
            condition.params,
            condition.timezone,
        )
    except DalgoError:
        return None
    comparisons = [Comparison(*test, values[0]) for test, values in zip(tests, found.columns, strict=True)]
    # NaN has become null here, but in SQL it is the greatest number.
    is_exact = all(c.constant.is_valid and c.constant.type == nulls[c.column].type for c in comparisons)
    return comparisons if is_exact else None


def all_hold(comparisons: Sequence[Comparison], block: Block) -> pa.Array:
    verdicts = (pc.call_function(c.function, [block.column(c.column), c.constant]) for c in comparisons)
    return reduce(pc.and_, verdicts)


def _terms(tree: syntax.Tree) -> Iterator[tuple[str, syntax.Tree, syntax.Tree]]:
    if tree["type"] == "CONJUNCTION_AND":
        for child in tree["children"]:
            yield from _terms(child)
    elif tree["type"] == "COMPARE_BETWEEN":
        yield "COMPARE_GREATERTHANOREQUALTO", tree["input"], tree["lower"]
        yield "COMPARE_LESSTHANOREQUALTO", tree["input"], tree["upper"]
    else:
        yield tree["type"], tree.get("left", tree), tree.get("right", tree)
