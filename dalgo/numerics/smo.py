"""The dual of a kernel SVM, by sequential minimal optimisation with second-order choice of pairs.

The variables are signed: each lies between its `low` and its `high`, and they total 0. A row's slope
is its side less its kernel expansion. Each step raises the variable of steepest slope and lowers the
one that then gains most (Fan, Chen and Lin). Kernel rows are computed as needed, and cached.
"""

from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, aligned_zeros, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.simd import REGISTER, load, splat, store, where_less
from dalgo.numerics.similarity import Similarity, from_products, squared_norms

_LANES = 16
_TILE = 8 * REGISTER  # as many running sums as leave room in the registers
_CACHE_BYTES = 96 * 2**20
_STEPS_AT_ONCE = 2000  # between which an interrupt is heard
_FAR = 1e300


class Dual(NamedTuple):
    variables: Floats
    intercept: float
    gap: float  # as a share of the primal objective
    iterations: int
    converged: bool


class DualProblem:
    """The same points, for any number of labellings, which share the cache."""

    def __init__(self, points: Floats, similarity: Similarity) -> None:
        self._count, width = points.shape
        padded = -(-self._count // _TILE) * _TILE
        points = np.pad(points, ((0, padded - self._count), (0, 0)))
        tiles = aligned_zeros((padded // _TILE, width, _TILE))
        tiles[:] = points.reshape(-1, _TILE, width).transpose(0, 2, 1)
        norms = squared_norms(points)
        own = (
            np.ones(padded)
            if not similarity.degree
            else (similarity.gamma * norms + similarity.offset) ** similarity.degree
        )
        slots = min(max(_CACHE_BYTES // (8 * padded), 2), padded)
        self.is_finite = bool(np.isfinite(own).all())
        self._points = (tuple(similarity), tiles, np.empty(width), norms, own)
        self._cache = (np.empty((slots, padded)), np.full(padded, -1), np.full(slots, -1), np.zeros(1, int))

    def solve(self, sides: Floats, costs: Floats, tol: float, max_iter: int) -> Dual:
        """Stops when no pair's slopes differ by more than `tol` in a direction that is open."""
        sides, costs = (np.pad(each, (0, len(self._points[3]) - self._count)) for each in (sides, costs))
        low, high = np.minimum(sides * costs, 0.0), np.maximum(sides * costs, 0.0)
        variables, slopes, iterations = np.zeros(len(sides)), sides.copy(), 0
        # 0 where a variable can move that way, and otherwise enough to put it out of the running.
        no_rise, no_fall = np.where(high > 0, 0.0, _FAR), np.where(low < 0, 0.0, _FAR)
        state = (variables, slopes, low, high, no_rise, no_fall)
        lanes = np.empty((2, _LANES)), read_only(np.arange(_LANES, dtype=float))
        while (steps := min(_STEPS_AT_ONCE, max_iter - iterations)) > 0:
            iterations += (taken := _optimise(self._points, self._cache, state, lanes, tol, steps))
            if taken < steps:
                break
        top, bottom = float((slopes - no_rise).max()), float((slopes + no_fall).min())
        is_free = (no_rise == 0) & (no_fall == 0)
        intercept = float(
            slopes[is_free].mean() if is_free.any() else (min(bottom, 1.0) + max(top, -1.0)) / 2
        )
        norm = float(np.sum(variables * (sides - slopes)))
        primal = norm / 2 + float(np.sum(costs * np.maximum(sides * (slopes - intercept), 0.0)))
        gap = max(1 - (np.abs(variables).sum() - norm / 2) / primal, 0.0) if primal > 0 else 0.0
        return Dual(variables[: self._count], intercept, gap, iterations, bool(top - bottom <= tol))


@kernel
def _slot(points: Any, cache: Any, index: int, spared: Any) -> int:
    """Where the cache has that point's row, once it has."""
    similarity, tiles, point, norms, _ = points
    rows, slot_of, owners, turn = cache
    if slot_of[index] < 0:
        slot = turn[0] = (turn[0] + 1) % len(rows)
        if spared >= 0 and owners[slot] == spared:
            slot = turn[0] = (slot + 1) % len(rows)
        if owners[slot] >= 0:
            slot_of[owners[slot]] = -1
        owners[slot], slot_of[index] = index, slot
        for column in range(len(point)):
            point[column] = tiles[index // _TILE, column, index % _TILE]
        for tile in range(len(tiles)):
            products = splat(0.0, _TILE)
            for column in range(len(point)):
                products += load(tiles, (tile * len(point) + column) * _TILE, _TILE) * splat(
                    point[column], _TILE
                )
            store(rows[slot], tile * _TILE, products)
        from_products(similarity, norms[index], norms, rows[slot])
    return slot_of[index]


@inlined
def _leader(values: Any, places: Any, scratch: Array) -> int:
    """The place of the largest; of equals, the first."""
    store(scratch, 0, values)
    store(scratch, _LANES, places)
    best = 0
    for lane in range(1, _LANES):
        if scratch[0, lane] > scratch[0, best] or (
            scratch[0, lane] == scratch[0, best] and scratch[1, lane] < scratch[1, best]
        ):
            best = lane
    return int(scratch[1, best])


@kernel
def _steepest(state: Any, lanes: Any) -> tuple[int, float]:
    """The variable to raise, and how far the least slope that can fall lies below its own."""
    _, slopes, _, _, no_rise, no_fall = state
    scratch, place = lanes[0], load(lanes[1], 0, _LANES)
    top, bottom, leaders = splat(-_FAR / 2, _LANES), splat(_FAR / 2, _LANES), place
    for at in range(0, len(slopes), _LANES):
        slope = load(slopes, at, _LANES)
        rising, falling = slope - load(no_rise, at, _LANES), slope + load(no_fall, at, _LANES)
        leaders, top = where_less(top, rising, place, leaders), where_less(top, rising, rising, top)
        bottom = where_less(falling, bottom, falling, bottom)
        place += splat(float(_LANES), _LANES)
    first = _leader(top, leaders, scratch)
    store(scratch, 0, bottom)
    least = _FAR
    for lane in range(_LANES):
        least = min(least, scratch[0, lane])
    return first, slopes[first] - no_rise[first] - least


@kernel
def _partner(state: Any, lanes: Any, own: Array, row: Array, first: int, least_bend: float) -> int:
    """The variable to lower: that of most drop^2 / bend, compared without dividing."""
    _, slopes, _, _, _, no_fall = state
    scratch, place = lanes[0], load(lanes[1], 0, _LANES)
    zero, floor = splat(0.0, _LANES), splat(least_bend, _LANES)
    best_gain, best_bend, leaders = zero, splat(1.0, _LANES), place
    for at in range(0, len(slopes), _LANES):
        drop = splat(slopes[first], _LANES) - load(slopes, at, _LANES) - load(no_fall, at, _LANES)
        drop = where_less(zero, drop, drop, zero)
        bend = splat(own[first], _LANES) + load(own, at, _LANES) - splat(2.0, _LANES) * load(row, at, _LANES)
        bend, gain = where_less(floor, bend, bend, floor), drop * drop
        behind, ahead = best_gain * bend, gain * best_bend
        leaders = where_less(behind, ahead, place, leaders)
        best_gain, best_bend = (
            where_less(behind, ahead, gain, best_gain),
            where_less(behind, ahead, bend, best_bend),
        )
        place += splat(float(_LANES), _LANES)
    store(scratch, 0, best_gain)
    store(scratch, _LANES, best_bend)
    for lane in range(_LANES):
        scratch[0, lane] /= scratch[1, lane]
    return _leader(load(scratch, 0, _LANES), leaders, scratch)


@kernel
def _optimise(points: Any, cache: Any, state: Any, lanes: Any, tol: float, steps: int) -> int:
    variables, slopes, low, high, no_rise, no_fall = state
    own = points[4]
    for taken in range(steps):
        first, violation = _steepest(state, lanes)
        if violation <= tol:
            return taken
        raised, least_bend = (
            cache[0][_slot(points, cache, first, np.int64(-1))],
            1e-12 * abs(own[first]) + 1e-100,
        )
        second = _partner(state, lanes, own, raised, first, least_bend)
        lowered = cache[0][_slot(points, cache, second, first)]
        bend = max(own[first] + own[second] - 2 * raised[second], least_bend)
        above, below = high[first] - variables[first], variables[second] - low[second]
        step = min((slopes[first] - slopes[second]) / bend, above, below)
        variables[first] = high[first] if step == above else variables[first] + step
        variables[second] = low[second] if step == below else variables[second] - step
        for index in (first, second):
            no_rise[index] = 0.0 if variables[index] < high[index] else _FAR
            no_fall[index] = 0.0 if variables[index] > low[index] else _FAR
        for index in range(len(slopes)):
            slopes[index] -= step * (raised[index] - lowered[index])
    return steps
