"""The exact farthest-point traversal, in few passes.

The driver runs the traversal on a pool of likely rows, which gives a guess of the coming picks. One pass
then finds the truly farthest row at every step of the guess. The picks up to the first mistake are
certain, and so is its correction. The rows that came nearest to upsetting the guess join the pool.
What the pool holds decides only the number of passes, never the picks.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dalgo.engine.partitions import unique_name
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.tiles import as_tiles, in_tiles, padded
from dalgo.numerics.traversal import Challenge, approach, contest

_HARVEST_ROWS, _HARVEST_VALUES = 16_384, 2**19  # the most that one pass adds to the pool
_HARVESTS_KEPT = 2  # beside the first
_DEPTHS = (32, 256)  # picks in a guess
_NO_WEIGHT = -1.0  # in place of a row's gap, so that it is never the farthest


class Pool(NamedTuple):
    positions: Integers
    points: Floats

    @staticmethod
    def of(rows: Rows, chosen: Integers) -> "Pool":
        return Pool(rows.first + chosen, rows.matrix.points(chosen))

    @staticmethod
    def union(pools: list["Pool"]) -> "Pool":
        """In the table's order."""
        positions, firsts = np.unique(np.concatenate([each.positions for each in pools]), return_index=True)
        return Pool(positions, np.concatenate([each.points for each in pools])[firsts])


@dataclass(frozen=True)
class Picks:
    """A row for each step, and its gap; the first of those with the greatest, when added."""

    gaps: Floats
    positions: Integers
    points: Floats

    def __add__(self, later: "Picks") -> "Picks":
        wins = later.gaps > self.gaps
        return Picks(
            np.where(wins, later.gaps, self.gaps),
            np.where(wins, later.positions, self.positions),
            np.where(wins[:, None], later.points, self.points),
        )


@dataclass(frozen=True)
class _Space:
    origin: Floats
    scale: Floats
    manhattan: bool
    #: Under which a block may remember its gaps.
    name: str

    def moved(self, points: Floats) -> Floats:
        return (points - self.origin) * self.scale


def traverse(
    data: Dataset, count: int, scale: Floats, manhattan: bool, key: int, starts_at_random: bool
) -> tuple[Floats, float]:
    """`count` rows, or every distinct one if that is fewer; and the distance from them to the farthest."""
    size = max(min(_HARVEST_ROWS, _HARVEST_VALUES // data.encoding.width), 16)
    share, about_mean = min(size / data.rows, 1.0), _Space(data.encoding.mean, scale, manhattan, "")
    first, pools = data.reduce(_first_pick, about_mean, share, key, starts_at_random)
    space = _Space(first.points[0], scale, manhattan, unique_name("traversal"))
    centres, harvests, depth = first.points, [Pool.union(pools)], _DEPTHS[1]
    while True:
        guess = _guess(Pool.union(harvests), space, centres, min(depth, count + 1 - len(centres)))
        truth = guess
        if harvests[0].positions.size < data.rows:
            truth, pools = data.reduce(_check_guess, space, centres, guess, share)
            found = truth.positions >= 0
            harvests.append(Pool.union([*pools, Pool(truth.positions[found], truth.points[found])]))
            del harvests[1:-_HARVESTS_KEPT]
        is_last = (truth.positions != guess.positions) | (truth.gaps <= 0)
        certain = int(np.argmax(is_last)) + 1 if is_last.any() else len(is_last)
        centres, gap = np.vstack([centres, truth.points[:certain]]), max(truth.gaps[certain - 1], 0.0)
        if len(centres) > count or not gap:
            return centres[:-1], float(gap if manhattan else np.sqrt(gap))
        depth = int(np.clip(3 * certain, *_DEPTHS))


def _guess(pool: Pool, space: _Space, centres: Floats, steps: int) -> Picks:
    tiles = as_tiles(Matrix.of(pool.points.T), space.origin, space.scale)
    nearest = padded(np.full(len(pool.points), np.inf), _NO_WEIGHT)
    picks, gaps, latest = np.empty(steps, np.int64), np.empty(steps), centres
    for step in range(steps):
        approach(tiles, space.moved(latest), space.manhattan, nearest)
        picks[step] = np.argmax(nearest)
        gaps[step], latest = nearest[picks[step]], pool.points[picks[step : step + 1]]
    return Picks(gaps, pool.positions[picks], pool.points[picks])


def _unreached(rows: Rows) -> Floats:
    return padded(np.where(rows.weights > 0, np.inf, _NO_WEIGHT), _NO_WEIGHT)


def _highest(rows: Rows, priorities: Floats, share: float) -> Integers:
    """The block's part of a harvest."""
    others = max(len(rows) - int(np.ceil(share * np.count_nonzero(rows.weights))), 0)
    if others == len(rows):
        return np.empty(0, np.int64)
    chosen = np.argpartition(np.where(rows.weights > 0, priorities[: len(rows)], -np.inf), others)[others:]
    return np.sort(chosen)


def _picked(rows: Rows, gaps: Floats, chosen: Integers) -> Picks:
    """A step with no row has -1 in `chosen`."""
    points, found = np.zeros((len(gaps), rows.matrix.width)), chosen >= 0
    points[found] = rows.matrix.points(chosen[found])
    return Picks(np.where(found, gaps, -np.inf), np.where(found, rows.first + chosen, -1), points)


def _first_pick(
    rows: Rows, space: _Space, share: float, key: int, at_random: bool
) -> tuple[Picks, list[Pool]]:
    """With the first pool: the rows that lie farthest from the mean, and some at random."""
    gaps, draws, counts = _unreached(rows), rows.uniforms(key), rows.weights > 0
    for part, tiles in in_tiles(rows.matrix, space.origin, space.scale):
        approach(tiles, np.zeros((1, rows.matrix.width)), space.manhattan, gaps[part])
    chosen = np.union1d(_highest(rows, gaps, share), np.flatnonzero((draws < share / 2) & counts))
    # In single precision, so that rounding in the mean does not choose between equally near rows.
    merits = np.where(counts, -draws if at_random else -gaps[: len(rows)].astype(np.float32), -np.inf)
    best = np.argmax(merits, keepdims=True) if counts.any() else np.array([-1])
    return _picked(rows, np.array([merits.max(initial=-np.inf)]), best), [Pool.of(rows, chosen)]


def _check_guess(
    rows: Rows, space: _Space, centres: Floats, guess: Picks, share: float
) -> tuple[Picks, list[Pool]]:
    name, known, nearest = rows.memo.get("traversal", (None, 0, None))
    known, nearest = (known, nearest.copy()) if name == space.name else (0, _unreached(rows))
    new, guesses = space.moved(centres[known:]), space.moved(guess.points)
    best, threats = Challenge.to(guess.gaps), np.empty(len(nearest))
    for part, tiles in in_tiles(rows.matrix, space.origin, space.scale):
        approach(tiles, new, space.manhattan, nearest[part])
        threats[part] = contest(tiles, part.start, guesses, guess.gaps, space.manhattan, nearest[part], best)
    if len(centres) > _DEPTHS[0]:
        rows.memo["traversal"] = space.name, len(centres), nearest
    return _picked(rows, best.gaps, best.rows), [Pool.of(rows, _highest(rows, threats, share))]
