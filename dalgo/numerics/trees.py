"""Fitted trees as flat arrays, and their sums over rows of bins."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.binning import BINS
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.histograms import goes_left

FEATURE, TEST, CHILD = range(3)
#: A number's tests come first, as `splits.NODE` numbers them. Later ones are lines of `Trees.masks`.
NUMERIC_TESTS = 2 * BINS

_TILE = 8192  # rows
_SWEPT_NODES = 254  # at the top of a tree; a byte numbers them
_LEVELS_AT_ONCE = 3
_SHUFFLED = 32  # bytes, as in a mask


def _numeric_masks() -> Array:
    tests = np.arange(NUMERIC_TESTS)
    left = np.arange(BINS) <= tests[:, None] // 2
    left[:, 0] = tests % 2 == 0
    return np.packbits(left, axis=1, bitorder="little").view(np.uint64)


_NUMERIC_MASKS = _numeric_masks()


class Trees(NamedTuple):
    """Each tree's nodes lie together, its root first. Children follow their parent, side by side.

    Applying them needs the order that `tree` gives.
    """

    roots: Integers
    masks: Array  # the categories that go left, a bit for each bin
    links: Integers  # (nodes, 3) int32; all 0 for a leaf
    values: Floats  # (nodes, outputs)
    depth: Integers
    rows: Integers
    weight: Floats
    impurity: Floats
    gain: Floats  # the fall in weight times impurity
    candidates: Floats

    @property
    def size(self) -> int:
        return len(self.links)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    @property
    def is_split(self) -> Array:
        return self.links[:, CHILD] > 0

    @staticmethod
    def joined(parts: Sequence[Trees]) -> Trees:
        whole = Trees(*map(np.concatenate, zip(*parts, strict=True)))
        nodes = masks = trees = 0
        for part in parts:
            links = whole.links[nodes : nodes + part.size]
            links[:, CHILD] += np.int32(nodes) * part.is_split
            links[:, TEST] += np.int32(masks) * (links[:, TEST] >= NUMERIC_TESTS)
            whole.roots[trees : trees + len(part.roots)] += nodes
            nodes, masks, trees = nodes + part.size, masks + len(part.masks), trees + len(part.roots)
        return whole

    def tree(self, index: int = 0) -> Trees:
        """What one root reaches, a level at a time: the one order, however the tree was grown."""
        order, links = np.empty(self.size, np.int64), np.empty_like(self.links)
        count = _by_level(read_only(self.links), int(self.roots[index]), order, links)
        order, links = order[:count], links[:count].copy()
        tests = links[:, TEST]
        has_mask = np.flatnonzero(tests >= NUMERIC_TESTS)
        masks = self.masks[tests[has_mask] - NUMERIC_TESTS]
        tests[has_mask] = NUMERIC_TESTS + np.arange(len(has_mask))
        facts: list[Array] = [each.take(order, axis=0) for each in self[3:]]
        tree = Trees(np.zeros(1, np.int64), masks, links, *facts)
        tree.gain[links[:, CHILD] == 0] = 0.0
        return tree

    def grafted(self, leaves: Sequence[int], branches: Sequence[Trees]) -> Trees:
        """One tree, with a branch in place of each of these leaves."""
        whole = Trees.joined([self, *branches])
        for array in whole[2:]:
            array[leaves] = array[whole.roots[1:]]
        return whole.tree()

    def pruned(self, cost: float) -> Trees:
        """The part of one tree with the most gain, less this cost for each split."""
        links = self.links.copy()
        _prune(links, read_only(self.gain), cost, np.zeros(self.size))
        return self._replace(links=links).tree()

    def left_bins(self, node: int) -> int:
        """As the bits of a number."""
        test = self.links[node, TEST]
        mask = _NUMERIC_MASKS[test] if test < NUMERIC_TESTS else self.masks[test - NUMERIC_TESTS]
        return int.from_bytes(mask.tobytes(), "little")

    def add_to(self, out: Floats, bins: Array) -> Floats:
        """Add each tree's leaf values to (outputs, rows). Trees with fewer outputs take them in turn."""
        self._adder(bins)(np.append(self.roots, self.size), out)
        return out

    def each(self, bins: Array) -> Iterator[Floats]:
        """Each tree's leaf values, as (outputs, rows)."""
        add = self._adder(bins)
        for bounds in pairwise([*self.roots, self.size]):
            add(np.array(bounds), out := np.zeros((self.values.shape[1], bins.shape[1])))
            yield out

    def _adder(self, bins: Array) -> Callable[[Integers, Floats], None]:
        masks = np.concatenate([_NUMERIC_MASKS, self.masks]) if len(self.masks) else _NUMERIC_MASKS
        links, values = read_only(self.links).view(np.uint32), read_only(self.values)
        room = *np.empty((3, _TILE), np.uint32), np.empty((2, _TILE), np.uint8)
        return partial(_add_leaves, links, masks, values, read_only(bins), *room)


@kernel
def _by_level(links: Array, root: int, order: Array, out: Array) -> int:
    order[0], count, at = root, 1, 0
    while at < count:
        node = order[at]
        child = links[node, CHILD]
        out[at, FEATURE] = out[at, TEST] = out[at, CHILD] = 0
        if child:
            out[at, FEATURE], out[at, TEST], out[at, CHILD] = links[node, FEATURE], links[node, TEST], count
            order[count], order[count + 1] = child, child + 1
            count += 2
        at += 1
    return count


@kernel
def _prune(links: Array, gain: Array, cost: float, worth: Array) -> None:
    for node in range(len(links) - 1, -1, -1):
        child = links[node, CHILD]
        if child:
            net = gain[node] - cost + worth[child] + worth[child + 1]
            if net > 0:
                worth[node] = net
            else:
                links[node, CHILD] = 0


@intrinsic
def _look_up_bits(_: Any, masks: Any, test: Any, codes: Any, start: Any, out: Any) -> Any:
    """`goes_left` for 32 codes from `start`, into `out` from there. LLVM finds a byte shuffle in this."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.IntType(8), _SHUFFLED)

        def address(position: int, offset: Any) -> Any:
            data = context.make_array(signature.args[position])(context, builder, args[position]).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        mask = builder.load(address(0, builder.mul(args[1], args[1].type(4))), align=1)
        found = builder.load(address(2, args[3]), align=1)
        places, picked = builder.lshr(found, vector([3] * _SHUFFLED)), vector(ir.Undefined)
        for lane in map(ir.IntType(32), range(_SHUFFLED)):
            byte = builder.extract_element(mask, builder.extract_element(places, lane))
            picked = builder.insert_element(picked, byte, lane)
        bits = builder.lshr(picked, builder.and_(found, vector([7] * _SHUFFLED)))
        builder.store(builder.and_(bits, vector([1] * _SHUFFLED)), address(4, args[3]), align=1)

    return types.void(masks, types.intp, codes, types.intp, out), generate


@inlined
def _sweep(links: Array, root: int, masks: Array, bins: Array, start: int, at: Array, sides: Array) -> None:
    """Each split in turn moves its rows on. It looks at all of them, but a whole vector at a time."""
    at[:] = 0
    for node in range(len(links)):
        if links[node, CHILD] == 0:
            continue
        column, test = bins[links[node, FEATURE], start : start + len(at)], links[node, TEST]
        here, left = np.uint8(node), np.uint8(links[node, CHILD] - root)
        if test >= NUMERIC_TESTS:
            for row in range(0, len(at) - _SHUFFLED + 1, _SHUFFLED):
                _look_up_bits(masks, test, column, row, sides)
            for row in range(len(at) - len(at) % _SHUFFLED, len(at)):
                sides[row] = goes_left(masks, test, column[row])
            for row in range(len(at)):
                child = np.uint8(left + 1 - sides[row])
                at[row] = child if at[row] == here else at[row]
            continue
        # Taking 1 away wraps the nulls' bin round to the far right.
        shift, last = np.uint8(test & 1), np.uint8(test // 2 - (test & 1))
        for row in range(len(at)):
            child = np.uint8(left + np.uint8(np.uint8(column[row] - shift) > last))
            at[row] = child if at[row] == here else at[row]


@inlined
def _descend(
    links: Array, masks: Array, bins: Array, start: int, rows: Array, nodes: Array, leaves: Array
) -> None:
    """All the rows go down a level together, so that no step waits for the one before."""
    count = len(leaves)
    for row in range(count):
        rows[row], nodes[row] = row, leaves[row]
    while count:
        for _ in range(_LEVELS_AT_ONCE):
            for index in range(count):
                node = nodes[index]
                code, child = bins[links[node, FEATURE], np.uint64(start + rows[index])], links[node, CHILD]
                step = child + 1 - goes_left(masks, links[node, TEST], code) - node
                nodes[index] = node + step * (child > 0)
        kept = np.uint64(0)
        for index in range(count):
            row, node = rows[index], nodes[index]
            leaves[row], rows[kept], nodes[kept] = node, row, node
            kept += np.uint64(links[node, CHILD] > 0)
        count = np.int64(kept)  # type: ignore[assignment]


@kernel
def _add_leaves(
    links: Array,
    masks: Array,
    values: Array,
    bins: Array,
    rows: Array,
    nodes: Array,
    leaves: Array,
    places: Array,
    bounds: Array,
    out: Array,
) -> None:
    width = values.shape[1]
    for start in range(0, bins.shape[1], _TILE):
        count = min(_TILE, bins.shape[1] - start)
        for tree in range(len(bounds) - 1):
            root = top = bounds[tree]
            while top < bounds[tree + 1] and links[top, CHILD] < root + _SWEPT_NODES:
                top += 1
            _sweep(links[root:top], root, masks, bins, start, places[0, :count], places[1])
            for row in range(count):
                leaves[row] = root + places[0, row]
            if top < bounds[tree + 1]:
                _descend(links, masks, bins, start, rows, nodes, leaves[:count])
            for output in range(width):
                line = out[(tree * width + output) % len(out), start : start + count]
                for row in range(count):
                    line[row] += values[leaves[row], output]
