"""A linear support vector machine; with more than two classes, one for each against the rest.

Method: minimise C * (the weighted sum of hinge or squared hinge losses) + |coefficients|^2 / 2 by
quasi-Newton steps from a fit on a sample. The hinge is rounded off over a width that shrinks until the
duality gap is met. The intercept is not penalised, so shifting a feature changes nothing, and a large
`C` gives the hard margin.

Guarantee: the duality gap, of the true loss, bounds how far the objective is above its least.

Cost: 2 passes to read and profile the data, 1 to sample it, for each class 1 a step and 1 a
certificate, and 1 or 2 to measure. Up to 10,000 support vectors are kept, which takes 1 more.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.linear import base
from dalgo.algorithms.linear.objective import LinearObjective, Response
from dalgo.algorithms.svm import primal
from dalgo.algorithms.svm.support import SUPPORT_TABLE, SVM_METRICS, Machine, outcome_of, sides_of
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import ClassWeight
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Array, Floats
from dalgo.numerics.factor import column_norms
from dalgo.numerics.losses import named_loss
from dalgo.numerics.products import Frame

_MOST_SUPPORT_KEPT = 10_000
_MOST_VALUES_KEPT = 2_000_000


class LinearSVC(Machine, base.LinearClassifier):
    """The boundary of widest margin. It gives margins, and no probabilities.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `margin_`, `classes_`,
    `n_iter_`; and `support_`, `support_vectors_` and `dual_coef_`, where they are kept.
    """

    C: Annotated[float, Field(gt=0, description="The cost of a row's falling short of the margin.")] = 1.0
    loss: Annotated[
        Literal["squared_hinge", "hinge"], Field(description="Of a row's shortfall: its square, or itself.")
    ] = "squared_hinge"
    class_weight: ClassWeight = None
    fit_intercept: base.FitIntercept = True
    max_iter: Annotated[int, Field(ge=1, description="The most steps over all the rows, for each class.")] = (
        1000
    )
    tol: Annotated[
        float, Field(gt=0, description="Stop when the duality gap is this share of the objective.")
    ] = 1e-5

    metrics: ClassVar[Mapping[str, str]] = {
        **{name: text for name, text in CLASSIFICATION_METRICS.items() if name != "log_loss"},
        **SVM_METRICS,
        "margin": (
            "From the boundary to either margin, 1 / |coefficients| "
            "after any scaling; the least of the classes'."
        ),
    }
    tables: ClassVar[Mapping[str, str]] = {
        "coefficients": base.COEFFICIENTS + " `class` is the one whose margin it raises.",
        "support_vectors": SUPPORT_TABLE + " Beyond 10,000 they are not kept, and it is an error to ask.",
        **CLASSIFICATION_TABLES,
    }

    def _fit(self, data: Dataset) -> Outcome:
        class_weights = self._class_weights(self.class_weight, data.class_totals)
        total = float(data.class_totals @ class_weights)
        response = Response(named_loss(self.loss), class_weights / total)
        objective = LinearObjective.over(
            data, response, 1, l1=0.0, l2=1 / self.C / total, fit_intercept=self.fit_intercept
        )
        sampled, solutions = objective.on_sample(data, self._generator("start")), []
        for positive in sides_of(len(class_weights)):
            against = response._replace(positive=positive)
            on_sample = sampled and replace(sampled, response=against)
            solutions.append(
                primal.solve(replace(objective, response=against), on_sample, self.tol, self.max_iter)
            )
        self._adopt(np.vstack([each.coefficients for each in solutions]), objective.frame)

        with np.errstate(divide="ignore"):
            self.margin_: Floats = 1 / column_norms((self.coef_ / data.encoding.scale).T)
        self.n_iter_ = max(each.iterations for each in solutions)
        support, gap = sum(each.support for each in solutions), max(each.gap for each in solutions)
        self._keep_support()
        if support <= _MOST_SUPPORT_KEPT and support * data.encoding.width <= _MOST_VALUES_KEPT:
            problems = [
                (each.objective.coefficients(each.point), each.objective.response) for each in solutions
            ]
            positions, labels, points, duals = map(
                np.concatenate, data.reduce(_support_vectors, objective.frame, problems)
            )
            self._keep_support(positions, labels, points, duals.T * self.C * total)
        outcome = outcome_of(gap, self.n_iter_, support, gap <= self.tol, self.n_iter_ >= self.max_iter)
        return outcome._replace(metrics=outcome.metrics | {"margin": float(self.margin_.min())})

    def _table_schema(self, name: str) -> pa.Schema | None:
        return self._support_schema() if name == "support_vectors" else super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        return self._support_columns() if name == "support_vectors" else super()._table_columns(name)


def _support_vectors(
    rows: Rows, frame: Frame, problems: list[tuple[Floats, Response]]
) -> tuple[list[Array], ...]:
    duals = np.array([primal.dual_variables(rows, frame, *problem)[0] for problem in problems])
    found = np.flatnonzero(duals.any(axis=0))
    return [rows.first + found], [rows.labels[found]], [rows.matrix.points(found)], [duals.T[found]]
