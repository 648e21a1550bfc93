"""Losses of a model's margins, with their derivatives.

Margins are (outputs, rows). Two classes have one output, the log odds of the second; more classes
have one each. Besides log loss there is one family, which covers the hinges and the regressions.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import inlined, kernel, summing_kernel
from dalgo.numerics.elementary import exp_of_negative, log1p_of_fraction

STRIP = 512  # rows
LOG, MARGIN, RESIDUAL = range(3)

_SHARP = 1e30
_TRACE = 1e-9  # so that a direction in which no row bends still has a finite Newton step
_NO_LABELS, _NO_TARGETS = read_only(np.empty(0, np.int32)), read_only(np.empty(0))


class Loss(NamedTuple):
    """Log loss, or a function of how far a row is past an edge, whose slope is min(bend * that, cap).

    For `MARGIN`, that is how far its signed margin falls short of `edge`, each class against the
    rest. For `RESIDUAL`, it is how far its error exceeds `edge`.
    """

    kind: int
    edge: float = 0.0
    bend: float = _SHARP
    cap: float = np.inf

    def evaluate(self, margins: Floats, truth: Array, weights: Floats) -> tuple[float, Floats]:
        """The weighted sum over the rows, and its derivative in each margin. `truth` is labels or targets."""
        if self.kind == LOG:
            return log_loss(margins, truth, weights)
        labels, targets = (
            (read_only(truth), _NO_TARGETS) if self.kind == MARGIN else (_NO_LABELS, read_only(truth))
        )
        slopes = np.empty_like(margins)
        return edge_loss(tuple(self), read_only(margins), labels, targets, read_only(weights), slopes), slopes

    def excess(self, margins: Floats, truth: Array) -> Floats:
        """Of one output: how far each row is past the edge."""
        if self.kind == MARGIN:
            return self.edge - margins * (2.0 * (truth > 0) - 1)  # `np.where` would mispredict each row
        return np.abs(margins - truth) - self.edge

    def bends(self, margins: Floats, truth: Array) -> Floats:
        """Of one output: each row's second derivative, with a trace where the loss is a slope."""
        excess = self.excess(margins, truth)
        return np.maximum((excess * self.bend <= self.cap) * self.bend, _TRACE) * (excess >= 0)


LOG_LOSS = Loss(LOG, bend=0.25)


def hinge(smoothing: float = 0.0) -> Loss:
    """Quadratic over the first `smoothing` of shortfall."""
    return Loss(MARGIN, 1.0, 1 / smoothing if smoothing else _SHARP, 1.0)


def squared_error() -> Loss:
    """Half of it."""
    return Loss(RESIDUAL, 0.0, 1.0)


def named_loss(name: str, epsilon: float = 0.0) -> Loss:
    """As scikit-learn defines each."""
    return {
        "log_loss": LOG_LOSS,
        "hinge": hinge(),
        "squared_hinge": Loss(MARGIN, 1.0, 2.0),
        "modified_huber": Loss(MARGIN, 1.0, 2.0, 4.0),
        "perceptron": Loss(MARGIN, 1e-9, cap=1.0),  # a margin of 0 is a mistake
        "squared_error": squared_error(),
        "huber": Loss(RESIDUAL, 0.0, 1.0, epsilon),
        "epsilon_insensitive": Loss(RESIDUAL, epsilon, cap=1.0),
        "squared_epsilon_insensitive": Loss(RESIDUAL, epsilon, 2.0),
    }[name]


def log_probabilities(margins: Floats) -> Floats:
    """(classes, rows), accurate even where a probability is too near to 0 or 1 for float64."""
    if len(margins) == 1:
        tail = np.log1p(np.exp(-np.abs(margins)))
        return np.minimum(np.concatenate([-margins, margins]), 0.0) - tail
    shifted = margins - margins.max(axis=0)
    leads = shifted == 0
    others = (np.exp(shifted) - leads).sum(axis=0) + (leads.sum(axis=0) - 1)
    return shifted - np.log1p(others)


def log_loss(margins: Floats, labels: Integers, weights: Floats) -> tuple[float, Floats]:
    """The weighted sum of -log p(label), and its derivative in each margin. A label of -1 counts as 0."""
    residuals = np.empty_like(margins)
    if len(margins) == 1:
        return binary_log_loss(
            read_only(margins[0]), read_only(labels), read_only(weights), residuals[0]
        ), residuals
    scratch = np.empty((2, STRIP))
    return softmax_log_loss(
        read_only(margins), read_only(labels), read_only(weights), scratch, residuals
    ), residuals


@inlined
def _past_the_edge(excess: float, bend: float, cap: float) -> tuple[float, float]:
    slope = bend * excess if excess > 0 else 0.0
    slope = slope if slope < cap else cap
    return slope * (excess - slope * (0.5 / bend)), slope


@summing_kernel
def edge_loss(
    loss: Any, margins: Array, labels: Array, targets: Array, weights: Array, slopes: Array
) -> float:
    kind, edge, bend, cap = loss
    total = 0.0
    for output in range(len(margins)):
        line, out, positive = margins[output], slopes[output], output if len(margins) > 1 else 1
        if kind == MARGIN:
            for row in range(len(weights)):
                sign = -1.0 if labels[row] == positive else 1.0
                value, slope = _past_the_edge(edge + sign * line[row], bend, cap)
                total += weights[row] * value
                out[row] = weights[row] * sign * slope
        else:
            for row in range(len(weights)):
                error = line[row] - targets[row]
                value, slope = _past_the_edge(abs(error) - edge, bend, cap)
                total += weights[row] * value if weights[row] > 0 else 0.0
                out[row] = weights[row] * (slope if error > 0 else -slope)
    return total


@summing_kernel
def binary_log_loss(margins: Array, labels: Array, weights: Array, residuals: Array) -> float:
    total = 0.0
    for row in range(len(margins)):
        sign = -1.0 if labels[row] > 0 else 1.0
        against = margins[row] * sign
        odds = exp_of_negative(-abs(against))
        total += weights[row] * (log1p_of_fraction(odds) + (against if against > 0 else 0.0))
        residuals[row] = weights[row] * sign * (1.0 if against > 0 else odds) / (1.0 + odds)
    return total


@kernel
def softmax_log_loss(
    margins: Array, labels: Array, weights: Array, scratch: Array, residuals: Array
) -> float:
    total = 0.0
    for start in range(0, len(labels), STRIP):
        stop = start + STRIP
        own, weight = labels[start:stop], weights[start:stop]
        top, others = scratch[0], scratch[1]
        for row in range(len(own)):
            top[row], others[row] = -np.inf, 0.0
        for output in range(len(margins)):
            line = margins[output, start:stop]
            for row in range(len(own)):
                top[row] = line[row] if line[row] > top[row] else top[row]
        # The other classes are summed apart, so that a loss near to 0 keeps its digits.
        for output in range(len(margins)):
            line, out = margins[output, start:stop], residuals[output, start:stop]
            for row in range(len(own)):
                out[row] = odds = exp_of_negative(line[row] - top[row])
                others[row] += 0.0 if max(own[row], 0) == output else odds
        for row in range(len(own)):
            label = max(own[row], 0)
            behind, odds = top[row] - margins[label, start + row], residuals[label, start + row]
            total += weight[row] * (behind + math.log1p(others[row] + (odds - 1.0)))
            residuals[label, start + row] = -others[row]
            top[row] = weight[row] / (others[row] + odds)
        for output in range(len(margins)):
            out = residuals[output, start:stop]
            for row in range(len(own)):
                out[row] *= top[row]
    return total
