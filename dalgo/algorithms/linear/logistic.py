"""Logistic regression, binary and multinomial, with an L2, L1 or elastic-net penalty, or none.

Method: minimise C * (the weighted sum of log losses) + the penalty by quasi-Newton steps, proximal
ones for L1. A fit on a sample gives the start and the first Hessian. Columns are centred and rescaled
inside the solver only, which changes the route and not the optimum. With no penalty, collinear
columns are held at 0, and so are the coefficients of the first of three or more classes.

Guarantee: the objective is convex, so a vanishing gradient certifies the global optimum. The
metrics give the gradient's norm. With no penalty, separated classes have no optimum; that is
detected, and the fit then counts as not converged.

Cost: 2 passes to read and profile the data, 1 to sample it, 1 a step (commonly 3 to 10), and 1 or 2
to measure; 3 more with no penalty. Each block's summary is the gradient, and at times a Hessian of at
most 18 MB.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.linear import base, likelihood
from dalgo.algorithms.linear.design import collinearity_notes
from dalgo.algorithms.linear.objective import LinearObjective, Response
from dalgo.errors import UsageError, listing
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import ClassWeight
from dalgo.learning.dataset import Dataset
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome
from dalgo.learning.saving import Saved
from dalgo.numerics.arrays import Floats
from dalgo.numerics.losses import LOG_LOSS
from dalgo.numerics.newton import Minimum, minimise


class LogisticRegression(base.Descending, base.LinearClassifier):
    """Class probabilities whose log odds are linear in the features.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `classes_`, `n_iter_`.
    """

    C: Annotated[
        float, Field(gt=0, allow_inf_nan=True, description="The inverse of the penalty's strength.")
    ] = 1.0
    class_weight: ClassWeight = None
    fit_intercept: base.FitIntercept = True
    max_iter: base.MaxIter = 1000
    tol: base.Tolerance = 1e-5
    penalty: Annotated[
        Literal["l2", "l1", "elasticnet", "none"] | None,
        Field(description="Half the squared L2 norm, the L1 norm, a mix, or none, as with an infinite `C`."),
    ] = "l2"
    l1_ratio: Annotated[
        Annotated[float, Field(ge=0, le=1)] | None,
        Field(description="The share of the penalty that is L1; 0.5 for `elasticnet` unless given."),
    ] = None
    confidence: base.Confidence = 0.95

    metrics: ClassVar[Mapping[str, str]] = {
        **CLASSIFICATION_METRICS,
        **base.SOLVER_METRICS,
        "gradient_norm": "The largest entry of the mean objective's gradient, for standardised features.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "coefficients": base.COEFFICIENTS
        + " `class` is the one whose odds it raises."
        + base.INFERENCE
        + ", which are null under a penalty.",
        "history": base.HISTORY,
        **CLASSIFICATION_TABLES,
    }

    @property
    def _is_penalised(self) -> bool:
        return self.penalty not in (None, "none") and np.inf > self.C

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        if self.l1_ratio not in (None, 1.0 if self.penalty == "l1" else 0.0) and self.penalty not in (
            "l2",
            "elasticnet",
        ):
            raise UsageError(
                f"`l1_ratio` is for `penalty: elasticnet`, not {self.penalty or 'none'}", about=("l1_ratio",)
            )
        super()._plan(schema, options)

    def _fit(self, data: Dataset) -> Outcome:
        class_weights = self._class_weights(self.class_weight, data.class_totals)
        totals = data.class_totals * class_weights
        objective = self._objective(data, class_weights, float(totals.sum()))
        if self.solver == "gd":
            found = self._descend(objective, self.tol, self.max_iter, max(len(totals) / 2, 1))
        else:
            found = self._minimise(data, objective, totals)

        solved = objective.coefficients(found.point)
        if len(solved) > 1 and self._is_penalised:
            solved[:, -1] -= solved[:, -1].mean()  # adding one number to every intercept changes nothing
        self._adopt(solved, objective.frame)
        self.n_iter_, self.history_ = found.iterations, np.array(found.history)
        self.std_errors_: Floats | None = None
        outcome = base.solver_outcome(found, self.max_iter, {"gradient_norm": found.history[-1][2]})
        if self._is_penalised:
            return outcome
        outcome = outcome._replace(notes=tuple(collinearity_notes(data, objective.free[-1, :-1])))
        return (
            self._with_inference(data, objective, found, float(totals.sum()), outcome)
            if found.converged
            else outcome
        )

    def _objective(self, data: Dataset, class_weights: Floats, total: float) -> LinearObjective:
        strength = 1 / self.C / total if self._is_penalised else 0.0
        ratio = (
            {"l1": 1.0, "elasticnet": 0.5}.get(self.penalty or "", 0.0)
            if self.l1_ratio is None
            else self.l1_ratio
        )
        objective = LinearObjective.over(
            data,
            Response(LOG_LOSS, class_weights / total),
            len(class_weights) if len(class_weights) > 2 else 1,
            l1=strength * ratio,
            l2=strength * (1 - ratio),
            fit_intercept=self.fit_intercept,
            standardised=self._standardises,
        )
        return objective if self._is_penalised else likelihood.identifiable(objective)

    def _minimise(self, data: Dataset, objective: LinearObjective, totals: Floats) -> Minimum:
        start: Floats = np.zeros(objective.free.shape)
        priors = np.log(np.maximum(totals, 1e-12 * totals.sum()))
        start[:, -1] = (priors - (priors.mean() if len(start) > 1 and self._is_penalised else priors[0]))[
            -len(start) :
        ]
        point, curvature = start[objective.free], None
        # With no penalty, a sample may be separated where the whole is not.
        if self._is_penalised and (sampled := objective.on_sample(data, self._generator("start"))):
            point, curvature = sampled.warm_start(point)
        return minimise(
            objective,
            point,
            tol=self.tol,
            max_iter=self.max_iter,
            curvature_cost=objective.curvature_cost,
            curvature=curvature,
            l1=objective.l1,
            floor=0.0 if self._is_penalised else 1e-3,
        )

    def _with_inference(
        self, data: Dataset, objective: LinearObjective, found: Minimum, weight: float, outcome: Outcome
    ) -> Outcome:
        self.std_errors_, separating = likelihood.infer(objective, found.point, weight)
        if separating is None:
            wide = ("It has too many coefficients for standard errors.",) * objective.is_wide
            return outcome._replace(notes=outcome.notes + wide)
        terms = np.array(data.encoding.terms(data.columns), object)[separating]
        statement = (
            f"The classes are separated by {listing(terms)}, so the likelihood has no maximum and "
            "the coefficients would grow without end; use a penalty."
        )
        return Outcome(outcome.metrics | {"converged": 0}, "none", statement, outcome.notes)

    def _table_schema(self, name: str) -> pa.Schema:
        if name == "history":
            return base.HISTORY_SCHEMA
        return pa.unify_schemas([super()._table_schema(name), pa.schema(base.INFERENCE_FIELDS)])

    def _table_columns(self, name: str) -> Sequence[Any]:
        if name == "history":
            return base.history_columns(self.history_)
        columns = super()._table_columns(name)
        errors = np.full(len(columns[1]), np.nan) if self.std_errors_ is None else self.std_errors_.ravel()
        return [*columns, *base.inference_columns(columns[1], errors, self.confidence)]

    @classmethod
    def restored(cls, saved: Saved) -> Self:
        """Format 1 kept neither a history nor standard errors."""
        return super().restored(
            saved._replace(state={"history_": np.empty((0, 3)), "std_errors_": None} | saved.state)
        )
