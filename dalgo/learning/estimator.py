"""The contract that every algorithm keeps, written once.

An algorithm declares its parameters, metrics and result tables, and supplies `_fit`, `_evaluate`
and its outputs. Attributes that `_fit` sets, with names ending in `_`, are its saved state.
"""

import copy
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from dalgo.engine import sizing
from dalgo.errors import DalgoWarning, NotFittedError, UsageError, counted, unknown_name
from dalgo.learning import saving
from dalgo.learning.checks import MetricChecks
from dalgo.learning.columns import Columns, RawBlock
from dalgo.learning.dataset import Dataset, Rows, prepared, refuse_nulls
from dalgo.learning.encoding import Encoding, UnseenCategory, tally_unseen
from dalgo.learning.inputs import Input, apply_model, as_input
from dalgo.learning.options import FitOptions, Missing
from dalgo.learning.parameters import Parameterised
from dalgo.learning.report import Metrics, Outcome, Report
from dalgo.learning.validation import validate
from dalgo.numerics.arrays import Integers
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.randomness import stream
from dalgo.tables import storage
from dalgo.tables.blocks import Block
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.steps.score import Method, Scorer
from dalgo.tables.table import Table, table

_METRICS_SCHEMA = pa.schema({"name": pa.string(), "value": pa.float64()})


class Output(NamedTuple):
    """The columns that one method of a model gives, and how."""

    schema: pa.Schema
    compute: Callable[[Matrix], Iterable[Any]]


class _Learned:
    """What every fit leaves. It stands apart because an estimator's own annotations are its parameters."""

    _fitted_params: dict[str, Any]
    _columns: Columns
    _encoding: Encoding
    _report: Report


class Estimator(Parameterised, _Learned):
    _: KW_ONLY
    random_state: Annotated[
        Annotated[int, Field(ge=0)] | None,
        Field(
            description="Seeds the holdout and every random choice; null is the same as 0. "
            "In a pipeline, `seed`."
        ),
    ] = 0

    needs_target: ClassVar[bool]
    #: Each by name, with its description.
    metrics: ClassVar[Mapping[str, str]]
    tables: ClassVar[Mapping[str, str]]

    # What an algorithm supplies

    def _fit(self, data: Dataset) -> Outcome:
        raise NotImplementedError

    def _evaluate(self, data: Dataset) -> Metrics:
        """The metrics of quality on these rows."""
        raise NotImplementedError

    def _output(self, method: Method) -> Output | None:
        """None if the model has no such method. A pipeline asks for the schema before fitting."""
        raise NotImplementedError

    def _table_schema(self, name: str) -> pa.Schema | None:
        """None before fitting, if the columns depend on the data."""
        raise NotImplementedError

    def _table_columns(self, name: str) -> Sequence[Any]:
        raise NotImplementedError

    def _after_fit(self, data: Dataset, rows: Input) -> None:
        """For results as long as the data, which are not saved."""

    # Fitting

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        features: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        target: str | None = None,
        positive: Any = None,
        weight: str | None = None,
        missing: Missing = "error",
        scale: Literal["standard"] | None = None,
        holdout: float | None = None,
        seed: int | None = None,
        checks: Sequence[str] = (),
    ) -> Self:
        """Fit the model. The keywords are a pipeline model's keys.

        Args:
            X: A dalgo table, a pandas or Dask DataFrame, an Arrow table, or a NumPy or Dask array.
            y: The target's values, or like `target` its column's name.
            sample_weight: The weights' values, or like `weight` their column's name.
            features: By default, every column but the target and the weights.
            seed: In place of `random_state`.
            checks: If one fails, the model is fitted all the same, and `CheckError` is raised.
        """
        if (y is not None and target is not None) or (sample_weight is not None and weight is not None):
            raise UsageError(
                "give the target as `y` or `target`, and the weights as `sample_weight` or `weight`, not both"
            )
        if not self.needs_target and not isinstance(y, str):
            y = None  # scikit-learn's pipelines pass it to every step
        rows = as_input(X, target if y is None else y, weight if sample_weight is None else sample_weight)
        if features is not None and not isinstance(features, Mapping | str):
            features = list(features)
        settings = {"features": features, "target": rows.target, "positive": positive, "weight": rows.weight}
        settings |= {"missing": missing, "scale": scale, "holdout": holdout}
        options = validate(
            FitOptions, settings | {"checks": [checks] if isinstance(checks, str) else list(checks)}
        )
        params = self.get_params() | ({} if seed is None else {"random_state": seed})
        conditions = MetricChecks.over(self.metrics, options.checks, rows.table.scope)

        fitted = self.from_params(params).fitted_to(rows, options)
        vars(self).pop("_per_row", None)
        vars(self).update(vars(fitted) | self.get_params())
        if not self.report_.metrics.get("converged", True):
            warnings.warn(
                f"{self.algorithm()} did not converge: {self.report_.statement}", DalgoWarning, stacklevel=2
            )
        conditions.enforce(self.report_.metrics)
        return self

    def outline(self, schema: pa.Schema, options: FitOptions) -> Self:
        """An unfitted copy that knows its columns, and so the types of most of its results."""
        if self.needs_target and options.target is None:
            raise UsageError(f"{self.algorithm()} needs a `target`")
        for key in ("target", "positive"):
            if not self.needs_target and getattr(options, key) is not None:
                raise UsageError(f"{self.algorithm()} takes no `{key}`", about=(key,))
        model = self.from_params(self.get_params())
        model._columns = Columns.choose(schema, options)
        model._fitted_params = model.get_params()
        return model

    def fitted_to(self, rows: Input, options: FitOptions) -> Self:
        """A fitted copy. Checks are left to the caller."""
        model = self.outline(rows.table.schema, options)
        with prepared(rows.table.node, model._columns, options, model.random_state or 0) as data:
            model._encoding = data.encoding
            outcome = model._fit(data)
            holdout = data.holdout
            quality = model._evaluate(holdout or data)
            unseen = holdout.reduce(_unseen_categories) if holdout and model._columns.text else ()
            counts = {
                name: int(count) for name, count in zip(model._columns.text, unseen, strict=False) if count
            }
            measured = quality | outcome.metrics
            model._after_fit(data, rows)
            model._report = Report(
                self.algorithm(),
                data.rows,
                data.profile.holdout_rows,
                data.profile.dropped_rows,
                data.ledger.passes,
                {name: float(measured[name]) for name in self.metrics},
                outcome.guarantee,
                outcome.statement,
                counts,
                [
                    *outcome.notes,
                    *(f"{UnseenCategory(name)} ({counted(n, 'held-out row')})" for name, n in counts.items()),
                ],
            )
        return model

    def _generator(self, purpose: str) -> np.random.Generator:
        return stream(self._fitted_params["random_state"] or 0, purpose)

    # Results

    @classmethod
    def algorithm(cls) -> str:
        """The name in a pipeline: `KMeans` is `kmeans`, and `LinearSVC` is `linear_svc`."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9]{2})(?=[A-Z][a-z])", "_", cls.__name__).lower()

    @classmethod
    def table_descriptions(cls) -> dict[str, str]:
        return {**cls.tables, "metrics": "Each metric's `name` and `value`."}

    @property
    def is_fitted(self) -> bool:
        return "_report" in vars(self)

    @property
    def report_(self) -> Report:
        self._require_fitted()
        return self._report

    @property
    def feature_names_in_(self) -> Any:
        self._require_fitted()
        return np.array(self._columns.features, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def terms_(self) -> list[str]:
        """What the columns of `coef_` or of centres stand for: numeric features, then `feature=category`."""
        self._require_fitted()
        return self._encoding.terms(self._columns)

    def table_schema(self, name: str) -> pa.Schema | None:
        """Of a result table; None before fitting, if its columns depend on the data."""
        if name not in self.table_descriptions():
            raise unknown_name(f"table of {self.algorithm()}", name, self.table_descriptions())
        return _METRICS_SCHEMA if name == "metrics" else self._table_schema(name)

    def table(self, name: str) -> Table:
        """A result table, such as `metrics`."""
        metrics, schema = self.report_.metrics, self.table_schema(name)
        columns = [list(metrics), list(metrics.values())] if name == "metrics" else self._table_columns(name)
        return table(pa.table(list(columns), schema=schema))

    def scorer(self, method: Method, schema: pa.Schema) -> Scorer:
        """How a table applies the model. An outline gives nulls of the right types."""
        if "_columns" not in vars(self):
            self._require_fitted()
        self._columns.require_features(schema)
        frozen = self._as_fitted()
        output = frozen._output(method)
        if output is None:
            lacks = "gives no `probability`" if method == "predict_with_probability" else f"has no `{method}`"
            raise UsageError(f"{self.algorithm()} {lacks}", about=("probability",))
        columns = replace(self._columns, target=None, weight=None)
        compute = (
            partial(frozen._score_block, columns, output)
            if self.is_fitted
            else partial(_nulls, output.schema)
        )
        classes = self._encoding.class_count if self.is_fitted else 0
        return Scorer(
            list(columns.features),
            output.schema,
            compute,
            sizing.rows_for_outputs(max(len(output.schema), classes)),
        )

    def _apply(self, method: Method, X: Any) -> Any:
        self._require_fitted()
        return apply_model(self, method, self._columns, X)

    def _measure(self, X: Any, y: Any, weight: Any) -> Metrics:
        """The metrics of quality on other rows."""
        self._require_fitted()
        rows = as_input(X, y, weight, self._columns)
        self._columns.require_features(rows.table.schema)
        options = FitOptions(
            features=list(self._columns.features),
            target=rows.target,
            weight=rows.weight,
            missing=self._encoding.missing,
        )
        columns = replace(self.outline(rows.table.schema, options)._columns, text=self._columns.text)
        with prepared(rows.table.node, columns, options, 0, self._encoding) as data:
            return self._as_fitted()._evaluate(data)

    def _score_block(self, columns: Columns, output: Output, block: Block) -> list[pa.Array]:
        raw = columns.read(block)
        if self._encoding.missing == "error":
            refuse_nulls(columns, raw.nulls, at_least=True)
        matrix = self._encoding.matrix(raw)
        tally_unseen(columns, (matrix.codes < 0).sum(axis=1))
        return self._results(raw, matrix, output)

    def _results(self, raw: RawBlock, matrix: Matrix, output: Output) -> list[pa.Array]:
        results = [each if isinstance(each, pa.Array) else pa.array(each) for each in output.compute(matrix)]
        if self._encoding.missing == "drop" and raw.incomplete is not None:
            return [pc.if_else(pa.array(raw.incomplete), None, each) for each in results]
        return results

    def _as_fitted(self) -> Self:
        """A copy to send to tasks, which a later `set_params` or `fit` does not reach."""
        frozen = copy.copy(self)
        vars(frozen).update(self._fitted_params)
        vars(frozen).pop("_per_row", None)
        return frozen

    def _require_fitted(self) -> None:
        if not self.is_fitted:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

    # Saving

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file, which `dalgo.load` reads."""
        self._require_fitted()
        destination = Destination(storage.locate(path), "model")
        destination.require_replaceable(())
        with Publication() as publication:
            saving.write(self.saved(), publication.stage(destination.location))
            publication.commit()

    def saved(self) -> saving.Saved:
        state = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return saving.Saved(self._fitted_params, self._columns, self._encoding, self.report_, state)

    @classmethod
    def restored(cls, saved: saving.Saved) -> Self:
        model = cls.from_params(saved.params)
        vars(model).update({name: value for name, value in saved.state.items() if name.endswith("_")})
        model._fitted_params = model.get_params()
        model._columns, model._encoding, model._report = saved.columns, saved.encoding, saved.report
        return model

    # For scikit-learn, which alone calls these

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=self.needs_target))


def _unseen_categories(rows: Rows) -> Integers:
    return ((rows.matrix.codes < 0) & (rows.weights > 0)).sum(axis=1)


def _nulls(schema: pa.Schema, block: Block) -> list[pa.Array]:
    return [pa.nulls(len(block), arrow) for arrow in schema.types]
