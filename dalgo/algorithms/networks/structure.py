"""Learning a network's edges: the Chow-Liu tree, and hill climbing on BIC.

One count of a family, crossed with every other variable, scores all the changes to its parents. A climb
is a generator that yields the families it lacks, so that many climbs can share each pass.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dalgo.algorithms.networks.counting import Counter
from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.contingency import likelihood_changes
from dalgo.numerics.graphs import Families

_MOST_PARENTS = 20
_MOST_CELLS = 2**_MOST_PARENTS
_NO_EDGE = (-1, -1)

Parents = tuple[int, ...]
Family = tuple[int, Parents]
_Edge = tuple[int, int]
_Climb = Generator[list[Family], None, dict[int, Parents]]


class _Scored(NamedTuple):
    number: int
    score: float
    #: The variable that it would gain most by adding or removing as a parent, or -1.
    promising: int


def chow_liu(counter: Counter, root: int) -> list[Parents]:
    """The tree of greatest likelihood, by Prim's algorithm on the mutual information."""
    count = len(counter.states)
    _, information = _likelihoods(
        counter, [(child, ()) for child in range(count)], ~np.eye(count, dtype=bool)
    )
    parents: list[Parents] = [()] * count
    nearest, links, outside = np.full(count, root), information[root].copy(), np.arange(count) != root
    while outside.any():
        child = int(np.argmax(np.where(outside, links, -np.inf)))
        parents[child], outside[child] = (int(nearest[child]),), False
        nearest[information[child] > links] = child
        links = np.maximum(links, information[child])
    return parents


def _likelihoods(counter: Counter, families: Sequence[Family], others: Array) -> tuple[Floats, Floats]:
    groups = [(*parents, child) for child, parents in families]
    parts = [
        likelihood_changes(counts, counter.sizes, requests)
        for _, requests, counts in counter.crossed(groups, others)
    ]
    return np.concatenate([scores for scores, _ in parts]), np.vstack([changes for _, changes in parts])


class HillClimbing:
    def __init__(self, counter: Counter, max_parents: float) -> None:
        self._counter, self._sizes, self._max_parents = counter, counter.sizes, max_parents
        self._penalty = math.log(counter.rows) / 2
        self._least_gain = 1e-11 * counter.rows * max(self._penalty, 1)  # above the rounding of a score
        self._scored: dict[Family, _Scored] = {}
        self._families = Families(len(self._sizes), _MOST_PARENTS)
        self._graph: list[Parents] = [()] * len(self._sizes)

    def run(self, detours: bool) -> list[Parents]:
        """Climb from no edges. With `detours`, then leave each peak for a higher one while any is found."""
        tried: set[tuple[Family, Family]] = set()
        while True:
            self._take(*self._together([self._climb({}, None, np.zeros(len(self._graph), np.int64))]))
            families = list(enumerate(self._graph))
            edges = [(families[parent], family) for family in families for parent in family[1]]
            numbers = np.array([self._scored[family].number for family in families])
            found = self._together(
                [self._detour(*edge, numbers) for edge in edges if detours and edge not in tried]
            )
            tried.update(edges)
            before = self._graph
            for changes in sorted(found, key=self._gain, reverse=True):
                if self._gain(changes) > self._least_gain and self._is_acyclic(changes):
                    self._take(changes)
            if self._graph is before:
                return self._graph

    def _take(self, changes: dict[int, Parents]) -> None:
        self._graph = self._with(changes)

    def _with(self, changes: dict[int, Parents]) -> list[Parents]:
        graph = self._graph.copy()
        for child, parents in changes.items():
            graph[child] = parents
        return graph

    def _gain(self, changes: dict[int, Parents]) -> float:
        scored, graph = self._scored, self._graph
        return sum(
            scored[child, parents].score - scored[child, graph[child]].score
            for child, parents in changes.items()
        )

    def _is_acyclic(self, changes: dict[int, Parents]) -> bool:
        graph = self._with(changes)
        return not any(_descends(graph, graph[child], child) for child in changes)

    def _together(self, climbs: list[_Climb]) -> list[dict[int, Parents]]:
        """Run the climbs side by side, counting what they all lack at once."""
        results: list[dict[int, Parents]] = [{}] * len(climbs)
        running = dict(enumerate(climbs))
        while running:
            wanted: list[Family] = []
            for index, climb in list(running.items()):
                try:
                    wanted += next(climb)
                except StopIteration as finished:
                    results[index] = finished.value
                    del running[index]
            if wanted := [family for family in dict.fromkeys(wanted) if family not in self._scored]:
                self._score(wanted)
        return results

    def _score(self, families: list[Family]) -> None:
        sizes, children = self._sizes, np.array([child for child, _ in families])
        is_parent = np.zeros((len(families), len(sizes)), bool)
        is_parent.put(
            [row * len(sizes) + each for row, (_, own) in enumerate(families) for each in own], True
        )
        contexts, states = np.where(is_parent, sizes, 1).prod(axis=1)[:, None], sizes[children, None]
        cost = self._penalty * contexts * (states - 1)
        costs = cost * np.where(is_parent, 1 / sizes - 1, sizes - 1)
        # A parent cannot add more to the likelihood than the entropy of the child, or its own.
        others = ~is_parent & (costs < self._counter.rows * np.log(np.minimum(states, sizes)))
        others &= (contexts * states * sizes <= _MOST_CELLS) & (is_parent.sum(axis=1) < self._max_parents)[
            :, None
        ]
        others[np.arange(len(families)), children] = False
        likelihoods, changes = _likelihoods(self._counter, families, others)
        gains = changes - costs
        best = np.where(gains.max(axis=1) > self._least_gain, gains.argmax(axis=1), -1).tolist()
        scored = map(
            _Scored,
            self._families.extend(is_parent, gains),
            (likelihoods - cost[:, 0]).tolist(),
            best,
            strict=True,
        )
        self._scored.update(zip(families, scored, strict=True))

    def _detour(self, above: Family, below: Family, numbers: Integers) -> _Climb:
        """Turn an edge round, cut the new child from its other parents, and climb with that edge fixed."""
        parent, child, rest = above[0], below[0], _toggled(below[1], above[0])
        if _descends(self._graph, rest, parent):  # that would close a cycle
            return {}
        return (yield from self._climb({child: rest, parent: (child,)}, (child, parent), numbers.copy()))

    def _climb(self, changes: dict[int, Parents], fixed: _Edge | None, numbers: Integers) -> _Climb:
        """Take the best move while there is one, from the graph with these changes. Gives all the changes.

        `numbers` are those of the graph's families; with no edge `fixed`, they are all filled in here.
        """
        graph, scored = self._with(changes), self._scored
        moved = list(changes.items() if fixed else enumerate(graph))
        while moved:
            if lacking := [family for family in moved if family not in scored]:
                yield lacking if fixed else [*lacking, *self._likely_next(graph)]
            for family in moved:
                numbers[family[0]] = scored[family].number
            move = self._families.best_move(numbers, fixed or _NO_EDGE, self._least_gain)
            moved = [(child, _toggled(graph[child], other)) for child, other in move]
            for child, parents in moved:
                graph[child] = changes[child] = parents
        return changes

    def _likely_next(self, graph: list[Parents]) -> Iterator[Family]:
        """Counting these in the same pass saves most of the later ones."""
        for child, parents in enumerate(graph):
            if (known := self._scored.get((child, parents))) and known.promising >= 0:
                yield child, _toggled(parents, known.promising)


def _toggled(parents: Parents, other: int) -> Parents:
    return tuple(sorted({*parents} ^ {other}))


def _descends(graph: list[Parents], variables: Parents, ancestor: int) -> bool:
    """Whether any of the variables is the ancestor, or descends from it."""
    seen, waiting = {*variables}, [*variables]
    for variable in waiting:
        if variable == ancestor:
            return True
        for parent in graph[variable]:
            if parent not in seen:
                seen.add(parent)
                waiting.append(parent)
    return False
