"""The best of several classifiers, or of several regressions.

Method: cross-validate every candidate on the same folds (`cv`, by default 5), then fit the one with
the best mean on all the training rows. A holdout plays no part in the choice.

Guarantee: the winner's own. Its score on the folds flatters it, the more so the more candidates
there are; a holdout's does not.

Cost: one read of the data, 1 pass to deal the folds and 1 to prepare each, which the candidates
share; then each candidate's fit on each fold, and the winner's.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.meta.delegating import Delegating
from dalgo.algorithms.nesting import Learners, shared_traits
from dalgo.errors import UsageError
from dalgo.learning import selection
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.dataset import Dataset
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.options import FitOptions
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.learning.report import Outcome


class BestOf(Delegating):
    """Compares candidates, and is the best of them.

    Its metrics are those that all the candidates give. Fitted attributes: `best_name_`, and
    `estimator_`, the fitted winner.
    """

    candidates: Annotated[
        Learners, Field(description="Learners of one kind, each {algorithm, params} with perhaps a `name`.")
    ] = ("logistic_regression", "naive_bayes")
    metric: Annotated[
        str | None, Field(description="What to choose by; by default `accuracy`, or for regressions `rmse`.")
    ] = None

    metrics: ClassVar[Mapping[str, str]] = {
        **CLASSIFICATION_METRICS,
        **REGRESSION_METRICS,
        "converged": "0 if the winner's solver stopped short, else 1.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "leaderboard": (
            "Each `candidate`'s `rank`, `score` and `std` over the folds, and every metric's mean."
        ),
        **CLASSIFICATION_TABLES,
    }

    @property
    def traits(self) -> Traits:
        learners = [learner for _, learner in self.candidates]
        if learners[0].traits.target is None:
            raise UsageError(
                "expected classifiers or regressions in `candidates`; "
                "to choose a clustering's parameters, use `tune`",
                about=("candidates",),
            )
        return shared_traits("candidates", learners, learners[0].traits.target)

    def keys_taken(self) -> set[str]:
        return super().keys_taken() - {"tune"}

    def directions(self) -> Mapping[str, int]:
        return selection.shared_directions(dict(self.with_params({}).candidates), self.metric)

    def _template(self) -> Estimator:
        """The one that offers least, so that a pipeline asks for nothing that the winner may lack."""
        return min((learner for _, learner in self.candidates), key=lambda each: len(each.directions()))

    def _own_metrics(self) -> list[str]:
        return ["converged"]

    def _selection_schemas(self, options: FitOptions) -> dict[str, pa.Schema]:
        return {
            "folds": selection.FOLDS_SCHEMA,
            "leaderboard": selection.leaderboard_schema(self.directions()),
        }

    def table_names(self) -> list[str]:
        return list(dict.fromkeys(["leaderboard", *super().table_names()]))

    def _select(self, data: Dataset, options: FitOptions) -> selection.Selection:
        chosen = selection.compare(dict(self.candidates), data, self.metric, self._generator("folds"))
        self.best_name_ = chosen.name
        return chosen

    def _fit(self, data: Dataset) -> Outcome:
        if "best_name_" not in vars(self):  # it is itself a part of a larger model
            self._select(data, data.options)
        self.estimator_ = dict(self.candidates)[self.best_name_].fitted_on(data)
        return self.estimator_.report_.as_outcome({})
