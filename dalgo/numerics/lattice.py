"""Frequent itemsets as a prefix tree, a level for each length: candidates, rules and recommendations.

Items are ranks, in rising order within an itemset, and a level's itemsets are in lexical order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.baskets import Ragged, starts_of
from dalgo.numerics.compiler import inlined, kernel


class Level(NamedTuple):
    #: (itemsets, length)
    items: Integers
    #: For each itemset and each of its items, the position in the level below of the set without that item.
    subsets: Integers
    #: For each itemset of the level below, the last items of those that extend it.
    children: Ragged
    counts: Integers

    @staticmethod
    def of_empty_set(baskets: int) -> Level:
        nothing = np.empty((1, 0), np.int32)
        return Level(nothing, nothing, Ragged(np.zeros(1, np.int64), nothing[0]), np.array([baskets]))

    def extended(self, parents: Integers, endings: Integers, counts: Integers) -> Level:
        """The next level, from the sorted positions of its itemsets' prefixes and their last items."""
        children = Ragged.of(np.bincount(parents, minlength=len(self.counts)), endings.astype(np.int32))
        items, subsets = (np.empty((len(parents), self.items.shape[1] + 1), np.int32) for _ in range(2))
        _extend(self.items, self.subsets, *self.children.frozen(), *children.frozen(), items, subsets)
        return Level(items, subsets, children, counts.astype(np.int64))

    def candidates(self, most: int) -> Ragged | None:
        """For each itemset, the endings with which all its subsets are frequent. None if there are more."""
        siblings = np.diff(self.children.starts)
        room = min(int(siblings @ (siblings - 1)) // 2, most + int(siblings.max()))
        found = Ragged(np.zeros(len(self.counts) + 1, np.int64), np.empty(room, np.int32))
        size = _candidates(self.subsets, *self.children.frozen(), most, *found)
        return Ragged(found.starts, found.values[:size]) if size <= most else None

    def largest_superset_counts(self, above: Level) -> Integers:
        """0 for an itemset with no frequent superset."""
        largest = np.zeros(len(self.counts), np.int64)
        _largest_supersets(above.subsets, above.counts, largest)
        return largest


def listed(levels: Sequence[Level], places: Integers) -> Ragged:
    """The `places` of each itemset's items, in rising order. Each level's itemsets are reversed."""
    sizes = np.array([len(level.counts) for level in levels])
    firsts = starts_of(sizes * np.arange(len(sizes)))
    values = np.empty(firsts[-1], np.int32)
    parts = [
        values[firsts[length] : firsts[length + 1]].reshape(size, length) for length, size in enumerate(sizes)
    ]
    for level, below, out in zip(levels[1:], parts, parts[1:], strict=False):
        _insert_last(below, *level.children.frozen(), places, out)
    return Ragged.of(np.repeat(np.arange(len(sizes)), sizes), values)


class Lattice(NamedTuple):
    """All the levels in one numbering, in which 0 is the empty set."""

    counts: Integers
    last_items: Integers
    #: The children of the set i are the sets from `first_child[i]` to `first_child[i + 1]`.
    first_child: Integers
    subsets: Ragged

    @staticmethod
    def of(levels: Sequence[Level]) -> Lattice:
        sizes = [len(level.counts) for level in levels]
        firsts, above = starts_of(np.array(sizes)), levels[1:]
        children = [
            first + level.children.starts[:-1] for first, level in zip(firsts[1:], above, strict=False)
        ]
        subsets = [first + level.subsets.ravel() for first, level in zip(firsts, above, strict=False)]
        return Lattice(
            np.concatenate([level.counts for level in levels]),
            np.concatenate([[-1], *(level.children.values for level in above)], dtype=np.int32),
            np.concatenate([*children, np.full(sizes[-1] + 1, firsts[-1])]),
            Ragged.of(
                np.repeat(np.arange(len(sizes)), sizes), np.concatenate([[0], *subsets], dtype=np.int32)[1:]
            ),
        )

    def most_rules(self, longest_consequent: int | None) -> Floats:
        """For each set, a bound on the rules that it gives."""
        lengths = np.diff(self.subsets.starts)
        return np.minimum(2.0**lengths, (lengths + 1.0) ** min(longest_consequent or 32, 32))

    def rules(
        self, sets: range, room: int, confidence: float, lift: float, longest_consequent: int
    ) -> Integers:
        """(3, rules): the whole set, the antecedent and the consequent."""
        out, stack = np.empty((room, 3), np.int32), np.empty((64, 3), np.int64)
        tree = read_only(self.counts), read_only(self.last_items), read_only(self.first_child)
        arrays = *tree, *self.subsets.frozen()
        size = _rules(*arrays, sets.start, sets.stop, confidence, lift, longest_consequent, stack, out)
        return out[:size].T


class Recommender(NamedTuple):
    """Rules with one item as their consequent, by antecedent and then from the most confident."""

    last_items: Integers
    first_child: Integers
    consequents: Ragged
    confidences: Floats

    def best(self, baskets: Ragged, items: int, most: int) -> tuple[Ragged, Floats]:
        """For each basket, the items that it lacks with the most confident rules, and those confidences."""
        rows = len(baskets.starts) - 1
        found = Ragged(np.zeros(rows + 1, np.int64), np.empty(rows * most + 1, np.int32))
        scores = np.empty(rows * most + 1)
        tree = read_only(self.last_items), read_only(self.first_child)
        rules = *self.consequents.frozen(), read_only(self.confidences)
        scratch = np.full(items, -1, np.int64), np.empty(len(self.last_items), np.int32)
        _recommend(*tree, *rules, *baskets.frozen(), most, *scratch, *found, scores)
        return Ragged(found.starts, found.values[: found.starts[-1]]), scores[: found.starts[-1]]


@inlined
def _position(values: Array, low: int, high: int, wanted: int) -> int:
    """Of the last among the sorted `values[low:high]` that is at most `wanted`, or else `low`."""
    size = high - low
    while size > 1:
        half = size >> 1
        low += half if values[np.uint64(low + half)] <= wanted else 0
        size -= half
    return low


@kernel
def _extend(
    old_items: Array,
    old_subsets: Array,
    old_starts: Array,
    old_endings: Array,
    starts: Array,
    endings: Array,
    items: Array,
    subsets: Array,
) -> None:
    length = old_items.shape[1]
    for parent in range(len(old_items)):
        for child in range(starts[parent], starts[parent + 1]):
            for place in range(length):
                lesser = old_subsets[parent, place]
                items[child, place] = old_items[parent, place]
                subsets[child, place] = _position(
                    old_endings, old_starts[lesser], old_starts[lesser + 1], endings[child]
                )
            items[child, length], subsets[child, length] = endings[child], parent


@kernel
def _candidates(
    subsets: Array, starts: Array, endings: Array, most: int, out_starts: Array, out: Array
) -> int:
    """An itemset's later siblings give the endings, and each other subset's children sift them."""
    size, last = 0, subsets.shape[1] - 1
    for index in range(len(subsets)):
        end = size
        for sibling in range(index + 1, starts[subsets[index, last] + 1]):
            out[end] = endings[sibling]
            end += 1
        for place in range(last):
            if end == size:
                break
            theirs, stop = starts[subsets[index, place]], starts[subsets[index, place] + 1]
            mine = kept = size
            while mine < end and theirs < stop:
                ending, other = out[np.uint64(mine)], endings[np.uint64(theirs)]
                if ending == other:
                    out[np.uint64(kept)] = ending
                kept += ending == other
                mine += ending <= other
                theirs += other <= ending
            end = kept
        size = out_starts[index + 1] = end
        if size > most:
            break
    return size


@kernel
def _insert_last(below: Array, starts: Array, endings: Array, places: Array, out: Array) -> None:
    for parent in range(len(below)):
        old = below[len(below) - 1 - parent]
        for child in range(starts[parent], starts[parent + 1]):
            new, carried = out[len(out) - 1 - child], places[endings[child]]
            for place in range(len(old)):
                new[place], carried = min(old[place], carried), max(old[place], carried)
            new[len(old)] = carried


@kernel
def _largest_supersets(subsets: Array, counts: Array, out: Array) -> None:
    for index in range(len(subsets)):
        for subset in subsets[index]:
            out[np.uint32(subset)] = max(out[np.uint32(subset)], counts[index])


@kernel
def _rules(
    counts: Array,
    last_items: Array,
    first_child: Array,
    starts: Array,
    subsets: Array,
    first: int,
    stop: int,
    confidence: float,
    lift: float,
    longest: int,
    stack: Array,
    out: Array,
) -> int:
    """Items move to the consequent depth first. Confidence only falls as they do, which prunes the search."""
    size = 0
    for whole in range(first, stop):
        length, depth = starts[whole + 1] - starts[whole], 0
        stack[0, 0], stack[0, 1], stack[0, 2] = whole, 0, 0
        while depth >= 0:
            antecedent, consequent, place = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            if place >= length or depth >= min(length - 1, longest):
                depth -= 1
                continue
            stack[depth, 2] += 1
            antecedent = subsets[starts[antecedent] + place - depth]
            if counts[whole] / counts[antecedent] < confidence:
                continue
            prefix = whole
            for _ in range(length - 1 - place):
                prefix = subsets[starts[prefix + 1] - 1]
            consequent = _position(
                last_items, first_child[consequent], first_child[consequent + 1], last_items[prefix]
            )
            if float(counts[whole]) * counts[0] / (float(counts[antecedent]) * counts[consequent]) >= lift:
                out[size, 0], out[size, 1], out[size, 2] = whole, antecedent, consequent
                size += 1
            depth += 1
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = antecedent, consequent, place + 1
    return size


@inlined
def _offer(item: int, score: float, items: Array, scores: Array, size: int) -> int:
    """Put the item in its place among the best so far; a tie goes to the commoner. Gives their number."""
    place = 0
    while place < size and items[place] != item:
        place += 1
    if place < size and scores[place] >= score:
        return size
    grown = min(max(size, place + 1), len(items))
    while place and (scores[place - 1] < score or (scores[place - 1] == score and items[place - 1] < item)):
        if place < len(items):
            items[place], scores[place] = items[place - 1], scores[place - 1]
        place -= 1
    if place < len(items):
        items[place], scores[place] = item, score
    return grown


@kernel
def _recommend(
    last_items: Array,
    first_child: Array,
    rule_starts: Array,
    consequents: Array,
    confidences: Array,
    starts: Array,
    items: Array,
    most: int,
    holder: Array,
    waiting: Array,
    out_starts: Array,
    out: Array,
    out_scores: Array,
) -> None:
    for row in range(len(starts) - 1):
        basket, first = items[starts[row] : starts[row + 1]], out_starts[row]
        best, scores = out[first : first + most], out_scores[first : first + most]
        for item in basket:
            holder[item] = row
        size, count, waiting[0] = 0, 1, 0
        while count:
            count -= 1
            subset = waiting[count]
            for rule in range(rule_starts[subset], rule_starts[subset + 1]):
                if size == most and confidences[rule] < scores[most - 1]:
                    break
                if holder[consequents[rule]] != row:
                    size = _offer(consequents[rule], confidences[rule], best, scores, size)
            low, high = first_child[subset], first_child[subset + 1]
            is_wide = high - low > 8 * len(
                basket
            )  # then it is quicker to seek each item than to try each child
            for index in range(len(basket) if is_wide else high - low):
                child = _position(last_items, low, high, basket[index]) if is_wide else low + index
                if last_items[child] == basket[index] if is_wide else holder[last_items[child]] == row:
                    waiting[count] = child
                    count += 1
        out_starts[row + 1] = first + size
