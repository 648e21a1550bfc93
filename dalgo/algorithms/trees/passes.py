"""Growing trees on rows that no one task can hold.

A pass sums the histograms of many nodes of several trees, and each sibling's is had by subtraction. Under
a limit on leaves, every split that the tree could still take is followed up at once. Without one, a node
that has become small is set aside; its rows are then gathered, and one task grows its whole branch.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dalgo.algorithms.trees.blocks import Binned, Sampler
from dalgo.algorithms.trees.rule import Rule
from dalgo.engine.exchange import BUCKETS, Bucketed, Exchange
from dalgo.engine.partitions import Partitions, unique_name
from dalgo.engine.task import spare_bytes, until_stopped
from dalgo.learning.dataset import Ledger
from dalgo.numerics.arrays import Array, Integers
from dalgo.numerics.growth import Root, Sorting, new_sapling, plant, split_by_histogram
from dalgo.numerics.histograms import Sample, Vectors
from dalgo.numerics.splits import Sapling, Search
from dalgo.numerics.trees import Trees
from dalgo.tables.blocks import pooled_array

PASS_BYTES = 16 * 2**20  # of histograms from one task
#: What growing a tree on rows at hand adds to a task.
GROWING_BYTES = 64 * 2**20

_KEPT_BYTES = 32 * 2**20  # of histograms here, for subtraction
_TREES_AT_ONCE = 8
_CHUNK = 8192  # rows
_LEVELS_BY_PASSES = 3  # so few are not worth moving the rows for
_BRANCHES_AT_ONCE = 32

Paired = tuple[Binned, Any]


class _Wanted(NamedTuple):
    """The nodes of one tree that a pass is for."""

    token: str
    number: int
    nodes: Array
    masks: Array
    which: list[int]


class _Growth:
    """One tree, between passes."""

    def __init__(self, rule: Rule, number: int, key: int, small: int) -> None:
        self.rule, self.number, self.token = rule, number, unique_name("tree")
        self.sapling = new_sapling(rule.layout, 64)
        self.kept: dict[int, Integers] = {}
        self.set_aside: list[int] = []
        self._root, self._small, self._search = Root(key), small, Search.blank(rule.layout)
        self._open: list[int] = []  # they have a split, whose children are yet to be searched

    def wanted(self, which: list[int]) -> _Wanted:
        size = self.sapling.size[0]
        nodes, masks = self.sapling.nodes[:size].copy(), self.sapling.masks[:size].copy()
        return _Wanted(self.token, self.number, nodes, masks, which)

    def plan(self, room: int) -> list[tuple[int, int]]:
        """Nodes whose histograms are needed next, each with its parent; at most 1 more than `room`."""
        if not self.sapling.size[0]:
            return [(0, -1)] if room > 0 else []
        nodes, plan = self.sapling.nodes, list[tuple[int, int]]()
        if self.rule.limits.max_leaves:
            best = self._best_splits()[
                : self.rule.limits.max_leaves - 2
            ]  # the last one's children stay leaves
            self._open = [node for node in reversed(best) if not nodes["is_split"][node]]
        while self._open and len(plan) < room:
            parent = self._open.pop()
            nodes["is_split"][parent], left = True, int(nodes["child"][parent])
            children = sorted((left, left + 1), key=lambda child: nodes["rows"][child])
            self.set_aside += filter(self._is_set_aside, children)
            searched = list(filter(self._is_searched, children))
            plan += [
                (child, parent) for child in (children[:1] if searched and parent in self.kept else searched)
            ]
            if not searched:
                self.kept.pop(parent, None)
        return plan

    def learn(self, node: int, parent: int, histogram: Integers, may_keep: bool) -> None:
        found = {node: histogram.copy()}
        if parent < 0:
            plant(self.rule.layout, self.rule.limits, self.sapling, self._root, histogram)
        elif (whole := self.kept.pop(parent, None)) is not None:
            found[2 * int(self.sapling.nodes["child"][parent]) + 1 - node] = np.subtract(
                whole, histogram, whole
            )
        for each, own in found.items():
            self._make_room()
            if self._is_searched(each) and split_by_histogram(
                self.rule.layout, self.rule.limits, self.sapling, each, own, self._search
            ):
                self._open.append(each)
                if may_keep:
                    self.kept[each] = own

    def root_of(self, index: int) -> Root:
        node = self.sapling.nodes[index]
        return Root(int(node["key"]), int(node["depth"]), int(node["feature"]) if node["is_joint"] else -1)

    def harvested(self) -> Trees:
        if self.rule.limits.max_leaves:
            best = self._best_splits()
            self.sapling.nodes["is_split"] = False
            self.sapling.nodes["is_split"][best] = True
        return self.rule.harvested(self.sapling)

    def _best_splits(self) -> list[int]:
        """Those that growing best first would make, if no other were ever found."""
        nodes = self.sapling.nodes[: self.sapling.size[0]]
        gains, keys, children = (nodes[name].tolist() for name in ("gain", "key", "child"))
        waiting, best = [(0.0, 0, 0)] if children[0] else [], list[int]()
        while waiting and len(best) < self.rule.limits.max_leaves - 1:
            best.append(heapq.heappop(waiting)[2])
            for child in (children[best[-1]], children[best[-1]] + 1):
                if children[child]:
                    heapq.heappush(waiting, (-gains[child], -keys[child], child))
        return best

    def _is_set_aside(self, index: int) -> bool:
        node, limits = self.sapling.nodes[index], self.rule.limits
        has_far_to_go = not limits.max_leaves and limits.max_depth - node["depth"] > _LEVELS_BY_PASSES
        return bool(index and has_far_to_go and node["may_split"] and node["rows"] <= self._small)

    def _is_searched(self, index: int) -> bool:
        return bool(self.sapling.nodes["may_split"][index]) and not self._is_set_aside(index)

    def _make_room(self) -> None:
        size, *arrays = self.sapling
        if size[0] + 2 > len(self.sapling.nodes):
            self.rule.require_room(sum(array.nbytes for array in arrays))
            self.sapling = Sapling(size, *(np.concatenate([array, array]) for array in arrays))


@dataclass(frozen=True)
class Passes:
    blocks: Partitions[Paired]
    sampler: Sampler
    rule: Rule
    ledger: Ledger
    #: The rows of a node that is to be set aside.
    small: int

    def grow(self, keys: Sequence[int]) -> Iterator[Trees]:
        for first in range(0, len(keys), _TREES_AT_ONCE):
            numbers = range(first, min(first + _TREES_AT_ONCE, len(keys)))
            growths = [_Growth(self.rule, number, keys[number], self.small) for number in numbers]
            while self._one_pass(growths):
                pass
            yield from map(self._with_branches, growths)

    def _one_pass(self, growths: list[_Growth]) -> bool:
        nbytes = 8 * int(self.rule.layout.starts[-1])
        room, plans = max(1, PASS_BYTES // nbytes), list[tuple[_Growth, list[tuple[int, int]]]]()
        for growth in growths:
            if plan := growth.plan(room):
                plans.append((growth, plan))
                room -= len(plan)
        if not plans:
            return False
        wanted = [growth.wanted([node for node, _ in plan]) for growth, plan in plans]
        tokens = {growth.token for growth in growths}
        self.ledger.passes += 1
        summed = self.blocks.map_streams(_histograms, self.sampler, self.rule, wanted, tokens)
        histograms = iter(summed.total("histograms"))
        for growth, plan in plans:
            for node, parent in plan:
                may_keep = nbytes * sum(len(each.kept) for each in growths) < _KEPT_BYTES
                growth.learn(node, parent, next(histograms), may_keep)
        return True

    def _with_branches(self, growth: _Growth) -> Trees:
        trunk, branches = growth.harvested(), list[Trees]()
        for first in range(0, len(growth.set_aside), BUCKETS):
            nodes = growth.set_aside[first : first + BUCKETS]
            self.ledger.passes += 2
            sent = self.blocks.map(_by_node, self.sampler, growth.wanted(nodes), {growth.token})
            exchange = Exchange(sent, Binned.joined, "gather nodes")
            for start in range(0, len(nodes), _BRANCHES_AT_ONCE):
                roots = list(map(growth.root_of, nodes[start : start + _BRANCHES_AT_ONCE]))
                rows = exchange.read([range(at, at + 1) for at in range(start, start + len(roots))])
                branches += rows.needing(GROWING_BYTES).map_streams(_branch, self.rule, roots).collect("grow")
                self.rule.require_room(sum(each.nbytes for each in branches))
        return trunk.grafted(growth.set_aside, branches) if branches else trunk


def _sorted(pair: Paired, sampler: Sampler, wanted: _Wanted, tokens: set[str]) -> tuple[Sample, Sorting]:
    memo, sample = pair[0].memo, sampler(*pair, wanted.number)
    for token in memo.keys() - tokens:
        memo.pop(token, None)
    # Taken out while it is altered, so that a task that is cut short leaves nothing half done.
    before = memo.pop(wanted.token, None)
    sorting = (before or Sorting.start(sample)).followed(sample, wanted.nodes, wanted.masks)
    if before or spare_bytes() > sorting.order.nbytes:
        memo[wanted.token] = sorting
    return sample, sorting


def _histograms(
    pairs: Iterable[Paired], _: int, sampler: Sampler, rule: Rule, wanted: list[_Wanted], tokens: set[str]
) -> list[Integers]:
    histograms = pooled_array(
        (sum(len(each.which) for each in wanted), int(rule.layout.starts[-1])), np.int64
    )
    histograms[:], vectors = 0, Vectors.blank(_CHUNK)
    for pair in until_stopped(pairs):
        first = 0
        for each in wanted:
            sample, sorting = _sorted(pair, sampler, each, tokens)
            sorting.add_to(histograms[first:], rule.layout, sample, each.which, vectors)
            first += len(each.which)
    return [histograms]


def _by_node(pair: Paired, sampler: Sampler, wanted: _Wanted, tokens: set[str]) -> Bucketed:
    sample, sorting = _sorted(pair, sampler, wanted, tokens)
    parts = list(map(sorting.rows_of, wanted.which))
    rows, lengths = np.concatenate(parts, dtype=np.intp), np.zeros(BUCKETS + 1, np.int32)
    lengths[1 : len(parts) + 1] = list(map(len, parts))
    block = Binned(sample.bins.take(rows, axis=1), sample.weights.take(rows), sample.values.take(rows))
    return Bucketed(block, lengths.cumsum(dtype=np.int32))


def _branch(blocks: Iterable[Binned], number: int, rule: Rule, roots: list[Root]) -> list[Trees]:
    rows = Binned.joined(blocks)
    return [rule.grown(rule.grower(len(rows)), rows.sample(), roots[number])]
