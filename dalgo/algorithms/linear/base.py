"""What the linear models share: coefficients in the features' own units, their tables, and the solvers."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field
lazy from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dalgo.algorithms.linear.objective import LinearObjective
from dalgo.errors import UsageError, counted
from dalgo.learning.classifier import Classifier
from dalgo.learning.estimator import Estimator, Traits
from dalgo.learning.options import FitOptions
from dalgo.learning.regressor import Regressor
from dalgo.learning.report import Outcome
from dalgo.numerics import products
from dalgo.numerics.arrays import Floats
from dalgo.numerics.descent import Step, descend, largest_curvature
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.newton import Evaluation, Minimum, QuadraticModel
from dalgo.numerics.products import Frame

FitIntercept = Annotated[bool, Field(description="Whether there is an intercept. It is never penalised.")]
Tolerance = Annotated[
    float,
    Field(gt=0, description="Stop when about tol squared of the objective is left to gain, in any units."),
]
MaxIter = Annotated[int, Field(ge=1, description="The most steps over all the rows.")]
Confidence = Annotated[float, Field(gt=0, lt=1, description="The level of the intervals.")]

COEFFICIENTS = (
    "Each `term`'s `estimate`, in its own units. "
    "The intercept's term is `intercept`, and a category's is `feature=value`."
)
INFERENCE = " Also `std_error`, `statistic`, `p_value`, and the bounds `conf_low` and `conf_high`"
HISTORY = (
    "Each `iteration`'s `cost` (the mean objective), the `step` that reached it, and the `gradient_norm`."
)
HISTORY_SCHEMA = pa.schema(
    {"iteration": pa.int32(), "cost": pa.float64(), "step": pa.float64(), "gradient_norm": pa.float64()}
)
INFERENCE_FIELDS = dict.fromkeys(["std_error", "statistic", "p_value", "conf_low", "conf_high"], pa.float64())
SOLVER_METRICS = {
    "converged": "1 if the solver reached `tol`, else 0.",
    "iterations": "The solver's steps over all the training rows.",
}


class _Coefficients:
    coef_: Floats
    intercept_: Any
    # Predictions are made from the centre of the data, where they lose no digits.
    centre_: Floats
    margin_at_centre_: Floats


class Linear(Estimator, _Coefficients):
    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        super()._plan(schema, options)
        if "intercept" in self._columns.numeric:
            raise UsageError(
                "a feature cannot be named 'intercept', which is the intercept's term; rename it",
                about=("features",),
            )

    def _adopt(self, coefficients: Floats, frame: Frame) -> None:
        """From (outputs, width + 1), for the columns in that frame."""
        self.coef_ = coefficients[:, :-1] * frame.scale
        self.centre_, self.margin_at_centre_ = frame.shift, coefficients[:, -1].copy()
        self.intercept_ = self.margin_at_centre_ - (self.coef_[:, : len(frame.shift)] * frame.shift).sum(
            axis=1
        )

    def _margins(self, matrix: Matrix) -> Floats:
        frame = Frame(self.centre_, np.ones(matrix.width))
        return products.margins(
            matrix, frame, np.column_stack([np.atleast_2d(self.coef_), self.margin_at_centre_])
        )

    def _estimates(self) -> list[Any]:
        """The columns `term` and `estimate`."""
        estimates = np.column_stack([np.atleast_1d(self.intercept_), np.atleast_2d(self.coef_)])
        return [["intercept", *self.terms_] * len(estimates), estimates.ravel()]


class LinearClassifier(Linear, Classifier):
    @property
    def traits(self) -> Traits:
        return Traits("classes", takes_sparse=True)

    def _table_schema(self, name: str) -> pa.Schema | None:
        return pa.schema({"term": pa.string(), "estimate": pa.float64(), "class": self._columns.target_type})

    def _table_columns(self, name: str) -> Sequence[Any]:
        outputs, width = self.coef_.shape
        return [*self._estimates(), self._classes[-outputs:].take(np.repeat(np.arange(outputs), width + 1))]


class LinearRegressor(Linear, Regressor):
    @property
    def traits(self) -> Traits:
        return Traits("numbers", takes_sparse=True)

    def _adopt(self, coefficients: Floats, frame: Frame) -> None:
        super()._adopt(coefficients, frame)
        self.coef_, self.intercept_ = self.coef_[0], float(self.intercept_[0])

    def _predictions(self, matrix: Matrix) -> Floats:
        return self._margins(matrix)[0]

    def _table_schema(self, name: str) -> pa.Schema | None:
        return pa.schema({"term": pa.string(), "estimate": pa.float64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        return self._estimates()


class Descending(Estimator):
    """The choice of plain gradient descent in place of a model's own solver."""

    _: KW_ONLY
    solver: Annotated[
        Literal["auto", "gd"],
        Field(description="`gd` is batch gradient descent from 0; `auto` is far quicker."),
    ] = "auto"
    learning_rate: Annotated[
        Annotated[float, Field(gt=0)] | Literal["line_search", "1/L"],
        Field(
            description="For `gd`: a line search or 1/L, on standardised features; "
            "or a fixed step, on the features as `scale` leaves them."
        ),
    ] = "line_search"

    tables: ClassVar[Mapping[str, str]]

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        if self.solver != "gd" and self.learning_rate != "line_search":
            raise UsageError("`learning_rate` is for `solver: gd`", about=("learning_rate",))
        super()._plan(schema, options)

    @property
    def _standardises(self) -> bool:
        return isinstance(self.learning_rate, str)

    def _descend(
        self, objective: LinearObjective, tol: float, max_iter: int, headroom: float = 1.0
    ) -> Minimum:
        """`headroom` is how much the curvature anywhere may exceed that at 0."""
        start, l1 = np.zeros(int(objective.free.sum())), objective.l1
        first, model = objective(start, True), QuadraticModel()
        assert first.curvature is not None
        model.reset(first.curvature, bool(l1.any()))
        step: Step = "line_search"
        if self.learning_rate != "line_search":
            is_fixed = self.learning_rate != "1/L"
            step = (
                float(self.learning_rate)
                if is_fixed
                else 1 / (headroom * largest_curvature(objective, start, first))
            )

        def is_done(point: Floats, here: Evaluation) -> bool:
            value = here.value + float(l1 @ np.abs(point)) + tol**2 * first.value
            return -model.move(point, here.gradient, l1).slope <= 2 * tol**2 * value

        return descend(objective, start, step, is_done, max_iter, l1)


def history_columns(history: Floats) -> list[Any]:
    """From (iterations, 3), as `Minimum.history` lists them."""
    return [
        np.arange(len(history), dtype=np.int32),
        *(pa.array(each, from_pandas=True) for each in history.T),
    ]


def inference_columns(
    estimates: Floats, errors: Floats, confidence: float, freedom: float = np.inf
) -> list[pa.Array]:
    """Of `INFERENCE_FIELDS`, by Student's t or the normal distribution. An error of NaN gives nulls."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = np.where(errors > 0, estimates / errors, np.nan)
    tails = ndtr(-np.abs(statistics)) if np.isinf(freedom) else stdtr(freedom, -np.abs(statistics))
    reach = errors * (
        ndtri((1 + confidence) / 2) if np.isinf(freedom) else stdtrit(freedom, (1 + confidence) / 2)
    )
    columns = (errors, statistics, 2 * tails, estimates - reach, estimates + reach)
    return [pa.array(each, from_pandas=True) for each in columns]


def solver_outcome(
    found: Minimum, max_iter: int, metrics: dict[str, float], notes: Sequence[str] = ()
) -> Outcome:
    norm = found.history[-1][2]
    metrics = {"converged": found.converged, "iterations": found.iterations, **metrics}
    if found.converged:
        statement = f"The objective is convex and its gradient is {norm:.0e}: this is its optimum."
        return Outcome(metrics, "certified", statement, tuple(notes))
    advice = "raise `max_iter`" if found.iterations == max_iter else "rounding hides any gain, so raise `tol`"
    statement = f"After {counted(found.iterations, 'step')} the gradient is {norm:.0e}; {advice}."
    return Outcome(metrics, "none", statement, tuple(notes))
