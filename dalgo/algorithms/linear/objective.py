"""Penalised log loss as a function of a linear model's coefficients; each evaluation is one pass.

Coefficients are (outputs, width + 1), the intercept last, and apply to centred, rescaled columns.
The value is the weighted mean loss plus half the sum of `penalty` times the squared coefficients.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dalgo.learning.dataset import Reducible, Rows
from dalgo.numerics import products
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.losses import log_loss, log_probabilities
from dalgo.numerics.newton import Evaluation
from dalgo.numerics.products import Frame

#: With more coefficients than this, only the Hessian's diagonal is kept.
LARGEST_HESSIAN = 1500


class _Sums(NamedTuple):
    loss: float
    gradient: Floats
    curvature: Floats | None


@dataclass(frozen=True)
class LogLossObjective:
    data: Reducible
    frame: Frame
    class_weights: Floats  # such that all the rows' weights, times these, total 1
    penalty: Floats  # (outputs, width + 1)
    free: Array  # (outputs, width + 1); the other coefficients stay at 0

    def coefficients(self, point: Floats) -> Floats:
        coefficients = np.zeros(self.free.shape)
        coefficients[self.free] = point
        return coefficients

    def __call__(self, point: Floats, with_curvature: bool) -> Evaluation:
        sums = self.data.reduce(
            _loss_and_gradient, self.frame, self.coefficients(point), self.class_weights, with_curvature
        )
        penalty, free, curvature = self.penalty[self.free], self.free.ravel(), sums.curvature
        if curvature is not None:
            curvature = (
                curvature[free] + penalty
                if curvature.ndim == 1
                else curvature[np.ix_(free, free)] + np.diag(penalty)
            )
        value = sums.loss + float(np.sum(penalty * point * point)) / 2
        return Evaluation(value, sums.gradient[self.free] + penalty * point, curvature)

    def curvature_cost(self, text_features: int) -> float:
        """In evaluations of the gradient, by rough counts of processor cycles for a row."""
        if self.free.size > LARGEST_HESSIAN:
            return 4.0
        outputs, numeric = len(self.free), len(self.frame.shift)
        pairs = max(1, outputs * (outputs - 1) // 2)
        gram = 20 + numeric + numeric**2 / 12 + 2 * text_features * (numeric + text_features)
        return pairs * gram / (20 + 2 * numeric + outputs * (20 + numeric / 2 + 4 * text_features))


def _loss_and_gradient(
    rows: Rows, frame: Frame, coefficients: Floats, class_weights: Floats, with_curvature: bool
) -> _Sums:
    margins = products.margins(rows.matrix, frame, coefficients)
    weights = rows.weights * (
        class_weights.take(rows.labels) if class_weights.min() < class_weights.max() else class_weights[0]
    )
    loss, residuals = log_loss(margins, rows.labels, weights)
    gradient = products.pull_back(rows.matrix, frame, residuals)
    return _Sums(loss, gradient, _curvature(rows, frame, margins, weights) if with_curvature else None)


def _curvature(rows: Rows, frame: Frame, margins: Floats, weights: Floats) -> Floats:
    outputs, size = len(margins), rows.matrix.width + 1
    logs = log_probabilities(margins)
    chances = np.exp(logs)
    if outputs * size > LARGEST_HESSIAN:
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
