"""A zero-sum game whose rows are those of a table, of any length.

The game is solved on a working set of rows. A pass then finds the best replies among all of them,
which both bounds the value from above and gives the rows to add.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError
from dalgo.numerics import games
from dalgo.numerics.arrays import Floats, Integers

_MOST_WORKING_PAYOFFS = 2**24
_LEAST_ADDED = 128
_MOST_PASSES = 100


@dataclass(frozen=True)
class Payoffs:
    #: (columns, rows), to the row player.
    columns: Floats

    def __len__(self) -> int:
        return self.columns.shape[1]

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes


class Equilibrium(NamedTuple):
    #: The positions of the rows that are played, and their probabilities.
    rows: Integers
    row_strategy: Floats
    column_strategy: Floats
    lower: float
    upper: float
    iterations: int
    converged: bool


@dataclass(frozen=True)
class _Replies:
    """The rows that pay most, best first; of equals, the earliest."""

    most: int
    gains: Floats
    positions: Integers
    payoffs: Floats

    def __add__(self, other: _Replies) -> _Replies:
        gains, positions = np.append(self.gains, other.gains), np.append(self.positions, other.positions)
        best = np.lexsort([positions, -gains])[: self.most]
        return _Replies(
            self.most, gains[best], positions[best], np.vstack([self.payoffs, other.payoffs])[best]
        )


@dataclass(frozen=True)
class Extremes:
    """Of each column."""

    lows: Floats
    highs: Floats

    def __add__(self, other: Extremes) -> Extremes:
        return Extremes(np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs))


def extremes_of[Block: Payoffs](blocks: Partitions[Block]) -> Extremes:
    if not sum(blocks.lengths or ()):
        raise DataError("the table has no rows")
    return blocks.reduce(_extremes, label="range")


def solve[Block: Payoffs](
    blocks: Partitions[Block], start: Floats, absolute: float, relative: float, max_iter: int
) -> Equilibrium:
    """Until the bounds differ by `absolute + relative * |value|`. `start` picks the first rows to try."""
    width, total, numbered = len(start), sum(blocks.lengths or ()), blocks.numbered()
    room = max(_MOST_WORKING_PAYOFFS // width, 4)
    added = min(max(_LEAST_ADDED, 2 * width), room // 2)
    replies = numbered.reduce(_best_replies, start, added, label="replies")
    positions, payoffs = np.empty(0, np.int64), np.empty((0, width))
    best = Equilibrium(positions, start[:0], start, -np.inf, float(replies.gains[0]), 0, False)
    for _ in range(_MOST_PASSES):
        new = ~np.isin(replies.positions, positions)
        positions, payoffs = (
            np.append(positions, replies.positions[new]),
            np.vstack([payoffs, replies.payoffs[new]]),
        )
        # While rows are missing, a rough solution finds them as well as a fine one.
        gap = best.upper - max(best.lower, float(payoffs.min(axis=1).max()))
        rough = 0.0 if len(positions) == total else gap / 50
        share = 0.99 if len(positions) == total else 0.7
        solved = games.solve(
            payoffs, max(share * absolute, rough), share * relative, max_iter - best.iterations
        )
        replies = numbered.reduce(_best_replies, solved.columns, added, label="replies")
        best = _improved(best, solved, positions, payoffs, float(replies.gains[0]))
        wanted = absolute + relative * min(abs(best.lower), abs(best.upper))
        if best.upper - best.lower <= wanted or best.iterations >= max_iter:
            return best._replace(converged=best.upper - best.lower <= wanted)
        kept = np.sort(np.argsort(-solved.rows, kind="stable")[: room - added])
        positions, payoffs = positions[kept], payoffs[kept]
    return best


def _improved(
    best: Equilibrium, solved: games.Solved, positions: Integers, payoffs: Floats, upper: float
) -> Equilibrium:
    lower = float(games.row_payoffs(payoffs, solved.rows).min())
    if lower > best.lower:
        order = np.argsort(positions)
        best = best._replace(rows=positions[order], row_strategy=solved.rows[order], lower=lower)
    if upper < best.upper:
        best = best._replace(column_strategy=solved.columns, upper=upper)
    # Bounds that meet may cross by rounding.
    return best._replace(lower=min(best.lower, best.upper), iterations=best.iterations + solved.iterations)


def _extremes(block: Payoffs) -> Extremes:
    return Extremes(block.columns.min(axis=1, initial=np.inf), block.columns.max(axis=1, initial=-np.inf))


def _best_replies(numbered: tuple[int, Payoffs], strategy: Floats, most: int) -> _Replies:
    first, block = numbered
    gains = games.row_payoffs(block.columns, strategy)
    rows = np.flatnonzero(gains >= (np.partition(gains, -most)[-most] if len(gains) > most else -np.inf))
    rows = rows[np.argsort(-gains[rows], kind="stable")[:most]]
    return _Replies(most, gains[rows], first + rows, block.columns[:, rows].T.copy())
