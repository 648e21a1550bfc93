"""Self-training: a classifier labels the rows that have no target, and learns from them too.

Method: fit on the labelled rows. Each unlabelled row whose likeliest class passes `threshold` takes
that label and keeps it. Fit again, until no row is added.

Guarantee: none. It helps where classes form clusters, and repeats early mistakes where they do not.
Metrics use true labels only, so a holdout shows which.

Cost: for each round, 2 passes to label the rows, and the inner classifier's fit.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.meta.delegating import Delegating
from dalgo.algorithms.nesting import Learner, shared_traits
from dalgo.errors import UsageError
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Integers


class SelfTraining(Delegating):
    """Semi-supervised learning around any classifier with probabilities. A null target means unlabelled.

    Fitted attributes: `estimator_`, `classes_`, `n_iter_`.
    """

    estimator: Annotated[Learner, Field(description="The classifier.")] = "logistic_regression"
    threshold: Annotated[
        float, Field(ge=0, lt=1, description="The probability above which a row takes a label.")
    ] = 0.75
    max_iter: Annotated[int, Field(ge=0, le=100, description="The most rounds of labelling.")] = 10

    metrics: ClassVar[Mapping[str, str]] = {
        **CLASSIFICATION_METRICS,
        "converged": "0 if the last fit's solver stopped short, else 1.",
        "iterations": "The rounds that labelled a row.",
        "pseudo_labelled": "The training rows that were given a label.",
        "unlabelled": "The training rows that are left without one.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "history": "For each `iteration`, from 0, the training rows that are `labelled`.",
        **CLASSIFICATION_TABLES,
    }

    @property
    def traits(self) -> Traits:
        traits = shared_traits("estimator", [self.estimator], "classes")
        if not self.estimator.has_probabilities:
            raise UsageError(
                f"expected an `estimator` with probabilities, but {self.estimator.algorithm()} gives none",
                about=("estimator",),
            )
        return traits._replace(takes_unlabelled=True)

    def _template(self) -> Estimator:
        return self.estimator

    def _own_metrics(self) -> list[str]:
        return [name for name in self.metrics if name not in CLASSIFICATION_METRICS]

    def _fit(self, data: Dataset) -> Outcome:
        teachers: list[Any] = []
        self.labelled_: list[int] = []
        while len(teachers) <= self.max_iter and self.labelled_[-1:] != [data.rows]:
            with data.relabelled(_with_confident_labels, tuple(teachers), self.threshold) as labelled:
                if self.labelled_[-1:] == [labelled.rows]:
                    break
                self.labelled_.append(labelled.rows)
                teachers.append(self.estimator.fitted_on(labelled))
        self.estimator_, self.n_iter_ = teachers[-1], len(teachers) - 1
        first, last = self.labelled_[0], self.labelled_[-1]
        inner = self.estimator_.report_.as_outcome(
            {"iterations": self.n_iter_, "pseudo_labelled": last - first, "unlabelled": data.rows - last}
        )
        notes = inner.notes + ("No training row has a null target, so none was unlabelled.",) * (
            first == data.rows
        )
        statement = "Rows may have taken wrong labels." if inner.metrics["converged"] else inner.statement
        return Outcome(inner.metrics, "none", statement, notes)

    def _table_schema(self, name: str) -> pa.Schema:
        return pa.schema({"iteration": pa.int32(), "labelled": pa.int64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        return [list(range(len(self.labelled_))), self.labelled_]


def _with_confident_labels(rows: Rows, teachers: Sequence[Any], threshold: float) -> Integers:
    labels = rows.labels.copy()
    for teacher in teachers:
        waiting = np.flatnonzero(labels < 0)
        chances = teacher._probabilities(rows.matrix.take(waiting))
        labels[waiting] = np.where(chances.max(axis=0) > threshold, chances.argmax(axis=0), -1)
    return labels
