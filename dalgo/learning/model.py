"""The contract that every algorithm keeps, written once.

An algorithm declares its parameters, the keys that it takes, its metrics and its result tables.
Attributes whose names end in `_` are its saved state. One that learns from a matrix of features
extends `Estimator`; any other supplies the methods here.
"""

import copy
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, Self

import pyarrow as pa
from pydantic import Field
lazy from sklearn.utils import Tags, TargetTags

from dalgo.errors import DalgoWarning, NotFittedError, UsageError, unknown_name
from dalgo.learning import saving
from dalgo.learning.checks import MetricChecks
from dalgo.learning.inputs import Input, as_input
from dalgo.learning.options import FitOptions
from dalgo.learning.parameters import Parameterised
from dalgo.learning.report import Report
from dalgo.learning.validation import validate
from dalgo.numerics.randomness import Generator, stream
from dalgo.tables import storage
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.steps.score import Method, Scorer
from dalgo.tables.table import Table, table

_METRICS_SCHEMA = pa.schema({"name": pa.string(), "value": pa.float64()})


def algorithm_name(class_name: str) -> str:
    """The name in a pipeline: `KMeans` is `kmeans`, and `LinearSVC` is `linear_svc`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9]{2})(?=[A-Z][a-z])", "_", class_name).lower()


class _Learned:
    """What every fit leaves. It stands apart because a model's own annotations are its parameters."""

    _fitted_params: dict[str, Any]
    _report: Report


class Model(Parameterised, _Learned):
    _: KW_ONLY
    random_state: Annotated[
        Annotated[int, Field(ge=0)] | None,
        Field(
            description="Seeds the holdout and every random choice; null is the same as 0. "
            "In a pipeline, `seed`."
        ),
    ] = 0

    #: Each by name, with its description.
    metrics: ClassVar[Mapping[str, str]]
    tables: ClassVar[Mapping[str, str]]

    # What an algorithm supplies

    def keys_taken(self) -> set[str]:
        """Those of `FitOptions` that have an effect, beside `checks`. Any other is refused."""
        raise NotImplementedError

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        """Find the mistakes that a schema shows, and remember the columns. No row is read."""
        raise NotImplementedError

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        """Fit this model, which `_plan` has seen."""
        raise NotImplementedError

    def _scorer(self, method: Method, schema: pa.Schema) -> Scorer | None:
        """None if it has no such method. Planned but not fitted, it gives nulls of the right types."""
        return None

    def _table_schema(self, name: str) -> pa.Schema | None:
        """None before fitting, if the columns depend on the data."""
        raise NotImplementedError

    def _table_columns(self, name: str) -> Sequence[Any]:
        raise NotImplementedError

    def _table(self, name: str) -> Table:
        """Overridden for a table that is as long as the data, and so lazy."""
        return table(pa.table(list(self._table_columns(name)), schema=self._table_schema(name)))

    # Fitting

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Fit the model.

        Args:
            X: A dalgo table, a pandas or Dask DataFrame, an Arrow table, or a NumPy or Dask array.
            y: The target's values, or like `target` its column's name.
            sample_weight: The weights' values, or like `weight` their column's name.
            options: A pipeline model's keys, such as `features`, `scale`, `holdout`, `cv` and `seed`.
                By default the features are every column that has no other use. If one of the
                `checks` fails, the model is fitted all the same, and `CheckError` is raised.
        """
        seed = options.pop("seed", None)
        rows, settings = self._arguments(X, y, sample_weight, options)
        model = self.with_params({} if seed is None else {"random_state": seed})
        conditions = MetricChecks.over(model.metric_names(), settings.checks, rows.table.scope)
        return self._become(model.fitted_to(rows, settings), conditions)

    def outline(self, schema: pa.Schema, options: FitOptions) -> Self:
        """An unfitted copy that knows its columns, and so the types of most of its results."""
        model = self.with_params({})
        for key in options.given():
            if key not in (*model.keys_taken(), "checks"):
                raise UsageError(f"{self.algorithm()} takes no `{key}`", about=(key,))
        model._fitted_params = model.get_params(deep=False)
        model._plan(schema, options)
        return model

    def fitted_to(self, rows: Input, options: FitOptions) -> Self:
        """A fitted copy. Checks are left to the caller."""
        model = self.outline(rows.table.schema, options)
        model._report = model._learn(rows, options)
        return model

    def _arguments(self, X: Any, y: Any, weight: Any, options: dict[str, Any]) -> tuple[Input, FitOptions]:
        target, weight_name = options.get("target"), options.get("weight")
        if (y is not None and target is not None) or (weight is not None and weight_name is not None):
            raise UsageError(
                "give the target as `y` or `target`, and the weights as `sample_weight` or `weight`, not both"
            )
        if "target" not in self.with_params({}).keys_taken() and not isinstance(y, str):
            y = None  # scikit-learn's pipelines pass it to every step
        rows = self._as_input(X, target if y is None else y, weight_name if weight is None else weight)
        options = options | {"target": rows.target, "weight": rows.weight}
        if not isinstance(options.get("features"), Mapping | str | None):
            options["features"] = list(options["features"])
        checks = options.get("checks", ())
        options["checks"] = [checks] if isinstance(checks, str) else list(checks)
        if isinstance(options.get("tune"), Mapping):
            options["tune"] = {
                name: list(values) if hasattr(values, "__len__") and not isinstance(values, str) else values
                for name, values in options["tune"].items()
            }
        return rows, validate(FitOptions, options)

    def _as_input(self, X: Any, y: Any, weight: Any) -> Input:
        return as_input(X, y, weight)

    def _become(self, fitted: Self, conditions: MetricChecks) -> Self:
        for name in [name for name in vars(self) if name.endswith("_") or name == "_per_row"]:
            del vars(self)[name]
        vars(self).update(vars(fitted) | self.get_params(deep=False))
        if not self.report_.metrics.get("converged", True):
            warnings.warn(
                f"{self.algorithm()} did not converge: {self.report_.statement}", DalgoWarning, stacklevel=3
            )
        conditions.enforce(self.report_.metrics)
        return self

    def _generator(self, purpose: str) -> Generator:
        return stream(self._fitted_params["random_state"] or 0, purpose)

    # Results

    @classmethod
    def algorithm(cls) -> str:
        """The name in a pipeline."""
        return algorithm_name(cls.__name__)

    def metric_names(self) -> list[str]:
        """Those that a fit with these parameters gives."""
        return list(self.metrics)

    def table_names(self) -> list[str]:
        return [*self.tables, "metrics"]

    @property
    def is_fitted(self) -> bool:
        return "_report" in vars(self)

    @property
    def report_(self) -> Report:
        self._require_fitted()
        return self._report

    def table_schema(self, name: str) -> pa.Schema | None:
        """Of a result table; None before fitting, if its columns depend on the data."""
        model = self._as_fitted()
        if name not in model.table_names():
            raise unknown_name(f"table of {self.algorithm()}", name, model.table_names())
        return _METRICS_SCHEMA if name == "metrics" else model._table_schema(name)

    def table(self, name: str) -> Table:
        """A result table, such as `metrics`."""
        metrics, schema = self.report_.metrics, self.table_schema(name)
        if name == "metrics":
            return table(pa.table([list(metrics), list(metrics.values())], schema=schema))
        return self._as_fitted(with_rows=True)._table(name)

    def sketches(self) -> dict[str, pa.Table]:
        """Small tables that the last fit left for drawing. They are not saved, so a loaded model has none."""
        inner = vars(self).get("estimator_")
        return inner.sketches() if isinstance(inner, Model) and inner.is_fitted else {}

    def scorer(self, method: Method, schema: pa.Schema) -> Scorer:
        """How a table applies the model. An outline gives nulls of the right types."""
        scorer = self._as_fitted()._scorer(method, schema)
        if scorer is None:
            lacks = "gives no `probability`" if method == "predict_with_probability" else f"has no `{method}`"
            raise UsageError(f"{self.algorithm()} {lacks}", about=("probability",))
        return scorer

    def _as_fitted(self, with_rows: bool = False) -> Self:
        """A copy to send to tasks, which a later `set_params` or `fit` does not reach.

        `_per_row` holds any result that is as long as the data. It is neither sent nor saved.
        """
        if "_fitted_params" not in vars(self):
            self._require_fitted()
        frozen = copy.copy(self)
        vars(frozen).update(self._fitted_params)
        if not with_rows:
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
        state = {name: value for name, value in sorted(vars(self).items()) if name.endswith("_")}
        return saving.Saved(_written(self._fitted_params), None, None, self.report_, state, {})

    @classmethod
    def restored(cls, saved: saving.Saved) -> Self:
        model = cls.from_params(saved.params)
        vars(model).update({name: value for name, value in saved.state.items() if name.endswith("_")})
        model._fitted_params, model._report = model.get_params(deep=False), saved.report
        return model

    # For scikit-learn, which alone calls these

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Any:
        return Tags(estimator_type=None, target_tags=TargetTags(required=False))


class Incremental(Model):
    """A model that can go on from where its last fit ended."""

    def _learn_more(self, rows: Input, options: FitOptions) -> Report:
        """Update this copy of a fitted model. Its arrays are the original's, so replace and never alter."""
        raise NotImplementedError

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Learn from more rows, keeping what earlier ones taught. The arguments are those of `fit`."""
        if not self.is_fitted:
            return self.fit(X, y, sample_weight, **options)
        options.pop("seed", None)
        rows, settings = self._arguments_for_more(X, y, sample_weight, options)
        conditions = MetricChecks.over(self._as_fitted().metric_names(), settings.checks, rows.table.scope)
        return self._become(self.continued_on(rows, settings), conditions)

    def continued_on(self, rows: Input, options: FitOptions) -> Self:
        """A copy of this fitted model that has also learned from these rows."""
        model = self._as_fitted()
        for key in options.given():
            if key not in {*model.keys_taken(), "checks"} - {"cv", "tune", "refit"}:
                raise UsageError(
                    f"a later `partial_fit` of {self.algorithm()} takes no `{key}`", about=(key,)
                )
        model._report = model._learn_more(rows, options)
        return model

    def _arguments_for_more(
        self, X: Any, y: Any, weight: Any, options: dict[str, Any]
    ) -> tuple[Input, FitOptions]:
        return self._arguments(X, y, weight, options)


def _written(value: Any) -> Any:
    """Parameters as a pipeline file would give them."""
    if isinstance(value, Model):
        return {"algorithm": value.algorithm(), "params": _written(value.get_params(deep=False))}
    if isinstance(value, dict):
        return {key: _written(item) for key, item in value.items()}
    return [_written(item) for item in value] if isinstance(value, list | tuple) else value
