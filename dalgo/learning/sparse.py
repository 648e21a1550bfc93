"""SciPy's sparse matrices as two list columns, so that they pass through tables and are never made dense."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_array

from dalgo.errors import DataError, UsageError
from dalgo.numerics.arrays import Floats
from dalgo.tables.blocks import Block

MOST_COLUMNS = 5_000_000

_INDICES, _VALUES = "(sparse indices of {})", "(sparse values)"


def is_sparse(data: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def as_lists(data: Any) -> pa.Table:
    if data.ndim != 2 or not data.shape[1]:
        raise UsageError(f"expected rows by columns, found a sparse array of shape {data.shape}")
    if data.shape[1] > MOST_COLUMNS:
        raise DataError(f"the sparse matrix has {data.shape[1]:,} columns; the limit is {MOST_COLUMNS:,}")
    if data.dtype.kind not in "fiub":
        raise UsageError(f"expected real numbers in the sparse matrix, found {data.dtype}")
    rows = csr_array(data, dtype=np.float64)
    if rows.nnz >= 2**31:
        raise DataError(f"the sparse matrix has {rows.nnz:,} entries; the limit is {2**31 - 1:,}")
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    starts = pa.array(rows.indptr.astype(np.int32, copy=False))
    return pa.table(
        {
            _INDICES.format(rows.shape[1]): pa.ListArray.from_arrays(
                starts, rows.indices.astype(np.int32, copy=False)
            ),
            _VALUES: pa.ListArray.from_arrays(starts, rows.data),
        }
    )


def sparse_features(schema: pa.Schema) -> tuple[tuple[str, str], int] | None:
    """The two columns and the matrix's width, if `as_lists` made this schema."""
    if _VALUES not in schema.names[1:2]:
        return None
    return (schema.names[0], _VALUES), int(schema.names[0].rsplit(" ", 1)[1][:-1])


def as_matrix(block: Block, names: tuple[str, ...], width: int, largest: float) -> Any:
    indices, values = (block.column(name) for name in names)
    starts, entries = np.asarray(indices.offsets), np.asarray(values.flatten())
    if len(entries) and not np.abs(entries).max() <= largest:
        raise DataError(f"the sparse matrix holds NaN, infinity or a value beyond {largest:g}")
    starts = starts - starts[0] if len(block) else np.zeros(1, np.int32)
    return csr_array((entries, np.asarray(indices.flatten()), starts), shape=(len(block), width))


@dataclass(frozen=True)
class SparseSums:
    """For each column, over the rows with their weights."""

    entries: int
    present: Floats  # the weight of the rows that have an entry
    sums: Floats
    squares: Floats

    @staticmethod
    def of(matrix: Any, weights: Floats) -> SparseSums:
        spread = np.repeat(weights, np.diff(matrix.indptr))
        weighted = spread * matrix.data
        present, sums, squares = (
            np.bincount(matrix.indices, each, matrix.shape[1]).astype(float)
            for each in (spread, weighted, weighted * matrix.data)
        )
        return SparseSums(int(np.count_nonzero(spread)), present, sums, squares)

    def __add__(self, other: SparseSums) -> SparseSums:
        return SparseSums(
            self.entries + other.entries,
            self.present + other.present,
            self.sums + other.sums,
            self.squares + other.squares,
        )
