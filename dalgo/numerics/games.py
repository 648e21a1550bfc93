"""A zero-sum game in memory, by multiplicative weights with a look ahead (mirror prox).

Both players' numbers lie in one vector, the rows' first. The row player maximises.
"""

import math
from typing import NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, read_only
from dalgo.numerics.compiler import inlined, kernel, summing_kernel
from dalgo.numerics.experts import least_of, weigh

_WORK_A_CALL = 2**28  # payoffs visited between chances to interrupt
_GROWTH, _BACKOFF = 1.15, 0.6


class Solved(NamedTuple):
    rows: Floats
    columns: Floats
    iterations: int


def solve(payoffs: Floats, absolute: float, relative: float, most: int) -> Solved:
    """Until the bounds on the value differ by at most `absolute + relative * |value|`, or `most` steps."""
    low, high = float(payoffs.min()), float(payoffs.max())
    middle, unit = low / 2 + high / 2, (high / 2 - low / 2) or 1.0
    matrix, count = read_only((payoffs - middle) / unit), len(payoffs)
    state, best = np.zeros((8, sum(payoffs.shape))), np.zeros(sum(payoffs.shape))
    figures = np.array([-np.inf, np.inf, 1.0, 0.0, np.inf])
    done, wanted = 0, (absolute / unit, relative, middle / unit)
    while done < most:
        steps = min(most - done, 1 + _WORK_A_CALL // matrix.size)
        taken, is_solved = _advance(matrix, *wanted, steps, state, figures, best)
        done += taken
        if is_solved:
            break
    return Solved(best[:count] / best[:count].sum(), best[count:] / best[count:].sum(), done)


def row_payoffs(columns: Floats, strategy: Floats) -> Floats:
    """`strategy @ columns`, with the same bits for a row wherever it lies in a block."""
    out = np.zeros(columns.shape[1])
    _row_payoffs(read_only(columns), read_only(strategy), out)
    return out


@kernel
def _row_payoffs(columns: Array, strategy: Array, out: Array) -> None:
    for column in range(len(columns)):
        for row in range(len(out)):
            out[row] += strategy[column] * columns[column, row]


@summing_kernel
def _losses_against(matrix: Array, play: Array, out: Array) -> None:
    """What each pure strategy loses against the other player's mixture."""
    mixture, paid = play[len(matrix) :], out[len(matrix) :]
    for column in range(len(paid)):
        paid[column] = 0.0
    for row in range(len(matrix)):
        gain, weight = 0.0, play[row]
        for column in range(len(paid)):
            gain += matrix[row, column] * mixture[column]
            paid[column] += matrix[row, column] * weight
        out[row] = -gain


@kernel
def _update(behind: Array, losses: Array, step: float, rows: int, moved: Array, play: Array) -> float:
    """Each player's weights fall by exp(-step * loss). Gives the logarithms of their new totals, added."""
    for index in range(len(behind)):
        moved[index] = behind[index] + step * losses[index]
    both = 0.0
    for start, stop in ((0, rows), (rows, len(behind))):
        own, weights = moved[start:stop], play[start:stop]
        both -= least_of(own)
        total = weigh(own, 1.0, weights)
        shift = math.log(total)
        both += shift
        for index in range(len(own)):
            own[index] += shift
            weights[index] *= 1 / total
    return both


@inlined
def _keep_best(play: Array, losses: Array, total: float, rows: int, bounds: Array, best: Array) -> float:
    """Each player's mixture bounds the value on one side. Gives this pair's gap."""
    lower, upper = least_of(losses[rows:]) / total, -least_of(losses[:rows]) / total
    start, stop = 0 if lower > bounds[0] else rows, len(play) if upper < bounds[1] else rows
    for index in range(start, stop):
        best[index] = play[index]
    bounds[0], bounds[1] = max(lower, bounds[0]), min(upper, bounds[1])
    return upper - lower


@kernel
def _advance(
    matrix: Array,
    absolute: float,
    relative: float,
    shift: float,
    steps: int,
    state: Array,
    figures: Array,
    best: Array,
) -> tuple[int, bool]:
    """`figures` are the bounds, the step, the sum of the averaged steps, and the gap at the last restart."""
    behind, play, losses, ahead, ahead_losses = state[0], state[1], state[2], state[3], state[4]
    moved, plays, all_losses, rows = state[5], state[6], state[7], len(matrix)
    for taken in range(steps):
        _update(behind, losses, 0.0, rows, behind, play)
        _losses_against(matrix, play, losses)
        while True:
            step = figures[2]
            _update(behind, losses, step, rows, moved, ahead)
            _losses_against(matrix, ahead, ahead_losses)
            # If the totals hold, the average's gap is at most ln(rows * columns) over the steps' sum.
            if _update(behind, ahead_losses, step, rows, moved, play) <= 1e-14 * step or step <= 0.5:
                break
            figures[2] *= _BACKOFF
        figures[2], figures[3] = min(step * _GROWTH, 1e12), figures[3] + step
        for index in range(len(behind)):
            behind[index] = moved[index]
            plays[index] += step * ahead[index]
            all_losses[index] += step * ahead_losses[index]
        gap = _keep_best(ahead, ahead_losses, 1.0, rows, figures, best)
        mean_gap = _keep_best(plays, all_losses, figures[3], rows, figures, best)
        if figures[1] - figures[0] <= absolute + relative * min(
            abs(figures[0] + shift), abs(figures[1] + shift)
        ):
            return taken + 1, True
        if min(gap, mean_gap) < 0.5 * figures[4]:  # a fresh average is not held back by the early steps
            for index in range(len(behind)):
                behind[index] = -math.log(plays[index]) if mean_gap < gap else behind[index]
                plays[index] = all_losses[index] = 0.0
            figures[3], figures[4] = 0.0, min(gap, mean_gap)
    return steps, False
