"""A block of feature rows, laid out as kernels read it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", read_only(self.values))
        object.__setattr__(self, "codes", read_only(self.codes))

    def __reduce__(self) -> tuple[type, tuple[Floats, Integers, int]]:
        return Matrix, (self.values, self.codes, self.width)

    def __len__(self) -> int:
        return self.values.shape[1]

    def take(self, rows: Integers) -> "Matrix":
        return Matrix(self.values.take(rows, axis=1), self.codes.take(rows, axis=1), self.width)

    def points(self, rows: Array) -> Floats:
        """A few rows written out in full, one a line."""
        points = np.zeros((len(rows), self.width))
        points[:, : len(self.values)] = self.values[:, rows].T
        for codes in self.codes[:, rows]:
            known = np.flatnonzero(codes >= 0)
            points[known, codes[known]] = 1.0
        return points

    @staticmethod
    def concatenate(matrices: Sequence["Matrix"]) -> "Matrix":
        return Matrix(
            np.concatenate([each.values for each in matrices], axis=1),
            np.concatenate([each.codes for each in matrices], axis=1),
            matrices[0].width,
        )
