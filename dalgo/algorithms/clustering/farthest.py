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
from dalgo.numerics.tiles import as_tiles, in_tiles, padded, whole_tiles
from dalgo.numerics.traversal import Challenge, approach, contest

_HARVEST_ROWS, _HARVEST_VALUES = 16_384, 2**19  # the most that one pass adds to the pool
_HARVESTS_KEPT = 2  # beside the first
_DEPTHS = (32, 256)  # picks in a guess
_NEAR_MISS = 0.8  # of a guessed gap; a row that never comes this close is of no use to the pool
_WORTH_REMEMBERING = 32  # bytes a row; a bound takes 4 more, which must stay a small part of the cache
_NO_ROW = -1.0  # the gap of a tile's spare rows, which are never the farthest


class Pool(NamedTuple):
    positions: Integers
    points: Floats

    @staticmethod
    def of(rows: Rows, chosen: Integers) -> Pool:
        return Pool(rows.first + chosen, rows.matrix.points(chosen))

    @staticmethod
    def union(pools: list[Pool]) -> Pool:
        """In the table's order."""
        positions, firsts = np.unique(np.concatenate([each.positions for each in pools]), return_index=True)
        return Pool(positions, np.concatenate([each.points for each in pools])[firsts])


@dataclass(frozen=True)
class Picks:
    """A row for each step, and its gap; the first of those with the greatest, when added."""

    gaps: Floats
    positions: Integers
    points: Floats

    def __add__(self, later: Picks) -> Picks:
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
    nearest = padded(np.full(len(pool.points), np.inf), _NO_ROW)
    picks, gaps, latest = np.empty(steps, np.int64), np.empty(steps), centres
    for step in range(steps):
        approach(tiles, space.moved(latest), space.manhattan, nearest)
        picks[step] = np.argmax(nearest)
        gaps[step], latest = nearest[picks[step]], pool.points[picks[step : step + 1]]
    return Picks(gaps, pool.positions[picks], pool.points[picks])


def _gaps(matrix: Matrix, space: _Space, centres: Floats) -> Floats:
    """From each row to its nearest centre."""
    nearest, moved = np.full(whole_tiles(len(matrix)), np.inf), space.moved(centres)
    for part, tiles in in_tiles(matrix, space.origin, space.scale):
        approach(tiles, moved, space.manhattan, nearest[part])
    return nearest[: len(matrix)]


def _harvest(rows: Rows, candidates: Integers, priorities: Floats, share: float) -> Pool:
    """The block's part: those of the candidates that have the highest priorities."""
    others = len(candidates) - int(np.ceil(share * np.count_nonzero(rows.weights > 0)))
    return Pool.of(
        rows, candidates[np.argpartition(priorities, others)[others:]] if others > 0 else candidates
    )


def _picked(rows: Rows, candidates: Integers, best: Challenge) -> Picks:
    points, found = np.zeros((len(best.gaps), rows.matrix.width)), best.rows >= 0
    chosen, positions = candidates[best.rows[found]], np.full(len(found), -1)
    points[found], positions[found] = rows.matrix.points(chosen), rows.first + chosen
    return Picks(np.where(found, best.gaps, -np.inf), positions, points)


def _first_pick(
    rows: Rows, space: _Space, share: float, key: int, at_random: bool
) -> tuple[Picks, list[Pool]]:
    """With the first pool: the rows that lie farthest from the mean, and some at random."""
    counted = np.flatnonzero(rows.weights > 0)
    gaps, draws = _gaps(rows.matrix, space, space.origin[None])[counted], rows.uniforms(key)[counted]
    pools = [_harvest(rows, counted, gaps, share), Pool.of(rows, counted[draws < share / 2])]
    best = Challenge.to(np.zeros(1))
    if len(counted):
        # In single precision, so that rounding in the mean does not choose between equally near rows.
        keys = draws if at_random else gaps.astype(np.float32)
        best.rows[0] = np.argmin(keys)
        best.gaps[0] = -keys[best.rows[0]]
    return _picked(rows, counted, best), pools


def _contenders(rows: Rows, space: _Space, centres: Floats, floor: float) -> tuple[Integers, Floats]:
    """The rows whose gap is at least the floor, and their gaps.

    Gaps only shrink, so a row that is remembered to be under the floor need not be measured again.
    """
    name, bounds = rows.memo.get("traversal", (None, None))
    bounds = bounds.copy() if name == space.name else np.where(rows.weights > 0, np.float32(np.inf), -1)
    doubtful = np.flatnonzero(bounds >= np.float32(floor * (1 - 1e-6)))
    if 2 * len(doubtful) < len(rows):
        gaps = _gaps(rows.matrix.take(doubtful), space, centres)
    else:
        gaps = _gaps(rows.matrix, space, centres)[doubtful]
    if rows.matrix.values.nbytes >= _WORTH_REMEMBERING * len(rows):
        bounds[doubtful] = gaps
        rows.memo["traversal"] = space.name, bounds
    kept = np.flatnonzero(gaps >= floor)
    return doubtful[kept], gaps[kept]


def _check_guess(
    rows: Rows, space: _Space, centres: Floats, guess: Picks, share: float
) -> tuple[Picks, list[Pool]]:
    contenders, gaps = _contenders(rows, space, centres, _NEAR_MISS * guess.gaps[-1])
    matrix = rows.matrix if len(contenders) == len(rows) else rows.matrix.take(contenders)
    nearest, guesses, best = padded(gaps, _NO_ROW), space.moved(guess.points), Challenge.to(guess.gaps)
    threats = np.empty(len(nearest))
    for part, tiles in in_tiles(matrix, space.origin, space.scale):
        threats[part] = contest(tiles, part.start, guesses, guess.gaps, space.manhattan, nearest[part], best)
    near_misses = np.flatnonzero(threats >= _NEAR_MISS)
    return _picked(rows, contenders, best), [
        _harvest(rows, contenders[near_misses], threats[near_misses], share)
    ]
