"""Some of the features, as a member that is given only those sees them."""

from dataclasses import replace

import numpy as np

from dalgo.engine.partitions import unique_name
from dalgo.learning.columns import Columns, RawBlock
from dalgo.learning.dataset import Dataset
from dalgo.learning.encoding import NULL, UNSEEN, Encoding
from dalgo.numerics.arrays import Integers
from dalgo.numerics.matrix import Matrix


class Subspace:
    def __init__(self, columns: Columns, encoding: Encoding, features: Integers) -> None:
        """`features` are ascending positions among the columns' own."""
        names = tuple(columns.features[index] for index in features)
        self._columns = replace(
            columns, features=names, text=tuple(name for name in columns.text if name in names)
        )
        self._numbers = np.flatnonzero([name in names for name in columns.numeric])
        self._texts = np.flatnonzero([name in names for name in columns.text])
        starts = np.cumsum([encoding.numeric_width, *map(len, encoding.categories)])
        #: The matrix's columns that remain.
        self._kept = np.concatenate([self._numbers, *(np.arange(*starts[at : at + 2]) for at in self._texts)])

    def view(self, data: Dataset) -> Dataset:
        """Its profile is still that of all the features, until it is reweighted."""
        whole, kept = data.encoding, self._kept
        encoding = replace(
            whole,
            categories=tuple(whole.categories[at] for at in self._texts),
            mean=whole.mean[kept],
            std=whole.std[kept],
            scale=whole.scale[kept],
            commonest=whole.commonest[self._texts],
        )
        raw = data.raw.map(self._block)
        return replace(data, raw=raw, columns=self._columns, encoding=encoding, token=unique_name("view"))

    def matrix(self, whole: Matrix) -> Matrix:
        codes = np.zeros(whole.width + 2, np.int32)
        codes[self._kept], codes[UNSEEN], codes[NULL] = np.arange(len(self._kept)), UNSEEN, NULL
        return Matrix(whole.values[self._numbers], codes[whole.codes[self._texts]], len(self._kept))

    def _block(self, raw: RawBlock) -> RawBlock:
        texts = tuple(raw.texts[at] for at in self._texts)
        nulls = raw.nulls[[*self._numbers, *(len(raw.values) + self._texts), -1]]
        return replace(raw, values=raw.values[self._numbers], texts=texts, nulls=nulls, memo={})
