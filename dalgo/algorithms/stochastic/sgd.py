"""Linear models by mini-batch stochastic gradient descent, in parallel.

Method: minimise the mean loss plus `alpha` times the penalty. The rows are dealt at random into shards;
each shard takes steps from the same coefficients, and their results are averaged. The steps are on
standardised columns, whatever their units, which changes the route and not the optimum. Sparse columns
stay sparse. Of more than two classes, log loss is multinomial, and other losses set each against the rest.

Guarantee: with a falling step the averaged coefficients tend to the optimum in expectation. No gap is
certified; `logistic_regression`, `linear_svc` and `ridge` certify theirs, often in less time.

Cost: 2 passes to read and profile the data, 1 to sample it, 2 to shuffle it into a second cache of 4
bytes a value, 1 an epoch, and 1 to measure.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.linear import base
from dalgo.algorithms.linear.objective import LinearObjective, Response
from dalgo.algorithms.stochastic import training
from dalgo.algorithms.stochastic.training import Plan, Stochastic
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import ClassWeight
from dalgo.learning.dataset import Dataset
from dalgo.learning.regressor import REGRESSION_METRICS
from dalgo.numerics.arrays import Floats
from dalgo.numerics.descent import largest_curvature
from dalgo.numerics.layers import IDENTITY, Layout
from dalgo.numerics.losses import LOG, MARGIN, named_loss, squared_error
from dalgo.numerics.minibatch import Rule
from dalgo.numerics.penalties import Penalty
from dalgo.numerics.products import Frame

_HALF_LIFE = 200.0  # steps
_ADAM_RATE = 0.05


class _SGD(base.Linear, Stochastic):
    _: KW_ONLY
    penalty: Annotated[
        Literal["l2", "l1", "elasticnet"] | None,
        Field(description="Half the squared L2 norm, the L1 norm, a mix, or none."),
    ] = "l2"
    alpha: Annotated[float, Field(ge=0, description="The penalty's strength.")] = 1e-4
    l1_ratio: Annotated[float, Field(ge=0, le=1, description="For `elasticnet`, the share that is L1.")] = (
        0.15
    )
    fit_intercept: base.FitIntercept = True
    max_iter: Annotated[int, Field(ge=1, description="The most epochs. `partial_fit` runs one.")] = 1000
    optimizer: Annotated[
        Literal["sgd", "momentum", "adam"], Field(description="Plain steps, Nesterov's momentum, or Adam.")
    ] = "sgd"
    momentum: Annotated[float, Field(ge=0, lt=1, description="For `momentum` and `adam`.")] = 0.9
    learning_rate: Annotated[
        Literal["invscaling", "constant", "optimal", "adaptive"],
        Field(
            description="After t steps: `eta0` / (1 + t / 200)^`power_t`; `eta0`; "
            "1 / (1 / `eta0` + `alpha` t); "
            "or `eta0` cut by 5 whenever the loss stops falling."
        ),
    ] = "invscaling"
    eta0: Annotated[
        Annotated[float, Field(gt=0)] | None,
        Field(description="The first step, on standardised features; by default from the data's curvature."),
    ] = None
    power_t: Annotated[float, Field(ge=0, le=1, description="For `invscaling`.")] = 0.5
    average: Annotated[
        bool, Field(description="Give the mean of the steps' coefficients, the later counting more.")
    ] = True

    _guarantee: ClassVar[Any] = "in expectation"
    _promise: ClassVar[str] = (
        "The objective is convex, and the steps tend to its optimum; no gap is certified."
    )

    def _linear_response(self, data: Dataset) -> Response:
        raise NotImplementedError

    def _objective(self, data: Dataset, batch: int) -> LinearObjective:
        response, encoding = self._linear_response(data), data.encoding
        if not self.fit_intercept and not self.training_ and data.profile.target:
            response = response._replace(origin=0.0)
        ratio = {"l1": 1.0, "elasticnet": self.l1_ratio}.get(self.penalty or "", 0.0)
        # A linear loss shrinks with the target's unit, and a quadratic one with its square.
        strength = (
            self.alpha * (self.penalty is not None) * (response.unit if response.loss.bend > 1e9 else 1.0)
        )
        # A rare column is not stretched so far that one row would swamp a batch.
        present = training.shares_present(data)
        typical = np.hypot(encoding.std, encoding.mean) / np.sqrt(np.maximum(present, 1e-300) * batch)
        typical[: encoding.numeric_width] = 0.0
        objective = LinearObjective.over(
            data,
            response,
            encoding.class_count if encoding.class_count > 2 else 1,
            l1=strength * ratio / response.unit,
            l2=strength * (1 - ratio),
            fit_intercept=self.fit_intercept,
            least_spread=typical,
        )
        return training.in_frame(objective, Frame(*self.training_["frame"])) if self.training_ else objective

    def _plan_training(self, data: Dataset, batch: int) -> tuple[Plan, Floats]:
        objective, numeric = self._objective(data, batch), data.encoding.numeric_width
        layout = Layout.of(numeric, data.encoding.width - numeric, [len(objective.free)])
        touched = training.touched_shares(training.shares_present(data), batch)
        l1, l2 = (each.T / touched for each in objective.penalty)
        l1[-1] = 0.0 if self.fit_intercept else 1e30  # which holds it at 0

        loss = objective.response.loss
        # A hinge has no curvature, and counts as if its slope changed over a margin of 1.
        bend = (0.25 if len(objective.free) == 1 else 0.5) if loss.kind == LOG else min(loss.bend, loss.cap)
        momentum = 0.0 if self.optimizer == "sgd" else self.momentum
        rate = self.eta0 or self.training_.get("rate")
        if rate is None:
            rate = (
                _ADAM_RATE
                if self.optimizer == "adam"
                else (1 - momentum) / (bend * self._spread(data, objective, batch))
            )
        strongest = float(objective.penalty.l2.max())
        half_life, power = {
            "invscaling": (_HALF_LIFE, self.power_t),
            "optimal": (1 / (rate * strongest) if strongest else np.inf, 1.0),
        }.get(self.learning_rate, (1.0, 0.0))
        damping = bend / (1 - momentum) if self.eta0 is None and self.optimizer != "adam" else 0.0
        rule = Rule(
            float(rate),
            float(half_life),
            power,
            momentum,
            0.999 * (self.optimizer == "adam"),
            damping,
            self.average,
        )
        penalty = layout.pack([np.minimum(l1, 1e30)]), layout.pack([l2])
        plan = Plan(
            objective.frame,
            objective.response,
            layout,
            IDENTITY,
            penalty,
            rule,
            batch,
            self.learning_rate == "adaptive",
        )
        return plan, np.zeros(layout.size, np.float32)

    def _spread(self, data: Dataset, objective: LinearObjective, batch: int) -> float:
        """A bound on the second moments of a batch's columns, in their widest direction."""
        sample = data.sample(2000, self._generator("curvature"))
        sample = replace(sample, targets=np.zeros(len(sample)))
        squares = replace(
            objective,
            data=sample,
            response=Response(squared_error(), np.array([1 / max(float(sample.weights.sum()), 1e-300)])),
            penalty=Penalty(*np.zeros((2, 1, objective.free.shape[1]))),
            free=np.ones((1, objective.free.shape[1]), bool),
        )
        origin, encoding = np.zeros(objective.free.shape[1]), data.encoding
        offsets = encoding.mean - np.pad(
            objective.frame.shift, (0, encoding.width - len(objective.frame.shift))
        )
        trace = 1 + np.square(np.hypot(encoding.std, offsets) * objective.frame.scale).sum()
        return (
            max(largest_curvature(squares, origin, squares(origin, len(origin) <= 100)), 1.0)
            + float(trace) / batch
        )

    def _take_weights(self, plan: Plan, weights: Floats) -> None:
        coefficients = plan.layout.unpack(weights)[0].T * plan.response.unit
        coefficients[:, -1] += plan.response.origin
        self._adopt(coefficients, plan.frame)

    def _finish(self, data: Dataset, plan: Plan, weights: Floats) -> None:
        objective = self._objective(data, plan.batch) if self.penalty in ("l1", "elasticnet") else None
        if objective is not None:
            # Averages are seldom exactly 0, so those that a step on all the rows would zero are zeroed.
            objective = replace(
                objective,
                response=plan.response._replace(class_weights=plan.response.class_weights / data.rows),
            )
            coefficients = plan.layout.unpack(weights)[0].T
            point, loss = coefficients[objective.free], plan.response.loss
            pulls = point * min(loss.bend, loss.cap) - objective(point, False).gradient
            coefficients[objective.free] = np.where(np.abs(pulls) <= objective.l1, 0.0, point)
            weights = plan.layout.pack([coefficients.T])
        self._take_weights(plan, weights)

    def _table_schema(self, name: str) -> pa.Schema | None:
        return training.HISTORY_SCHEMA if name == "history" else super()._table_schema(name)

    def _table_columns(self, name: str) -> Sequence[Any]:
        return self._history_columns() if name == "history" else super()._table_columns(name)


class SGDClassifier(_SGD, base.LinearClassifier):
    """A linear classifier by stochastic gradient descent. Only `log_loss` gives probabilities.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `classes_`, `n_iter_`.
    """

    loss: Annotated[
        Literal["hinge", "log_loss", "squared_hinge", "modified_huber", "perceptron"],
        Field(description="Of each row's margin."),
    ] = "hinge"
    class_weight: ClassWeight = None

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **training.STOCHASTIC_METRICS}
    tables: ClassVar[Mapping[str, str]] = {
        "coefficients": base.COEFFICIENTS + " `class` is the one whose margin it raises.",
        "history": training.HISTORY,
        **CLASSIFICATION_TABLES,
    }

    @property
    def has_probabilities(self) -> bool:
        return named_loss(self.loss).kind != MARGIN

    def _linear_response(self, data: Dataset) -> Response:
        return self._response(
            data, lambda _: named_loss(self.loss), self._class_weights(self.class_weight, data.class_totals)
        )


class SGDRegressor(_SGD, base.LinearRegressor):
    """A linear regression by stochastic gradient descent.

    Fitted attributes: `coef_` and `intercept_` (in the features' own units), `n_iter_`.
    """

    loss: Annotated[
        Literal["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"],
        Field(description="Of each row's error."),
    ] = "squared_error"
    epsilon: Annotated[
        float,
        Field(gt=0, description="The error at which `huber` turns linear, or below which the others are 0."),
    ] = 0.1

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **training.STOCHASTIC_METRICS}
    tables: ClassVar[Mapping[str, str]] = {"coefficients": base.COEFFICIENTS, "history": training.HISTORY}

    def _linear_response(self, data: Dataset) -> Response:
        return self._response(data, lambda unit: named_loss(self.loss, self.epsilon / unit), np.ones(1))
