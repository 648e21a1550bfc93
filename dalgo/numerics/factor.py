"""The triangular factor R of a design, in a form that adds across blocks, and what follows from it.

R is that of [1, columns - shift], each row times the root of its weight. It is as accurate as
Householder's QR. A block takes the quicker route through its Gram matrix only where that is well
conditioned, and so loses nothing.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.products import centred_strips, gram_of_strips

_LARGEST_CONDITION = 30.0  # the Gram route's error is its square, times 1e-16
_SMALL = 2**16  # values; Householder's route is then quick enough
_NOISE_IN_GRAM = 1e-11
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Factor:
    shift: Floats  # (columns,)
    triangle: Floats  # (columns + 1, columns + 1)
    #: While they are few, the weights and the columns themselves, for `leftover`.
    rows: Floats | None = None

    @staticmethod
    @single_threaded_blas()
    def of(columns: Floats, last: Floats, weights: Floats) -> Factor:
        """From (columns, rows), and one more column."""
        size, counted = len(columns) + 2, np.flatnonzero(weights)
        if not len(counted):
            return Factor(np.zeros(size - 1), np.zeros((size, size)), np.empty((size, 0)))
        few = counted[:: len(counted) // 63 + 1]
        shift = np.median(np.vstack([columns[:, few], last[few]]), axis=1)
        if size * len(counted) > _SMALL:
            with np.errstate(over="ignore", invalid="ignore"):
                gram = gram_of_strips(centred_strips(columns, last, shift, weights), size)
            if (triangle := _if_well_conditioned(gram)) is not None:
                return Factor(shift, triangle)
        parts = [np.linalg.qr(strip.T, mode="r") for strip in centred_strips(columns, last, shift, weights)]
        rows = np.vstack([weights, columns, last])[:, counted] if size * len(counted) <= _SMALL else None
        return Factor(shift, triangular(np.vstack(parts)), rows)

    def __add__(self, other: Factor | None) -> Factor | None:
        if other is None or not self.triangle.any():
            return other
        rows = None
        if self.rows is not None and other.rows is not None and self.rows.size + other.rows.size <= _SMALL:
            rows = np.hstack([self.rows, other.rows])
        return Factor(self.shift, triangular(np.vstack([self.triangle, other.about(self.shift)])), rows)

    def leftover(self, intercept: float, slopes: Floats, shift: Floats) -> Floats | None:
        """The residuals' products with [1, columns - shift], in extended precision, if the rows are here."""
        if self.rows is None:
            return None
        weights, columns, last = self.rows[0], self.rows[1:-1].astype(np.longdouble), self.rows[-1]
        residuals = weights * (last - (intercept + slopes @ columns))
        return np.append(residuals.sum(), (columns - shift[:-1, None]) @ residuals)

    def about(self, shift: Floats) -> Floats:
        """R for another shift."""
        triangle = self.triangle.copy()
        triangle[0, 1:] += triangle[0, 0] * (self.shift - shift)
        return triangle


@single_threaded_blas()
def triangular(rows: Floats) -> Floats:
    """The square R of a matrix of any height."""
    triangle = np.zeros((rows.shape[1], rows.shape[1]))
    triangle[: min(rows.shape)] = np.linalg.qr(rows, mode="r")
    return triangle


def column_norms(matrix: Floats) -> Floats:
    """Their squares may be out of range."""
    largest = np.abs(matrix).max(axis=0, initial=0.0)
    return largest * np.linalg.norm(matrix / np.where(largest > 0, largest, 1.0), axis=0)


@single_threaded_blas()
def independent_columns(triangle: Floats, magnitudes: Floats, by_gram: slice) -> tuple[Array, Floats]:
    """Which columns, the last aside, those before them do not determine; and R of these and the last.

    A column is dependent if what it adds is no more than rounding, in its own values or in those
    that make it up. `magnitudes` are the columns' norms before any shift. Those `by_gram` came that way,
    and so have half the digits.
    """
    kept, place = list(range(len(triangle) - 1)), 0
    noise = 16 * _EPSILON * magnitudes + 256 * _EPSILON * column_norms(triangle)
    noise[by_gram] += 1e-8 * magnitudes[by_gram]
    while place < len(kept):
        pivot, bound = abs(triangle[place, place]), noise[kept[place]]
        if place and bound < pivot < 1e9 * bound:
            parts = scipy.linalg.solve_triangular(triangle[:place, :place], triangle[:place, place])
            bound += np.abs(parts) @ noise[kept[:place]]
        if pivot > bound:
            place += 1
            continue
        del kept[place]
        identity = np.eye(len(triangle))
        triangle = scipy.linalg.qr_delete(identity, triangle, place, which="col", check_finite=False)[1][:-1]
    return np.isin(np.arange(len(magnitudes) - 1), kept), triangle


@single_threaded_blas()
def skipping_cholesky(gram: Floats, sizes: Floats | None = None) -> Floats:
    """R with R'R = gram. A column that adds next to nothing to those before it leaves a row of zeros.

    `sizes` are what the diagonal is judged against; by default itself.
    """
    triangle = np.zeros_like(gram)
    for row, size in enumerate(gram.diagonal() if sizes is None else sizes):
        rest = gram[row, row:] - triangle[:row, row] @ triangle[:row, row:]
        if rest[0] > _NOISE_IN_GRAM * size:
            triangle[row, row:] = rest / np.sqrt(rest[0])
    return triangle


def _if_well_conditioned(gram: Floats) -> Floats | None:
    """R from the Gram matrix. A column that equals its shift throughout does not count against it."""
    squares = gram.diagonal()
    live = np.flatnonzero(gram.any(axis=0))
    if not (np.isfinite(gram).all() and squares[live].min() > 1e-200):
        return None
    norms = np.sqrt(squares[live])
    scaled = gram[np.ix_(live, live)] / norms / norms[:, None]
    try:
        upper = np.linalg.cholesky(scaled, upper=True)
    except np.linalg.LinAlgError:
        return None
    # A few steps of inverse iteration find the least eigenvalue, nearly enough.
    probe = np.cos(np.arange(len(live)) * 2.0)
    for _ in range(4):
        probe = scipy.linalg.cho_solve((upper, False), probe / np.linalg.norm(probe), check_finite=False)
    if np.linalg.norm(probe) > _LARGEST_CONDITION**2:
        return None
    triangle = np.zeros_like(gram)
    triangle[np.ix_(live, live)] = upper * norms
    return triangle
