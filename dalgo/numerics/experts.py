"""Rounds of multiplicative weights over a block: forecasts or price relatives, (experts, rounds).

Work goes a tile of rounds at a time. A rule fills in the tile's weights, and the rest runs across rounds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, read_only
from dalgo.numerics.compiler import inlined, kernel, summing_kernel
from dalgo.numerics.elementary import exp_of_negative, log1p_of_fraction

GIVEN, ZERO_ONE, SQUARED, ABSOLUTE, LOG, UNSCORED = range(6)
FIXED, ANYTIME, ADAHEDGE, SHARED = range(4)
EXPECTED, MEAN, VOTE, DRAW = range(4)

_TILE_VALUES = 8192
_TIE = 1e-12  # of the total weight: votes this close are level, however the sums were rounded


class Rule(NamedTuple):
    loss: int
    update: int
    prediction: int
    #: For each unit of loss. Under `ANYTIME`, that of the first round.
    rate: float
    share: float


class Played(NamedTuple):
    predictions: Floats
    losses: Floats
    expected_losses: Floats
    #: As they were given, but after the last round.
    standing: Floats
    gap: float


def losses_of(forecasts: Floats, outcomes: Floats, loss: int) -> Floats:
    """One expert's. A log loss is NaN unless the forecast is a probability and the outcome 0 or 1."""
    out = np.empty(len(forecasts))
    _losses(read_only(forecasts), read_only(outcomes), loss, out)
    return out


def total_losses(forecasts: Floats, outcomes: Floats, loss: int, low: float, high: float) -> Floats:
    """Each expert's; NaN for one with a loss outside the range."""
    out = np.zeros(len(forecasts))
    _total_losses(read_only(forecasts), read_only(outcomes), loss, low, high, np.empty(_TILE_VALUES), out)
    return out


def play(
    rule: Rule, forecasts: Floats, outcomes: Floats, draws: Floats, before: int, standing: Floats, gap: float
) -> Played:
    """`standing` is each expert's loss in the rounds `before`, less any constant; under `SHARED`, its weight.

    `gap` is AdaHedge's mixability gap, and `draws` are uniform numbers for `DRAW`.
    """
    tile = 8 * (max(_TILE_VALUES // len(forecasts), 56) // 8 | 1)  # an odd stride spreads over the cache
    tiles, lines = np.empty((2, len(forecasts), tile)), np.empty((5, max(tile, len(forecasts))))
    out, standing = np.empty((2, len(outcomes))), standing.copy()
    inputs = read_only(forecasts), read_only(outcomes), read_only(draws)
    gap = _play(*rule, *inputs, before, standing, gap, tiles, lines, out)
    losses = out[1] if rule.prediction == EXPECTED else losses_of(out[0], outcomes, rule.loss)
    return Played(out[0], losses, out[1], standing, gap)


class Traded(NamedTuple):
    #: For each period: the factor on wealth before costs, the share of wealth traded at its start, and
    #: the range of its price relatives over that factor.
    growth: Floats
    turnover: Floats
    spread: Floats
    log_weights: Floats
    held: Floats


def trade(relatives: Floats, rate: float, log_weights: Floats, held: Floats) -> Traded:
    """Exponentiated gradient. `held` is the portfolio as the last period's prices left it."""
    out, log_weights, held = np.empty((2, relatives.shape[1])), log_weights.copy(), held.copy()
    _trade(read_only(relatives), rate, log_weights, held, np.empty((2, len(held))), out)
    return Traded(out[0], out[1], np.ptp(relatives, axis=0) / out[0], log_weights, held)


@inlined
def _minus_log(x: Any) -> float:
    """For 0 <= x <= 1, as arithmetic that can be vectorised."""
    bits = np.float64(x).view(np.int64)
    fraction = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64) - 1.0
    found = (1023 - (bits >> 52)) * math.log(2) - log1p_of_fraction(float(fraction))
    return np.inf if x < 1e-300 else found if found > 0.0 else 0.0


@inlined
def least_of(values: Array) -> float:
    """In four independent runs, since LLVM will not vectorise a minimum that respects NaN."""
    a = b = c = d = values[len(values) - 1]
    for index in range(len(values) // 4):
        a, b = min(a, values[4 * index]), min(b, values[4 * index + 1])
        c, d = min(c, values[4 * index + 2]), min(d, values[4 * index + 3])
    for index in range(len(values) // 4 * 4, len(values)):
        a = min(a, values[index])
    return float(min(min(a, b), min(c, d)))


@summing_kernel
def weigh(behind: Array, rate: float, out: Array) -> float:
    """Shift `behind` so that its least is 0, set `out` to exp(-rate * behind), and give its sum."""
    least, total = least_of(behind), 0.0
    for index in range(len(behind)):
        behind[index] -= least
        out[index] = weight = exp_of_negative(-rate * behind[index])
        total += weight
    return total


@kernel
def _losses(forecasts: Array, outcomes: Array, loss: int, out: Array) -> None:
    if loss == LOG:
        for at in range(len(forecasts)):
            forecast, outcome = forecasts[at], outcomes[at]
            is_valid = (forecast >= 0) & (forecast <= 1) & ((outcome == 0) | (outcome == 1))
            found = _minus_log(forecast if outcome == 1 else 1 - forecast)
            out[at] = found if is_valid else np.nan
        return
    for at in range(len(forecasts)):
        error = abs(forecasts[at] - outcomes[at])
        found = error * error if loss == SQUARED else error
        found = (1.0 if error else 0.0) if loss == ZERO_ONE else found
        out[at] = forecasts[at] if loss == GIVEN else 0.0 if loss == UNSCORED else found


@summing_kernel
def _total_losses(
    forecasts: Array, outcomes: Array, loss: int, low: float, high: float, line: Array, out: Array
) -> None:
    for expert in range(len(forecasts)):
        for start in range(0, len(outcomes), len(line)):
            stop, total = min(start + len(line), len(outcomes)), 0.0
            _losses(forecasts[expert, start:stop], outcomes[start:stop], loss, line)
            for at in range(stop - start):
                total += line[at] if (line[at] >= low) & (line[at] <= high) else np.nan
            out[expert] += total


@kernel
def _weigh_by_totals(losses: Array, size: int, rates: Array, behind: Array, least: Array, out: Array) -> None:
    base = least_of(behind)
    for at in range(size):
        least[at] = np.inf
    # Two at a time, since each addition waits for the last. An odd one out is its own partner.
    for first in range(0, len(losses), 2):
        second = min(first + 1, len(losses) - 1)
        a, b = behind[first] - base, behind[second] - base
        for at in range(size):
            out[first, at], out[second, at] = a, b
            a, b = a + losses[first, at], b + losses[second, at]
        behind[first], behind[second] = a, b
    for expert in range(len(losses)):
        for at in range(size):
            least[at] = out[expert, at] if out[expert, at] < least[at] else least[at]
    for expert in range(len(losses)):
        for at in range(size):
            out[expert, at] = exp_of_negative(rates[at] * (least[at] - out[expert, at]))


@summing_kernel
def _weigh_in_turn(
    losses: Array, size: int, rate: float, share: float, standing: Array, gap: float, lines: Array, out: Array
) -> float:
    """Fixed share if there is a `share`, and otherwise AdaHedge. Gives the gap."""
    experts = len(standing)
    now, weights = lines[0, :experts], lines[1, :experts]
    for at in range(size):
        for expert in range(experts):
            now[expert] = losses[expert, at]
        if share:
            weigh(now, rate, weights)
            total = 0.0
            for expert in range(experts):
                out[expert, at] = standing[expert]
            for expert in range(experts):
                standing[expert] *= weights[expert]
                total += standing[expert]
            for expert in range(experts):
                standing[expert] = standing[expert] * ((1 - share) / total) + share / experts
            continue
        rate = math.log(experts) / max(gap, 1e-300)  # with no gap yet, this follows the leaders
        total, expected = weigh(standing, rate, weights), 0.0
        for expert in range(experts):
            out[expert, at] = weights[expert]
        for expert in range(experts):
            expected += weights[expert] * now[expert]
            standing[expert] += now[expert]
        mix_loss = least_of(standing)
        mix_loss -= math.log(weigh(standing, rate, weights) / total) / rate
        gap += max(expected / total - mix_loss, 0.0)
    return gap


@kernel
def _vote(forecasts: Array, start: int, weights: Array, totals: Array, lines: Array, out: Array) -> None:
    """Labels are tallied in the order of the experts, until no other could win; the first wins a tie."""
    label, tally, best, left = lines[0], lines[1], lines[2], lines[3]
    for at in range(len(out)):
        best[at], left[at] = -1.0, totals[at]
    is_open = True
    while is_open:
        for expert in range(len(weights) - 1, -1, -1):
            line = forecasts[expert, start:]
            for at in range(len(out)):
                label[at] = line[at] if weights[expert, at] > 0 else label[at]
        for at in range(len(out)):
            tally[at] = 0.0
        for expert in range(len(weights)):
            line = forecasts[expert, start:]
            for at in range(len(out)):
                agreeing = weights[expert, at] if line[at] == label[at] else 0.0
                tally[at] += agreeing
                weights[expert, at] -= agreeing
        is_open = False
        for at in range(len(out)):
            if tally[at] > best[at] + _TIE * totals[at]:
                best[at], out[at] = tally[at], label[at]
            left[at] -= tally[at]
            is_open |= left[at] > best[at]


@inlined
def _weighted_mean(values: Array, start: int, weights: Array, totals: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at] = 0.0
    for expert in range(len(weights)):
        line = values[expert, start:]
        for at in range(len(out)):
            out[at] += weights[expert, at] * line[at]
    for at in range(len(out)):
        out[at] /= totals[at]


@kernel
def _play(
    loss: int,
    update: int,
    prediction: int,
    rate: float,
    share: float,
    forecasts: Array,
    outcomes: Array,
    draws: Array,
    before: int,
    standing: Array,
    gap: float,
    tiles: Array,
    lines: Array,
    out: Array,
) -> float:
    losses, weights, totals = tiles[0], tiles[1], lines[4]
    for start in range(0, len(outcomes), losses.shape[1]):
        stop = min(start + losses.shape[1], len(outcomes))
        size, predicted = stop - start, out[0, start:stop]
        for expert in range(len(forecasts)):
            _losses(forecasts[expert, start:stop], outcomes[start:stop], loss, losses[expert])
        if update >= ADAHEDGE:
            gap = _weigh_in_turn(losses, size, rate, share, standing, gap, lines, weights)
        else:
            for at in range(size):
                lines[0, at] = rate / math.sqrt(before + start + at + 1) if update == ANYTIME else rate
            _weigh_by_totals(losses, size, lines[0], standing, lines[1], weights)
        for at in range(size):
            totals[at] = 0.0
        for expert in range(len(forecasts)):
            for at in range(size):
                totals[at] += weights[expert, at]
        _weighted_mean(losses, 0, weights, totals, out[1, start:stop])
        if prediction == MEAN:
            _weighted_mean(forecasts, start, weights, totals, predicted)
        elif prediction == VOTE:
            _vote(forecasts, start, weights, totals, lines, predicted)
        elif prediction == DRAW:
            for at in range(size):
                lines[0, at] = draws[start + at] * totals[at]
            for expert in range(len(forecasts)):
                line = forecasts[expert, start:]
                for at in range(size):
                    predicted[at] = line[at] if lines[0, at] >= 0 else predicted[at]
                    lines[0, at] -= weights[expert, at]
    return gap


@summing_kernel
def _trade(relatives: Array, rate: float, log_weights: Array, held: Array, lines: Array, out: Array) -> None:
    now, weights = lines[0], lines[1]
    for asset in range(len(held)):
        log_weights[asset] = -log_weights[asset]
    for period in range(relatives.shape[1]):
        for asset in range(len(held)):
            now[asset] = relatives[asset, period]
        unit, growth, turnover = 1 / weigh(log_weights, 1.0, weights), 0.0, 0.0
        for asset in range(len(held)):
            growth += weights[asset] * unit * now[asset]
            turnover += abs(weights[asset] * unit - held[asset])
        inverse = 1 / growth
        for asset in range(len(held)):
            held[asset] = weights[asset] * now[asset] * (unit * inverse)
            log_weights[asset] -= now[asset] * (rate * inverse)
        out[0, period], out[1, period] = growth, turnover
    for asset in range(len(held)):
        log_weights[asset] = -log_weights[asset]
