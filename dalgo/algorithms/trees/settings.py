"""What all models made of trees share: the limits on growth, and the features' importances."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY
from math import ceil, log2, sqrt
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.trees.grove import Grove, feature_names
from dalgo.algorithms.trees.rule import Rule
from dalgo.algorithms.trees.training import TrainingRows, training_rows
from dalgo.engine.session import current_session
from dalgo.errors import UsageError
from dalgo.learning.classifier import Classifier
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.options import FitOptions
from dalgo.numerics.arrays import Floats
from dalgo.numerics.histograms import Layout
from dalgo.numerics.splits import Limits

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]
MaxDepth = Annotated[Count | None, Field(description="The most splits from the root to a leaf.")]
MinSamplesLeaf = Annotated[
    Count | Share, Field(description="The fewest rows in a leaf, whatever their weights; or a share of all.")
]
MaxLeafNodes = Annotated[
    Annotated[int, Field(ge=2)] | None,
    Field(description="The most leaves. With it, the split that gains most is always made first."),
]
MaxFeatures = Annotated[
    Count | Share | Literal["sqrt", "log2"] | None,
    Field(
        description="How many features each node draws to choose among, or a share of them; null is all. "
        "More are drawn if none of those can split."
    ),
]

IMPORTANCES = {"importances": "Each `feature`'s `importance`: its share of the splits' gain, highest first."}

_MODELS_IN_THE_LIMIT = 6  # trees are copied as they are put together and as they are saved
_UNLIMITED = 2**30


class _Grown:
    grove_: dict[str, Any]


class TreeModel(Estimator, _Grown):
    _: KW_ONLY
    max_depth: MaxDepth = None
    min_samples_split: Annotated[
        Annotated[int, Field(ge=2)] | Share,
        Field(description="The fewest rows in a node that is split; or a share of all."),
    ] = 2
    min_impurity_decrease: Annotated[
        float,
        Field(ge=0, description="The least that a split must gain, times its node's share of the weight."),
    ] = 0.0
    max_bins: Annotated[
        int,
        Field(
            ge=2, le=255, description="A number with more distinct values is cut into this many quantiles."
        ),
    ] = 255

    @property
    def traits(self) -> Traits:
        return super().traits._replace(takes_nulls=True)

    @property
    def grove(self) -> Grove:
        return Grove.restored(self.grove_)

    @property
    def feature_importances_(self) -> Floats:
        self._require_fitted()
        return self._importances()

    def training_rows(self, data: Dataset) -> AbstractContextManager[TrainingRows]:
        """The rows, binned as this model asks. It need not be fitted."""
        model, weights = self.with_params({}), None
        model._fitted_params, model._encoding = model.get_params(deep=False), data.encoding
        if isinstance(model, Classifier):
            weights = model._class_weights(getattr(self, "class_weight", None), data.class_totals)
        return training_rows(data, self.max_bins, weights, model._generator("bins"))

    def _rule(self, rows: TrainingRows, layout: Layout) -> Rule:
        most_bytes = current_session().memory_limit // _MODELS_IN_THE_LIMIT
        return Rule(layout, self._limits(rows, layout), len(rows.totals), most_bytes)

    def _limits(self, rows: TrainingRows, layout: Layout) -> Limits:
        return Limits(
            max_depth=min(self.max_depth or _UNLIMITED, _UNLIMITED),
            max_leaves=0,
            max_features=len(rows.bins.sizes),
            shuffles=False,
            min_split=max(2, rows_meant(self.min_samples_split, rows.data.rows)),
            min_leaf=1,
            min_weight=1.0,
            min_gain=total_gain(self.min_impurity_decrease, rows) * layout.scale,
            l2=0.0,
            smoothing=0.0,
        )

    def _importances(self) -> Floats:
        return self.grove.importances(self._columns)

    def _notes(self) -> tuple[str, ...]:
        return self.grove.bins.notes(feature_names(self._columns))

    def _table_schema(self, name: str) -> pa.Schema:
        return pa.schema({"feature": pa.string(), "importance": pa.float64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        importances = self._importances()
        order = np.argsort(-importances.round(9), kind="stable")
        return [[self._columns.features[index] for index in order], importances[order]]


class BinaryTreeModel(TreeModel):
    """One whose splits all have two sides."""

    _: KW_ONLY
    min_samples_leaf: MinSamplesLeaf = 1
    max_leaf_nodes: MaxLeafNodes = None
    max_features: MaxFeatures = None

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        super()._plan(schema, options)
        features_meant(self.max_features, len(self._columns.features))

    def _limits(self, rows: TrainingRows, layout: Layout) -> Limits:
        drawn = features_meant(self.max_features, len(rows.bins.sizes))
        return (
            super()
            ._limits(rows, layout)
            ._replace(
                max_leaves=min(self.max_leaf_nodes or 0, _UNLIMITED),
                max_features=drawn,
                shuffles=drawn < len(rows.bins.sizes),
                min_leaf=rows_meant(self.min_samples_leaf, rows.data.rows),
            )
        )


def features_meant(setting: int | float | str | None, features: int) -> int:
    """From a `max_features`."""
    wanted = setting or features
    if isinstance(wanted, str):
        return max(1, int(sqrt(features) if wanted == "sqrt" else log2(features)))
    if isinstance(wanted, int) and wanted > features:
        raise UsageError(
            f"expected `max_features` to be at most {features}, the number of features, found {wanted}",
            about=("params", "max_features"),
        )
    return wanted if isinstance(wanted, int) else max(1, int(wanted * features))


def rows_meant(setting: int | float, rows: int) -> int:
    """From a number of rows, or a share of them."""
    return min(setting, rows + 1) if isinstance(setting, int) else ceil(setting * rows)


def total_gain(mean_gain: float, rows: TrainingRows) -> float:
    """From the target's own units to those of a tree's `gain`."""
    return mean_gain / rows.units.unit / rows.units.unit * rows.weight
