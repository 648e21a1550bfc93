"""Growing a tree on rows that are all at hand, and one block's part in growing it on rows that are not."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Integers, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.histograms import (
    MULTIWAY,
    RATIO,
    Layout,
    Sample,
    Vectors,
    accumulate,
    partition,
    weighing_rows,
)
from dalgo.numerics.splits import FEW_ROWS, NODE, Limits, Sapling, Search, admit, find_split

_HISTOGRAM_BYTES = 24 * 2**20  # kept so that a sibling's can be had by subtraction
_NO_ROWS = np.empty(0, np.uint32), np.zeros((1, 2), np.int64)
_NO_SAMPLE = Sample(read_only(np.empty((0, 0), np.uint8)), read_only(np.empty(0)), read_only(np.empty(0)))


class Root(NamedTuple):
    """Where a tree, or a part of one, starts."""

    key: int
    depth: int = 0
    #: The feature whose multiway split it continues.
    joint: int = -1


def new_sapling(layout: Layout, room: int) -> Sapling:
    """For this many nodes. Memory that is never written costs nothing."""
    features = len(layout.starts) - 1 if MULTIWAY <= layout.criterion <= RATIO else 0
    return Sapling(
        np.zeros(1, np.int64),
        np.empty(room, NODE),
        np.empty((room, 4), np.uint64),
        np.empty((room, layout.lanes), np.int64),
        np.empty((room, features, 2)),
    )


def plant(layout: Layout, limits: Limits, sapling: Sapling, root: Root, histogram: Array) -> None:
    """Start again from a root. Its sums are those of the first feature's bins."""
    node = sapling.nodes[0]
    node["key"], node["depth"], node["feature"], node["is_joint"] = *root, root.joint >= 0
    sapling.size[0], sapling.sums[0] = 1, histogram[: layout.starts[1]].reshape(-1, layout.lanes).sum(axis=0)
    admit(layout, limits, sapling, 0)


def split_by_histogram(
    layout: Layout, limits: Limits, sapling: Sapling, node: int, histogram: Array, search: Search
) -> bool:
    return find_split(layout, limits, sapling, node, histogram, _NO_SAMPLE, *_NO_ROWS, search)


class Grower:
    """Room to grow one tree after another, on at most `rows` rows and with at most `nbytes` of nodes."""

    def __init__(self, layout: Layout, limits: Limits, rows: int, nbytes: int) -> None:
        leaves = min(rows // limits.min_leaf + 1, 2 * limits.max_leaves or rows + 1)
        if not MULTIWAY <= layout.criterion <= RATIO:
            leaves = min(leaves, 2 ** min(limits.max_depth, 40))
        room = min(2 * leaves, nbytes // sum(each.nbytes for each in new_sapling(layout, 1)[1:])) + 4
        self._sapling, self._search = new_sapling(layout, room), Search.blank(layout)
        self._order, self._spare = np.empty((2, rows + 1), np.uint32)
        self._spans, self._waiting = np.empty((room + 1, 2), np.int64), np.empty(room, np.int64)
        self._spans[-1] = 0  # an empty span
        slots = min(
            _HISTOGRAM_BYTES // (8 * int(layout.starts[-1])), limits.max_leaves or 24, rows // FEW_ROWS
        )
        # With few of the features tried at each node, summing just those beats subtracting them all.
        self._histograms = layout.blank(1 + slots * (2 * limits.max_features >= len(layout.starts) - 1))
        self._free = np.empty(len(self._histograms), np.int64)

    def grow(self, layout: Layout, limits: Limits, sample: Sample, root: Root) -> Sapling | None:
        """None if it would outgrow its room. The result lasts until the next call."""
        rows, vectors = self._order[: weighing_rows(sample.weights, self._order)], self._search.vectors
        slot, features = min(1, len(self._histograms) - 1), np.arange(len(sample.bins))
        histogram = self._histograms[slot]
        histogram[:] = 0
        self._spans[0] = 0, len(rows)
        accumulate(
            layout, sample, rows, self._spans[:1], features if slot else features[:1], vectors, histogram
        )
        plant(layout, limits, self._sapling, root, histogram)
        self._histograms[0, : layout.starts[1]] = 0
        self._sapling.nodes[0]["slot"] = slot
        room = self._histograms, self._free, self._waiting, self._spans, self._spare, features
        return (
            self._sapling if _grow(layout, limits, self._sapling, sample, rows, self._search, *room) else None
        )


class Sorting(NamedTuple):
    """A block's rows in the order of a tree's nodes, and each node's span of them, or -1 where unknown."""

    order: Array
    spans: Integers

    @staticmethod
    def start(sample: Sample) -> Sorting:
        order = np.empty(len(sample.weights), np.uint32)
        return Sorting(order, np.array([[0, weighing_rows(sample.weights, order)]]))

    def followed(self, sample: Sample, nodes: Array, masks: Array) -> Sorting:
        """With the splits that have been made since. It takes over this one's `order`."""
        spans = np.full((max(len(nodes), 1), 2), -1)
        spans[: len(self.spans)] = self.spans
        spare = np.empty(len(self.order) + 1, np.uint32)
        _follow(sample.bins, nodes.copy(), masks.copy(), self.order, spare, spans)
        return Sorting(self.order, spans)

    def rows_of(self, node: int) -> Array:
        return self.order[self.spans[node, 0] : self.spans[node, 1]]

    def add_to(
        self, histograms: Array, layout: Layout, sample: Sample, nodes: Sequence[int], vectors: Vectors
    ) -> None:
        features = np.arange(len(sample.bins))
        accumulate(layout, sample, self.order, self.spans[nodes], features, vectors, histograms.reshape(-1))


@inlined
def _part(
    bins: Array, nodes: Array, masks: Array, index: int, order: Array, spare: Array, spans: Array
) -> None:
    start, stop, child = spans[index, 0], spans[index, 1], nodes[index].child
    middle = start + partition(bins[nodes[index].feature], masks, index, order[start:stop], spare)
    spans[child, 0], spans[child, 1], spans[child + 1, 0], spans[child + 1, 1] = start, middle, middle, stop


@kernel
def _follow(bins: Array, nodes: Array, masks: Array, order: Array, spare: Array, spans: Array) -> None:
    for index in range(len(nodes)):
        if nodes[index].is_split and spans[nodes[index].child, 0] < 0:
            _part(bins, nodes, masks, index, order, spare, spans)


@inlined
def _comes_first(one: Any, other: Any) -> bool:
    return one.gain > other.gain or (one.gain == other.gain and one.key > other.key)


@inlined
def _push(nodes: Array, heap: Array, at: int, index: int) -> None:
    while at and _comes_first(nodes[index], nodes[heap[(at - 1) // 2]]):
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = index


@inlined
def _move_top_to_end(nodes: Array, heap: Array, last: int) -> None:
    top, at = heap[0], 0
    while 2 * at + 1 < last:
        below = 2 * at + 1
        below += below + 1 < last and _comes_first(nodes[heap[below + 1]], nodes[heap[below]])
        heap[at], at = heap[below], below
    _push(nodes, heap, at, heap[last])
    heap[last] = top


@kernel
def _grow(
    layout: Layout,
    limits: Limits,
    sapling: Sapling,
    sample: Sample,
    order: Array,
    search: Search,
    histograms: Array,
    free: Array,
    waiting: Array,
    spans: Array,
    spare: Array,
    features: Array,
) -> bool:
    """Best first under a limit on leaves, and otherwise depth first. Histogram 0 stays blank."""
    nodes, free_count, waiting_count, leaves = sapling.nodes, 0, 0, 1
    for slot in range(len(histograms) - 1, 1, -1):
        free[free_count] = slot
        free_count += 1
    first, stop = 0, 1  # the nodes that are new
    while True:
        for index in range(first, stop):
            if sapling.size[0] + 2 > len(nodes):
                return False
            slot = nodes[index].slot
            span = spans[len(nodes) :] if slot else spans[index : index + 1]
            if nodes[index].may_split and find_split(
                layout, limits, sapling, index, histograms[slot], sample, order, span, search
            ):
                waiting[waiting_count] = index
                if limits.max_leaves:
                    _push(nodes, waiting, waiting_count, index)
                waiting_count += 1
            elif slot:
                free[free_count] = slot
                free_count += 1
        if not waiting_count:
            return True
        waiting_count -= 1
        if limits.max_leaves:
            _move_top_to_end(nodes, waiting, waiting_count)
        node = nodes[waiting[waiting_count]]
        node.is_split, leaves = True, leaves + 1
        if leaves == limits.max_leaves:
            return True

        first = stop = node.child
        small = first + (nodes[first + 1].rows < nodes[first].rows)
        large = nodes[2 * first + 1 - small]
        if large.may_split or nodes[small].may_split:
            _part(sample.bins, nodes, sapling.masks, waiting[waiting_count], order, spare, spans)
            stop += 2
        if node.slot and free_count and large.may_split and large.rows > FEW_ROWS:
            free_count -= 1
            nodes[small].slot, large.slot = free[free_count], node.slot
            part, whole = histograms[free[free_count]], histograms[node.slot]
            part[:] = 0
            accumulate(layout, sample, order, spans[small : small + 1], features, search.vectors, part)
            for at in range(len(whole)):
                whole[at] -= part[at]
        elif node.slot:
            free[free_count] = node.slot
            free_count += 1
