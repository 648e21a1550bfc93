"""How many steps lie between a table and its sources. Reading recurses through them, so they are bounded."""

from typing import TypeVar
from weakref import WeakKeyDictionary

from dalgo.errors import UsageError
from dalgo.tables.node import Node

Step = TypeVar("Step", bound=Node)

MOST_STEPS = 250

_depths: WeakKeyDictionary[Node, int] = WeakKeyDictionary()


def within_depth(node: Step) -> Step:
    if _depth(node) > MOST_STEPS:
        raise UsageError(
            f"more than {MOST_STEPS} steps lie between this table and a source. Join steps together, as one "
            "`union` of many tables or one `derive` of many columns, or write the rows out and read them again"
        )
    return node


def _depth(node: Node) -> int:
    if node not in _depths:
        held = (each for value in vars(node).values() for each in (value if type(value) is list else [value]))
        _depths[node] = max((1 + _depth(each) for each in held if isinstance(each, Node)), default=0)
    return _depths[node]
