"""ROC and precision curves, from summaries that merge across blocks.

Up to `EXACT_SCORES` scores they are exact. Beyond that, scores are counted in fine bins, spread by the
quartiles of a sample, and only pairs that share a bin are taken as ties.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.counting import squashed_histogram

EXACT_SCORES = 250_000

_BINS_IN_ALL = 2**13
_FEWEST_BINS = 2**10
_POINTS = 200


class Bins(NamedTuple):
    centre: float
    spread: float
    number: int

    @staticmethod
    def around(sample: Floats, curves: int) -> Bins:
        low, centre, high = np.quantile(sample, [0.25, 0.5, 0.75]) if len(sample) else (0.0, 0.0, 0.0)
        spread = high - low or (np.abs(sample - centre).mean() if len(sample) else 0.0) or 1.0
        return Bins(float(centre), 2 * float(spread), max(_BINS_IN_ALL // curves, _FEWEST_BINS))

    def floors(self) -> Floats:
        places = np.maximum(np.arange(self.number) * (2 / self.number) - 1, -1 + 1e-12)
        return self.centre + self.spread * places / (1 - np.abs(places))


class Curve(NamedTuple):
    """From the highest score down: each score, and the weight of the rows at or above it."""

    scores: Floats
    negative: Floats
    positive: Floats

    def area(self) -> float:
        heights = np.append(0.0, self.positive / self.positive[-1])
        widths = np.diff(self.negative / self.negative[-1], prepend=0.0)
        return min(1.0, float((widths * (heights[1:] + heights[:-1])).sum() / 2))

    def average_precision(self) -> float:
        gains = np.diff(self.positive / self.positive[-1], prepend=0.0)
        return min(1.0, float((gains * self.positive / (self.positive + self.negative)).sum()))

    def points(self) -> Floats:
        """Thresholds, false and true positive rates and precisions, at even steps along the curve."""
        false, true = self.negative / self.negative[-1], self.positive / self.positive[-1]
        kept = np.arange(len(true))
        if len(kept) > _POINTS:
            # The steps fall between simple fractions, where rounding cannot decide.
            steps = (np.arange(_POINTS) + 0.5**0.5) * (2 / _POINTS)
            kept = np.unique([0, *np.searchsorted(false + true, steps), len(true) - 1])
        precision = self.positive[kept] / (self.positive + self.negative)[kept]
        return np.stack([self.scores[kept], false[kept], true[kept], precision])


@dataclass(frozen=True)
class Ranking:
    """The weight of negative and of positive rows at each score, or in each of the `bins`."""

    weights: Floats  # (2, scores)
    scores: Floats | Bins

    @staticmethod
    def of(scores: Floats, positive: Array, weights: Floats, bins: Bins | None) -> Ranking:
        if bins is not None:
            return Ranking(squashed_histogram(scores, positive, weights, *bins), bins)
        counted = weights > 0
        return Ranking(np.stack([weights * ~positive, weights * positive])[:, counted], scores[counted])

    def __add__(self, other: Ranking) -> Ranking:
        return (
            Ranking(self.weights + other.weights, self.scores)
            if isinstance(self.scores, Bins)
            else self.pooled(other)
        )

    def pooled(self, other: Ranking) -> Ranking:
        """With a ranking that may have other bins."""
        return Ranking(np.hstack([self.weights, other.weights]), np.append(self._places(), other._places()))

    def curve(self) -> Curve | None:
        """None unless there are rows of both kinds."""
        return self._curve

    @cached_property
    def _curve(self) -> Curve | None:
        if not self.weights.any(axis=1).all():
            return None
        filled = self.weights.any(axis=0)
        scores, ranks = np.unique(-self._places()[filled], return_inverse=True)
        negative, positive = (
            np.cumsum(np.bincount(ranks, each), dtype=float) for each in self.weights[:, filled]
        )
        return Curve(-scores, negative, positive)

    def _places(self) -> Floats:
        return self.scores.floors() if isinstance(self.scores, Bins) else self.scores
