"""Epochs of local SGD, for linear models and networks alike.

In a round, every shard takes steps from the same weights, and the results are averaged. Rounds start
short, while the shards would drift apart, and grow to a whole epoch.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from math import ceil
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.linear.objective import LinearObjective, Response
from dalgo.algorithms.stochastic.shards import shard_count, sharded
from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, counted
from dalgo.learning.dataset import Dataset, Rows
from dalgo.learning.estimator import Traits
from dalgo.learning.incremental import IncrementalEstimator
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.layers import Layout
from dalgo.numerics.losses import Loss
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.minibatch import Examples, Progress, Rule, train
from dalgo.numerics.products import Frame
from dalgo.numerics.randomness import draw_key, row_uniforms

STOCHASTIC_METRICS = {
    "converged": "1 if the loss stopped falling within `max_iter`, else 0; undefined with no `tol`.",
    "iterations": "The epochs that were run.",
}
HISTORY = (
    "Each `iteration` (epoch), the mean loss met in it as `cost`, its last `step`, and any `validation_cost`."
)
HISTORY_SCHEMA = pa.schema(
    {"iteration": pa.int32()} | dict.fromkeys(["cost", "step", "validation_cost"], pa.float64())
)

Patience = Annotated[int, Field(ge=1, description="Stop after this many epochs with no fall.")]

_FIRST_ROUND = 64  # steps
_LEAST_RATE = 1e-4  # of the first, at which the adaptive schedule ends


class Plan(NamedTuple):
    """All that is fixed for a run of epochs."""

    frame: Frame
    response: Response
    layout: Layout
    activation: int
    penalty: tuple[Floats, Floats]
    rule: Rule
    batch: int
    #: Whether the rate is cut by 5 when the loss stops falling.
    adapts: bool = False


@dataclass(frozen=True)
class _Round:
    """Sums over the shards, of each weight's state times the say that the shard has in it."""

    state: Floats
    say: Floats
    steps: int
    loss: float

    def __add__(self, other: _Round) -> _Round:
        return _Round(
            self.state + other.state,
            self.say + other.say,
            max(self.steps, other.steps),
            self.loss + other.loss,
        )


class _Trained:
    #: The frame, the target's origin and unit, and the optimiser's state, for `partial_fit`.
    training_: dict[str, Any]
    history_: Floats
    n_iter_: int


class Stochastic(IncrementalEstimator, _Trained):
    _: KW_ONLY
    batch_size: Annotated[
        Annotated[int, Field(ge=1, le=65_536)] | None,
        Field(description="Rows in a step; by default up to 64, fewer on little data."),
    ] = None
    tol: Annotated[
        Annotated[float, Field(ge=0)] | None,
        Field(
            description="The share by which the loss must fall to count as falling; null runs every epoch."
        ),
    ] = 1e-3
    n_iter_no_change: Patience = 5
    early_stopping: Annotated[
        bool, Field(description="Judge that by the loss on rows set aside, and keep the best epoch.")
    ] = False
    validation_fraction: Annotated[
        float, Field(gt=0, lt=1, description="The share of the rows set aside.")
    ] = 0.1

    tables: ClassVar[Mapping[str, str]]

    def _plan_training(self, data: Dataset, batch: int) -> tuple[Plan, Floats]:
        """And the first weights. It goes by `training_` once that is there."""
        raise NotImplementedError

    def _take_weights(self, plan: Plan, weights: Floats) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _margins(self, matrix: Matrix) -> Floats:
        raise NotImplementedError

    def _finish(self, data: Dataset, plan: Plan, weights: Floats) -> None:
        self._take_weights(plan, weights)

    @property
    def traits(self) -> Traits:
        return super().traits._replace(takes_sparse=True)

    def _fit(self, data: Dataset) -> Outcome:
        self.training_, self.history_ = {}, np.empty((0, 3))
        return self._train(data, self._is_part)

    def _update(self, data: Dataset) -> Outcome:
        return self._train(data, True)

    def _response(self, data: Dataset, loss: Callable[[float], Loss], class_weights: Floats) -> Response:
        """Rows weigh 1 on average, and a regression's target has a spread of 1; `loss` is given that unit."""
        if data.profile.target is None:
            return Response(loss(1.0), class_weights * data.rows / (data.class_totals @ class_weights))
        spread = float(data.profile.target.std[0]) or abs(float(data.profile.target.mean[0])) or 1.0
        origin, unit = self.training_.get("target", (float(data.profile.target.mean[0]), spread))
        return Response(loss(unit), np.array([data.rows / data.weight]), origin=origin, unit=unit)

    def _train(self, data: Dataset, is_part: bool) -> Outcome:
        generator = self._generator(f"epochs {len(self.history_)}")
        whole, aside = data, None
        if self.early_stopping and not is_part:
            aside = (draw_key(generator), self.validation_fraction)
            data = data.reweighted(_outside, *aside)
            if data.rows in (0, whole.rows):
                raise DataError(f"{counted(whole.rows, 'row')} cannot be split for `early_stopping`")
        plan, first = self._plan_training(data, self.batch_size or min(max(data.rows // 256, 4), 64))
        progress = Progress(*self.training_["progress"]) if self.training_ else Progress.at(first)
        epochs, watch = (
            1 if is_part else self.get_params()["max_iter"],
            _Watch(self.tol, self.n_iter_no_change),
        )
        history: list[tuple[float, float, float]] = []
        best, first_rate, settled = (np.inf, progress.average), plan.rule.rate, False
        count = shard_count(data, entries_a_row(data))
        with sharded(data, count, plan.frame, plan.response, draw_key(generator)) as shards:
            while len(history) < epochs and not settled:
                progress, cost = _epoch(data, shards, plan, progress, draw_key(generator))
                step = plan.rule.rate / (1 + progress.steps / plan.rule.half_life) ** plan.rule.power
                if not (
                    np.isfinite(cost)
                    and np.isfinite(progress.weights).all()
                    and cost <= 1e6 * (history[0][0] + 1e-9 if history else 1e6)
                ):
                    raise DataError(
                        f"training diverged in epoch {len(history) + 1} with the step size "
                        f"{first_rate:g}; lower it"
                    )
                checked = np.nan
                if aside:
                    self._take_weights(plan, progress.average)
                    checked = float(np.divide(*whole.reduce(self._validation_loss, plan.response, *aside)))
                    best = min(best, (checked, progress.average), key=lambda each: each[0])
                history.append((cost, step, checked))
                settled = watch.has_settled(checked if aside else cost)
                if settled and plan.adapts and plan.rule.rate > _LEAST_RATE * first_rate:
                    plan, settled, watch.waited = (
                        plan._replace(rule=plan.rule._replace(rate=plan.rule.rate / 5)),
                        False,
                        0,
                    )
        self._finish(data, plan, best[1] if aside else progress.average)
        response = plan.response
        self.training_ = {
            "frame": tuple(plan.frame),
            "target": (response.origin, response.unit),
            "progress": tuple(progress),
            "rate": first_rate,
        }
        units = response.unit ** (1 if response.loss.bend > 1e9 else 2)
        self.history_, self.n_iter_ = (
            np.vstack([self.history_, np.array(history) * [units, 1, units]]),
            len(history),
        )
        is_asked = not is_part and self.tol is not None
        statement = (
            self._promise
            if settled or not is_asked
            else f"The loss was still falling after {counted(epochs, 'epoch')}; raise `max_iter`."
        )
        return Outcome(
            {"converged": settled if is_asked else np.nan, "iterations": len(history)},
            self._guarantee if settled else "none",
            statement,
        )

    _guarantee: ClassVar[Any] = "none"
    _promise: ClassVar[str] = "The loss is not convex, so this is at best a local optimum."

    def _validation_loss(
        self, rows: Rows, response: Response, key: int, fraction: float
    ) -> tuple[float, float]:
        rows = rows.take(np.flatnonzero(rows.weights - _outside(rows, key, fraction)))
        truth, weights = response.of(rows)
        margins = (self._margins(rows.matrix) - response.origin) / response.unit
        return response.loss.evaluate(margins, truth, weights)[0], float(weights.sum())

    def _history_columns(self) -> list[Any]:
        return [
            np.arange(1, len(self.history_) + 1, dtype=np.int32),
            *(pa.array(each, from_pandas=True) for each in self.history_.T),
        ]


class _Watch:
    def __init__(self, tol: float | None, patience: int) -> None:
        self._tol, self._patience, self._least, self._first, self.waited = tol, patience, np.inf, np.nan, 0

    def has_settled(self, cost: float) -> bool:
        """A loss that heads for 0 keeps falling by shares of itself, so its first value sets a floor."""
        self._first = cost if np.isnan(self._first) else self._first
        is_fall = self._tol is None or cost < self._least - self._tol * max(cost, 0.05 * self._first)
        self._least, self.waited = min(self._least, cost), 0 if is_fall else self.waited + 1
        return self.waited >= self._patience


def entries_a_row(data: Dataset) -> float:
    return data.profile.sparse.entries / data.rows if data.profile.sparse else len(data.encoding.categories)


def shares_present(data: Dataset) -> Floats:
    """For each column, the share of the rows that have an entry for it."""
    encoding = data.encoding
    if data.profile.sparse:
        return data.profile.sparse.present / data.weight
    return np.append(np.ones(encoding.numeric_width), encoding.mean[encoding.numeric_width :])


def touched_shares(present: Floats, batch: int) -> Floats:
    """How often a batch has each column, and then the bias. A penalty is divided by it."""
    return np.maximum(1 - (1 - np.clip(np.append(present, 1.0), 0, 1)) ** batch, 1e-9)[:, None]


def in_frame(objective: LinearObjective, frame: Frame) -> LinearObjective:
    """The same problem, for columns that are standardised otherwise."""
    ratio = np.append(frame.scale / objective.frame.scale, 1.0)
    penalty = objective.penalty._replace(l1=objective.penalty.l1 * ratio, l2=objective.penalty.l2 * ratio**2)
    return replace(objective, frame=frame, penalty=penalty)


def _outside(rows: Rows, key: int, fraction: float) -> Floats:
    return rows.weights * (row_uniforms(key, rows.first, len(rows)) >= fraction)


def _epoch(
    data: Dataset, shards: Partitions[Examples], plan: Plan, progress: Progress, key: int
) -> tuple[Progress, float]:
    data.ledger.passes += 1
    steps, done, loss = ceil(max(shards.lengths or (1,)) / plan.batch), 0, 0.0
    while done < steps:
        length = steps if len(shards) == 1 else max(_FIRST_ROUND, progress.steps // 2)
        until = steps if steps - done < 1.5 * length else done + length
        found = shards.map_streams(_local_steps, plan, progress, key, done, until).total("epoch")
        with np.errstate(invalid="ignore"):
            weights, velocity, squares, average = np.where(
                found.say > 0, found.state / found.say, progress[:4]
            ).astype(np.float32)
        progress, done, loss = (
            Progress(weights, velocity, squares, average, found.steps),
            until,
            loss + found.loss,
        )
    return progress, loss / data.rows


def _local_steps(
    blocks: Iterable[Examples], shard: int, plan: Plan, progress: Progress, key: int, first: int, stop: int
) -> list[_Round]:
    (examples,) = blocks
    span = (min(each * plan.batch, len(examples)) for each in (first, stop))
    order = (key + shard, next(span), next(span), plan.batch)
    after, loss, touches = train(
        examples, order, plan.layout, plan.activation, plan.response.loss, plan.penalty, plan.rule, progress
    )
    # A rare column's weight is left to the shards that saw it.
    say = np.full(plan.layout.size, after.steps - progress.steps, np.float32)
    units = int(plan.layout.layers[0, 2])
    say[plan.layout.size - len(touches) * units :] = np.repeat(touches, units)
    with np.errstate(over="ignore", invalid="ignore"):
        return [_Round(np.array(after[:4]) * say, say, after.steps, loss)]
