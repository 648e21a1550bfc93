"""A penalised loss as a function of a linear model's coefficients; each evaluation is one pass.

Coefficients are (outputs, width + 1), the intercept last, and apply to centred, rescaled columns.
The value is the weighted mean loss plus the penalty's smooth part. Solvers add its L1 part.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dalgo.errors import DataError
from dalgo.learning.dataset import Dataset, Reducible, Rows
from dalgo.numerics import products
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.losses import LOG, Loss, log_probabilities
from dalgo.numerics.newton import Evaluation, minimise
from dalgo.numerics.penalties import Penalty
from dalgo.numerics.products import Frame
from dalgo.numerics.randomness import Generator

#: With more coefficients than this, only the Hessian's diagonal is kept.
LARGEST_HESSIAN = 1500
MOST_COEFFICIENTS = 5_000_000

_SAMPLE_ROWS = 3000  # for each coefficient
_SMALLEST_SAMPLE = 8192
_SAMPLE_TOL = 1e-2


class _Sums(NamedTuple):
    loss: float
    gradient: Floats
    curvature: Floats | None


class Response(NamedTuple):
    """What the margins are held against."""

    loss: Loss
    #: Such that all the rows' weights, times their class's, total 1. A regression has one class.
    class_weights: Floats
    #: If given, the problem is this class against the rest.
    positive: int | None = None
    #: A regression's target is less the first, and over the second.
    origin: float = 0.0
    unit: float = 1.0

    def of(self, rows: Rows) -> tuple[Array, Floats]:
        """Each row's label or target, and its weight."""
        factors = self.class_weights
        weights = rows.weights * (factors.take(rows.labels) if factors.min() < factors.max() else factors[0])
        if len(rows.targets):
            return (rows.targets - self.origin) / self.unit, weights
        return rows.labels if self.positive is None else (rows.labels == self.positive).astype(
            np.int32
        ), weights


@dataclass(frozen=True)
class LinearObjective:
    data: Reducible
    frame: Frame
    response: Response
    penalty: Penalty  # (outputs, width + 1)
    free: Array  # (outputs, width + 1); the other coefficients stay at 0
    entries: float  # of a row, beside its numeric columns

    @staticmethod
    def over(
        data: Dataset,
        response: Response,
        outputs: int,
        *,
        l1: float,
        l2: float,
        fit_intercept: bool,
        standardised: bool = True,
        least_spread: Floats | float = 0.0,
    ) -> LinearObjective:
        """`l1` and `l2` go with the mean loss, and with the features as any `scale` leaves them.

        Standardising inside the solver changes its route, and not the optimum.
        """
        encoding, numeric = data.encoding, data.encoding.numeric_width
        if outputs * encoding.width > MOST_COEFFICIENTS:
            raise DataError(
                f"{outputs:,} outputs by {encoding.width:,} columns (one for each category) make "
                f"{outputs * encoding.width:,} coefficients; the limit is {MOST_COEFFICIENTS:,}"
            )
        shift = encoding.mean[:numeric] * (fit_intercept and (standardised or bool(data.options.scale)))
        spread = np.hypot(encoding.std, encoding.mean - np.pad(shift, (0, encoding.width - numeric)))
        # Counting the penalty in a column's spread keeps both terms at most 1, whatever its units.
        stiffness = np.sqrt(l2) / encoding.scale
        reach = np.hypot(np.hypot(spread, least_spread), stiffness)
        scale = 1 / np.where(reach > 0, reach, 1 / encoding.scale) if standardised else encoding.scale
        strengths = (l1 * (scale / encoding.scale), np.square(stiffness * scale))
        penalty = Penalty(*(np.tile(np.append(each, 0.0), (outputs, 1)) for each in strengths))
        free = np.tile(np.append(spread > 0, fit_intercept), (outputs, 1))
        sparse = data.profile.sparse
        entries = sparse.entries / data.rows if sparse else len(encoding.categories)
        return LinearObjective(data, Frame(shift, scale), response, penalty, free, entries)

    @property
    def l1(self) -> Floats:
        return self.penalty.l1[self.free]

    @property
    def is_wide(self) -> bool:
        return self.free.size > LARGEST_HESSIAN

    def coefficients(self, point: Floats) -> Floats:
        coefficients = np.zeros(self.free.shape)
        coefficients[self.free] = point
        return coefficients

    def __call__(self, point: Floats, with_curvature: bool) -> Evaluation:
        sums = self.data.reduce(
            _loss_and_gradient, self.frame, self.coefficients(point), self.response, with_curvature
        )
        l2, free, curvature = self.penalty.l2[self.free], self.free.ravel(), sums.curvature
        if curvature is not None:
            curvature = (
                curvature[free] + l2 if curvature.ndim == 1 else curvature[np.ix_(free, free)] + np.diag(l2)
            )
        value = sums.loss + float(np.sum(l2 * point * point)) / 2
        return Evaluation(value, sums.gradient[self.free] + l2 * point, curvature)

    @property
    def curvature_cost(self) -> float:
        """In evaluations of the gradient, by rough counts of processor cycles for a row."""
        if self.is_wide:
            return 4.0
        outputs, numeric = len(self.free), len(self.frame.shift)
        pairs = max(1, outputs * (outputs - 1) // 2)
        gram = 20 + numeric + numeric**2 / 12 + 2 * self.entries * (numeric + self.entries)
        return pairs * gram / (20 + 2 * numeric + outputs * (20 + numeric / 2 + 4 * self.entries))

    def on_sample(self, data: Dataset, generator: Generator) -> LinearObjective | None:
        """The same over a sample of a classifier's rows, if they are so many that it would save time."""
        size = int(self.free.sum())
        size = data.sample_size(max(min(_SAMPLE_ROWS * size, data.rows // 32), 10 * size, _SMALLEST_SAMPLE))
        if data.rows <= 4 * size:
            return None
        sample = data.sample(size, generator, _even_by_class, data.class_totals)
        # Penalised as a data set of its own size would be, so that it does not overfit.
        shrinkage = Penalty(self.penalty.l1, self.penalty.l2 * data.rows / size)
        return replace(self, data=sample, penalty=shrinkage)

    def warm_start(self, point: Floats) -> tuple[Floats, Floats | None]:
        """For an objective on a sample: its rough minimum, and the curvature there."""
        found = minimise(
            self, point, tol=_SAMPLE_TOL, max_iter=50, curvature_cost=self.curvature_cost, l1=self.l1
        )
        return found.point, self(found.point, True).curvature


def _even_by_class(rows: Rows, totals: Floats) -> Floats:
    """A rare class gets as much of the sample as a common one."""
    return rows.weights / (len(totals) * np.where(totals > 0, totals, 1.0)).take(rows.labels)


def _loss_and_gradient(
    rows: Rows, frame: Frame, coefficients: Floats, response: Response, with_curvature: bool
) -> _Sums:
    margins = products.margins(rows.matrix, frame, coefficients)
    truth, weights = response.of(rows)
    loss, residuals = response.loss.evaluate(margins, truth, weights)
    gradient = products.pull_back(rows.matrix, frame, residuals)
    if not with_curvature:
        return _Sums(loss, gradient, None)
    is_wide = coefficients.size > LARGEST_HESSIAN
    if response.loss.kind == LOG:
        return _Sums(loss, gradient, _log_loss_curvature(rows, frame, margins, weights, is_wide))
    bends = weights * response.loss.bends(margins[0], truth)
    return _Sums(
        loss, gradient, (products.gram_diagonal if is_wide else products.gram)(rows.matrix, frame, bends)
    )


def _log_loss_curvature(rows: Rows, frame: Frame, margins: Floats, weights: Floats, is_wide: bool) -> Floats:
    outputs, size = len(margins), rows.matrix.width + 1
    logs = log_probabilities(margins)
    chances = np.exp(logs)
    if is_wide:
        variances = (chances * -np.expm1(logs))[-outputs:]
        return np.concatenate(
            [products.gram_diagonal(rows.matrix, frame, weights * each) for each in variances]
        )
    if outputs == 1:
        return products.gram(rows.matrix, frame, weights * chances[0] * chances[1])
    # Since p(1 - p) is the sum of p q over the other classes, the pairs also give the diagonal blocks.
    hessian = np.zeros((outputs, size, outputs, size))
    for one, other in combinations(range(outputs), 2):
        gram = products.gram(rows.matrix, frame, weights * chances[one] * chances[other])
        hessian[one, :, other] = hessian[other, :, one] = -gram
        hessian[one, :, one] += gram
        hessian[other, :, other] += gram
    return hessian.reshape(outputs * size, -1)
