"""A batch's way forward and back through a layered network. A linear model is one with no hidden layer.

A layer's weights are a float32 matrix of (inputs, units), padded to whole vectors, with the bias as
the weight of one more input that is always 1. The first layer's weights for indicator or sparse
columns, the scattered ones, follow all the layers, unpadded.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, read_only
from dalgo.numerics.compiler import kernel
from dalgo.numerics.elementary import exp_of_negative
from dalgo.numerics.simd import REGISTER, load, splat, store, total

IDENTITY, RELU, LOGISTIC, TANH = range(4)

LANES = 16
ROWS = 8  # a batch has a multiple of this many, and so has a layer's inputs

_TOGETHER = REGISTER  # rows, whose running sums fill eight registers
_FEW_UNITS = 3  # up to which most of the lanes would be padding


class Layout(NamedTuple):
    #: For each layer: inputs, padded inputs, units, padded units, and where its weights start.
    layers: Integers
    scattered: int  # columns
    size: int

    @staticmethod
    def of(numeric: int, scattered: int, units: list[int]) -> Layout:
        layers: list[tuple[int, ...]] = []
        start = 0
        for inputs, outputs in pairwise([numeric, *units]):
            height, width = padded(inputs + 1, LANES if layers else ROWS), padded(outputs, LANES)
            layers.append((inputs, height, outputs, width, start))
            start += height * width
        return Layout(read_only(np.array(layers)), scattered, start + scattered * units[0])

    def pack(self, matrices: list[Floats]) -> Floats:
        """From each layer's (inputs + 1, units), the bias last. The first has its scattered inputs too."""
        flat = np.zeros(self.size, np.float32)
        for (inputs, _, units, _, _), view, matrix in zip(
            self.layers, self._views(flat), matrices, strict=True
        ):
            view[:inputs, :units], view[inputs, :units] = matrix[:inputs], matrix[-1]
        flat[self.size - self.scattered * self.layers[0, 2] :] = matrices[0][self.layers[0, 0] : -1].ravel()
        return flat

    def unpack(self, flat: Floats) -> list[Floats]:
        matrices = [
            view[: each[0] + 1, : each[2]].astype(float)
            for each, view in zip(self.layers, self._views(flat), strict=True)
        ]
        units = self.layers[0, 2]
        rest = flat[self.size - self.scattered * units :].reshape(-1, units)
        return [np.vstack([matrices[0][:-1], rest, matrices[0][-1:]]), *matrices[1:]]

    def _views(self, flat: Floats) -> list[Floats]:
        return [
            flat[start : start + height * width].reshape(height, width)
            for _, height, _, width, start in self.layers
        ]


def padded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@kernel
def _multiply(
    a: Array, down: Any, along: Any, b: Array, b_stride: int, c: Array, c_stride: int, shape: Any
) -> None:
    """c = a @ b, where a[i, k] is at i * down + k * along. `shape` is (rows, depth, columns)."""
    rows, depth, columns = shape
    for row in range(0, rows, _TOGETHER):
        at = row * down
        for column in range(0, columns, LANES):
            c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = splat(np.float32(0), LANES)
            for k in range(depth):
                line, here = load(b, k * b_stride + column, LANES), at + k * along
                c0 += line * splat(a[np.uint64(here)], LANES)
                c1 += line * splat(a[np.uint64(here + down)], LANES)
                c2 += line * splat(a[np.uint64(here + 2 * down)], LANES)
                c3 += line * splat(a[np.uint64(here + 3 * down)], LANES)
                if _TOGETHER == 8:
                    c4 += line * splat(a[np.uint64(here + 4 * down)], LANES)
                    c5 += line * splat(a[np.uint64(here + 5 * down)], LANES)
                    c6 += line * splat(a[np.uint64(here + 6 * down)], LANES)
                    c7 += line * splat(a[np.uint64(here + 7 * down)], LANES)
            for offset, sums in enumerate((c0, c1, c2, c3, c4, c5, c6, c7)):
                if offset < _TOGETHER:
                    store(c, (row + offset) * c_stride + column, sums)


@kernel
def _forward_few(inputs: Array, weights: Array, line: Array, out: Array, stride: int, shape: Any) -> None:
    """`inputs @ weights` for a few units, across the inputs. `shape` is (rows, padded inputs, units)."""
    rows, height, units = shape
    for at in range(rows * stride):
        out[at] = 0
    for unit in range(units):
        for source in range(height):
            line[source] = weights[source * LANES + unit]
        for row in range(rows):
            sums = splat(np.float32(0), ROWS)
            for source in range(0, height, ROWS):
                sums += load(inputs, row * height + source, ROWS) * load(line, source, ROWS)
            out[row * stride + unit] = total(sums)


@kernel
def _gradient_few(inputs: Array, errors: Array, stride: int, line: Array, out: Array, shape: Any) -> None:
    """`inputs.T @ errors`, as `_forward_few`."""
    rows, height, units = shape
    for unit in range(units):
        for source in range(0, height, ROWS):
            a = b = c = d = splat(np.float32(0), ROWS)
            for row in range(0, rows, 4):
                at, error = row * height + source, row * stride + unit
                a += load(inputs, at, ROWS) * splat(errors[np.uint64(error)], ROWS)
                b += load(inputs, at + height, ROWS) * splat(errors[np.uint64(error + stride)], ROWS)
                c += load(inputs, at + 2 * height, ROWS) * splat(errors[np.uint64(error + 2 * stride)], ROWS)
                d += load(inputs, at + 3 * height, ROWS) * splat(errors[np.uint64(error + 3 * stride)], ROWS)
            store(line, source, (a + b) + (c + d))
        for source in range(height):
            out[source * LANES + unit] = line[source]


@kernel
def _activate(activation: int, signals: Array) -> None:
    if activation == RELU:
        for at in range(len(signals)):
            signals[at] = signals[at] if signals[at] > 0 else np.float32(0)
    elif activation != IDENTITY:
        # tanh(x) is 2 logistic(2 x) - 1.
        stretch = 2.0 if activation == TANH else 1.0
        for at in range(len(signals)):
            odds = exp_of_negative(max(-stretch * abs(signals[at]), -30.0))
            signals[at] = stretch * (1.0 if signals[at] > 0 else odds) / (1.0 + odds) - (stretch - 1.0)


@kernel
def _through_activation(activation: int, outputs: Array, errors: Array) -> None:
    one = np.float32(1)
    if activation == RELU:
        for at in range(len(errors)):
            errors[at] = errors[at] if outputs[at] > 0 else np.float32(0)
    elif activation != IDENTITY:
        lowest = np.float32(-1 if activation == TANH else 0)
        for at in range(len(errors)):
            errors[at] *= (one - outputs[at]) * (outputs[at] - lowest)


@kernel
def fill_tail(signals: Array, rows: int, stride: int, first: int, value: float) -> None:
    """In each row, `value` at `first`, and 0 in the padding after it."""
    for row in range(rows):
        signals[row * stride + first] = value
        for at in range(row * stride + first + 1, (row + 1) * stride):
            signals[at] = 0


@kernel
def forward(
    data: Any, model: Any, weights: Array, signals: Array, turned: Array, chosen: Array, count: int
) -> None:
    _, _, _, starts, columns, entries = data
    layers, scattered_at, activation, _ = model
    rows = len(chosen)
    for layer in range(len(layers)):
        inputs, height, units, width, start = layers[layer]
        is_last, out = layer + 1 == len(layers), signals[layer + 1]
        stride = width if is_last else layers[layer + 1, 1]
        if units <= _FEW_UNITS:
            _forward_few(signals[layer], weights[start:], turned, out, stride, (rows, height, units))
        else:
            shape = (rows, inputs + 1, width)
            _multiply(signals[layer], height, np.int64(1), weights[start:], width, out, stride, shape)
        for row in range(count if layer == 0 and len(starts) else 0):
            sums = out[row * stride : row * stride + units]
            for entry in range(starts[chosen[row]], starts[chosen[row] + 1]):
                line = weights[scattered_at + columns[entry] * units :]
                for unit in range(units):
                    sums[unit] += entries[entry] * line[unit]
        if not is_last:
            _activate(activation, out[: rows * stride])
            fill_tail(out, rows, stride, units, 1.0)


@kernel
def backward(
    model: Any, weights: Array, gradient: Array, signals: Array, turned: Array, rows: int
) -> tuple[int, int]:
    """From errors in the last line of `signals`. Gives the line and the stride of the first layer's."""
    layers, _, activation, _ = model
    line, other, stride = len(signals) - 1, len(signals) - 2, layers[len(layers) - 1, 3]
    for layer in range(len(layers) - 1, -1, -1):
        inputs, height, units, width, start = layers[layer]
        errors, spare = signals[line], signals[other]
        if units <= _FEW_UNITS:
            _gradient_few(signals[layer], errors, stride, turned, gradient[start:], (rows, height, units))
        else:
            shape = ((inputs + ROWS) // ROWS * ROWS, rows, width)
            _multiply(signals[layer], np.int64(1), height, errors, stride, gradient[start:], width, shape)
        if layer:
            for unit in range(units):
                for source in range(height):
                    turned[unit * height + source] = (
                        weights[start + source * width + unit] if source < inputs else 0
                    )
            _multiply(errors, stride, np.int64(1), turned, height, spare, height, (rows, units, height))
            _through_activation(activation, signals[layer], spare[: rows * height])
            line, other, stride = other, line, height
    return line, stride
