"""The steps between a table and its sources. Reading recurses through them, so their number is bounded."""

from weakref import WeakKeyDictionary

from dalgo.errors import UsageError
from dalgo.tables.node import Node

MOST_STEPS = 250

_depths: WeakKeyDictionary[Node, int] = WeakKeyDictionary()


def within_depth[Step: Node](node: Step) -> Step:
    if _depth(node) > MOST_STEPS:
        raise UsageError(
            f"more than {MOST_STEPS} steps lie between this table and a source, a join or a union counting "
            "as two. Use one `union` for many tables and one `derive` for many columns, or write the rows out"
        )
    return node


def upstream(node: Node) -> set[Node]:
    """The node, and all that it reads through."""
    found, waiting = {node}, [node]
    for each in waiting:
        waiting += (new := set(_parents(each)) - found)
        found |= new
    return found


def _depth(node: Node) -> int:
    if node not in _depths:
        parents = _parents(node)  # a join takes twice the stack of another step
        _depths[node] = node.is_step * min(len(parents), 2) + max(map(_depth, parents), default=0)
    return _depths[node]


def _parents(node: Node) -> list[Node]:
    held = (each for value in vars(node).values() for each in (value if type(value) is list else [value]))
    return [each for each in held if isinstance(each, Node)]
