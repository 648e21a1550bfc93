"""Products with the design matrix of a linear model, which is never formed.

The design Z is a block's columns, each less its `shift` and times its `scale`, then a column of
ones. Indicator columns take no shift, so they stay sparse: a text feature costs one lookup a row,
however many values it has.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, aligned_zeros, read_only
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.compiler import inlined, kernel, summing_kernel
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.simd import REGISTER, load, splat, total

_STRIP = 4096  # margins that stay in the first-level cache while the columns stream past
_GRAM_STRIP = 2048  # rows for each BLAS call
_NARROW = 96  # columns, up to which BLAS spends more on packing than on multiplying
_MANY_OUTPUTS = 16  # from which BLAS repays copying the columns


class Frame(NamedTuple):
    shift: Floats  # (numeric features,)
    scale: Floats  # (width,)


def margins(matrix: Matrix, frame: Frame, coefficients: Floats) -> Floats:
    """`coefficients @ Z.T`: from (outputs, width + 1) to (outputs, rows)."""
    out = np.empty((len(coefficients), len(matrix)))
    slopes = np.ascontiguousarray(coefficients[:, :-1] * frame.scale)
    values = matrix.values
    if len(out) >= _MANY_OUTPUTS and len(values):
        dense, start = np.hstack([slopes[:, : len(values)], coefficients[:, -1:]]), 0
        unscaled = Frame(frame.shift, np.ones(len(values)))
        with single_threaded_blas():
            for strip in _weighted_strips(matrix, unscaled, np.ones(len(matrix))):
                np.matmul(dense, strip, out=out[:, start : (start := start + strip.shape[1])])
        values = values[:0]
    else:
        out[:] = coefficients[:, -1:]
    _add_margins(values, matrix.codes, read_only(frame.shift), slopes, out)
    if matrix.sparse is not None:
        out += (matrix.sparse @ slopes[:, len(matrix.values) :].T).T
    return out


def pull_back(matrix: Matrix, frame: Frame, residuals: Floats) -> Floats:
    """`residuals @ Z`: from (outputs, rows) to (outputs, width + 1)."""
    out = np.zeros((len(residuals), matrix.width + 1))
    _pull_back(matrix.values, matrix.codes, read_only(frame.shift), read_only(residuals), out)
    if matrix.sparse is not None:
        out[:, len(matrix.values) : -1] = (matrix.sparse.T @ residuals.T).T
    out[:, :-1] *= frame.scale
    out[:, -1] = residuals.sum(axis=1)
    return out


def gram(matrix: Matrix, frame: Frame, weights: Floats) -> Floats:
    """`Z.T @ diag(weights) @ Z`, for weights that are not negative."""
    if 3 * np.count_nonzero(weights) < len(weights):
        matrix, weights = matrix.take(np.flatnonzero(weights)), weights[weights > 0]
    numeric, size = len(matrix.values), matrix.width + 1
    dense = gram_of_strips(_weighted_strips(matrix, frame, weights), numeric + 1)
    out = np.zeros((size, size))
    if numeric < matrix.width:
        if matrix.sparse is None:
            _indicator_gram(matrix.values, matrix.codes, read_only(frame.shift), read_only(weights), out)
        else:
            weighted = (matrix.sparse * weights[:, None]).T.tocsr()
            out[numeric:-1, :numeric] = weighted @ (matrix.values.T - frame.shift)
            out[numeric:-1, numeric:-1] = np.tril((weighted @ matrix.sparse).toarray())
            out[numeric:-1, -1] = weighted.sum(axis=1)
        scale = np.append(frame.scale, 1.0)
        out *= scale[:, None]
        out *= scale
        out += out.T - np.diag(out.diagonal())
    places = np.append(np.arange(numeric), size - 1)
    out[np.ix_(places, places)] = dense
    return out


def gram_of_strips(strips: Iterable[Floats], size: int) -> Floats:
    """The sum of `strip @ strip.T`."""
    out = np.zeros((size, size))
    with single_threaded_blas():
        for strip in strips:
            if size <= _NARROW and strip.flags.c_contiguous and strip.shape[1] % REGISTER == 0:
                _add_gram(strip, out)
            else:
                out += strip @ strip.T
    return np.triu(out) + np.triu(out, 1).T


def gram_diagonal(matrix: Matrix, frame: Frame, weights: Floats) -> Floats:
    """The diagonal of `gram`, for designs too wide for the rest of it."""
    numeric = len(matrix.values)
    dense = np.zeros(numeric + 1)
    for strip in _weighted_strips(matrix, frame, weights):
        dense += np.einsum("ij,ij->i", strip, strip)
    out = np.zeros(matrix.width + 1)
    for codes in matrix.codes:
        out[:-1] += np.bincount(codes + 1, weights, matrix.width + 1)[1:] * frame.scale**2
    if matrix.sparse is not None:
        out[numeric:-1] = matrix.sparse.power(2).T @ weights * frame.scale[numeric:] ** 2
    out[:numeric], out[-1] = dense[:-1], dense[-1]
    return out


def centred_strips(columns: Floats, last: Floats, shift: Floats, weights: Floats) -> Iterator[Floats]:
    """[1, columns - shift, last - shift], times the root of the weights, some rows at a time."""
    roots, step = np.sqrt(weights), _strip_rows(len(shift) + 1)
    columns, origin, ones = read_only(columns), read_only(shift), read_only(np.ones(len(shift)))
    strip = aligned_zeros((len(shift) + 1, min(step, len(roots))))
    for start in range(0, len(roots), step):
        part = roots[start : start + step]
        _fill_strip(columns, origin, ones, part, start, strip[1:])
        strip[0, : len(part)] = part
        strip[-1, : len(part)] *= last[start : start + step] - shift[-1]
        yield strip[:, : len(part)]


def _strip_rows(columns: int) -> int:
    """Not a power of two, or the columns would contend for the same sets of the cache."""
    return max(_GRAM_STRIP, 65_536 // columns // 64 * 64, 4 * columns) + REGISTER


def _weighted_strips(matrix: Matrix, frame: Frame, weights: Floats) -> Iterator[Floats]:
    """Z's numeric columns and its ones, times the root of the weights, some rows at a time."""
    roots = np.sqrt(weights)
    step = _strip_rows(len(matrix.values) + 1)
    strip = aligned_zeros((len(matrix.values) + 1, min(step, len(matrix))))
    for start in range(0, len(matrix), step):
        part = roots[start : start + step]
        _fill_strip(matrix.values, read_only(frame.shift), read_only(frame.scale), part, start, strip)
        yield strip[:, : len(part)]


@inlined
def _four_columns(values: Array, shift: Array, first: int, start: int, stop: int) -> Any:
    """And their shifts. Four keep more reads from memory in flight. Those past the last repeat it."""
    last = len(values) - 1
    i, j, k, m = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    lines = values[i, start:stop], values[j, start:stop], values[k, start:stop], values[m, start:stop]
    return lines, (shift[i], shift[j], shift[k], shift[m])


@kernel
def _add_margins(values: Array, codes: Array, shift: Array, slopes: Array, out: Array) -> None:
    step, last = max(_STRIP // len(out), 256), len(values) - 1
    for start in range(0, out.shape[1], step):
        stop = start + step
        for first in range(0, len(values), 4):
            i, j, k, m = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            (a, b, c, d), (a0, b0, c0, d0) = _four_columns(values, shift, first, start, stop)
            for output in range(len(out)):
                sums, slope = out[output, start:stop], slopes[output]
                a1, b1, c1, d1 = slope[i], slope[j] * (j > i), slope[k] * (k > j), slope[m] * (m > k)
                for row in range(len(a)):
                    sums[row] += (
                        a1 * (a[row] - a0) + b1 * (b[row] - b0) + c1 * (c[row] - c0) + d1 * (d[row] - d0)
                    )
    for feature in range(len(codes)):
        for output in range(len(out)):
            for row in range(out.shape[1]):
                if codes[feature, row] >= 0:
                    out[output, row] += slopes[output, codes[feature, row]]


@summing_kernel
def _pull_back(values: Array, codes: Array, shift: Array, residuals: Array, out: Array) -> None:
    step = max(_STRIP // len(out), 256)
    for start in range(0, residuals.shape[1], step):
        stop = start + step
        for first in range(0, len(values), 4):
            (a, b, c, d), (a0, b0, c0, d0) = _four_columns(values, shift, first, start, stop)
            for output in range(len(out)):
                residual, a1, b1, c1, d1 = residuals[output, start:stop], 0.0, 0.0, 0.0, 0.0
                for row in range(len(a)):
                    a1 += residual[row] * (a[row] - a0)
                    b1 += residual[row] * (b[row] - b0)
                    c1 += residual[row] * (c[row] - c0)
                    d1 += residual[row] * (d[row] - d0)
                for offset, dot in enumerate((a1, b1, c1, d1)):
                    if first + offset < len(values):
                        out[output, first + offset] += dot
    for feature in range(len(codes)):
        for output in range(len(out)):
            for row in range(residuals.shape[1]):
                if codes[feature, row] >= 0:
                    out[output, codes[feature, row]] += residuals[output, row]


@kernel
def _fill_strip(values: Array, shift: Array, scale: Array, roots: Array, start: int, strip: Array) -> None:
    for column in range(len(values)):
        x, line = values[column, start : start + len(roots)], strip[column]
        centre, factor = shift[column], scale[column]
        for row in range(len(roots)):
            line[row] = (x[row] - centre) * factor * roots[row]
    for row in range(len(roots)):
        strip[len(values), row] = roots[row]


@kernel
def _add_gram(strip: Array, out: Array) -> None:
    """On and above the diagonal, three columns by three. Those past the last repeat it, and are not kept."""
    size, rows = strip.shape
    for first in range(0, rows, 1024):
        stop = min(first + 1024, rows)
        for i in range(0, size, 3):
            i0, i1, i2 = i * rows, min(i + 1, size - 1) * rows, min(i + 2, size - 1) * rows
            for j in range(i, size, 3):
                j0, j1, j2 = j * rows, min(j + 1, size - 1) * rows, min(j + 2, size - 1) * rows
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = splat(0.0, REGISTER)
                for at in range(first, stop, REGISTER):
                    a, b, c = (
                        load(strip, i0 + at, REGISTER),
                        load(strip, i1 + at, REGISTER),
                        load(strip, i2 + at, REGISTER),
                    )
                    x, y, z = (
                        load(strip, j0 + at, REGISTER),
                        load(strip, j1 + at, REGISTER),
                        load(strip, j2 + at, REGISTER),
                    )
                    s0, s1, s2 = s0 + a * x, s1 + a * y, s2 + a * z
                    s3, s4, s5 = s3 + b * x, s4 + b * y, s5 + b * z
                    s6, s7, s8 = s6 + c * x, s7 + c * y, s8 + c * z
                sums = (
                    total(s0),
                    total(s1),
                    total(s2),
                    total(s3),
                    total(s4),
                    total(s5),
                    total(s6),
                    total(s7),
                    total(s8),
                )
                for place in range(9):
                    if i + place // 3 < size and j + place % 3 < size:
                        out[i + place // 3, j + place % 3] += sums[place]


@kernel
def _indicator_gram(values: Array, codes: Array, shift: Array, weights: Array, out: Array) -> None:
    """The unscaled entries that involve an indicator, each on one side of the diagonal only."""
    for row in range(len(weights)):
        weight = weights[row]
        for feature in range(len(codes)):
            code = codes[feature, row]
            if code >= 0:
                for column in range(len(values)):
                    out[code, column] += weight * (values[column, row] - shift[column])
                for earlier in range(feature + 1):
                    if codes[earlier, row] >= 0:
                        out[code, codes[earlier, row]] += weight
                out[code, len(out) - 1] += weight
