"""What voting and stacking share: named learners of any kinds, each fitted on all the rows."""

from typing import Annotated

import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.ensembles.members import fit_member, plan_members
from dalgo.algorithms.nesting import Learners, shared_traits
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.options import FitOptions

Panelists = Annotated[Learners, Field(description="The learners, each of which may have a `name`.")]

CLASSIFIERS = ("gradient_boosting_classifier", "logistic_regression")
REGRESSIONS = ("gradient_boosting_regressor", "linear_regression")


class _Fitted:
    estimators_: list[Estimator]


class Panel(Estimator, _Fitted):
    estimators: Panelists = CLASSIFIERS

    @property
    def traits(self) -> Traits:
        return shared_traits("estimators", [each for _, each in self.estimators], super().traits.target)

    @property
    def named_estimators_(self) -> dict[str, Estimator]:
        self._require_fitted()
        return dict(zip(self._as_fitted()._names, self.estimators_, strict=True))

    @property
    def _names(self) -> list[str]:
        return [name for name, _ in self.estimators]

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        super()._plan(schema, options)
        plan_members((each for _, each in self.estimators), self._columns, schema)

    def _fit_each(self, data: Dataset) -> list[Estimator]:
        return [fit_member(name, each, data, self.random_state) for name, each in self.estimators]
