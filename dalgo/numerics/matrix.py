"""A block of feature rows, laid out as kernels read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from dalgo.numerics.arrays import Array, Floats, Integers, read_only


@dataclass(frozen=True)
class Matrix:
    """Rows by `width` columns, stored a column at a time, as Parquet decodes them.

    The first columns are numbers. The rest are 0/1 indicators of categories, which are never
    stored: each text feature is one line of `codes`, giving the column that is 1, or -1 for none.
    """

    values: Floats  # (numeric features, rows), float32 or float64
    codes: Integers  # (text features, rows), int32
    width: int
    #: In place of `codes`, a SciPy CSR matrix of the columns that follow the numbers.
    sparse: Any = None

    @staticmethod
    def of(values: Floats) -> Matrix:
        """From (features, rows) numbers."""
        return Matrix(values, np.empty((0, values.shape[1]), np.int32), len(values))

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", read_only(self.values))
        object.__setattr__(self, "codes", read_only(self.codes))

    def __reduce__(self) -> tuple[type, tuple[Floats, Integers, int, Any]]:
        return Matrix, (self.values, self.codes, self.width, self.sparse)

    def __len__(self) -> int:
        return self.values.shape[1]

    def take(self, rows: Integers) -> Matrix:
        sparse = None if self.sparse is None else self.sparse[rows]
        return Matrix(self.values.take(rows, axis=1), self.codes.take(rows, axis=1), self.width, sparse)

    def strips(self, rows: int) -> Iterator[Matrix]:
        """Copies of at most that many rows each; at least one."""
        for start in range(0, max(len(self), 1), rows):
            part = slice(start, start + rows)
            yield Matrix(
                self.values[:, part],
                self.codes[:, part],
                self.width,
                None if self.sparse is None else self.sparse[part],
            )

    def scattered(self) -> Any:
        """All but the numeric columns, as a CSR matrix of (rows, width)."""
        if self.sparse is not None:
            return self.sparse
        known = self.codes.T >= 0
        starts = np.append(0, np.cumsum(known.sum(axis=1))).astype(np.int32)
        return csr_array((np.ones(starts[-1]), self.codes.T[known], starts), shape=(len(self), self.width))

    def points(self, rows: Array) -> Floats:
        """A few rows written out in full, one a line."""
        points = np.zeros((len(rows), self.width)) if self.sparse is None else self.sparse[rows].toarray()
        points[:, : len(self.values)] = self.values[:, rows].T
        for codes in self.codes[:, rows]:
            known = np.flatnonzero(codes >= 0)
            points[known, codes[known]] = 1.0
        return points

    @staticmethod
    def concatenate(matrices: Sequence[Matrix]) -> Matrix:
        if len(matrices) == 1:
            return matrices[0]
        sparse = None
        if matrices[0].sparse is not None:
            sparse = vstack([each.sparse for each in matrices], format="csr")
        return Matrix(
            np.concatenate([each.values for each in matrices], axis=1),
            np.concatenate([each.codes for each in matrices], axis=1),
            matrices[0].width,
            sparse,
        )
