"""The area under the ROC curve, from summaries that merge across blocks.

Up to `EXACT_SCORES` scores it is exact. Beyond that they are counted in fine bins, spread by the
quartiles of a sample, and only pairs that share a bin are taken as ties.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.counting import squashed_histogram

EXACT_SCORES = 250_000

_BINS_IN_ALL = 2**13
_FEWEST_BINS = 2**10


class Bins(NamedTuple):
    centre: float
    spread: float
    number: int

    @staticmethod
    def around(sample: Floats, curves: int) -> "Bins":
        low, centre, high = np.quantile(sample, [0.25, 0.5, 0.75]) if len(sample) else (0.0, 0.0, 0.0)
        spread = high - low or (np.abs(sample - centre).mean() if len(sample) else 0.0) or 1.0
        return Bins(float(centre), 2 * float(spread), max(_BINS_IN_ALL // curves, _FEWEST_BINS))


@dataclass(frozen=True)
class Ranking:
    """The weight of negative and of positive rows at each score, or if `scores` is None, in each bin."""

    weights: Floats  # (2, scores)
    scores: Floats | None

    @staticmethod
    def of(scores: Floats, positive: Array, weights: Floats, bins: Bins | None) -> "Ranking":
        if bins is not None:
            return Ranking(squashed_histogram(scores, positive, weights, *bins), None)
        counted = weights > 0
        return Ranking(np.stack([weights * ~positive, weights * positive])[:, counted], scores[counted])

    def __add__(self, other: "Ranking") -> "Ranking":
        if self.scores is None or other.scores is None:
            return Ranking(self.weights + other.weights, None)
        return Ranking(np.hstack([self.weights, other.weights]), np.append(self.scores, other.scores))

    def area(self) -> float:
        """NaN unless there are rows of both kinds."""
        negative, positive = self.weights
        if self.scores is not None:
            _, ranks = np.unique(self.scores, return_inverse=True)
            negative, positive = np.bincount(ranks, negative), np.bincount(ranks, positive)
        if not (negative.any() and positive.any()):
            return np.nan
        negative, positive = negative / negative.sum(), positive / positive.sum()
        return min(1.0, float((positive * (np.cumsum(negative) - negative / 2)).sum()))
