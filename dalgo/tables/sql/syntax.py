"""SQL expressions as trees, parsed and printed by DuckDB."""

import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any

from dalgo.errors import UsageError
from dalgo.tables.sql.database import scalar

Tree = dict[str, Any]

DEEPEST = 250

_PRINTED_AT_ONCE = 50
_CLAUSES = ("where_clause", "group_expressions", "having", "qualify", "modifiers", "sample")
#: These need no brackets, and so parse as columns.
_CLOCK_WORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
_VOLATILE = (
    _CLOCK_WORDS
    | {
        "random",
        "uuid",
        "uuidv4",
        "uuidv7",
        "gen_random_uuid",
        "now",
        "today",
        "transaction_timestamp",
        "ago",
    }
    | {"get_current_time", "get_current_timestamp", "current_localtime", "current_localtimestamp"}
)


class _Parsed(Tree):
    """An expression as it was parsed. Each check of it walks it again."""

    @cached_property
    def nodes(self) -> list[Tree]:
        return [node for node, _ in _with_levels(self)]


@lru_cache(maxsize=1024)
def parse(text: str) -> Tree:
    """The tree of exactly one expression. It is shared, so it is never changed in place."""
    parsed = _statement(f"SELECT {text}")
    if parsed["error"]:
        shown = text if len(text) <= 200 else text[:200] + "..."
        raise UsageError(f"cannot read the expression {shown!r}: {parsed['error_message']}", about=(text,))
    select = parsed["statements"][0]["node"]
    if (
        len(parsed["statements"]) != 1
        or len(select.get("select_list", ())) != 1
        or select["from_table"]["type"] != "EMPTY"
        or any(select.get(clause) for clause in _CLAUSES)
        or select["select_list"][0]["alias"]
        or text.rstrip().endswith((",", ";"))
    ):
        raise UsageError(
            f"expected one SQL expression, with no alias or clause, found {text!r}", about=(text,)
        )
    return _Parsed(select["select_list"][0])


def render(tree: Tree) -> str:
    """DuckDB reads back only shallow trees, so the lower parts of a deep one are printed apart."""
    lower = [
        node
        for node, level in _with_levels(tree)
        if level == _PRINTED_AT_ONCE and any(below > 3 for _, below in _with_levels(node))
    ]
    if not lower:
        return _printed(tree)
    stem = f"part{zlib.crc32(repr(tree).encode())}_"
    names = {id(node): f"{stem}{index}" for index, node in enumerate(lower)}
    upper = _printed(rewrite(tree, lambda node: parse(names[id(node)]) if id(node) in names else None))
    return re.sub(rf"{stem}(\d+)", lambda found: f"({render(lower[int(found[1])])})", upper)


def _printed(tree: Tree) -> str:
    statement = _statement("SELECT 1")["statements"][0]
    wrapped = {
        "error": False,
        "statements": [statement | {"node": statement["node"] | {"select_list": [tree]}}],
    }
    return scalar("SELECT json_deserialize_sql($tree::JSON)", tree=json.dumps(wrapped)).removeprefix(
        "SELECT "
    )


def walk(tree: Any) -> Iterator[Tree]:
    """Every expression in the tree, outermost first."""
    return iter(tree.nodes) if isinstance(tree, _Parsed) else (node for node, _ in _with_levels(tree))


def _with_levels(tree: Any) -> Iterator[tuple[Tree, int]]:
    waiting: list[tuple[Any, int]] = [(tree, 0)] if isinstance(tree, dict | list) else []
    while waiting:
        value, level = waiting.pop()
        if isinstance(value, dict) and "class" in value:
            yield value, (level := level + 1)
        children = value.values() if isinstance(value, dict) else value
        waiting += [(child, level) for child in reversed(children) if isinstance(child, dict | list)]


def rewrite(tree: Any, replacement: Callable[[Tree], Tree | None]) -> Any:
    """A copy in which each outermost expression that has a replacement is replaced."""
    if not isinstance(tree, dict | list):
        return tree
    if isinstance(tree, dict) and "class" in tree and (replaced := replacement(tree)):
        return replaced
    copy: Any = tree.copy()
    for key in tree if isinstance(tree, dict) else range(len(tree)):  # a comprehension would take a frame
        copy[key] = rewrite(copy[key], replacement)
    return copy


def names_in(tree: Tree) -> list[str]:
    """The names that may be columns. In `name.upper()` the column is parsed as the function's schema."""
    names = []
    for node in walk(tree):
        if node["class"] == "COLUMN_REF":
            names.append(node["column_names"][0])
        elif node["class"] == "FUNCTION":
            names += [name for name in (node["catalog"], node["schema"]) if name]
    return list(dict.fromkeys(names))


def parameters_in(tree: Tree) -> list[str]:
    return list(dict.fromkeys(node["identifier"] for node in walk(tree) if node["class"] == "PARAMETER"))


def bare_column(tree: Tree) -> str | None:
    return (
        tree["column_names"][0] if tree["class"] == "COLUMN_REF" and len(tree["column_names"]) == 1 else None
    )


def is_volatile(tree: Tree) -> bool:
    """Whether the same row may give another value next time."""
    return any(
        (name := node.get("function_name", "").lower()) in _VOLATILE
        or (name == "age" and len(node["arguments"]) == 1)
        or (bare_column(node) or "").lower() in _CLOCK_WORDS
        for node in walk(tree)
    )


def has_aggregate(tree: Tree) -> bool:
    return any(node.get("function_name", "").lower() in _aggregates() for node in walk(tree))


@cache
def _aggregates() -> frozenset[str]:
    """Macros are among them if they are defined by way of one, as `geomean` is."""
    names = scalar(
        "WITH plain AS (SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type = "
        "'aggregate') "
        "SELECT list(DISTINCT f.function_name) FROM duckdb_functions() f, plain "
        "WHERE f.function_name = plain.function_name OR contains(f.macro_definition, "
        "plain.function_name || '(')"
    )
    return frozenset(names)


@lru_cache(maxsize=1024)
def _statement(sql: str) -> Tree:
    """Trees are walked by recursion, so a deep one is an error."""
    with suppress(RecursionError):
        parsed = json.loads(scalar("SELECT json_serialize_sql($sql)", sql=sql))
        levels = max((level for _, level in _with_levels(parsed)), default=0)
        if levels <= DEEPEST and "expression depth" not in parsed.get("error_message", ""):
            return parsed
    cause = f"it is more than {DEEPEST} operations deep; derive it in parts, or use list_sum([a, b, ...])"
    return {"error": True, "error_message": cause}
