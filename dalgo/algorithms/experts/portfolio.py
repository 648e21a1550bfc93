"""An online portfolio: multiplicative weights on assets.

Method: exponentiated gradient. It starts with equal weights. After a period with price relatives
x, each weight is multiplied by exp(learning_rate x / (w . x)), and the portfolio is rebalanced.

Guarantee: on any prices and before costs, the logarithm of its wealth is within `regret_bound` of
that of the best constant rebalanced portfolio, and so of the best stock.

Cost: 1 sequential pass; with `order_by` 1 over its columns, and a sort if the rows are not in
order. The state is three numbers for each asset.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from dalgo.algorithms.experts.numbers import numbers_of, require_numbers
from dalgo.algorithms.experts.online import OnlineModel, Step, play_in_turn
from dalgo.algorithms.experts.trail import Mark
from dalgo.errors import DataError
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome
from dalgo.numerics.arrays import Floats
from dalgo.numerics.experts import trade
from dalgo.tables.blocks import Block
from dalgo.tables.table import Table


class _State(NamedTuple):
    periods: int
    log_weights: Floats
    #: The portfolio as the last period's prices left it.
    held: Floats
    log_prices: Floats
    log_wealth: float = 0.0
    turnover: float = 0.0
    squared_spreads: float = 0.0


class OnlinePortfolio(OnlineModel):
    """A portfolio that is rebalanced each period, towards the assets that did well.

    The `features` are the assets' price relatives: each period's closing price over the one before.
    Fitted attribute: `weights_`, for the next period.
    """

    learning_rate: Annotated[
        float, Field(ge=0, le=1e6, description="How fast weights follow returns; 0 keeps them equal.")
    ] = 0.05
    trading_cost: Annotated[
        float,
        Field(
            ge=0,
            lt=0.5,
            description="The share lost of each amount bought or sold, after the first purchase.",
        ),
    ] = 0.0

    metrics: ClassVar[Mapping[str, str]] = {
        "rounds": "All the periods that the model has traded. The other metrics cover them all too.",
        "wealth": "From 1, after costs.",
        "market_wealth": "Of buying the assets in equal amounts and holding them.",
        "best_stock_wealth": "Of holding the best one.",
        "log_wealth": "The natural logarithm of `wealth`, which stays finite when that cannot.",
        "turnover": "The mean share of wealth bought or sold in a period.",
        "regret_bound": "How far log wealth before costs can trail a constant rebalanced portfolio's.",
    }
    tables: ClassVar[Mapping[str, str]] = {
        "weights": "Each `asset`, its `weight` for the next period, and the `wealth` of holding it alone.",
        "history": "For each period of the last fit: the `order_by` columns, the `round`, its `growth` "
        "factor after costs, its `turnover`, and the `wealth` at its end. It is not saved.",
    }
    rounds_table: ClassVar[str] = "history"

    def keys_taken(self) -> set[str]:
        return {"features", "order_by"}

    def _begin(self, schema: pa.Schema, options: FitOptions) -> None:
        count = len(self.features_)
        self.state_ = _State(0, np.zeros(count), np.full(count, 1 / count), np.zeros(count))

    def _round_fields(self, schema: pa.Schema, options: FitOptions) -> dict[str, pa.DataType]:
        require_numbers(schema, self.features_, "price relatives")
        return dict.fromkeys(["growth", "turnover", "wealth"], pa.float64())

    def _play(self, rounds: Table, options: FitOptions) -> tuple[Outcome, Step, Callable[..., Any] | None]:
        rate, count = float(self.learning_rate), len(self.features_)
        step = partial(_step, self.features_, rate, self.trading_cost)
        state, self._trail = play_in_turn(rounds, step, _State(*self.state_), _mark)
        self.state_, (*_, market, best_stock) = state, _mark(state)
        self.weights_: Floats = _exp(state.log_weights - np.logaddexp.reduce(state.log_weights))
        bound = math.log(count) / rate + rate * state.squared_spreads / 8 if rate else math.inf
        metrics = {
            "rounds": state.periods,
            "wealth": _exp(state.log_wealth),
            "market_wealth": _exp(market),
            "best_stock_wealth": _exp(best_stock),
            "log_wealth": state.log_wealth,
            "turnover": state.turnover / max(state.periods, 1),
            "regret_bound": bound,
        }
        if not rate:
            return (
                Outcome(metrics, "none", "Weights that never move have no bound on their regret."),
                step,
                None,
            )
        statement = (
            f"Before costs, log wealth is within {bound:.4g} of the best constant rebalanced portfolio's."
        )
        return Outcome(metrics, "certified", statement), step, None

    def _table_schema(self, name: str) -> pa.Schema | None:
        if name == self.rounds_table:
            return self._rounds_schema
        return pa.schema({"asset": pa.string(), "weight": pa.float64(), "wealth": pa.float64()})

    def _table_columns(self, name: str) -> Sequence[Any]:
        return [self.features_, self.weights_, _exp(_State(*self.state_).log_prices)]

    def sketches(self) -> dict[str, pa.Table]:
        names = ["round", "portfolio", "market", "best_stock"]
        return {"log_wealth": pa.table(list(np.array(self._trail).T), names=names)} if self._trail else {}


def _mark(state: _State) -> Mark:
    """With the log wealth of the portfolio, the market and the best stock."""
    market = np.logaddexp.reduce(state.log_prices) - math.log(len(state.log_prices))
    return state.periods, state.log_wealth, float(market), float(state.log_prices.max())


def _exp(logarithm: Any) -> Any:
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(logarithm)


def _step(
    assets: list[str], rate: float, cost: float, before: _State, block: Block
) -> tuple[_State, Callable[[], Sequence[Any]]]:
    relatives = numbers_of(block, assets)
    least = relatives.min(axis=1, initial=1.0)
    if least.min() <= 0:
        raise DataError(
            f"expected price relatives above 0, such as 1.02 for a rise of 2%, "
            f"but {assets[least.argmin()]!r} holds {least.min():g}"
        )
    traded = trade(relatives, rate, before.log_weights, before.held)
    growth = traded.growth * (1 - cost * traded.turnover)
    log_growth = np.log(growth)
    after = _State(
        before.periods + len(block),
        traded.log_weights,
        traded.held,
        before.log_prices + np.log(relatives, out=relatives).sum(axis=1),
        before.log_wealth + float(log_growth.sum()),
        before.turnover + float(traded.turnover.sum()),
        before.squared_spreads + float(np.square(traded.spread).sum()),
    )
    return after, lambda: [growth, traded.turnover, _exp(before.log_wealth + np.cumsum(log_growth))]
