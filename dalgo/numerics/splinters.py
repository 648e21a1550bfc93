"""DIANA: a tree made from the top, by drawing a splinter group out of each cluster."""

import numpy as np

from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.compiler import kernel
from dalgo.numerics.linkage import Merges

_MARGIN = 1e-12  # of a cluster's diameter: a lead that is smaller is rounding


def splinter_merges(distances: Floats, weights: Floats) -> Merges:
    """Each split as a merge, at the diameter of the cluster that is split.

    The lines of `distances` may be longer than their number, and its diagonal is 0.
    """
    count = len(weights)
    merges, square = Merges.blank(count), distances[:, :count]
    sums = np.stack([np.einsum("ij,j->i", square, weights), np.zeros(count), square.max(axis=1)])
    places = np.stack([np.arange(count), square.argmax(axis=1), np.zeros(count, np.int64)])
    _divide(distances, weights.copy(), sums, places, np.empty((count, 2), np.int64), *merges)
    return merges


@kernel
def _splinter(distances: Array, weights: Array, members: Array, sums: Array, margin: float) -> int:
    """Move the splinter group to the end of `members`, and give how many stay. They keep their order."""
    to_old, to_new = sums[0], sums[1]
    old_weight, new_weight, left = 0.0, 0.0, len(members)
    for member in members:
        old_weight += weights[member]
        to_new[member] = 0.0
    while left > 1:
        best, lead = -1, 0.0 if new_weight else -np.inf
        inverse = 1 / new_weight if new_weight else 0.0
        for place in range(left):
            member = members[place]
            others = max(old_weight - weights[member], 1e-15 * old_weight)
            gain = to_old[member] / others - to_new[member] * inverse
            if gain > lead + margin:
                best, lead = place, gain
        if best < 0:
            break
        mover = members[best]
        left -= 1
        for place in range(best, left):
            members[place] = members[place + 1]
        members[left], weight, line = mover, weights[mover], distances[mover]
        old_weight, new_weight = old_weight - weight, new_weight + weight
        for member in members:
            to_old[member] -= weight * line[member]
            to_new[member] += weight * line[member]
    return left


@kernel
def _measure(distances: Array, weights: Array, members: Array, sums: Array, places: Array, mark: int) -> None:
    """Find anew the farthest fellow and the sum of distances of each member whose farthest has left."""
    farthest, marks = places[1], places[2]
    for member in members:
        marks[member] = mark
    for member in members:
        if marks[farthest[member]] != mark:
            line, reach, partner, summed = distances[member], 0.0, member, 0.0
            for other in members:
                summed += weights[other] * line[other]
                if line[other] > reach:
                    reach, partner = line[other], other
            sums[0, member], sums[2, member], farthest[member] = summed, reach, partner


@kernel
def _divide(
    distances: Array, weights: Array, sums: Array, places: Array, waiting: Array, pairs: Array, heights: Array
) -> None:
    waiting[0, 0], waiting[0, 1], depth = 0, len(weights), 1
    for step in range(len(heights) - 1, -1, -1):
        depth -= 1
        start, stop = waiting[depth, 0], waiting[depth, 1]
        members, diameter = places[0, start:stop], 0.0
        _measure(distances, weights, members, sums, places, step + 1)
        for member in members:
            diameter = max(diameter, sums[2, member])
        left = _splinter(distances, weights, members, sums, _MARGIN * diameter)
        for member in members[left:]:
            sums[0, member] = sums[1, member]
        pairs[step, 0], pairs[step, 1], heights[step] = members[0], members[left], diameter
        for first, end in ((start, start + left), (start + left, stop)):
            if end - first > 1:
                waiting[depth, 0], waiting[depth, 1] = first, end
                depth += 1
