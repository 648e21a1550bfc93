"""The triangular factor of a regression's whole design: [1, numbers, indicators, target].

The numbers and the target are factored as the rows are first read. Indicators, which must stay sparse,
join in a second pass, through their Gram matrix with the other columns made orthogonal first.
"""

import numpy as np
import scipy.linalg

from dalgo.errors import listing
from dalgo.learning.columns import RawBlock
from dalgo.learning.dataset import Dataset, Rows
from dalgo.numerics import products
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.factor import Factor, column_norms, skipping_cholesky, triangular
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.products import Frame

#: With more columns than this, least squares is solved by iteration.
WIDEST_FACTOR = 1499

_LIFT = 1e-7  # of each column's norm, so that a dependent one can be divided by


def factor_numbers(raw: RawBlock) -> Factor | None:
    """A `Survey`. None if it meets a gap that is to be filled, since the means are not yet known."""
    values, weights = raw.values, raw.weighed
    if raw.nulls[: len(values)].any():
        if np.isnan(values[:, weights > 0]).any():
            return None
        values = np.nan_to_num(values)
    assert raw.targets is not None
    return Factor.of(values, np.nan_to_num(raw.targets) if raw.nulls[-1] else raw.targets, weights)


@single_threaded_blas()
def factor_design(data: Dataset) -> Factor:
    numeric, width = data.encoding.numeric_width, data.encoding.width
    dense = data.surveyed(factor_numbers) or data.reduce(_factor_filled)
    if numeric == width:
        return dense
    norms = column_norms(dense.triangle)
    norms = np.where(norms > 0, norms, 1.0)
    lifted = triangular(np.vstack([dense.triangle / norms, _LIFT * np.eye(len(norms))]))
    gram = data.reduce(_orthogonal_gram, dense.shift, norms, scipy.linalg.inv(lifted))[:-1, :-1]
    sizes = np.append(np.ones(len(norms)), gram.diagonal()[len(norms) :])
    triangle = skipping_cholesky(gram, sizes)
    triangle[:, : len(norms)] = triangle[:, : len(norms)] @ lifted * norms
    order = [*range(numeric + 1), *range(numeric + 2, width + 2), numeric + 1]
    shift = np.concatenate([dense.shift[:-1], np.zeros(width - numeric), dense.shift[-1:]])
    return Factor(shift, triangular(triangle[:, order]))


def collinearity_notes(data: Dataset, kept: Array) -> list[str]:
    """`kept` says which columns of the matrix have a coefficient of their own."""
    terms, encoding = np.array(data.encoding.terms(data.columns), object), data.encoding
    lasts = np.zeros(encoding.width, bool)
    lasts[encoding.numeric_width + np.cumsum([len(each) for each in encoding.categories], dtype=int) - 1] = (
        True
    )
    notes = []
    if (dropped := ~kept & ~lasts).any():
        notes.append(
            "Constant, or collinear with the columns before, and so given a coefficient of 0: "
            f"{listing(terms[dropped])}."
        )
    if (references := ~kept & lasts).any():
        notes.append(f"Categories are measured against {listing(terms[references])}.")
    return notes


def _factor_filled(rows: Rows) -> Factor:
    return Factor.of(rows.matrix.values, rows.targets, rows.weights)


@single_threaded_blas()
def _orthogonal_gram(rows: Rows, shift: Floats, norms: Floats, inverse: Floats) -> Floats:
    matrix = rows.matrix
    dense = np.vstack([np.ones(len(rows)), matrix.values - shift[:-1, None], rows.targets - shift[-1]])
    dense = inverse.T @ (dense * (rows.weights > 0) / norms[:, None])
    if matrix.sparse is None:
        matrix = Matrix(
            dense, np.where(matrix.codes < 0, -1, matrix.codes + 2).astype(np.int32), matrix.width + 2
        )
    else:
        matrix = Matrix(dense, matrix.codes, matrix.width + 2, matrix.sparse)
    return products.gram(matrix, Frame(np.zeros(len(dense)), np.ones(matrix.width)), rows.weights)
