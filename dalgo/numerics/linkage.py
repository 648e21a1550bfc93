"""Trees over weighted points, as merges: each a point from either side, and a height.

Ward's and single linkage keep only the points. The others take the matrix of all distances.
"""

from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, aligned_zeros
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.simd import any_less, load, splat, store, where_less
from dalgo.numerics.tiles import TILE, gaps_to, padded


class Merges(NamedTuple):
    """Of merges at the same height, a part comes before its whole."""

    pairs: Integers  # (points - 1, 2)
    heights: Floats

    @staticmethod
    def blank(points: int) -> Merges:
        return Merges(np.zeros((points - 1, 2), np.int64), np.zeros(points - 1))

    def linkage(self) -> Floats:
        """SciPy's matrix: the two nodes, the height and the number of leaves, by rising height."""
        order, count = np.argsort(self.heights, kind="stable"), len(self.heights) + 1
        matrix = np.empty((count - 1, 4))
        matrix[:, 2] = self.heights[order]
        _number_nodes(self.pairs[order], np.arange(2 * count - 1), np.ones(2 * count - 1), matrix)
        return matrix


def single_merges(tiles: Floats, count: int, width: int) -> Merges:
    """The minimum spanning tree, by Prim's method. The tiles are used up."""
    merges, nearest = Merges.blank(count), padded(np.full(count, np.inf), np.inf)
    _prim(tiles, np.arange(count), np.empty(width), nearest, np.zeros(len(nearest)), *merges)
    return Merges(merges.pairs, np.sqrt(merges.heights))


def ward_merges(tiles: Floats, weights: Floats, width: int) -> Merges:
    """By a chain of nearest neighbours. The tiles are used up."""
    count = len(weights)
    merges, scratch = Merges.blank(count), (np.empty(width), aligned_zeros((TILE,)), np.empty(count))
    _ward(
        tiles,
        padded(1 / weights),
        np.arange(count),
        np.empty(count, np.int64),
        scratch,
        np.zeros(count),
        *merges,
    )
    return Merges(merges.pairs, np.sqrt(2 * merges.heights))


def matrix_merges(distances: Floats, weights: Floats, is_complete: bool) -> Merges:
    """Complete or average linkage, by a chain of nearest neighbours. The distances are used up.

    Their lines are whole tiles long.
    """
    count = len(weights)
    merges, places = Merges.blank(count), np.zeros((5, count), np.int64)
    _chain(distances, weights.copy(), is_complete, padded(np.zeros(count), np.inf), places, *merges)
    return merges


def flat_clusters(linkage: Floats, merges: int) -> Integers:
    """For each leaf, its cluster once the first `merges` are made; numbered from 0, in no set order."""
    count = len(linkage) + 1
    roots = np.arange(count + merges)
    roots[linkage[:merges, :2].astype(np.int64)] = np.arange(count, count + merges)[:, None]
    while not np.array_equal(higher := roots[roots], roots):
        roots = higher
    return np.unique(roots[:count], return_inverse=True)[1].astype(np.int32)


@inlined
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _number_nodes(pairs: Array, parents: Array, sizes: Array, out: Array) -> None:
    for step in range(len(pairs)):
        left, right, node = (
            _root(parents, pairs[step, 0]),
            _root(parents, pairs[step, 1]),
            len(pairs) + 1 + step,
        )
        parents[left] = parents[right] = node
        sizes[node] = sizes[left] + sizes[right]
        out[step, 0], out[step, 1], out[step, 3] = min(left, right), max(left, right), sizes[node]


@kernel
def _take_out(tiles: Array, place: int, last: int, point: Array) -> None:
    """Copy a row to `point`, and put row `last` in its place."""
    for column in range(len(point)):
        point[column] = tiles[place // TILE, column, place % TILE]
        tiles[place // TILE, column, place % TILE] = tiles[last // TILE, column, last % TILE]


@kernel
def _prim(
    tiles: Array, names: Array, point: Array, nearest: Array, sources: Array, pairs: Array, heights: Array
) -> None:
    place = 0
    for step in range(len(heights)):
        left, name = len(heights) - step, names[place]
        _take_out(tiles, place, left, point)
        names[place], nearest[place], sources[place] = names[left], nearest[left], sources[left]
        least, place = np.inf, 0
        for at in range(0, left, TILE):
            gaps, near = gaps_to(tiles[at // TILE], point, False), load(nearest, at, TILE)
            store(sources, at, where_less(gaps, near, splat(np.float64(name), TILE), load(sources, at, TILE)))
            near = where_less(gaps, near, gaps, near)
            store(nearest, at, near)
            if any_less(near, splat(least, TILE)):
                for row in range(at, min(at + TILE, left)):
                    if nearest[row] < least:
                        least, place = nearest[row], row
        pairs[step, 0], pairs[step, 1], heights[step] = sources[place], names[place], least


@kernel
def _cheapest(
    tiles: Array, inverses: Array, left: int, place: int, least: float, point: Array, costs: Array
) -> tuple[int, float]:
    """The cluster whose merge with that at `place` adds least to the squared error; -1 if none is below."""
    for column in range(len(point)):
        point[column] = tiles[place // TILE, column, place % TILE]
    best = -1
    for at in range(0, left, TILE):
        gaps = gaps_to(tiles[at // TILE], point, False)
        divisors = load(inverses, at, TILE) + splat(inverses[place], TILE)
        if any_less(gaps, divisors * splat(least, TILE)):
            store(costs, 0, gaps / divisors)
            for row in range(at, min(at + TILE, left)):
                if costs[row - at] < least and row != place:
                    least, best = costs[row - at], row
    return best, least


@kernel
def _ward(
    tiles: Array,
    inverses: Array,
    names: Array,
    chain: Array,
    scratch: tuple[Array, Array, Array],
    floors: Array,
    pairs: Array,
    heights: Array,
) -> None:
    point, costs, links = scratch
    length = 0
    for step in range(len(heights)):
        last = len(heights) - step
        if not length:
            chain[0], links[0], length = 0, np.inf, 1
        while True:
            best, cost = _cheapest(
                tiles, inverses, last + 1, chain[length - 1], links[length - 1], point, costs
            )
            # Only rounding can lead back into the chain.
            for link in range(length):
                best = -1 if chain[link] == best else best
            if best < 0:
                break
            chain[length], links[length] = best, cost
            length += 1
        length -= 2
        kept, gone = min(chain[length], chain[length + 1]), max(chain[length], chain[length + 1])
        pairs[step, 0], pairs[step, 1] = names[kept], names[gone]
        heights[step] = floors[kept] = max(links[length + 1], floors[kept], floors[gone])
        share = inverses[kept] / (inverses[kept] + inverses[gone])
        _take_out(tiles, gone, last, point)
        for column in range(len(point)):
            before = tiles[kept // TILE, column, kept % TILE]
            tiles[kept // TILE, column, kept % TILE] = before + share * (point[column] - before)
        inverses[kept] = inverses[gone] * share
        names[gone], inverses[gone], floors[gone] = names[last], inverses[last], floors[last]
        for link in range(length):
            chain[link] = gone if chain[link] == last else chain[link]


@kernel
def _refresh(distances: Array, place: int, step: int, closed: Array, places: Array) -> None:
    """Columns are slow to write, so a line fetches what later merges changed only when it is needed."""
    fresh, made, born, changed = places[1], places[2], places[3], places[4]
    count = 0
    for earlier in range(fresh[place], step):
        changed[count] = other = made[earlier]
        count += (born[other] == earlier) & (closed[other] == 0)
    for other in changed[:count]:  # with no branch among them, many reads wait for memory together
        distances[place, other] = distances[other, place]
    fresh[place] = step


@kernel
def _chain(
    distances: Array,
    weights: Array,
    is_complete: bool,
    closed: Array,
    places: Array,
    pairs: Array,
    heights: Array,
) -> None:
    chain, fresh, made, born = places[0], places[1], places[2], places[3]
    length, count = 0, len(weights)
    for step in range(count - 1):
        length = max(length, 1)  # the first cluster is never closed
        while True:
            tip, best = chain[length - 1], -1
            _refresh(distances, tip, step, closed, places)
            line = distances[tip]
            least = line[chain[length - 2]] if length > 1 else np.inf
            for at in range(0, count, TILE):
                if any_less(load(line, at, TILE) + load(closed, at, TILE), splat(least, TILE)):
                    for other in range(at, min(at + TILE, count)):
                        if line[other] + closed[other] < least and other != tip:
                            least, best = line[other], other
            if best < 0:
                break
            chain[length] = best
            length += 1
        length -= 2
        _refresh(distances, chain[length], step, closed, places)
        kept, gone = min(chain[length], chain[length + 1]), max(chain[length], chain[length + 1])
        pairs[step, 0], pairs[step, 1], heights[step] = kept, gone, least
        ours, theirs, share = (
            distances[kept],
            distances[gone],
            weights[gone] / (weights[kept] + weights[gone]),
        )
        for other in range(count):
            # Written so that rounding cannot take a mean below both of its terms.
            low, high = min(ours[other], theirs[other]), max(ours[other], theirs[other])
            ours[other] = (
                high if is_complete else max(low, ours[other] + share * (theirs[other] - ours[other]))
            )
        weights[kept] += weights[gone]
        closed[gone], made[step], born[kept], fresh[kept] = np.inf, kept, step, step + 1
