"""The best change to one edge of a directed acyclic graph, under a score that adds over its nodes."""

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.bitsets import bit_of, words_for
from dalgo.numerics.compiler import inlined, kernel

_END = -1


class Families:
    """A growing list of sets of parents, each with the gain of adding or removing every node."""

    def __init__(self, nodes: int, most_parents: int) -> None:
        self._count = 0
        self._gains: Array = np.empty((0, nodes))
        self._greatest: Array = np.empty(0)
        self._parents: Array = np.empty((0, most_parents + 1), np.int32)
        self._scratch = np.empty((nodes, words_for(nodes)), np.uint64), np.empty(nodes, bool)

    def extend(self, is_parent: Array, gains: Floats) -> range:
        """Gives their numbers."""
        added = range(self._count, self._count + len(gains))
        if added.stop > len(self._gains):
            self._gains, self._greatest, self._parents = (
                np.resize(each, (2 * added.stop, *each.shape[1:]))
                for each in (self._gains, self._greatest, self._parents)
            )
        part, self._count = slice(added.start, added.stop), added.stop
        self._gains[part], self._greatest[part], self._parents[part] = gains, gains.max(axis=1), _END
        rows, parents = np.nonzero(is_parent)
        self._parents[added.start + rows, np.arange(len(rows)) - np.searchsorted(rows, rows)] = parents
        return added

    def best_move(self, graph: Integers, fixed: tuple[int, int], margin: float) -> list[tuple[int, int]]:
        """As the (child, other) pairs to toggle: one to add or remove an edge, two to reverse it, or none.

        `graph` has each node's family. The edge `fixed` stays, and a later move must win by `margin`.
        """
        child, other, toggles = _best_move(
            self._gains, self._greatest, self._parents, graph, fixed, margin, *self._scratch
        )
        return [(child, other), (other, child)][:toggles]


@inlined
def _find_ancestors(parents: Array, graph: Array, ancestors: Array, is_done: Array) -> None:
    left = len(graph)
    for node in range(len(graph)):
        is_done[node] = False
    for _ in range(len(graph)):
        if not left:
            break
        for node in range(len(graph)):
            own, count = parents[graph[node]], 0
            while not is_done[node] and own[count] != _END and is_done[own[count]]:
                count += 1
            if not is_done[node] and own[count] == _END:
                for word in range(ancestors.shape[1]):
                    ancestors[node, word] = 0
                for parent in own[:count]:
                    for word in range(ancestors.shape[1]):
                        ancestors[node, word] |= ancestors[parent, word]
                    ancestors[node, parent >> 6] |= bit_of(parent)
                is_done[node], left = True, left - 1


@kernel
def _best_move(
    gains: Array,
    greatest: Array,
    parents: Array,
    graph: Array,
    fixed: tuple[int, int],
    margin: float,
    ancestors: Array,
    is_done: Array,
) -> tuple[int, int, int]:
    """A reversal is tried only if its addition alone would win; if another gains, its removal does."""
    _find_ancestors(parents, graph, ancestors, is_done)
    best, move = 0.0, (0, 0, 0)
    for child in range(len(graph)):
        for other in range(len(graph) if greatest[graph[child]] > best + margin else 0):
            gain, toggles = gains[graph[child], other], 1
            if gain <= best + margin or (child, other) == fixed or (other, child) == fixed:
                continue
            if ancestors[other, child >> 6] & bit_of(child):
                gain, toggles = gain + gains[graph[other], child], 2
                for parent in parents[graph[other]]:
                    if parent == _END:
                        break
                    if ancestors[parent, child >> 6] & bit_of(child):
                        gain = 0.0  # another path leads there, and would close a cycle
            if gain > best + margin:
                best, move = gain, (child, other, toggles)
    return move
