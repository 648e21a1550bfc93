"""Multi-layer perceptrons, by mini-batch stochastic gradient descent in parallel.

Method: the rows are dealt at random into shards; each shard takes steps from the same weights, and
their results are averaged, often at first and then once an epoch. Numeric features and a regression's
target are always standardised, and text stays sparse. Training is in float32. The model is the mean of
the steps' weights, the later counting more.

Guarantee: none, since the loss is not convex. Use a holdout, and `early_stopping` against overfitting.

Cost: 2 passes to read and profile the data, 2 to shuffle it into a second cache of 4 bytes a value,
1 an epoch, and 1 or 2 to measure. Each task holds 7 copies of the weights, which are at most 5 million.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.linear.objective import MOST_COEFFICIENTS
from dalgo.algorithms.stochastic import training
from dalgo.algorithms.stochastic.training import Plan, Stochastic
from dalgo.errors import DataError
from dalgo.learning.class_metrics import CLASSIFICATION_METRICS, CLASSIFICATION_TABLES
from dalgo.learning.classifier import Classifier
from dalgo.learning.dataset import Dataset
from dalgo.learning.regressor import REGRESSION_METRICS, Regressor
from dalgo.numerics import layers, products
from dalgo.numerics.arrays import Floats
from dalgo.numerics.blas import single_threaded_blas
from dalgo.numerics.layers import Layout
from dalgo.numerics.losses import LOG_LOSS, squared_error
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.minibatch import Rule
from dalgo.numerics.products import Frame

_ACTIVATIONS = {
    "relu": layers.RELU,
    "logistic": layers.LOGISTIC,
    "sigmoid": layers.LOGISTIC,
    "tanh": layers.TANH,
    "identity": layers.IDENTITY,
}
_Units = Annotated[int, Field(ge=1, le=10_000)]


class _Network(Stochastic):
    hidden_layer_sizes: Annotated[
        Annotated[list[_Units], Field(max_length=100)] | _Units,
        Field(description="The units in each hidden layer."),
    ] = (100,)  # type: ignore[assignment]
    activation: Annotated[
        Literal["relu", "logistic", "sigmoid", "tanh", "identity"],
        Field(description="Of the hidden layers. `sigmoid` is `logistic`."),
    ] = "relu"
    solver: Annotated[
        Literal["adam", "sgd"], Field(description="Adam, or steps with Nesterov's momentum.")
    ] = "adam"
    alpha: Annotated[
        float,
        Field(
            ge=0,
            description="Weight decay: half this times the squared weights is added to a batch's summed "
            "loss.",
        ),
    ] = 1e-4
    learning_rate: Annotated[
        Literal["constant", "invscaling", "adaptive"],
        Field(
            description="The step stays, falls as 1 / sqrt(1 + t / 1000), "
            "or is cut by 5 whenever the loss stops falling."
        ),
    ] = "constant"
    learning_rate_init: Annotated[float, Field(gt=0, description="The first step.")] = 1e-3
    momentum: Annotated[
        float, Field(ge=0, lt=1, description="The share of its velocity that a step keeps.")
    ] = 0.9
    max_iter: Annotated[int, Field(ge=1, description="The most epochs. `partial_fit` runs one.")] = 200
    _: KW_ONLY
    n_iter_no_change: training.Patience = 10

    def _plan_training(self, data: Dataset, batch: int) -> tuple[Plan, Floats]:
        encoding, numeric, classes = data.encoding, data.encoding.numeric_width, data.encoding.class_count
        hidden = (
            [self.hidden_layer_sizes] if isinstance(self.hidden_layer_sizes, int) else self.hidden_layer_sizes
        )
        units = [*hidden, classes if classes > 2 else 1]
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise([encoding.width, *units])]
        if (size := sum(rows * columns for rows, columns in shapes)) > MOST_COEFFICIENTS:
            raise DataError(
                f"{encoding.width:,} columns (one for each category) make {size:,} weights; "
                f"the limit is {MOST_COEFFICIENTS:,}"
            )
        layout, present = Layout.of(numeric, encoding.width - numeric, units), training.shares_present(data)
        # A scattered column's entries are brought to a size of 1, as an indicator's are.
        spread = np.hypot(encoding.std, encoding.mean) / np.sqrt(np.maximum(present, 1e-300))
        spread[:numeric] = encoding.std[:numeric]
        frame = Frame(encoding.mean[:numeric], 1 / np.where(spread > 0, spread, np.inf))
        frame = Frame(*self.training_.get("frame", frame))

        decays = [
            np.pad(np.full((rows - 1, columns), self.alpha / batch), ((0, 1), (0, 0)))
            for rows, columns in shapes
        ]
        decays[0] /= training.touched_shares(present, batch)
        schedule = (1000.0, 0.5) if self.learning_rate == "invscaling" else (1.0, 0.0)
        rule = Rule(
            self.learning_rate_init, *schedule, self.momentum, 0.999 * (self.solver == "adam"), 0.0, True
        )
        response = self._response(data, lambda _: LOG_LOSS if classes else squared_error(), np.ones(classes))
        penalty = np.zeros(layout.size, np.float32), layout.pack(decays)
        plan = Plan(
            frame,
            response,
            layout,
            _ACTIVATIONS[self.activation],
            penalty,
            rule,
            batch,
            self.learning_rate == "adaptive",
        )

        # Glorot's bounds, counting only the inputs that a row has.
        generator, gain = self._generator("weights"), 2 if plan.activation == layers.LOGISTIC else 6
        fans = pairwise([int(present.sum()), *units])
        first = [
            generator.uniform(-1, 1, shape) * np.sqrt(gain / sum(fan))
            for shape, fan in zip(shapes, fans, strict=True)
        ]
        # A category that is seldom met must not keep a random effect.
        first[0][:-1] *= (
            np.minimum(present * data.rows / 100, 1.0)[:, None]
            ** (np.arange(encoding.width) >= numeric)[:, None]
        )
        return plan, layout.pack(first)

    def _take_weights(self, plan: Plan, weights: Floats) -> None:
        self.layers_: list[Floats] = plan.layout.unpack(weights)
        self.layers_[-1] *= plan.response.unit
        self.layers_[-1][-1] += plan.response.origin
        self.frame_: tuple[Floats, Floats] = (plan.frame.shift, plan.frame.scale)

    @property
    def coefs_(self) -> list[Floats]:
        self._require_fitted()
        return [self.layers_[0][:-1] * self.frame_[1][:, None], *(layer[:-1] for layer in self.layers_[1:])]

    @property
    def intercepts_(self) -> list[Floats]:
        shift = self.coefs_[0][: len(self.frame_[0])].T @ self.frame_[0]
        return [self.layers_[0][-1] - shift, *(layer[-1] for layer in self.layers_[1:])]

    @property
    def loss_curve_(self) -> list[float]:
        self._require_fitted()
        return self.history_[:, 0].tolist()

    @single_threaded_blas()
    def _margins(self, matrix: Matrix) -> Floats:
        frame, first, parts = Frame(*self.frame_), np.ascontiguousarray(self.layers_[0].T), []
        # Each strip pays for the first layer's weights, so many of them call for long strips.
        for strip in matrix.strips(
            min(max(1024, matrix.width), max(2**21 // max(map(len, self.layers_[1:]), default=1), 1))
        ):
            signals = products.margins(strip, frame, first)
            for layer in self.layers_[1:]:
                signals = layer[:-1].T @ _activated(signals, _ACTIVATIONS[self.activation]) + layer[-1:].T
            parts.append(signals)
        return np.concatenate(parts, axis=1)

    def _table_schema(self, name: str) -> pa.Schema:
        return training.HISTORY_SCHEMA

    def _table_columns(self, name: str) -> Sequence[Any]:
        return self._history_columns()


def _activated(signals: Floats, activation: int) -> Floats:
    if activation == layers.RELU:
        return np.maximum(signals, 0, out=signals)
    if activation == layers.LOGISTIC:
        return (np.tanh(signals / 2) + 1) / 2
    return np.tanh(signals, out=signals) if activation == layers.TANH else signals


class MLPClassifier(_Network, Classifier):
    """A neural network that gives class probabilities.

    Fitted attributes: `coefs_` and `intercepts_` (for the features' own units), `loss_curve_`,
    `classes_`, `n_iter_`.
    """

    metrics: ClassVar[Mapping[str, str]] = {**CLASSIFICATION_METRICS, **training.STOCHASTIC_METRICS}
    tables: ClassVar[Mapping[str, str]] = {"history": training.HISTORY, **CLASSIFICATION_TABLES}


class MLPRegressor(_Network, Regressor):
    """A neural network of least squared error.

    Fitted attributes: `coefs_` and `intercepts_` (for the features' own units), `loss_curve_`, `n_iter_`.
    """

    metrics: ClassVar[Mapping[str, str]] = {**REGRESSION_METRICS, **training.STOCHASTIC_METRICS}
    tables: ClassVar[Mapping[str, str]] = {"history": training.HISTORY}

    def _predictions(self, matrix: Matrix) -> Floats:
        return self._margins(matrix)[0]
