"""Kernel functions of two points, worked out from their inner product and their squared norms."""

from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, read_only
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.compiler import kernel
from dalgo.numerics.elementary import exp_of_negative

_TILE = (64, 512)  # of kernel values, which stay in the second-level cache


class Similarity(NamedTuple):
    """exp(-gamma |a - b|^2) if `degree` is 0, and otherwise (gamma a.b + offset)^degree."""

    gamma: float
    degree: int
    offset: float

    @single_threaded_blas()
    def between(self, points: Floats, others: Floats) -> Floats:
        """(points, others), from one a line of each."""
        products = points @ others.T
        _from_all_products(tuple(self), squared_norms(points), squared_norms(others), products)
        return products

    @single_threaded_blas()
    def expand(self, points: Floats, centres: Floats, weights: Floats) -> Floats:
        """`weights @ between(centres, points)`, a tile at a time."""
        out, (height, width) = np.zeros((len(points), len(weights))), _TILE
        mine, theirs = squared_norms(points), squared_norms(centres)
        for first in range(0, len(centres), width):
            part = slice(first, first + width)
            across, down = np.ascontiguousarray(centres[part].T), np.ascontiguousarray(weights[:, part].T)
            for start in range(0, len(points), height):
                rows = slice(start, start + height)
                tile = points[rows] @ across
                _from_all_products(tuple(self), mine[rows], theirs[part], tile)
                out[rows] += tile @ down
        return np.ascontiguousarray(out.T)


def squared_norms(points: Floats) -> Floats:
    return read_only(np.einsum("ij,ij->i", points, points))


@kernel
def from_products(similarity: Any, norm: float, norms: Array, products: Array) -> None:
    """One point's inner products with many become its kernel values."""
    gamma, degree, offset = similarity
    if degree == 0:
        for index in range(len(products)):
            exponent = gamma * (2 * products[index] - norm - norms[index])
            products[index] = exp_of_negative(exponent if exponent < 0 else 0.0)
        return
    for index in range(len(products)):
        base = power = gamma * products[index] + offset
        for _ in range(degree - 1):
            power *= base
        products[index] = power


@kernel
def _from_all_products(similarity: Any, mine: Array, theirs: Array, products: Array) -> None:
    for row in range(len(products)):
        from_products(similarity, mine[row], theirs, products[row])
