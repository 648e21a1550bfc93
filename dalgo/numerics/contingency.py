"""Counting the states of discrete variables together, and the likelihoods that follow from the counts.

A request names some variables, and others to cross with them one at a time. Its table has a line for each
of the first ones' joint states: that state's count, and then its count with each state of each other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.baskets import Ragged, starts_of
from dalgo.numerics.bitsets import count_common, intersect, words_for
from dalgo.numerics.compiler import inlined, kernel

#: Bitsets are kept while the variables have this many states on average.
_STATES_WITH_BITSETS = 32
#: Past this many intersections for each other variable, it is quicker to visit the rows.
_INTERSECTIONS_A_VISIT = 512
_WORDS_A_VECTOR = 8
_SMALL_TERMS = read_only(np.arange(4096) * np.log(np.maximum(np.arange(4096), 1)))


class Requests(NamedTuple):
    variables: Ragged
    #: (requests, all the variables): whether each is crossed.
    others: Array
    #: Where each table starts, and the length of its lines.
    starts: Integers
    widths: Integers

    @staticmethod
    def of(variables: Sequence[Sequence[int]], others: Array, sizes: Integers) -> Requests:
        flat = np.array([each for group in variables for each in group], np.int32)
        lines = np.array([math.prod(group) for group in _sizes_in(variables, sizes.tolist())])
        widths = 1 + others @ sizes
        return Requests(
            Ragged.of(np.array([*map(len, variables)]), flat), others, starts_of(lines * widths), widths
        )

    def frozen(self) -> tuple[Array, Array, Array, Array, Array]:
        return (
            *self.variables.frozen(),
            read_only(self.others),
            read_only(self.starts),
            read_only(self.widths),
        )

    def table(self, counts: Integers, index: int) -> Integers:
        return counts[self.starts[index] : self.starts[index + 1]].reshape(-1, self.widths[index])


@dataclass(frozen=True)
class Observations:
    #: (variables, rows)
    codes: Integers
    #: A bitset for each state of each variable, and then one of all the rows; or none at all.
    bits: Array

    @staticmethod
    def of(codes: Integers, sizes: Integers) -> Observations:
        words = -(-words_for(codes.shape[1]) // _WORDS_A_VECTOR) * _WORDS_A_VECTOR
        has_bits = sizes.sum() <= _STATES_WITH_BITSETS * len(sizes)
        bits = np.zeros((sizes.sum() + 1 if has_bits else 0, words), np.uint64)
        if has_bits:
            _fill_bits(read_only(codes), read_only(sizes), bits)
        return Observations(codes, bits)

    def __len__(self) -> int:
        return self.codes.shape[1]

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.bits.nbytes

    def count(self, sizes: Integers, requests: Requests) -> Integers:
        out = np.zeros(requests.starts[-1], np.int64)
        depth = int(np.diff(requests.variables.starts).max()) + 1
        scratch = np.empty(len(self), np.uint32), np.empty((depth, self.bits.shape[1]), np.uint64)
        arrays = read_only(self.codes), read_only(self.bits), read_only(sizes), read_only(starts_of(sizes))
        _count(*arrays, *requests.frozen(), *scratch, out)
        return out


def likelihood_changes(counts: Integers, sizes: Integers, requests: Requests) -> tuple[Floats, Floats]:
    """For requests that each name parents and then their child: its log-likelihood, and the changes in it.

    Those are (requests, variables): of adding one that was crossed, or removing a parent; else -inf.
    """
    scores, changes = np.empty(len(requests.widths)), np.full(requests.others.shape, -np.inf)
    scratch = (
        np.empty(int(requests.widths.max() + sizes.max()), np.int64),
        np.empty(int(requests.widths.max())),
    )
    _changes(read_only(counts), read_only(sizes), *requests.frozen(), _SMALL_TERMS, *scratch, scores, changes)
    return scores, changes


def _sizes_in(variables: Sequence[Sequence[int]], sizes: list[int]) -> list[list[int]]:
    return [[sizes[each] for each in group] for group in variables]


@kernel
def _fill_bits(codes: Array, sizes: Array, bits: Array) -> None:
    first = 0
    for variable in range(len(codes) + 1):
        for state in range(sizes[variable] if variable < len(codes) else 0):
            for word in range(codes.shape[1] >> 6):
                part, found = codes[variable, 64 * word :], np.uint64(0)
                for row in range(64):
                    found |= np.uint64(part[row] == state) << np.uint64(row)
                bits[first + state, word] = found
        for row in range(codes.shape[1] & -64, codes.shape[1]):
            state = codes[variable, row] if variable < len(codes) else 0
            bits[first + state, row >> 6] |= np.uint64(1) << np.uint64(row & 63)
        first += sizes[variable] if variable < len(codes) else 0
    for word in range(codes.shape[1] >> 6):
        bits[first, word] = ~np.uint64(0)


@inlined
def _count_by_rows(
    codes: Array, sizes: Array, group: Array, others: Array, width: int, places: Array, table: Array
) -> None:
    for row in range(len(places)):
        places[row] = 0
    for variable in group:
        for row in range(len(places)):
            places[row] = places[row] * sizes[variable] + codes[variable, row] * width
    for place in places:
        table[place] += 1
    column = 1
    for other in range(len(others)):
        if others[other]:
            crossed = table[column:]
            for row in range(len(places)):
                crossed[np.uint64(places[row]) + np.uint64(codes[other, row])] += 1
            column += sizes[other]


@kernel
def _count(
    codes: Array,
    bits: Array,
    sizes: Array,
    firsts: Array,
    group_starts: Array,
    variables: Array,
    others: Array,
    starts: Array,
    widths: Array,
    places: Array,
    stack: Array,
    out: Array,
) -> None:
    for request in range(len(widths)):
        group, width = variables[group_starts[request] : group_starts[request + 1]], widths[request]
        table, crossed = out[starts[request] : starts[request + 1]], 1
        for other in range(len(sizes)):
            crossed += others[request, other]
        if (
            not len(bits)
            or len(table) // width * (width - crossed + len(group)) > _INTERSECTIONS_A_VISIT * crossed
        ):
            _count_by_rows(codes, sizes, group, others[request], width, places, table)
            continue
        for line in range(len(table) // width):
            rows, rest, is_met = stack[0], line, True
            intersect(bits[-1], bits[-1], rows)
            for place in range(len(group) - 1, -1, -1):
                rest, state = divmod(rest, sizes[group[place]])
                is_met = is_met and intersect(rows, bits[firsts[group[place]] + state], stack[place + 1])
                rows = stack[place + 1]
            if not is_met:
                continue
            column, total = line * width + 1, count_common(rows, rows)
            table[line * width] = total
            for other in range(len(sizes)):
                if others[request, other]:
                    left = total  # the last state has what the others leave
                    for state in range(sizes[other] - 1):
                        found = count_common(rows, bits[firsts[other] + state]) if left else 0
                        table[column + state] = found
                        left -= found
                    column += sizes[other]
                    table[column - 1] = left


@inlined
def _term(count: int, small: Array) -> float:
    return float(small[np.uint64(count)] if count < len(small) else count * math.log(count))


@kernel
def _changes(
    counts: Array,
    sizes: Array,
    group_starts: Array,
    variables: Array,
    others: Array,
    starts: Array,
    widths: Array,
    small: Array,
    margins: Array,
    sums: Array,
    scores: Array,
    changes: Array,
) -> None:
    """A log-likelihood is the sum of n ln n over the cells, less that over their totals across the child."""
    for request in range(len(widths)):
        group, width = variables[group_starts[request] : group_starts[request + 1]], widths[request]
        table, states = counts[starts[request] : starts[request + 1]], sizes[group[-1]]
        contexts = len(table) // width // states
        for column in range(width):
            sums[column] = margins[column] = 0
        for context in range(contexts):
            for state in range(states):
                line = table[(context * states + state) * width :]
                for column in range(width if line[0] else 0):
                    margins[column] += line[column]
                    sums[column] += _term(line[column], small)
            for column in range(width if margins[0] else 0):
                sums[column] -= _term(margins[column], small)
                margins[column] = 0
        scores[request], column = sums[0], 1
        for other in range(len(sizes)):
            if others[request, other]:
                change = -sums[0]
                for state in range(sizes[other]):
                    change += sums[column + state]
                changes[request, other] = change
                column += sizes[other]
        stride = contexts
        for parent in group[:-1]:
            stride //= sizes[parent]
            change = -sums[0]
            for kept in range(contexts // sizes[parent]):
                first, total = kept // stride * stride * sizes[parent] + kept % stride, 0
                for state in range(states):
                    cell = 0
                    for dropped in range(sizes[parent]):
                        cell += table[((first + dropped * stride) * states + state) * width]
                    change += _term(cell, small)
                    total += cell
                change -= _term(total, small)
            changes[request, parent] = change
