"""Multiplicative weights: follow a set of experts, and do nearly as well as the best of them.

Method: each round, every weight becomes w (1 - epsilon)^loss, with the loss scaled from
`loss_range` to [0, 1]. Weights are kept as logarithms. They depend only on prefix sums of loss, so
the rounds run as an exact parallel scan, as they do at the `anytime` rate. AdaHedge and fixed share
need the round before, and hand their state from partition to partition.

Guarantee: on any sequence, with n experts, T rounds and a best expert's loss of m, the expected
loss is at most (1 + epsilon) m + ln(n) / epsilon, for epsilon <= 1/2. The weighted mean does no
worse, and the vote makes at most twice as many mistakes. At the `anytime` rate the regret is at
most sqrt(T ln n), and under AdaHedge twice its mixability gap. `regret_bound` is the bound that
holds for the settings in use.

Cost: 1 pass, parallel or sequential. With `order_by`, 1 more over its columns, and a sort if the
rows are not in order. The default epsilon needs the number of rows, which may take a pass. The
state is a few numbers for each expert.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.experts.forecasts import Referee, State
from dalgo.algorithms.experts.numbers import require_numbers
from dalgo.algorithms.experts.online import OnlineModel, Step, play_in_turn
from dalgo.algorithms.experts.trail import thinned
from dalgo.engine import sizing
from dalgo.errors import UsageError
from dalgo.learning.estimator import nulls
from dalgo.learning.inputs import apply_model
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome
from dalgo.numerics import experts
from dalgo.numerics.arrays import Floats
from dalgo.numerics.randomness import draw_key
from dalgo.tables.node import require_columns
from dalgo.tables.steps.score import Method, Scorer
from dalgo.tables.table import Table
from dalgo.tables.types import type_name

_LOSSES = {
    None: experts.GIVEN,
    "zero_one": experts.ZERO_ONE,
    "squared": experts.SQUARED,
    "absolute": experts.ABSOLUTE,
    "log": experts.LOG,
}
_UPDATES = {"fixed": experts.FIXED, "anytime": experts.ANYTIME, "adahedge": experts.ADAHEDGE}
_PREDICTIONS = {
    None: experts.EXPECTED,
    "mean": experts.MEAN,
    "vote": experts.VOTE,
    "randomized": experts.DRAW,
}
_LARGEST_LOG_LOSS = 14.0  # of a probability of one in 1.2 million
_LARGE_EPSILON = "(-ln(1 - epsilon) / epsilon - 1) m"


class MultiplicativeWeights(OnlineModel):
    """Online learning from experts, with a bound on the regret that holds for any sequence.

    The experts are the `features`: forecasts of the `target`, or with no target their own losses.
    `predict` combines new forecasts under the final weights. Fitted attributes: `weights_`, `epsilon_`.
    """

    epsilon: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None,
        Field(description="For the `fixed` rate. Null is sqrt(ln n / T) for T rounds so far, at most 1/2."),
    ] = None
    rate: Annotated[
        Literal["fixed", "anytime", "adahedge"],
        Field(description="`anytime` falls as 1 / sqrt(t), and `adahedge` only as the losses demand."),
    ] = "fixed"
    share: Annotated[
        float,
        Field(
            ge=0,
            lt=1,
            description="The weight spread evenly after each round, for a best expert that changes: "
            "about the changes divided by the rounds.",
        ),
    ] = 0.0
    loss: Annotated[
        Literal["zero_one", "squared", "absolute", "log"] | None,
        Field(
            description="Of a forecast. Null is `zero_one` for text and booleans, and otherwise `squared`."
        ),
    ] = None
    loss_range: Annotated[
        Annotated[list[float], Field(min_length=2, max_length=2)] | None,
        Field(
            description="The least and the greatest loss in a round; any other is an error. "
            "Null is [0, 1], or [0, 14] for `log`."
        ),
    ] = None
    prediction: Annotated[
        Literal["vote", "mean", "randomized"] | None,
        Field(
            description="The weighted vote, the weighted mean, or an expert drawn by weight. "
            "Null is `vote` for `zero_one`, and otherwise `mean`."
        ),
    ] = None

    metrics: ClassVar[Mapping[str, str]] = {
        "rounds": "All that the model has played. The other metrics cover them all too.",
        "loss": "The total of its predictions; with no target, `expected_loss`.",
        "expected_loss": "The total of following an expert drawn by weight.",
        "best_expert_loss": "The least total of one expert.",
        "regret": "`loss` less `best_expert_loss`.",
        "regret_bound": "The most that `regret` can be; for `randomized`, in expectation.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "weights": "Each `expert`, its final `weight` and its total `loss`.",
        "predictions": "For each round of the last fit: the `order_by` columns, the `round`, the `outcome`, "
        "the `prediction` made before it was seen, and its `loss`. It is not saved.",
    }
    rounds_table: ClassVar[str] = "predictions"

    def predict(self, X: Any) -> Any:
        """The weighted vote for `zero_one`, and otherwise the weighted mean."""
        self._require_fitted()
        return apply_model(self, "predict", None, X)

    def keys_taken(self) -> set[str]:
        return {"features", "target", "order_by"}

    def _begin(self, schema: pa.Schema, options: FitOptions) -> None:
        count, self.target_ = len(self.features_), options.target
        if count < 2:
            raise UsageError("expected at least two experts as `features`", about=("features",))
        is_label = {schema.field(name).type for name in self.features_} <= {pa.string(), pa.bool_()}
        self.loss_ = self.loss or ("zero_one" if is_label else "squared") if options.target else None
        self.prediction_ = self.prediction or (
            self.loss_ and ("vote" if self.loss_ == "zero_one" else "mean")
        )
        self._require_consistent()
        standing = (
            np.full(count, 1 / count) if self.share else np.zeros(count) if self.rate == "adahedge" else None
        )
        self.state_ = State(0, np.zeros(count), standing=standing)
        self.epsilon_: float | None = self.epsilon
        #: The sum over the rounds of -ln(1 - epsilon), once that has varied.
        self.varied_rates_ = 0.0

    def _require_consistent(self) -> None:
        (low, high), is_label = self._range, self.loss_ == "zero_one"
        faults = {
            "epsilon": self.epsilon and self.rate != "fixed" and f"the rate `{self.rate}` takes no `epsilon`",
            "share": self.share and self.rate != "fixed" and "`share` needs the rate `fixed`",
            "loss": self.loss
            and not self.loss_
            and "`loss` needs a `target`; with none, the features are losses",
            "loss_range": not 0 < high - low < math.inf and "expected `loss_range` to be [least, greatest]",
            "prediction": (self.prediction and not self.loss_ and "`prediction` needs a `target`")
            or (self.prediction == "vote" and not is_label and "a `vote` needs the loss `zero_one`")
            or (
                self.prediction == "mean"
                and is_label
                and "`zero_one` takes `vote` or `randomized`, not `mean`"
            ),
        }
        for name, fault in faults.items():
            if fault:
                raise UsageError(fault, about=("params", name))

    def _as_before(self, options: FitOptions) -> FitOptions:
        if options.target and not self.target_:
            raise UsageError("the first fit had no `target`, so the features are losses", about=("target",))
        return options.model_copy(update={"target": options.target or self.target_})

    def _round_fields(self, schema: pa.Schema, options: FitOptions) -> dict[str, pa.DataType]:
        predicted = self._prediction_type(schema, options.target)
        outcome = (
            {"outcome": schema.field(options.target).type, "prediction": predicted} if options.target else {}
        )
        return outcome | {"loss": pa.float64()}

    def _prediction_type(self, schema: pa.Schema, target: str | None) -> pa.DataType:
        names = [*self.features_, *filter(None, [target])]
        require_columns(schema, names)
        types = {schema.field(name).type for name in names}
        if self.loss_ != "zero_one":
            require_numbers(schema, names, f"forecasts under {self.loss_} loss" if self.loss_ else "losses")
            return pa.float64()
        if pa.string() not in types:
            require_numbers(schema, names, "labels, or else text")
        elif len(types) > 1:
            name = next(name for name in names if schema.field(name).type != pa.string())
            found = type_name(schema.field(name).type)
            raise UsageError(f"some of the labels are text, but {name!r} is {found}; cast it", about=(name,))
        is_whole = all(map(pa.types.is_integer, types - {pa.bool_()}))
        types = {schema.field(name).type for name in self.features_}
        return types.pop() if len(types) == 1 else pa.int64() if is_whole else pa.float64()

    @property
    def _range(self) -> Sequence[float]:
        return self.loss_range or (0.0, _LARGEST_LOG_LOSS if self.loss_ == "log" else 1.0)

    def _referee(self, schema: pa.Schema, target: str | None) -> Referee:
        (low, high), update = self._range, experts.SHARED if self.share else _UPDATES[self.rate]
        rate = -math.log1p(-self.epsilon_) if self.epsilon_ else 2 * math.sqrt(math.log(len(self.features_)))
        rule = experts.Rule(
            _LOSSES[self.loss_],
            update,
            _PREDICTIONS[self.prediction_],
            rate / (high - low),
            float(self.share),
        )
        predicted, key = self._prediction_type(schema, target), draw_key(self._generator("draws"))
        return Referee(self.features_, target, rule, float(low), float(high), predicted, key)

    def _play(self, rounds: Table, options: FitOptions) -> tuple[Outcome, Step, Callable[..., Any] | None]:
        before = State(*self.state_)
        is_scan = before.standing is None
        # Fixed share's weights cannot be taken to another rate later.
        if self.rate == "fixed" and not self.epsilon and (is_scan or not before.rounds):
            self._choose_epsilon(before.rounds, before.rounds + rounds.count())
        referee = self._referee(rounds.schema, options.target)
        if is_scan:
            blocks = rounds.node.read_with_nan(rounds.columns).map(referee.judged)
            own_losses = partial(referee.own_losses, before.rounds)
            own, after = blocks.reduce_scanned(attrgetter("totals"), before, own_losses, "rounds")
            marks = np.array([before.mark(), *own[2]])
            marks[:, 2] = marks[:, 2].cumsum()
            self._trail = thinned(list(map(tuple, marks.tolist())))
            after = after._replace(loss=before.loss + own[0], expected_loss=before.expected_loss + own[1])
        else:
            after, self._trail = play_in_turn(rounds, referee.step, before, State.mark)
        self.state_ = after
        self.weights_: Floats = self._next_weights(after, referee.rule.rate)
        return self._outcome(after), referee.step, referee.totals if is_scan else None

    def _choose_epsilon(self, before: int, rounds: int) -> None:
        earlier, self.epsilon_ = (
            self.epsilon_,
            min(math.sqrt(math.log(len(self.features_)) / max(rounds, 1)), 0.5),
        )
        if earlier and earlier != self.epsilon_:
            so_far = self.varied_rates_ or -before * math.log1p(-earlier)
            self.varied_rates_ = so_far - (rounds - before) * math.log1p(-self.epsilon_)

    def _next_weights(self, state: State, rate: float) -> Floats:
        standing = state.losses if state.standing is None else state.standing
        if self.share:
            return standing
        if self.rate == "adahedge":
            rate = math.log(len(standing)) / max(state.gap, 1e-300)
        elif self.rate == "anytime":
            rate /= math.sqrt(state.rounds + 1)
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp(rate * (standing.min() - standing))
        return weights / weights.sum()

    def _expected_regret(self, state: State) -> tuple[float, str]:
        """Its bound, in the units of the losses, and the formula for that."""
        (low, high), count = self._range, len(self.features_)
        span, cost = high - low, math.log(count)
        if self.rate == "adahedge":
            return 2 * state.gap, "twice the mixability gap"
        if not self.epsilon_:
            return span * math.sqrt(state.rounds * cost), "sqrt(T ln n)"
        epsilon, rate = self.epsilon_, -math.log1p(-self.epsilon_)
        if self.varied_rates_:
            return span * (
                cost / rate + self.varied_rates_ / 8
            ), "the bound for a rate that falls between fits"
        best = max(float(state.losses.min()) - state.rounds * low, 0.0)
        cost -= (state.rounds - 1) * math.log1p(-self.share * (1 - 1 / count))
        factor, formula = (epsilon, "epsilon m") if epsilon <= 0.5 else (rate / epsilon - 1, _LARGE_EPSILON)
        shared = ", plus the cost of sharing" if self.share else ""
        return (
            factor * best + span * cost / epsilon,
            f"{formula} + ln(n) / epsilon{shared}, at epsilon {epsilon:.3g}",
        )

    def _outcome(self, state: State) -> Outcome:
        best, (bound, formula) = float(state.losses.min()), self._expected_regret(state)
        if self.prediction_ == "vote":  # a wrong vote has half of the weight or more on wrong experts
            bound, formula = best + 2 * bound, f"for a vote, the best expert's loss m plus twice ({formula})"
        metrics = {
            "rounds": state.rounds,
            "loss": state.loss,
            "expected_loss": state.expected_loss,
            "best_expert_loss": best,
            "regret": state.loss - best,
            "regret_bound": bound,
        }
        if self.prediction_ == "randomized":
            return Outcome(
                metrics, "in expectation", f"The expected regret is at most {bound:.6g}: {formula}."
            )
        return Outcome(metrics, "certified", f"The regret is at most {bound:.6g}: {formula}.")

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == self.rounds_table:
            return self._rounds_schema
        return pa.schema({"expert": pa.string(), "weight": pa.float64(), "loss": pa.float64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        return [self.features_, self.weights_, State(*self.state_).losses]

    def sketches(self) -> dict[str, pa.Table]:
        """Each bound holds for the rounds up to its own."""
        if not self._trail:
            return {}
        model, rows = self._as_fitted(), []
        for rounds, best, loss, gap in self._trail:
            metrics = model._outcome(State(int(rounds), np.array([best]), loss, gap=gap)).metrics
            rows.append({"round": rounds} | {name: metrics[name] for name in ("regret", "regret_bound")})
        return {"regret": pa.Table.from_pylist(rows)}

    def _scorer(self, method: Method, schema: pa.Schema) -> Scorer | None:
        if method != "predict":
            return None
        if not self.loss_:
            raise UsageError(
                "the experts were losses, not forecasts of a `target`, so there is nothing to predict"
            )
        referee = self._referee(schema, None)
        combined = experts.VOTE if self.loss_ == "zero_one" else experts.MEAN
        referee = replace(referee, rule=referee.rule._replace(prediction=combined))
        outputs = pa.schema({"prediction": referee.prediction_type})
        compute = partial(referee.predict, self.weights_) if self.is_fitted else partial(nulls, outputs)
        return Scorer(self.features_, outputs, compute, sizing.rows_for_outputs(len(self.features_)))
