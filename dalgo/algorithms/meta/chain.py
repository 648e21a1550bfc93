"""Transformers and then a model, fitted in turn and saved as one.

Method: each step is fitted on the columns that the step before it gives. In folds and with a holdout,
every step learns from the training rows alone. `scale` and `missing` apply before the first step.

Guarantee: the last step's own, for the columns that it is given.

Cost: each step's fit, and for each transformer 2 passes to cache and profile its output.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, Field

from dalgo.algorithms.meta.delegating import Delegating
from dalgo.algorithms.nesting import Learners
from dalgo.errors import UsageError
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.cluster_metrics import CLUSTER_METRICS
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.geometric import Transforming
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.learning.report import Outcome, Quality
from dalgo.numerics.arrays import Floats
from dalgo.numerics.matrix import Matrix

_STEP_TABLES = ("components", "variance", "coefficients", "centers", "means", "sizes")


def _in_order(steps: list[tuple[str, Estimator]]) -> list[tuple[str, Estimator]]:
    if len(steps) < 2:
        raise UsageError("expected at least two `steps`: a transformer, and the model that follows it")
    for index, (_, step) in enumerate(steps[:-1]):
        if not isinstance(step, Transforming):
            raise UsageError(
                f"expected a transformer such as pca before the last step, but {step.algorithm()} "
                "has no `transform`",
                about=(index,),
            )
    return steps


class Chain(Delegating):
    """A model behind one or more transformers, such as PCA and then a classifier.

    It predicts as its last step does, and has that step's metrics of quality. `tune` reaches a step's
    parameter as `pca__n_components`. Fitted attributes: `named_steps`, and `estimator_`, the last of them.
    """

    steps: Annotated[
        Learners,
        AfterValidator(_in_order),
        Field(
            description="The transformers and then the model, each {algorithm, params} with perhaps a `name`."
        ),
    ] = ("pca", "logistic_regression")

    metrics: ClassVar[Mapping[str, str]] = {
        **CLASSIFICATION_METRICS,
        **REGRESSION_METRICS,
        **CLUSTER_METRICS,
        "converged": "0 if any step's solver stopped short, else 1.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            _STEP_TABLES, "That of the last step which has one, in the columns that the step is given."
        ),
        **CLASSIFICATION_TABLES,
    }

    @property
    def traits(self) -> Traits:
        last = self._template().traits
        return Traits(last.target, takes_unlabelled=last.takes_unlabelled)

    @property
    def named_steps(self) -> dict[str, Any]:
        """The fitted steps."""
        self._require_fitted()
        names = (name for name, _ in self._fitted_params["steps"])
        return dict(zip(names, [*self.transformers_, self.estimator_], strict=True))

    def transform(self, X: Any) -> Any:
        """What the last step's `transform` gives."""
        return self._apply("transform", X)

    def _template(self) -> Estimator:
        return self.steps[-1][1]

    def _own_metrics(self) -> list[str]:
        others = [name for name in self._inner.metric_names() if name not in self.directions()]
        return [*(name for name in others if name in CLUSTER_METRICS), "converged"]

    def _fit(self, data: Dataset) -> Outcome:
        self.transformers_: list[Any] = []
        with ExitStack() as stack:
            for _, step in self.steps[:-1]:
                fitted = step.fitted_on(data)
                self.transformers_.append(fitted)
                names = fitted.get_feature_names_out()
                data = stack.enter_context(data.with_features(names, _features, [fitted]))
            self.estimator_ = self._template().fitted_on(data)
        outcomes = [step.report_.as_outcome({}) for step in (*self.transformers_, self.estimator_)]
        unsettled = [each for each in outcomes if not each.metrics["converged"]]
        notes = dict.fromkeys(note for each in outcomes for note in each.notes)
        return (unsettled or outcomes[-1:])[0]._replace(notes=tuple(notes))

    def _inner_matrix(self, matrix: Matrix) -> Matrix:
        return _transformed(matrix, self.transformers_)

    def _evaluate(self, data: Dataset) -> Quality:
        last = self.estimator_
        columns = replace(data.columns, features=last._columns.features, text=())
        return last._evaluate(data.seen_through(columns, last._encoding, _features, self.transformers_))

    def table_names(self) -> list[str]:
        given = {name for _, step in self.with_params({}).steps for name in step.tables}
        return [name for name in super().table_names() if name in given or name not in _STEP_TABLES]

    def _table_schema(self, name: str) -> pa.Schema | None:
        return self._owner(name).table_schema(name) if self.is_fitted else None

    def _table_columns(self, name: str) -> Sequence[Any]:
        return self._owner(name).table(name).to_arrow().columns

    def _owner(self, name: str) -> Estimator:
        return [step for step in self.named_steps.values() if name in step.tables][-1]


def _transformed(matrix: Matrix, transformers: Sequence[Any]) -> Matrix:
    for step in transformers:
        matrix = Matrix.of(np.asarray(step._output("transform").compute(matrix), float))
    return matrix


def _features(rows: Rows, transformers: Sequence[Any]) -> Floats:
    return _transformed(rows.matrix, transformers).values
