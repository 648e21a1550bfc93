"""Losses of a model's margins, with their derivatives.

Margins are (outputs, rows). Two classes have one output, the log odds of the second; more classes
have one each.
"""

import math

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import kernel, summing_kernel
from dalgo.numerics.elementary import exp_of_negative, log1p_of_fraction

_STRIP = 512  # rows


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
        return _binary_log_loss(
            read_only(margins[0]), read_only(labels), read_only(weights), residuals[0]
        ), residuals
    scratch = np.empty((2, _STRIP))
    return _softmax_log_loss(
        read_only(margins), read_only(labels), read_only(weights), scratch, residuals
    ), residuals


@summing_kernel
def _binary_log_loss(margins: Array, labels: Array, weights: Array, residuals: Array) -> float:
    total = 0.0
    for row in range(len(margins)):
        sign = -1.0 if labels[row] > 0 else 1.0
        against = margins[row] * sign
        odds = exp_of_negative(-abs(against))
        total += weights[row] * (log1p_of_fraction(odds) + (against if against > 0 else 0.0))
        residuals[row] = weights[row] * sign * (1.0 if against > 0 else odds) / (1.0 + odds)
    return total


@kernel
def _softmax_log_loss(
    margins: Array, labels: Array, weights: Array, scratch: Array, residuals: Array
) -> float:
    total = 0.0
    for start in range(0, len(labels), _STRIP):
        stop = start + _STRIP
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
