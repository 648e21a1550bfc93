"""Losses of a model's margins, with their derivatives.

Margins are (outputs, rows). Two classes have one output, the log odds of the second; more classes
have one each.
"""

import numpy as np

from dalgo.numerics.arrays import Floats, Integers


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
    """The weighted sum of -log p(label), and its derivative in each margin."""
    if len(margins) == 1:
        signs = 1.0 - 2.0 * labels
        against = margins[0] * signs
        tail = np.log1p(np.exp(-np.abs(against)))
        losses = np.maximum(against, 0.0) + tail
        residuals = np.exp(np.minimum(against, 0.0) - tail)[None] * signs
    else:
        logs = log_probabilities(margins)
        own = (labels, np.arange(len(labels)))
        losses = -logs[own]
        residuals = np.exp(logs)
        residuals[own] = np.expm1(-losses)
    residuals *= weights
    return float((losses * weights).sum()), residuals
