"""Counting itemsets in a block of baskets.

Frequent items are ranked from the rarest, and an itemset's rarest item is its root. A dense item has
a bitset over all the rows. A sparse one has a list of its occurrences, from which its pairs are
counted; then its frequent partners get bitsets over just those occurrences, which are far shorter.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Integers, read_only
from dalgo.numerics.bitsets import bit_of, count_common, intersect, words_for
from dalgo.numerics.compiler import kernel
from dalgo.numerics.simd import prefetch

_AHEAD = 8  # occurrences whose baskets are on their way from memory
_END = -1


class Ragged(NamedTuple):
    """Lists of int32: the i-th is `values[starts[i]:starts[i + 1]]`."""

    starts: Integers
    values: Integers

    @staticmethod
    def of(lengths: Integers, values: Integers) -> Ragged:
        return Ragged(starts_of(lengths), values)

    def frozen(self) -> tuple[Array, Array]:
        return read_only(self.starts), read_only(self.values)


def starts_of(lengths: Array) -> Integers:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def without_repeats(baskets: Ragged, items: int) -> tuple[Ragged, Integers]:
    """Each basket with its items once and none below 0, and the number of baskets that hold each item."""
    kept = Ragged(np.zeros(len(baskets.starts), np.int64), np.empty(len(baskets.values), np.int32))
    counts = np.zeros(items, np.int64)
    _without_repeats(*baskets.frozen(), np.full(items, -1, np.int32), counts, *kept)
    return Ragged(kept.starts, kept.values[: kept.starts[-1]]), counts


@dataclass(frozen=True)
class Indexed:
    rows: int
    #: (dense items, words)
    dense: Array
    #: The baskets with a sparse item and another, each in rising order and followed by `_END`.
    items: Integers
    #: For each sparse item, where in `items` the rest of each of its baskets begins.
    occurrences: Ragged

    @staticmethod
    def of(baskets: Ragged, counts: Integers, ranks: Integers, frequent: int, sparse: int) -> Indexed:
        """`counts` and `ranks` are those of the baskets' codes; an infrequent one has the rank -1."""
        rows, sizes = len(baskets.starts) - 1, np.zeros(frequent, np.int64)
        np.add.at(sizes, ranks[ranks >= 0], counts[ranks >= 0])
        room = starts_of(sizes)
        dense = np.zeros((frequent - sparse, words_for(rows)), np.uint64)
        items, places = np.empty(room[-1] + rows, np.int32), np.empty(room[-1], np.int32)
        starts, cursors = np.zeros(frequent + 1, np.int64), np.empty(rows, np.int32)
        used = _index(
            *baskets.frozen(), read_only(ranks), room, room.copy(), cursors, dense, items, starts, places
        )
        occurrences = Ragged(starts[: sparse + 1], _trimmed(places, starts[sparse]))
        return Indexed(rows, dense, _trimmed(items, used), occurrences)

    def __len__(self) -> int:
        return self.rows

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.dense, self.items, *self.occurrences))

    def count_pairs(self, first: int, lines: Integers, out: Integers) -> None:
        """Add to a stripe of the triangle: the pairs of the root `first + i` start at `out[lines[i]]`."""
        arrays = read_only(self.dense), read_only(self.items), *self.occurrences.frozen()
        _count_pairs(*arrays, first, read_only(lines), out)

    def projected_bytes(self, partners: Ragged) -> int:
        return 8 * int(self._extents(partners)[1][-1])

    def projected(self, partners: Ragged, part: int, parts: int) -> Projected:
        """One of several parts, whose counts add up. `partners` lists each root's frequent pairs."""
        starts, places = self.occurrences
        if parts > 1:
            chosen = np.arange(part, len(places), parts)
            occurrences = Ragged(np.searchsorted(chosen, starts), places[chosen])
            dense = np.ascontiguousarray(self.dense[:, part::parts])
            return Indexed(self.rows // parts + 1, dense, self.items, occurrences).projected(partners, 0, 1)
        words, offsets = self._extents(partners)
        bits = np.empty(offsets[-1], np.uint64)
        bits[: self.dense.size] = self.dense.ravel()
        column = np.zeros(len(partners.starts), np.uint64)
        _project(
            read_only(self.items),
            *self.occurrences.frozen(),
            *partners.frozen(),
            words,
            offsets,
            column,
            bits,
        )
        return Projected(self.rows, self.dense.shape[1], words, offsets, bits)

    def _extents(self, partners: Ragged) -> tuple[Integers, Integers]:
        """For each sparse root, the words in each of its bitsets, and where they start."""
        sizes = np.diff(self.occurrences.starts)
        counts = np.diff(partners.starts)[: len(sizes)]
        words = np.where(counts > 1, words_for(sizes), 0)
        return words, self.dense.size + starts_of(words * counts)


@dataclass(frozen=True)
class Projected:
    rows: int
    dense_words: int
    #: Of each sparse root's bitsets, which follow those of the dense items in `bits`.
    words: Integers
    offsets: Integers
    bits: Array

    def __len__(self) -> int:
        return self.rows

    @property
    def nbytes(self) -> int:
        return self.bits.nbytes + self.words.nbytes + self.offsets.nbytes

    def count(self, partners: Ragged, prefixes: Integers, endings: Ragged, out: Integers) -> None:
        """Add the counts of candidates: each of the sorted `prefixes` with each of its `endings`."""
        stack = np.empty((prefixes.shape[1], max(self.dense_words, 1)), np.uint64)
        layout = self.dense_words, read_only(self.words), read_only(self.offsets), read_only(self.bits)
        places = np.empty(len(partners.starts), np.int64)
        _count(*layout, *partners.frozen(), read_only(prefixes), *endings.frozen(), places, stack, out)


def _trimmed(array: Array, length: int) -> Array:
    """A copy only where that frees much."""
    return array[:length].copy() if 4 * length < 3 * len(array) else array[:length]


@kernel
def _without_repeats(
    starts: Array, codes: Array, last_row: Array, counts: Array, kept_starts: Array, kept: Array
) -> None:
    size = 0
    for row in range(len(starts) - 1):
        for code in codes[starts[row] : starts[row + 1]]:
            if code >= 0 and last_row[code] != row:
                last_row[code] = row
                counts[code] += 1
                kept[np.uint64(size)] = code
                size += 1
        kept_starts[row + 1] = size


@kernel
def _index(
    starts: Array,
    codes: Array,
    ranks: Array,
    room: Array,
    filled: Array,
    cursors: Array,
    dense: Array,
    items: Array,
    place_starts: Array,
    places: Array,
) -> int:
    """Rows are listed by item and then dealt back to their baskets, which sorts those without comparing."""
    sparse, used = len(room) - 1 - len(dense), 0
    for row in range(len(cursors)):
        basket = codes[starts[row] : starts[row + 1]]
        size = sparse_size = 0
        for code in basket:
            rank = ranks[np.uint32(code)]
            size += rank >= 0
            sparse_size += 1 if np.uint32(rank) < sparse else 0
            if rank >= sparse:
                dense[np.uint32(rank - sparse), row >> 6] |= bit_of(row)
        if sparse_size and size > 1:
            cursors[row] = used
            used += size + 1
            items[used - 1] = _END
            for code in basket:
                rank = ranks[np.uint32(code)]
                if rank >= 0:
                    places[np.uint64(filled[rank])] = row
                    filled[rank] += 1
    listed = 0
    for rank in range(len(room) - 1):
        for row in places[room[rank] : filled[rank]]:
            place = cursors[np.uint32(row)]
            cursors[np.uint32(row)] = places[np.uint64(listed)] = place + 1
            items[np.uint32(place)] = rank
            listed += 1
        place_starts[rank + 1] = listed
    return used


@kernel
def _count_pairs(
    dense: Array, items: Array, starts: Array, places: Array, first: int, lines: Array, out: Array
) -> None:
    sparse = len(starts) - 1
    for root in range(first, first + len(lines) - 1):
        line = out[lines[root - first] : lines[root - first + 1]]
        if root >= sparse:
            for other in range(len(line)):
                line[other] += count_common(dense[root - sparse], dense[root - sparse + 1 + other])
            continue
        for index in range(starts[root], starts[root + 1]):
            prefetch(items, places[min(index + _AHEAD, len(places) - 1)])
            for item in items[places[index] :]:
                if item == _END:
                    break
                line[np.uint64(item - root - 1)] += 1


@kernel
def _project(
    items: Array,
    starts: Array,
    places: Array,
    partner_starts: Array,
    partners: Array,
    words: Array,
    offsets: Array,
    column: Array,
    bits: Array,
) -> None:
    """A word is gathered for every item, which needs no test, and only the partners' are kept."""
    for root in range(len(words)):
        own = partners[partner_starts[root] : partner_starts[root + 1]]
        for word in range(words[root]):
            for item in own:
                column[item] = 0
            first = starts[root] + 64 * word
            for index in range(first, min(first + 64, starts[root + 1])):
                prefetch(items, places[min(index + _AHEAD, len(places) - 1)])
                bit = bit_of(index - first)
                for item in items[places[index] :]:
                    if item == _END:
                        break
                    column[np.uint32(item)] |= bit
            for index in range(len(own)):
                bits[offsets[root] + index * words[root] + word] = column[own[index]]


@kernel
def _count(
    dense_words: int,
    sparse_words: Array,
    offsets: Array,
    bits: Array,
    partner_starts: Array,
    partners: Array,
    prefixes: Array,
    starts: Array,
    endings: Array,
    places: Array,
    stack: Array,
    out: Array,
) -> None:
    """`stack[d]` has the rows of the prefix's first d + 1 items; it is kept as far as the next agrees."""
    sparse, length = len(sparse_words), prefixes.shape[1]
    words = ready = 0
    for index in range(len(prefixes)):
        same, root = 0, prefixes[index, 0]
        while index and same < ready and prefixes[index, same] == prefixes[index - 1, same]:
            same += 1
        if same == 0:
            words = dense_words if root >= sparse else sparse_words[root]
            for pair in range(partner_starts[root], partner_starts[root + 1]):
                places[partners[pair]] = (
                    (partners[pair] - sparse) * words
                    if root >= sparse
                    else offsets[root] + (pair - partner_starts[root]) * words
                )
            for word in range(words):
                stack[0, word] = bits[(root - sparse) * words + word] if root >= sparse else ~np.uint64(0)
        ready = max(same, 1)
        while ready < length and intersect(
            stack[ready - 1], bits[places[prefixes[index, ready]] :], stack[ready, :words]
        ):
            ready += 1
        if ready == length:
            rows = stack[length - 1, :words]
            for candidate in range(starts[index], starts[index + 1]):
                out[candidate] += count_common(rows, bits[places[endings[candidate]] :])
