"""Learning a network's edges: the Chow-Liu tree, and hill climbing on BIC.

One count of a family, crossed with every other variable, scores all the changes to its parents. A climb
is a generator that yields the families it lacks, so that many climbs can share each pass.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dalgo.algorithms.networks.counting import Counter
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.contingency import likelihood_changes

MOST_CELLS = 2**20

Parents = tuple[int, ...]
Family = tuple[int, Parents]
_Edge = tuple[int, int]
_Climb = Generator[list[Family], None, dict[int, Parents]]


class _Scored(NamedTuple):
    score: float
    #: Of adding or removing each variable as a parent.
    gains: list[float]
    #: The variables whose gain is positive, best first.
    promising: list[int]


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
        self._graph: list[Parents] = [()] * len(self._sizes)

    def run(self, detours: bool) -> list[Parents]:
        """Climb from no edges. With `detours`, then leave each peak for a higher one while any is found."""
        tried: set[tuple[Family, Family]] = set()
        while True:
            self._take(*self._together([self._climb({}, None)]))
            families = list(enumerate(self._graph))
            edges = [(families[parent], family) for family in families for parent in family[1]]
            found = self._together([self._detour(*edge) for edge in edges if detours and edge not in tried])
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
        sizes, rows = self._sizes, np.arange(len(families))
        is_parent, children = (
            np.zeros((len(families), len(sizes)), bool),
            np.array([child for child, _ in families]),
        )
        is_parent[
            [row for row, (_, parents) in enumerate(families) for _ in parents],
            [p for _, ps in families for p in ps],
        ] = True
        contexts, states = np.where(is_parent, sizes, 1).prod(axis=1)[:, None], sizes[children, None]
        cost = self._penalty * contexts * (states - 1)
        costs = cost * np.where(is_parent, 1 / sizes - 1, sizes - 1)
        # A parent cannot add more to the likelihood than the entropy of the child, or its own.
        others = ~is_parent & (costs < self._counter.rows * np.log(np.minimum(states, sizes)))
        others &= (contexts * states * sizes <= MOST_CELLS) & (is_parent.sum(axis=1) < self._max_parents)[
            :, None
        ]
        others[rows, children] = False
        likelihoods, changes = _likelihoods(self._counter, families, others)
        gains = changes - costs
        ranked, counts = (
            np.argsort(-gains, axis=1, kind="stable").tolist(),
            (gains > self._least_gain).sum(axis=1).tolist(),
        )
        for family, score, own, order, count in zip(
            families, (likelihoods - cost[:, 0]).tolist(), gains.tolist(), ranked, counts, strict=True
        ):
            self._scored[family] = _Scored(score, own, order[:count])

    def _detour(self, above: Family, below: Family) -> _Climb:
        """Turn an edge round, cut the new child from its other parents, and climb with that edge fixed."""
        parent, child, rest = above[0], below[0], _toggled(below[1], above[0])
        return self._climb({child: rest, parent: (child,)}, (child, parent))

    def _climb(self, changes: dict[int, Parents], fixed: _Edge | None) -> _Climb:
        """Take the best move while there is one, from the graph with these changes. Gives all the changes."""
        graph, scored = self._with(changes), self._scored
        moved = list(changes.items() if fixed else enumerate(graph))
        while True:
            if lacking := [family for family in moved if family not in scored]:
                yield lacking if fixed else [*lacking, *self._likely_next(graph)]
            move = self._best_move(graph, fixed)
            if not move:
                return changes
            moved = [(child, _toggled(graph[child], other)) for child, other in move]
            for child, parents in moved:
                graph[child] = changes[child] = parents

    def _likely_next(self, graph: list[Parents]) -> Iterator[Family]:
        for family in enumerate(graph):
            child, parents = family
            for other in self._scored[family].promising[:1] if family in self._scored else ():
                yield child, _toggled(parents, other)

    def _best_move(self, graph: list[Parents], fixed: _Edge | None) -> list[_Edge]:
        """As the (child, other) pairs to toggle: one for an addition or a removal, and two for a reversal."""
        scored, best, move, margin = self._scored, 0.0, [], self._least_gain
        for child, parents in enumerate(graph):
            _, gains, promising = scored[child, parents]
            for other in promising:
                if gains[other] <= best + margin:
                    break
                if other in parents:
                    if (other, child) != fixed:
                        best, move = gains[other], [(child, other)]
                elif not _descends(graph, (other,), child):
                    best, move = gains[other], [(child, other)]
                elif child in graph[other] and (child, other) != fixed:
                    gain = gains[other] + scored[other, graph[other]].gains[child]
                    if gain > best + margin and not _descends(graph, _toggled(graph[other], child), child):
                        best, move = gain, [(child, other), (other, child)]
        return move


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
