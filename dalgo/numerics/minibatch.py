"""Mini-batch stochastic gradient descent on a layered network: plain, with momentum, or by Adam.

A batch touches only the scattered columns that its rows have, so a step costs nothing for the others.
Their penalties are to be raised to make up for that.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, aligned_zeros, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.layers import LANES, ROWS, Layout, backward, fill_tail, forward, padded
from dalgo.numerics.losses import LOG, STRIP, Loss, binary_log_loss, edge_loss, softmax_log_loss
from dalgo.numerics.penalties import shrunk_value
from dalgo.numerics.randomness import shuffled
from dalgo.numerics.simd import load, prefetch, splat, store, total

_MANY_ROWS = 16_384
_DEALT_AT_ONCE = 512
_NEGLIGIBLE = np.float32(1e-18)  # below which a decaying number would reach the slow subnormals


class Rule(NamedTuple):
    """The step after t batches is `rate` / (1 + t / `half_life`)^`power`."""

    rate: float
    half_life: float
    power: float
    momentum: float
    #: Adam's decay of squared gradients, or 0 for plain or Nesterov's steps.
    decay: float
    #: If not 0, a row's pull is cut so that alone it moves its own margin by at most its slope over this.
    damping: float
    averages: bool


class Progress(NamedTuple):
    weights: Floats
    velocity: Floats
    squares: Floats
    #: The mean of the weights so far, each step's counting in proportion to its number.
    average: Floats
    steps: int

    @staticmethod
    def at(weights: Floats) -> Progress:
        return Progress(weights, np.zeros_like(weights), np.zeros_like(weights), weights, 0)


@dataclass(frozen=True)
class Examples:
    """Rows laid out one a line, as batches read them."""

    dense: Floats  # (rows, numeric columns), float32
    truth: Floats  # labels or targets, float32
    weights: Floats  # float32
    scattered: Any  # a CSR matrix of float32, or None

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def nbytes(self) -> int:
        entries = 0 if self.scattered is None else 8 * self.scattered.nnz
        return self.dense.nbytes + 8 * len(self) + entries

    def __getitem__(self, rows: slice) -> Examples:
        return Examples(
            self.dense[rows],
            self.truth[rows],
            self.weights[rows],
            None if self.scattered is None else self.scattered[rows],
        )


def dealt(
    values: Floats, frame: tuple[Floats, Floats], shards: Integers, starts: Integers, out: Floats
) -> Integers:
    """From (columns, rows), write the rows standardised, each shard's from its start. Gives their order.

    A row whose shard is past the last is left out.
    """
    order = np.empty(len(out), np.intp)
    _deal(
        read_only(values),
        read_only(frame[0]),
        read_only(frame[1]),
        read_only(shards),
        starts.copy(),
        order,
        aligned_zeros((len(values), _DEALT_AT_ONCE + LANES), np.float32),
        out,
    )
    return order


def scatter_rows(rows: Floats, places: Integers, out: Floats) -> None:
    """`out[places] = rows`."""
    _scatter_rows(read_only(rows), read_only(places), out)


def train(
    examples: Examples,
    order: tuple[int, int, int, int],
    layout: Layout,
    activation: int,
    loss: Loss,
    penalty: tuple[Floats, Floats],
    rule: Rule,
    progress: Progress,
) -> tuple[Progress, float, Floats]:
    """`order` is the key of a shuffle of the rows, where in it to start and stop, and the batch size.

    Gives the progress, the weighted sum of the rows' losses as each was met, and how many batches
    touched each scattered column.
    """
    layers, batch = layout.layers, padded(order[3], ROWS)
    state = aligned_zeros((5, padded(layout.size, LANES)), np.float32)
    for line, values in zip(state, progress[:4], strict=False):
        line[: layout.size] = values
    widest = int(max(layers[:, 1].max(), layers[:, 3].max()))
    signals = aligned_zeros((len(layers) + 3, batch * widest), np.float32)
    turned = aligned_zeros((int((layers[1:, 1] * layers[1:, 2]).max(initial=layers[0, 1])),), np.float32)
    by_row = (
        *np.zeros((2, layers[-1, 2], batch)),
        *np.zeros((2, batch)),
        np.zeros(batch, np.int32),
        np.empty((2, STRIP)),
    )
    touches = np.zeros((3, layout.scattered), np.int64)  # when each last was, how often, and a batch's list
    touches[0] = progress.steps
    csr = examples.scattered
    entries = (
        (np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
        if csr is None
        else (csr.indptr.astype(np.int32, copy=False), csr.indices.astype(np.int32, copy=False), csr.data)
    )
    data = tuple(map(read_only, (examples.dense, examples.truth, examples.weights, *entries)))
    cost, steps = _train(
        data,
        (np.uint64(order[0]), *order[1:]),
        (layers, layout.size - layout.scattered * int(layers[0, 2]), activation, tuple(loss)),
        (*map(read_only, penalty), tuple(rule)),
        state,
        (signals, turned, *np.zeros((2, batch), np.int64), touches),
        by_row,
        progress.steps,
    )
    weights, velocity, squares, average = state[:4, : layout.size]
    return (
        Progress(weights, velocity, squares, average if rule.averages else weights, steps),
        cost,
        touches[1].astype(np.float32),
    )


@kernel
def _deal(
    values: Array,
    shift: Array,
    scale: Array,
    shards: Array,
    next_places: Array,
    order: Array,
    strip: Array,
    out: Array,
) -> None:
    for start in range(0, len(shards), _DEALT_AT_ONCE):
        stop = min(start + _DEALT_AT_ONCE, len(shards))
        for column in range(len(values)):  # one at a time, so that memory is read in order
            source, line, centre, factor = (
                values[column, start:stop],
                strip[column],
                shift[column],
                scale[column],
            )
            for row in range(len(source)):
                line[row] = (source[row] - centre) * factor
        for row in range(stop - start):
            shard = shards[start + row]
            if shard + 1 < len(next_places):
                place = next_places[shard]
                next_places[shard], order[place], line = place + 1, start + row, out[place]
                for column in range(len(line)):
                    line[column] = strip[column, row]


@kernel
def _scatter_rows(rows: Array, places: Array, out: Array) -> None:
    for row in range(len(rows)):
        for column in range(0, min(out.shape[1] + LANES - 1, 64), LANES):
            prefetch(out, places[min(row + 16, len(rows) - 1)] * out.shape[1] + column)
        source, target = rows[row], out[places[row]]
        for column in range(len(source)):
            target[column] = source[column]


@kernel
def _update(state: Array, start: Any, stop: int, settings: Any, rates: Any, since: int, now: int) -> None:
    """One step for these weights, which have not changed since step `since`. It clears their gradient."""
    weights, velocity, squares = state[0, start:stop], state[1, start:stop], state[2, start:stop]
    average, gradient = state[3, start:stop], state[4, start:stop]
    l1, l2 = settings[0][start:stop], settings[1][start:stop]
    _, _, _, momentum, decay, _, averages = settings[2]
    rate, debias = np.float32(rates[0]), np.float32(rates[1])
    kept, fading, one = np.float32(momentum), np.float32(decay), np.float32(1)
    if averages:
        share = np.float32(1 - (since / now) ** 2)
        for at in range(len(weights)):
            average[at] += share * (weights[at] - average[at])
    if decay:
        for at in range(len(weights)):
            slope = gradient[at] + l2[at] * weights[at]
            slope = slope if abs(slope) > _NEGLIGIBLE else np.float32(0)
            moving = kept * velocity[at] + (one - kept) * slope
            velocity[at] = moving = moving if abs(moving) > _NEGLIGIBLE else np.float32(0)
            squares[at] = mean = fading * squares[at] + (one - fading) * slope * slope + np.float32(1e-30)
            own = rate / (np.sqrt(mean * debias) + np.float32(1e-8))
            weights[at] = shrunk_value(weights[at] - own * moving, own * l1[at] + _NEGLIGIBLE)
            gradient[at] = 0
    else:
        reach = rate / (one - kept)
        for at in range(len(weights)):
            moving = kept * velocity[at] + gradient[at]
            velocity[at] = moving = moving if abs(moving) > _NEGLIGIBLE else np.float32(0)
            moved = weights[at] - rate * (gradient[at] + kept * moving)
            weights[at] = shrunk_value(moved, reach * l1[at] + _NEGLIGIBLE) / (one + reach * l2[at])
            gradient[at] = 0


@kernel
def _gather(
    data: Any, chosen: Array, count: int, inputs: Array, height: int, by_row: Any, damping: float
) -> None:
    dense, truth, weights, starts, _, entries = data
    margins, _, targets, pulls, labels, _ = by_row
    width, norms = dense.shape[1], margins[0]  # free until the batch has gone forward
    whole = width // ROWS * ROWS
    for row in range(count):
        # By hand, since LLVM's vector loop would start only at more columns than most tables have.
        source, sums = np.uint64(chosen[row]), splat(np.float32(0), ROWS)
        for column in range(0, whole, ROWS):
            values = load(dense, chosen[row] * width + column, ROWS)
            store(inputs, row * height + column, values)
            sums += values * values
        norms[row], targets[row], pulls[row] = 1 + total(sums), truth[source], weights[source]
    for column in range(whole, width):
        for row in range(count):
            inputs[np.uint64(row * height + column)] = value = dense[
                np.uint64(chosen[row]), np.uint64(column)
            ]
            norms[row] += value * value
    for row in range(count if len(starts) else 0):
        for entry in range(starts[chosen[row]], starts[chosen[row] + 1]):
            norms[row] += entries[entry] * entries[entry]
    for row in range(len(chosen)):
        labels[row] = np.int32(targets[row])
        pulls[row] = pulls[row] / max(1.0, damping * pulls[row] * norms[row]) if row < count else 0.0


@kernel
def _errors(loss: Any, outputs: Array, errors: Array, stride: int, by_row: Any, factor: float) -> float:
    margins, slopes, targets, pulls, labels, scratch = by_row
    for unit in range(len(margins)):
        for row in range(len(pulls)):
            margins[unit, row] = outputs[row * stride + unit]
    if loss[0] != LOG:
        cost = edge_loss(loss, margins, labels, targets, pulls, slopes)
    elif len(margins) == 1:
        cost = binary_log_loss(margins[0], labels, pulls, slopes[0])
    else:
        cost = softmax_log_loss(margins, labels, pulls, scratch, slopes)
    for at in range(len(pulls) * stride):
        errors[at] = 0
    for unit in range(len(margins)):
        for row in range(len(pulls)):
            slope = slopes[unit, row] * factor
            errors[row * stride + unit] = 0.0 if abs(slope) < _NEGLIGIBLE else slope
    return cost


@inlined
def _choose(data: Any, key: np.uint64, first: int, count: int, chosen: Array) -> None:
    """The rows are in a random order already, so where they are many, runs of them stay together."""
    dense, truth, weights, _, _, _ = data
    bits = 3 if len(truth) > _MANY_ROWS else 0
    runs, start = len(truth) >> bits, 0
    for row in range(count):
        run, within = (first + row) >> bits, (first + row) & ((1 << bits) - 1)
        if row == 0 or within == 0:
            start = (shuffled(key, run, runs) if run < runs else run) << bits
            for at in range(0, min(dense.shape[1] << bits, 256) + LANES - 1, LANES):
                prefetch(dense, start * dense.shape[1] + at)
            prefetch(truth, start)
            prefetch(weights, start)
        chosen[row] = start + within


@kernel
def _train(
    data: Any, order: Any, model: Any, settings: Any, state: Array, scratch: Any, by_row: Any, steps: int
) -> tuple[float, int]:
    key, first, stop, batch = order
    layers, scattered_at, _, loss = model
    signals, turned, chosen, coming, touches = scratch
    starts, columns, entries = data[3], data[4], data[5]
    first_rate, half_life, power, momentum, decay, damping, averages = settings[2]
    numeric, height, units, _, _ = layers[0]
    cost, gradient = 0.0, state[4]
    fill_tail(signals[0], len(chosen), height, numeric, 1.0)
    _choose(data, key, first, min(batch, stop - first), coming)
    for start in range(first, stop, batch):
        count, rate = min(batch, stop - start), first_rate / (1 + steps / half_life) ** power
        steps += 1
        rates = (
            (rate / (1 - momentum ** float(steps)), 1 / (1 - decay ** float(steps))) if decay else (rate, 1.0)
        )
        chosen, coming = coming, chosen
        _gather(data, chosen, count, signals[0], height, by_row, damping * rate / batch)
        # Chosen a batch ahead, so that the rows arrive from memory while this one is worked on.
        _choose(data, key, start + batch, min(batch, stop - start - batch), coming)
        forward(data, model, state[0], signals, turned, chosen, count)
        cost += _errors(
            loss,
            signals[len(layers)],
            signals[len(signals) - 1],
            layers[len(layers) - 1, 3],
            by_row,
            1 / batch,
        )
        at, stride = backward(model, state[0], gradient, signals, turned, len(chosen))
        errors = signals[at]
        _update(state, np.int64(0), scattered_at, settings, rates, steps - 1, steps)
        touched = 0
        for row in range(count if len(starts) else 0):
            for entry in range(starts[chosen[row]], starts[chosen[row] + 1]):
                column = columns[entry]
                if touches[1, column] >= 0:  # its sign marks it as listed
                    touches[1, column], touches[2, touched] = -touches[1, column] - 1, column
                    touched += 1
                line = gradient[scattered_at + column * units :]
                for unit in range(units):
                    line[unit] += entries[entry] * errors[row * stride + unit]
        for column in touches[2, :touched]:
            at = scattered_at + column * units
            _update(state, at, at + units, settings, rates, touches[0, column], steps)
            touches[0, column], touches[1, column] = steps, -touches[1, column]
    for column in range(touches.shape[1] if averages and steps else 0):
        share = 1 - (touches[0, column] / steps) ** 2
        for at in range(scattered_at + column * units, scattered_at + (column + 1) * units):
            state[3, at] += share * (state[0, at] - state[3, at])
    return cost, steps
