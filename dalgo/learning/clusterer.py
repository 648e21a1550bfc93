"""What every clustering shares: a cluster's number for each row."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from dalgo.learning.columns import RawBlock
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator, Output
from dalgo.learning.inputs import Input, to_array
from dalgo.numerics.arrays import Array, Integers
from dalgo.numerics.matrix import Matrix
from dalgo.tables.steps.score import Method


class Clusterer(Estimator):
    def _assign(self, matrix: Matrix) -> Integers:
        """Each row's cluster, as int32."""
        raise NotImplementedError

    def predict(self, X: Any) -> Any:
        """Each row's cluster."""
        return self._apply("predict", X)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        self.fit(X, y, sample_weight, **options)
        return self.labels_ if "_per_row" in vars(self) else self.predict(X)

    @property
    def labels_(self) -> Array:
        """The cluster of each row of an in-memory input. It is not saved."""
        self._require_fitted()
        if "_per_row" not in vars(self):
            raise AttributeError("labels_ is kept only by a fit on data in memory; call predict")
        return self._per_row

    def _output(self, method: Method) -> Output | None:
        return Output(pa.schema({"prediction": pa.int32()}), self._labels) if method == "predict" else None

    def _labels(self, matrix: Matrix) -> list[Integers]:
        return [self._assign(matrix)]

    def _after_fit(self, data: Dataset, rows: Input) -> None:
        if rows.in_memory:
            data.ledger.passes += 1
            labels = data.raw.map(self._label_block).collect("label")
            self._per_row = to_array(pa.table({"prediction": pa.chunked_array(labels)}), is_flat=True)

    def _label_block(self, raw: RawBlock) -> pa.Array:
        return self._results(raw, self._encoding.matrix(raw), Output(pa.schema([]), self._labels))[0]

    def __sklearn_tags__(self) -> Any:
        return replace(super().__sklearn_tags__(), estimator_type="clusterer")
