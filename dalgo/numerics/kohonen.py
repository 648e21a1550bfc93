"""Kohonen's online rule: each row in turn draws its nearest unit, and that unit's neighbours, towards it."""

import numpy as np

from dalgo.numerics.arrays import Array, Floats, read_only
from dalgo.numerics.compiler import kernel
from dalgo.numerics.elementary import exp_of_negative
from dalgo.numerics.simd import load, splat, store
from dalgo.numerics.tiles import TIE, TILE, gaps_to, padded


def train_online(units: Floats, places: Floats, points: Floats, rates: Floats, radii: Floats) -> None:
    """Update the units, which are tiles, with each point at its own rate and radius.

    `places` are the units' positions on the grid, as (units, 2).
    """
    grid = np.stack([padded(line, 1e6) for line in places.T])
    scratch = np.empty(grid.shape[1])
    _train(units, len(places), grid, read_only(points), read_only(rates), -0.5 / np.square(radii), scratch)


@kernel
def _train(
    units: Array, count: int, grid: Array, points: Array, rates: Array, falloffs: Array, scratch: Array
) -> None:
    across, down = grid[0], grid[1]
    for row in range(len(points)):
        point = points[row]
        for index in range(len(units)):
            store(scratch, index * TILE, gaps_to(units[index], point, False))
        best, bar = 0, np.inf
        for unit in range(count):
            if scratch[unit] < bar:
                best, bar = unit, scratch[unit] * TIE
        x, y, rate, falloff = across[best], down[best], rates[row], falloffs[row]
        for unit in range(len(scratch)):
            scratch[unit] = rate * exp_of_negative(
                falloff * ((across[unit] - x) ** 2 + (down[unit] - y) ** 2)
            )
        for index in range(len(units)):
            tile, pulls = units[index], load(scratch, index * TILE, TILE)
            for column in range(len(point)):
                before = load(tile, column * TILE, TILE)
                store(tile, column * TILE, before + pulls * (splat(point[column], TILE) - before))
