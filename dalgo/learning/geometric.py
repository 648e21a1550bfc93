"""Models that take rows as points in a space: clusterings and reductions."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
lazy from sklearn.utils import TransformerTags

from dalgo.learning.columns import RawBlock
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator, Output
from dalgo.learning.inputs import to_array
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.matrix import Matrix
from dalgo.tables.blocks import Block, to_table


class Geometric(Estimator):
    @property
    def _unit(self) -> float:
        """A power of two that brings distances near to 1, so that their squares stay within range."""
        spread = np.max(self._encoding.std * self._encoding.scale)
        return float(np.ldexp(1.0, -np.frexp(spread)[1]))

    @property
    def _scale(self) -> Floats:
        return self._encoding.scale * self._unit

    def _keep_rows(self, data: Dataset, compute: Callable[[Matrix], Iterable[Any]], is_flat: bool) -> None:
        """One pass, that keeps a result for each row of an input in memory."""
        data.ledger.passes += 1
        blocks = data.raw.map(self._block_results, Output(pa.schema([]), compute)).collect("apply")
        self._per_row = to_array(to_table(blocks), is_flat)

    def _block_results(self, raw: RawBlock, output: Output) -> Block:
        results = self._results(raw, self._encoding.matrix(raw), output)
        return pa.record_batch(results, names=list(map(str, range(len(results)))))

    def _kept_rows(self, attribute: str, method: str) -> Array:
        self._require_fitted()
        if "_per_row" not in vars(self):
            raise AttributeError(f"{attribute} is kept only by a fit on data in memory; call {method}")
        return self._per_row


class Transforming(Estimator):
    """A model whose `_output` has a `transform`, whose columns a `Chain` can take as features."""

    def transform(self, X: Any) -> Any:
        """The columns that `get_feature_names_out` names, for each row."""
        return self._apply("transform", X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        return self.fit(X, y, sample_weight, **options).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        self._require_fitted()
        output = self._as_fitted()._output("transform")
        assert output is not None
        return np.array(output.schema.names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags


def numbered(stem: str, count: int) -> pa.Schema:
    return pa.schema([(f"{stem}_{index}", pa.float64()) for index in range(count)])


def effective_rows(rows: int, weight: float) -> float:
    """For degrees of freedom: weights count rows, unless they are so small that they must be shares."""
    return max(float(rows), weight)
