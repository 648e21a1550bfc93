"""The two halves of an EM step for a mixture of Gaussians, on tiles of rows.

Rows are measured from each component's own mean before anything is squared, so components that are
narrow and far apart lose no digits. Only one triangle of each matrix is ever worked on.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dalgo.numerics.arrays import Array, Floats, Integers, aligned_zeros, read_only
from dalgo.numerics.compiler import inlined, kernel
from dalgo.numerics.elementary import exp_of_negative
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.simd import REGISTER, WIDE, load, root, splat, store, total, where_less
from dalgo.numerics.tiles import BAND, TILE, in_tiles, padded, whole_tiles

_LANES = WIDE // 2  # float64 lanes of each of four running sums
_LINES = REGISTER // 2  # of four running sums each, which fill half of the registers
_RUN = 4  # tiles whose products are summed in registers


class Gaussians(NamedTuple):
    """In the space of `(row - origin) * scale`."""

    origin: Floats
    scale: Floats
    weights: Floats
    means: Floats
    #: (components, width, width), the inverses of the covariances' lower Cholesky factors;
    #: or (components, 1, width), their diagonals.
    whiteners: Floats


class Statistics(NamedTuple):
    """For each component, over the rows as they belong to it, measured from its mean."""

    weights: Floats
    offsets: Floats
    products: Floats  # shaped as the whiteners; only the lower triangle counts
    log_likelihood: float


class Densities(NamedTuple):
    labels: Integers
    logs: Floats
    memberships: Floats  # (components, rows), or empty


class _Piece(NamedTuple):
    part: slice
    tiles: Floats
    shares: Floats  # the memberships, as (tiles, components, TILE)
    labels: Floats
    logs: Floats


def densities(matrix: Matrix, model: Gaussians, with_memberships: bool = False) -> Densities:
    rows, count = len(matrix), len(model.weights)
    labels, logs = np.empty(whole_tiles(rows), np.int32), np.empty(whole_tiles(rows))
    memberships = np.empty((count, whole_tiles(rows) if with_memberships else 0))
    for piece in _expectations(matrix, model):
        labels[piece.part], logs[piece.part] = piece.labels, piece.logs
        if with_memberships:
            memberships[:, piece.part] = piece.shares.transpose(1, 0, 2).reshape(count, -1)
    return Densities(labels[:rows], logs[:rows], memberships[:, :rows])


def statistics(matrix: Matrix, weights: Floats, model: Gaussians) -> Statistics:
    return _summed(_expectations(matrix, model), weights, model)


def grouped_statistics(matrix: Matrix, weights: Floats, model: Gaussians, labels: Integers) -> Statistics:
    """With each row wholly in the component of its label. The log-likelihood is 0."""

    def pieces() -> Iterator[_Piece]:
        groups, components = padded(labels), np.arange(len(model.weights))[:, None]
        for part, tiles in in_tiles(matrix, model.origin, model.scale, len(components)):
            shares = (groups[part].reshape(-1, 1, TILE) == components).astype(float)
            yield _Piece(part, tiles, shares, groups[part], np.zeros(part.stop - part.start))

    return _summed(pieces(), weights, model)


def _summed(pieces: Iterator[_Piece], weights: Floats, model: Gaussians) -> Statistics:
    (means, whiteners), (count, lines, width) = _banded(model), model.whiteners.shape
    sums = np.zeros(count), np.zeros(means.shape), np.zeros(whiteners.shape)
    weights, gaps, likelihood = padded(weights), aligned_zeros((_RUN, means.shape[1], TILE)), 0.0
    for part, tiles, shares, _, logs in pieces:
        _accumulate(tiles, means, shares, weights[part], gaps, *sums)
        likelihood += np.einsum("i,i", weights[part], logs)
    return Statistics(sums[0], sums[1][:, :width], sums[2][:, :lines, :width], likelihood)


def _log_determinants(whiteners: Floats) -> Floats:
    diagonals = whiteners[:, 0] if whiteners.shape[1] == 1 else np.diagonal(whiteners, axis1=1, axis2=2)
    return np.log(diagonals).sum(axis=1)


def _banded(model: Gaussians) -> tuple[Floats, Floats]:
    """The means and the whiteners, as wide as a tile."""
    (count, lines, width), columns = model.whiteners.shape, -(-len(model.scale) // BAND) * BAND
    means, whiteners = np.zeros((count, columns)), np.zeros((count, 1 if lines == 1 else columns, columns))
    means[:, :width], whiteners[:, :lines, :width] = model.means, model.whiteners
    return means, whiteners


def _expectations(matrix: Matrix, model: Gaussians) -> Iterator[_Piece]:
    (means, whiteners), (count, width) = _banded(model), model.means.shape
    constants = np.log(model.weights) + _log_determinants(model.whiteners) - width * np.log(2 * np.pi) / 2
    gaps, space = aligned_zeros((means.shape[1], TILE)), None
    for part, tiles in in_tiles(matrix, model.origin, model.scale, count):
        space = aligned_zeros((len(tiles), count, TILE)) if space is None else space
        shares, found = space[: len(tiles)], np.empty((3, len(tiles) * TILE))
        _expect(tiles, means, whiteners, read_only(constants), gaps, shares, found)
        yield _Piece(part, tiles, shares, found[0], found[1] + np.log(found[2]))


@kernel
def _whitened_squares(tile: Array, mean: Array, whitener: Array, gaps: Array, out: Array) -> None:
    width = len(mean)
    for first in range(0, TILE, _LANES):
        squares = splat(0.0, _LANES)
        for column in range(width):
            gap = load(tile, column * TILE + first, _LANES) - splat(mean[column], _LANES)
            if len(whitener) == 1:
                gap = gap * splat(whitener[0, column], _LANES)
                squares += gap * gap
            else:
                store(gaps, column * _LANES, gap)
        for line in range(0, width if len(whitener) > 1 else 0, BAND):
            a = b = c = d = splat(0.0, _LANES)
            for column in range(line + BAND):
                gap = load(gaps, column * _LANES, _LANES)
                a += gap * splat(whitener[line, column], _LANES)
                b += gap * splat(whitener[line + 1, column], _LANES)
                c += gap * splat(whitener[line + 2, column], _LANES)
                d += gap * splat(whitener[line + 3, column], _LANES)
            squares = squares + a * a + b * b + c * c + d * d
        # A row too far to square still gets a finite score.
        store(out, first, where_less(squares, splat(1e300, _LANES), squares, splat(1e300, _LANES)))


@kernel
def _expect(
    tiles: Array, means: Array, whiteners: Array, constants: Array, gaps: Array, shares: Array, out: Array
) -> None:
    """Writes each row's likeliest component, that one's log density, and the total as a multiple of it."""
    for index in range(len(tiles)):
        logs, at = shares[index], index * TILE
        labels, top = splat(0.0, TILE), splat(-np.inf, TILE)
        for each in range(len(means)):
            _whitened_squares(tiles[index], means[each], whiteners[each], gaps, logs[each])
            log = splat(constants[each], TILE) - splat(0.5, TILE) * load(logs, each * TILE, TILE)
            store(logs, each * TILE, log)
            labels = where_less(top, log, splat(np.float64(each), TILE), labels)
            top = where_less(top, log, log, top)
        for each in range(len(means)):
            store(logs, each * TILE, load(logs, each * TILE, TILE) - top)
        _exponentiate(logs)
        sums = splat(0.0, TILE)
        for each in range(len(means)):
            sums += load(logs, each * TILE, TILE)
        store(out, at, labels)
        store(out, out.shape[1] + at, top)
        store(out, 2 * out.shape[1] + at, sums)
        inverse = splat(1.0, TILE) / sums
        for each in range(len(means)):
            store(logs, each * TILE, load(logs, each * TILE, TILE) * inverse)


@kernel
def _exponentiate(logs: Array) -> None:
    for line in range(len(logs)):
        for row in range(logs.shape[1]):
            logs[line, row] = exp_of_negative(logs[line, row])


@inlined
def _band(gaps: Array, at: int) -> Any:
    return (
        load(gaps, at, REGISTER),
        load(gaps, at + TILE, REGISTER),
        load(gaps, at + 2 * TILE, REGISTER),
        load(gaps, at + 3 * TILE, REGISTER),
    )


@inlined
def _plus_products(sums: Any, left: Any, right: Any) -> Any:
    return (
        sums[0] + left * right[0],
        sums[1] + left * right[1],
        sums[2] + left * right[2],
        sums[3] + left * right[3],
    )


@inlined
def _add_totals(out: Array, line: int, column: int, sums: Any) -> None:
    for offset in range(BAND):
        out[line, column + offset] += total(sums[offset])


@kernel
def _add_products(gaps: Array, out: Array) -> None:
    width, zero = len(out), splat(0.0, REGISTER)
    for line in range(0, width, _LINES):
        for column in range(0, line + 1, BAND):
            a = b = c = d = (zero, zero, zero, zero)
            for start in range(0, gaps.size, width * TILE):
                for at in range(start, start + TILE, REGISTER):
                    left, right = at + line * TILE, _band(gaps, at + column * TILE)
                    a = _plus_products(a, load(gaps, left, REGISTER), right)
                    b = _plus_products(b, load(gaps, left + TILE, REGISTER), right)
                    if _LINES == 4:
                        c = _plus_products(c, load(gaps, left + 2 * TILE, REGISTER), right)
                        d = _plus_products(d, load(gaps, left + 3 * TILE, REGISTER), right)
            _add_totals(out, line, column, a)
            _add_totals(out, line + 1, column, b)
            if _LINES == 4:
                _add_totals(out, line + 2, column, c)
                _add_totals(out, line + 3, column, d)


@kernel
def _accumulate(
    tiles: Array,
    means: Array,
    shares: Array,
    weights: Array,
    gaps: Array,
    totals: Array,
    offsets: Array,
    products: Array,
) -> None:
    (count, width), is_full = means.shape, products.shape[1] > 1
    for first in range(0, len(tiles), _RUN):
        run = min(_RUN, len(tiles) - first)
        for each in range(count):
            for index in range(first, first + run):
                at = (index * count + each) * TILE
                share = load(shares, at, TILE) * load(weights, index * TILE, TILE)
                totals[each] += total(share)
                store(shares, at, root(share))
            for column in range(width):
                sums = squares = splat(0.0, _LANES)
                for row in range(first * TILE, (first + run) * TILE, _LANES):
                    index, lane = row // TILE, row % TILE
                    factor = load(shares, (index * count + each) * TILE + lane, _LANES)
                    gap = load(tiles, (index * width + column) * TILE + lane, _LANES)
                    gap = (gap - splat(means[each, column], _LANES)) * factor
                    sums += gap * factor
                    if is_full:
                        store(gaps, ((index - first) * width + column) * TILE + lane, gap)
                    else:
                        squares += gap * gap
                offsets[each, column] += total(sums)
                if not is_full:
                    products[each, 0, column] += total(squares)
            if is_full:
                _add_products(gaps[:run], products[each])
