"""Covariances that add across blocks at any shift, products with them, and their leading axes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import eigh, qr, svd

from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.products import Frame, gram

_EPSILON = float(np.finfo(float).eps)
_STRIP_VALUES, _FEWEST_STRIP_ROWS = 2**16, 256
_GRADED = 1e6  # a ratio of variances past which a plain solver would blur the small ones


@dataclass(frozen=True)
class Scatter:
    """Of the columns times their scales. The mean is a row plus an offset, so that a shift rounds nothing."""

    weight: float
    pivot: Floats
    scale: Floats
    offset: Floats
    products: Floats  # about the mean

    @staticmethod
    def of(matrix: Matrix, weights: Floats, scale: Floats) -> Scatter:
        pivot, numeric = np.zeros(matrix.width), len(matrix.values)
        if not weights.any():
            return Scatter(0.0, pivot, scale, pivot, np.empty(0))
        pivot[:numeric] = matrix.values[:, np.argmax(weights)]
        bordered = gram(matrix, Frame(pivot[:numeric], scale), weights)
        sums, products = bordered[-1, :-1], bordered[:-1, :-1]
        weight = float(weights.sum())
        return Scatter(weight, pivot, scale, sums / weight, products - np.outer(sums, sums / weight))

    def __add__(self, other: Scatter) -> Scatter:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = (
            self.weight + other.weight,
            (other.pivot - self.pivot) * self.scale + other.offset - self.offset,
        )
        products = np.outer(gap, gap * (self.weight / weight * other.weight))
        products += self.products
        products += other.products
        return Scatter(weight, self.pivot, self.scale, self.offset + gap * (other.weight / weight), products)


class Axes(NamedTuple):
    variances: Floats  # falling; exactly 0 where they are no more than rounding
    directions: Floats  # one a line
    #: The greatest |Cv - variance v|, as a share of that axis's variance.
    residual: float = 0.0


def with_fixed_signs(lines: Floats) -> Floats:
    """Each line's largest entry is made positive; the first, of those that are equal but for rounding."""
    sizes = np.abs(lines)
    largest = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-7), axis=1)
    return lines * np.where(lines[np.arange(len(lines)), largest] < 0, -1.0, 1.0)[:, None]


def leading_axes(covariance: Floats, count: int) -> Axes:
    width, variances = len(covariance), covariance.diagonal()
    with single_threaded_blas():
        if variances.max() <= _GRADED * variances.min(where=variances > 0, initial=np.inf):
            few = {"subset_by_index": [width - count, width - 1]} if 8 * count < width else {"driver": "evd"}
            values, vectors = eigh(covariance, **few)
            return Axes(_without_noise(values, width)[::-1][:count], vectors.T[::-1][:count])
        # A square root from the correlations, whose singular values keep their digits in any units.
        order = np.argsort(-variances, kind="stable")
        spreads = np.sqrt(np.maximum(variances[order], 0))
        divisors = np.where(spreads > 0, spreads, 1.0)
        values, vectors = eigh(covariance[np.ix_(order, order)] / divisors / divisors[:, None], driver="evd")
        values = _without_noise(values, width)
        _, roots, directions = svd((vectors * np.sqrt(values)).T[::-1] * spreads, lapack_driver="gesvd")
    roots[np.count_nonzero(values) :] = 0.0
    return Axes(np.square(roots[:count]), directions[:count, np.argsort(order)])


def krylov_axes(
    times_covariance: Callable[[Floats], Floats], start: Floats, count: int, rounds: int, tol: float
) -> Axes:
    """The best axes within the span of S, SC, SCC...; each of at most `rounds` products adds a block."""
    width = start.shape[1]
    basis, images, block = np.empty((0, width)), np.empty((0, width)), start
    for _ in range(rounds):
        with single_threaded_blas():
            block = block[: width - len(basis)]
            # Factored with the basis, so that a block which adds nothing still gives new directions.
            block = qr(np.vstack([basis, block]).T, mode="economic")[0].T[len(basis) :]
        basis, block = np.vstack([basis, block]), times_covariance(np.ascontiguousarray(block))
        images = np.vstack([images, block])
        with single_threaded_blas():
            values, mixes = eigh(images @ basis.T, driver="evd")
            values, mixes = _without_noise(values, width)[::-1][:count], mixes.T[::-1][:count]
            directions = mixes @ basis
            errors = np.linalg.norm(mixes @ images - values[:, None] * directions, axis=1)
        residual = float(np.max(errors / np.maximum(values, 1e-9 * values[0] or 1.0)))
        if residual <= tol or len(basis) == width:
            break
    return Axes(values, directions, residual)


def projected(matrix: Matrix, mean: Floats, axes: Floats) -> Floats:
    """`axes @ (rows - mean).T`, as (axes, rows)."""
    scores, numeric = (
        _indicator_scores(matrix, mean, axes),
        np.ascontiguousarray(axes[:, : len(matrix.values)]),
    )
    with single_threaded_blas():
        for part, strip in _centred_strips(matrix, mean):
            scores[:, part] += numeric @ strip
    return scores


def scatter_product(matrix: Matrix, weights: Floats, mean: Floats, axes: Floats) -> Floats:
    """`axes @ (rows - mean).T @ diag(weights) @ (rows - mean)`."""
    count = len(matrix.values)
    scores, numeric = _indicator_scores(matrix, mean, axes), np.ascontiguousarray(axes[:, :count])
    product = np.zeros(axes.shape)
    with single_threaded_blas():
        for part, strip in _centred_strips(matrix, mean):
            scores[:, part] = (scores[:, part] + numeric @ strip) * weights[part]
            product[:, :count] += scores[:, part] @ strip.T
    if len(matrix.codes):
        product[:, count:] = (scores @ matrix.scattered() - np.outer(scores.sum(axis=1), mean))[:, count:]
    return product


def _indicator_scores(matrix: Matrix, mean: Floats, axes: Floats) -> Floats:
    if not len(matrix.codes):
        return np.zeros((len(axes), len(matrix)))
    count = len(matrix.values)
    shifts = np.einsum("ij,j->i", axes[:, count:], mean[count:])
    return np.ascontiguousarray((matrix.scattered() @ axes.T - shifts).T)


def _centred_strips(matrix: Matrix, mean: Floats) -> Iterator[tuple[slice, Floats]]:
    count = len(matrix.values)
    if matrix.values.dtype == np.float64 and not mean.any():
        yield slice(None), matrix.values
        return
    step = max(_STRIP_VALUES // max(count, 1), _FEWEST_STRIP_ROWS)
    space = np.empty((count, min(step, len(matrix))))
    for start in range(0, len(matrix), step):
        values = matrix.values[:, start : start + step]
        yield (
            slice(start, start + step),
            np.subtract(values, mean[:count, None], out=space[:, : values.shape[1]]),
        )


def _without_noise(values: Floats, width: int) -> Floats:
    return np.where(values > 4 * (width + 8) * _EPSILON * values.max(), values, 0.0)
