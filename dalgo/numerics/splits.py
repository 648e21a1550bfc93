"""The best split of one tree node. Weights and gains are in the histogram's scaled units."""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.binning import BINS
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.histograms import (
    GINI,
    MULTIWAY,
    NEWTON,
    RATIO,
    SQUARED,
    Layout,
    Sample,
    Vectors,
    accumulate,
    add_to,
    make_vectors,
)
from dalgo.numerics.randomness import random_bits
from dalgo.numerics.simd import load, splat, store

#: Up to this many rows, it is quicker to note which bins they reach than to look through all.
FEW_ROWS = 256

_TIE = 1 + 1e-9  # a later split must gain this much more, so that rounding breaks no tie
_ROUNDING = 1e-13
_CLASSES_TRIED = 8
_CHUNK = 2048  # rows

NODE = np.dtype(
    [
        ("key", "u8"),  # follows from the path to it, and seeds its choice of features
        ("gain", "f8"),
        ("rows", "i8"),
        ("feature", "i4"),
        ("test", "i4"),  # twice the last bin on the left, plus 1 if nulls go right; -1 for categories
        ("child", "i4"),  # the left one, which the right one follows; 0 until a split is found
        ("depth", "i4"),
        ("slot", "i4"),  # where its histogram is kept, or 0
        ("may_split", "?"),
        ("is_joint", "?"),  # it continues its parent's multiway split
        ("is_split", "?"),  # the split that was found is made
    ],
    align=True,
)


class Limits(NamedTuple):
    max_depth: int
    max_leaves: int  # or 0
    max_features: int
    shuffles: bool
    min_split: int
    min_leaf: int
    min_weight: float
    min_gain: float
    l2: float
    #: Added to a category's weight where they are put in order.
    smoothing: float


class Sapling(NamedTuple):
    """A growing tree. Of each array, the first `size[0]` lines are in use."""

    size: Integers
    nodes: Array
    masks: Array
    sums: Integers
    #: For multiway trees, each feature's gain and split information.
    candidates: Floats


class Search(NamedTuple):
    """Room for the search."""

    vectors: Vectors
    features: Integers
    occupied: Array  # one feature's bins that have rows, in the order in which they may be cut
    chosen: Array  # the same, for the best feature so far
    keys: Floats
    seen: Array
    left: Integers

    @staticmethod
    def blank(layout: Layout) -> Search:
        return Search(
            Vectors.blank(_CHUNK),
            np.arange(len(layout.starts) - 1),
            np.zeros(BINS + 1, np.uint32),
            np.zeros(BINS + 1, np.uint32),
            np.zeros(BINS),
            np.zeros(4, np.uint64),
            np.zeros(layout.lanes, np.int64),
        )


@inlined
def _rows_and_weight(layout: Layout, sums: Array, at: int) -> tuple[int, int]:
    if layout.criterion >= SQUARED:
        return sums[at], sums[at + 1]
    rows = weight = 0
    for group in range(at, at + layout.lanes, 4):
        rows += sums[group]
        weight += sums[group + 1] + sums[group + 2] + sums[group + 3]
    return rows, weight


@inlined
def _information(part: int, whole: int) -> float:
    return part * math.log2(whole / part) if 0 < part < whole else 0.0


@kernel
def _entropy(layout: Layout, sums: Array, at: int) -> float:
    """Times the weight."""
    weight, total = _rows_and_weight(layout, sums, at)[1], 0.0
    for lane in range(layout.lanes):
        total += _information(sums[at + lane], weight) if lane & 3 else 0.0
    return total


@kernel
def admit(layout: Layout, limits: Limits, sapling: Sapling, index: int) -> None:
    """Judge a node whose sums are known."""
    node, sums = sapling.nodes[index], sapling.sums[index]
    rows, weight = _rows_and_weight(layout, sums, 0)
    is_pure = weight == 0
    if layout.criterion < SQUARED:
        for lane in range(layout.lanes):
            is_pure |= lane & 3 > 0 and sums[lane] == weight
    node.rows, node.gain, node.child, node.slot, node.is_split = rows, 0.0, 0, 0, False
    node.may_split = node.is_joint or (
        node.depth < limits.max_depth and rows >= max(limits.min_split, 2 * limits.min_leaf) and not is_pure
    )


@inlined
def _list_bins(layout: Layout, own: Array, occupied: Array) -> int:
    count = 0
    for code in range(len(own) // layout.lanes):
        rows = own[np.uint64(code * layout.lanes)]
        for group in range(4, layout.lanes, 4):
            rows += own[code * layout.lanes + group]
        occupied[np.uint64(count)] = code
        count += rows > 0
    return count


@inlined
def _tally_few(layout: Layout, column: Array, rows: Array, search: Search, own: Array) -> int:
    seen, count = search.seen, 0
    for index in range(len(rows)):
        code = column[rows[index]]
        add_to(
            own, search.vectors.shifts[index] + layout.lanes * code, load(search.vectors.sums, 4 * index, 4)
        )
        seen[code >> 6] |= np.uint64(1) << np.uint64(code & 63)
    for word in range(4):
        bits, seen[word] = seen[word], 0
        while bits:
            search.occupied[np.uint64(count)] = 64 * word + np.int64(trailing_zeros(bits))
            bits &= bits - np.uint64(1)
            count += 1
    return count


@kernel
def _order_categories(
    layout: Layout, smoothing: float, own: Array, lane: int, bins: Array, keys: Array
) -> None:
    """By the share of the weight in that lane; for lane 0, the heaviest first."""
    for index in range(len(bins)):
        code = bins[index]
        weight = _rows_and_weight(layout, own, code * layout.lanes)[1]
        key = own[code * layout.lanes + lane] / max(weight + smoothing, 1.0) if lane else -float(weight)
        key = np.float32(key)  # so that rounding breaks no tie
        while index and keys[index - 1] > key:
            keys[index], bins[index] = keys[index - 1], bins[index - 1]
            index -= 1
        keys[index], bins[index] = key, code


@inlined
def _next_class(total: Array, last: int) -> int:
    """The lane of the commonest class after that in lane `last`, or 0 if no other has rows."""
    best = 0
    for lane in range(len(total)):
        is_after = last == 0 or total[lane] < total[last] or (total[lane] == total[last] and lane > last)
        if lane & 3 and is_after and total[lane] > (total[best] if best else 0):
            best = lane
    return best


@inlined
def _allows(limits: Limits, rows: int, weight: int, other_rows: int, other_weight: int) -> bool:
    return min(rows, other_rows) >= limits.min_leaf and min(weight, other_weight) >= limits.min_weight


@inlined
def _cut_numbers(limits: Limits, own: Array, bins: Array, total: Array, best: float) -> tuple[int, float]:
    """How many bins go left, or 0 if no cut beats `best`; and the gain, less what the penalty costs any."""
    rows = weight = amount = found = 0
    all_rows, all_weight, all_amount, bar = total[0], total[1], total[2], best * _TIE
    for index in range(len(bins) - 1):
        at = np.uint32(4 * bins[index])
        rows, weight, amount = rows + own[at], weight + own[at + 1], amount + own[at + 2]
        left, right = weight + limits.l2, (all_weight - weight) + limits.l2
        gap, size = amount * right - (all_amount - amount) * left, left * right * (left + right)
        if gap * gap > bar * size and _allows(limits, rows, weight, all_rows - rows, all_weight - weight):
            found, best = index + 1, gap * gap / size
            bar = best * _TIE
    return found, best


@inlined
def _cut_classes(
    layout: Layout, limits: Limits, own: Array, bins: Array, total: Array, left: Array, best: float
) -> tuple[int, float]:
    all_rows, all_weight = _rows_and_weight(layout, total, 0)
    entropy = 0.0 if layout.criterion == GINI else _entropy(layout, total, 0)
    found = 0
    left[:] = 0
    for index in range(len(bins) - 1):
        for group in range(0, layout.lanes, 4):
            add_to(left, group, load(own, bins[index] * layout.lanes + group, 4))
        rows, weight = _rows_and_weight(layout, left, 0)
        other, gain = all_weight - weight, entropy
        if not _allows(limits, rows, weight, all_rows - rows, other):
            continue
        for group in range(0, layout.lanes, 4):
            for step in range(1, 4):
                part = left[np.uint64(group + step)]
                rest = total[np.uint64(group + step)] - part
                if layout.criterion == GINI:
                    gain += (float(part) * other - float(rest) * weight) ** 2
                else:
                    gain -= _information(part, weight) + _information(rest, other)
        if layout.criterion == GINI:
            gain /= float(weight) * other * all_weight
        if gain > best * _TIE + _ROUNDING * all_weight:
            found, best = index + 1, max(gain, 0.0)
    return found, best


@inlined
def _branch_out(layout: Layout, own: Array, bins: Array, total: Array) -> tuple[float, float]:
    """The gain and the split information of a branch for each bin."""
    gain, information, weight = _entropy(layout, total, 0), 0.0, _rows_and_weight(layout, total, 0)[1]
    for code in bins:
        gain -= _entropy(layout, own, code * layout.lanes)
        information += _information(_rows_and_weight(layout, own, code * layout.lanes)[1], weight)
    return max(gain, 0.0), information


@inlined
def _sum_bins(layout: Layout, own: Array, bins: Array, out: Array) -> None:
    out[:] = 0
    for code in bins:
        for group in range(0, layout.lanes, 4):
            add_to(out, group, load(own, code * layout.lanes + group, 4))


@inlined
def _is_more_than_rounding(layout: Layout, total: Array, left: Array) -> bool:
    """Whether the sides' means differ; or the targets do, since a later split may then gain."""
    rows, mean = 2 * total[0], total[2] / total[1]
    if abs(left[2] - mean * left[1]) > rows * (1 + abs(mean)) + _ROUNDING * abs(total[2]):
        return True
    spread = total[3] - mean * total[2]
    return layout.criterion != NEWTON and spread > rows * (1 + abs(mean)) ** 2 + _ROUNDING * total[3]


@inlined
def _sprout(layout: Layout, limits: Limits, sapling: Sapling, index: int, bins: Array, cut: int) -> None:
    """Add the children. What the node never saw, a null or a category, is to follow the heavier one."""
    node, child, mask = sapling.nodes[index], sapling.size[0], sapling.masks[index]
    total, left, right = sapling.sums[index], sapling.sums[child], sapling.sums[child + 1]
    weight, all_weight = _rows_and_weight(layout, left, 0)[1], _rows_and_weight(layout, total, 0)[1]
    is_heavier, is_number = weight * _TIE >= all_weight - weight, node.feature < layout.numeric
    swaps = is_heavier and not is_number
    for lane in range(layout.lanes):
        rest = total[lane] - left[lane]
        left[lane], right[lane] = (rest, left[lane]) if swaps else (left[lane], rest)
    on_left = bins[cut:] if swaps else bins[:cut]
    mask[:] = 0
    if is_number:
        below, above = np.int64(bins[cut - 1]), np.int64(bins[cut])
        last = 0 if below == 0 else BINS - 1 if above == 0 else (below + above) // 2
        nulls_go_left = bins[0] == 0 or (bins[-1] != 0 and is_heavier)
        node.test = 2 * last + (not nulls_go_left)
        for word in range(last // 64 + 1):
            mask[word] = ~np.uint64(0) >> np.uint64(max(64 * word + 63 - last, 0))
        mask[0] ^= np.uint64(not nulls_go_left)
    else:
        node.test = -1
        for code in on_left:
            mask[code >> 6] |= np.uint64(1) << np.uint64(code & 63)
    node.child, sapling.size[0] = child, child + 2
    for side in range(2):
        new, held = sapling.nodes[child + side], len(bins) - len(on_left) if side else len(on_left)
        new.is_joint = MULTIWAY <= layout.criterion <= RATIO and not is_number and held > 1
        new.key, new.feature = random_bits(node.key, -2 - side), node.feature
        new.depth = node.depth + (not new.is_joint)
        admit(layout, limits, sapling, child + side)


@kernel
def find_split(
    layout: Layout,
    limits: Limits,
    sapling: Sapling,
    index: int,
    histogram: Array,
    sample: Sample,
    order: Array,
    span: Array,
    search: Search,
) -> bool:
    """If a split is allowed, record the best one and add its children, for which there must be room.

    With an empty `span` of `order`, the histogram is the node's. Otherwise it is blank, is filled from those
    rows for just the features that are tried, and is left blank.
    """
    node, rows = sapling.nodes[index], order[span[0, 0] : span[0, 1]]
    total, features, occupied = sapling.sums[index], search.features, search.occupied
    is_multiway, weight = MULTIWAY <= layout.criterion <= RATIO, _rows_and_weight(layout, total, 0)[1]
    wanted = 1 if node.is_joint else limits.max_features
    for place in range(len(features)):
        features[place] = place
    if node.is_joint:
        features[0] = node.feature
    if is_multiway:
        sapling.candidates[index] = np.nan
    if 0 < len(rows) <= FEW_ROWS:
        make_vectors(layout, sample, rows, search.vectors, 0, 0)

    best, best_cut, best_count, drawn = -float(weight), 0, 0, 0
    for place in range(len(features)):
        if place >= wanted and best_cut:
            break
        if place == drawn:  # past the wanted ones, features are tried singly until one can split
            drawn = max(wanted, place + 1)
            for at in range(place, drawn if limits.shuffles and not node.is_joint else 0):
                draw = np.int64(random_bits(node.key, at) >> np.uint64(33))
                other = at + (draw * (len(features) - at) >> 31)
                features[at], features[other] = features[other], features[at]
            if len(rows) > FEW_ROWS:
                accumulate(layout, sample, order, span, features[place:drawn], search.vectors, histogram)
        feature = features[place]
        own = histogram[layout.starts[feature] : layout.starts[feature + 1]]
        if 0 < len(rows) <= FEW_ROWS:
            count = _tally_few(layout, sample.bins[feature], rows, search, own)
        else:
            count = _list_bins(layout, own, occupied)
        bins, is_number, lane = occupied[:count], feature < layout.numeric, 0

        # Each turn puts the bins in one order, and tries every cut of it.
        if is_number:
            turns = 2 if bins[0] == 0 and count > 2 else 1
        else:
            turns = 1 if is_multiway or layout.criterion >= SQUARED or count == 2 else _CLASSES_TRIED
        for turn in range(turns if count > 1 else 0):
            if is_number and turn:
                for at in range(count):
                    bins[at] = bins[at + 1] if at + 1 < count else 0
            elif not is_number:
                if not is_multiway:
                    lane = 2 if layout.criterion >= SQUARED else _next_class(total, lane)
                    if lane == 0 or (turn == 1 and _next_class(total, lane) == 0):
                        break  # the second of two classes gives the first one's order backwards
                _order_categories(layout, limits.smoothing, own, lane, bins, search.keys)

            information = 0.0
            if layout.criterion >= SQUARED:
                cut, gain = _cut_numbers(limits, own, bins, total, best)
            elif is_multiway and not is_number:
                cut = (count + 1) // 2  # the heavier half; joints part the rest
                gain, information = _branch_out(layout, own, bins, total)
            else:
                bar = -float(weight) if is_multiway else best
                cut, gain = _cut_classes(layout, limits, own, bins, total, search.left, bar)
            if not cut:
                continue
            _sum_bins(layout, own, bins[:cut], search.left)
            score = gain
            if is_multiway:
                if is_number:
                    part = _rows_and_weight(layout, search.left, 0)[1]
                    information = _information(part, weight) + _information(weight - part, weight)
                facts = sapling.candidates[index, feature]
                if not facts[0] * weight * _TIE >= gain:
                    facts[0], facts[1] = gain / weight, information / weight
                score = gain if layout.criterion == MULTIWAY else gain * weight / max(information, 1.0)
                if score <= best * _TIE + _ROUNDING * weight:
                    continue
            best, best_cut, best_count, node.feature, node.gain = score, cut, count, feature, gain
            for at in range(count):
                search.chosen[at] = bins[at]
            for at in range(layout.lanes):
                sapling.sums[sapling.size[0], at] = search.left[at]

        for code in bins[: count if len(rows) else 0]:
            for group in range(code * layout.lanes, (code + 1) * layout.lanes, 4):
                store(own, group, splat(np.int64(0), 4))

    if layout.criterion >= SQUARED and best_cut:
        node.gain -= float(total[2]) ** 2 * (1 / (weight + limits.l2) - 1 / (weight + 2 * limits.l2))
        if not _is_more_than_rounding(layout, total, sapling.sums[sapling.size[0]]):
            return False
    if node.is_joint:
        node.gain = 0.0
    elif not best_cut or node.gain * _TIE < limits.min_gain:
        return False
    _sprout(layout, limits, sapling, index, search.chosen[:best_count], best_cut)
    return True
