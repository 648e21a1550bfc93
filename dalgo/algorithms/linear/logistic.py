"""Logistic regression, binary and multinomial, with an L2 penalty on all but the intercept.

Method: minimise C * (the weighted sum of log losses) + |coefficients|^2 / 2 by quasi-Newton steps.
A fit on a sample gives the start and the first Hessian. Columns are centred and rescaled inside
the solver only, which changes the route and not the optimum.

Guarantee: the objective is convex, so a vanishing gradient certifies the global optimum. The
metrics give the gradient's norm.

Cost: 2 passes to read and profile the data, 1 to sample it, 1 a step (commonly 3 to 10), and 1 or 2
to measure. Each block's summary is the gradient, and at times a Hessian of at most 18 MB.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.linear.objective import LogLossObjective
from dalgo.errors import DataError, UsageError, counted
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import Classifier, ClassWeight
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.report import Outcome
from dalgo.numerics import products
from dalgo.numerics.arrays import Floats
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.newton import minimise
from dalgo.numerics.products import Frame

MOST_COEFFICIENTS = 5_000_000

_SAMPLE_ROWS = 3000  # for each coefficient
_SMALLEST_SAMPLE = 8192
_SAMPLE_TOL = 1e-2


class LogisticRegression(Classifier):
    """Class probabilities whose log odds are linear in the features.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `classes_`, `n_iter_`.
    """

    C: Annotated[float, Field(gt=0, description="The inverse of the penalty's strength.")] = 1.0
    class_weight: ClassWeight = None
    fit_intercept: Annotated[
        bool, Field(description="Whether there is an intercept. It is never penalised.")
    ] = True
    max_iter: Annotated[int, Field(ge=1, description="The most steps over all the rows.")] = 1000
    tol: Annotated[
        float,
        Field(
            gt=0, description="Stop when about tol squared of the objective is left to gain, in any units."
        ),
    ] = 1e-5

    metrics: ClassVar[Mapping[str, str]] = {
        **CLASSIFICATION_METRICS,
        "converged": "1 if the solver reached `tol`, else 0.",
        "iterations": "The solver's steps over all the training rows.",
        "gradient_norm": "The largest entry of the mean objective's gradient, for standardised features.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "coefficients": "Each `term`'s `estimate` in its own units, and the `class` whose odds it raises. "
        "The intercept's term is `intercept`, and a category's is `feature=value`.",
        **CLASSIFICATION_TABLES,
    }

    def _fit(self, data: Dataset) -> Outcome:
        if "intercept" in self._columns.numeric:
            raise UsageError(
                "a feature cannot be named 'intercept', which is the intercept's term; rename it",
                about=("features",),
            )
        totals = data.class_totals
        class_weights = self._class_weights(self.class_weight, totals)
        objective = self._objective(data, class_weights, float(totals @ class_weights))
        cost = objective.curvature_cost(len(self._columns.text))

        start: Floats = np.zeros(objective.free.shape)
        priors = np.log(np.maximum(totals * class_weights, 1e-12 * totals.sum()))
        start[:, -1] = priors[1] - priors[0] if len(start) == 1 else priors - priors.mean()
        point, curvature = start[objective.free], None
        size = data.sample_size(
            max(min(_SAMPLE_ROWS * len(point), data.rows // 32), 10 * len(point), _SMALLEST_SAMPLE)
        )
        if data.rows > 4 * size:
            sample = data.sample(size, self._generator("start"), _even_by_class, totals)
            # Penalised as a data set of its own size would be, so that it does not overfit.
            on_sample = replace(objective, data=sample, penalty=objective.penalty * data.rows / size)
            point = minimise(on_sample, point, tol=_SAMPLE_TOL, max_iter=50, curvature_cost=cost).point
            curvature = on_sample(point, True).curvature
        found = minimise(
            objective, point, tol=self.tol, max_iter=self.max_iter, curvature_cost=cost, curvature=curvature
        )

        solved = objective.coefficients(found.point)
        if len(solved) > 1:
            solved[:, -1] -= solved[:, -1].mean()  # adding one number to every intercept changes nothing
        self.coef_: Floats = solved[:, :-1] * objective.frame.scale
        # Predictions are made from the centre of the data, where they lose no digits.
        self.centre_: Floats = objective.frame.shift
        self.margin_at_centre_: Floats = solved[:, -1].copy()
        self.intercept_: Floats = solved[:, -1] - (self.coef_[:, : len(self.centre_)] * self.centre_).sum(
            axis=1
        )
        self.n_iter_ = found.iterations

        norm = float(np.abs(found.gradient).max())
        metrics = {"converged": found.converged, "iterations": found.iterations, "gradient_norm": norm}
        if found.converged:
            return Outcome(
                metrics,
                "certified",
                f"The objective is convex and its gradient is {norm:.0e}: this is its optimum.",
            )
        advice = (
            "raise `max_iter`"
            if found.iterations == self.max_iter
            else "rounding hides any gain, so raise `tol`"
        )
        return Outcome(
            metrics,
            "none",
            f"After {counted(found.iterations, 'step')} the gradient is {norm:.0e}; {advice}.",
        )

    def _objective(self, data: Dataset, class_weights: Floats, total: float) -> LogLossObjective:
        encoding = data.encoding
        outputs, numeric = len(class_weights) if len(class_weights) > 2 else 1, encoding.numeric_width
        if outputs * encoding.width > MOST_COEFFICIENTS:
            raise DataError(
                f"{outputs:,} classes by {encoding.width:,} columns (one for each category) make "
                f"{outputs * encoding.width:,} coefficients; the limit is {MOST_COEFFICIENTS:,}"
            )
        shift = encoding.mean[:numeric] * self.fit_intercept
        spread = np.hypot(encoding.std, encoding.mean - np.pad(shift, (0, encoding.width - numeric)))
        # Counting the penalty in a column's spread keeps both terms at most 1, whatever its units.
        stiffness = 1 / (np.sqrt(self.C) * np.sqrt(total) * encoding.scale)
        scale = 1 / np.hypot(spread, stiffness)
        penalty = np.tile(np.append(np.square(stiffness * scale), 0.0), (outputs, 1))
        free = np.ones(penalty.shape, bool)
        free[:, -1] = self.fit_intercept
        return LogLossObjective(data, Frame(shift, scale), class_weights / total, penalty, free)

    def _margins(self, matrix: Matrix) -> Floats:
        frame = Frame(self.centre_, np.ones(matrix.width))
        return products.margins(matrix, frame, np.column_stack([self.coef_, self.margin_at_centre_]))

    def _table_schema(self, name: str) -> pa.Schema:
        return pa.schema({"term": pa.string(), "estimate": pa.float64(), "class": self._columns.target_type})

    def _table_columns(self, name: str) -> Sequence[Any]:
        terms, outputs = ["intercept", *self.terms_], len(self.coef_)
        classes = self._classes[-outputs:].take(np.repeat(np.arange(outputs), len(terms)))
        return [terms * outputs, np.column_stack([self.intercept_, self.coef_]).ravel(), classes]


def _even_by_class(rows: Rows, totals: Floats) -> Floats:
    """A rare class gets as much of the sample as a common one."""
    return rows.weights / (len(totals) * np.where(totals > 0, totals, 1.0)).take(rows.labels)
