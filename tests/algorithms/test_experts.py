import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp, softmax

import dalgo
from dalgo.algorithms.experts import equilibrium
from dalgo.engine import sizing
from tests.helpers import assert_close, assert_same, write_files

RULES = [{"epsilon": 0.3}, {"rate": "anytime"}, {"rate": "adahedge"}, {"epsilon": 0.4, "share": 0.05}]
LOSSES = {
    "squared": lambda forecast, y: (forecast - y) ** 2,
    "absolute": lambda forecast, y: abs(forecast - y),
    "log": lambda forecast, y: -np.log(np.where(y, forecast, 1 - forecast)),
}


class Loop:
    """The rules as their papers give them, a round at a time, on losses in [0, 1]."""

    def __init__(self, experts, epsilon=None, rate="fixed", share=0.0):
        self.epsilon, self.rate, self.share = epsilon, rate, share
        self.totals, self.shared, self.gap, self.rounds = (
            np.zeros(experts),
            np.full(experts, 1 / experts),
            0,
            0,
        )

    def weights(self):
        log_n, behind = math.log(len(self.totals)), self.totals - self.totals.min()
        if self.rate == "fixed":
            return self.shared
        if self.rate == "anytime":
            return softmax(-2 * math.sqrt(log_n / (self.rounds + 1)) * behind)
        return softmax(-log_n / self.gap * behind) if self.gap else (behind == 0) / (behind == 0).sum()

    def update(self, losses):
        weights = self.weights()
        if self.rate == "adahedge":
            rate, after = math.log(len(losses)) / (self.gap or 1e-300), self.totals + losses
            potentials = [x.min() - logsumexp(rate * (x.min() - x)) / rate for x in (self.totals, after)]
            self.gap += max(weights @ losses - (potentials[1] - potentials[0]), 0)
        moved = weights * (1 - (self.epsilon or 0)) ** losses
        self.shared = (1 - self.share) * moved / moved.sum() + self.share / len(losses)
        self.totals, self.rounds = self.totals + losses, self.rounds + 1
        return weights


def forecasts(rounds=300, experts=5, seed=0):
    generator = np.random.default_rng(seed)
    y = generator.integers(2, size=rounds)
    noise = generator.normal(size=(rounds, experts)) * np.linspace(0.2, 0.5, experts)
    return pd.DataFrame(np.clip(0.25 + y[:, None] / 2 + noise, 0.02, 0.98)).add_prefix("e").assign(y=y)


@given(
    st.sampled_from(RULES),
    st.sampled_from(list(LOSSES)),
    st.integers(2, 40),
    st.integers(3, 200),
    st.integers(1, 9),
)
def test_any_partitioning_equals_a_plain_loop(rule, loss, experts, block, tasks):
    frame, span = forecasts(130, experts, seed=block), 14 if loss == "log" else 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizing, "block_rows", lambda row_bytes: block)
        patch.setattr(sizing, "task_share", lambda total: total / tasks)
        model = dalgo.MultiplicativeWeights(loss=loss, **rule).fit(frame, "y")
        found = model.table("predictions").to_pandas()
    given, y, loop = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy(), Loop(experts, **rule)
    losses = LOSSES[loss](given, y[:, None])
    weights = np.array([loop.update(each / span) for each in losses])
    predicted, metrics = (weights * given).sum(axis=1), model.report_.metrics
    np.testing.assert_allclose(found["prediction"], predicted, rtol=1e-9)
    np.testing.assert_allclose(model.weights_, loop.weights(), atol=1e-9)
    np.testing.assert_allclose(model.predict(frame[:3]), given[:3] @ loop.weights(), rtol=1e-9)
    assert found["round"].tolist() == list(range(1, 131)) and found["outcome"].tolist() == y.tolist()
    expected = [LOSSES[loss](predicted, y).sum(), (weights * losses).sum(), losses.sum(axis=0).min()]
    assert [metrics[name] for name in ("loss", "expected_loss", "best_expert_loss")] == pytest.approx(
        expected, 1e-9
    )
    assert metrics["regret"] <= metrics["regret_bound"]


@pytest.mark.parametrize(
    "labels", [["x", "y", "z", "w"], [False, True], [2**60, 2**60 + 1, 3], [0.5, 2.0, -1.0]]
)
def test_the_vote_is_a_weighted_plurality_of_labels_as_given(labels, small_blocks):
    generator = np.random.default_rng(0)
    truth = generator.integers(len(labels), size=(250, 1))
    codes = np.where(generator.random((250, 6)) < 0.4, truth, generator.integers(len(labels), size=(250, 6)))
    frame = pd.DataFrame(np.array(labels)[np.hstack([codes, truth])], columns=[*"abcdef", "y"])
    model, loop, expected = (
        dalgo.MultiplicativeWeights(0.1, loss="zero_one").fit(frame, "y"),
        Loop(6, 0.1),
        [],
    )
    for row, wrong in zip(codes, codes != truth, strict=True):
        tallies = np.bincount(row, loop.update(wrong))[row]
        expected.append(labels[row[np.argmax(tallies > tallies.max() - 1e-13)]])
    assert model.table("predictions").to_arrow()["prediction"].to_pylist() == expected
    assert model.report_.metrics["loss"] == (frame["y"] != expected).sum()
    assert model.predict(frame[-1:]).tolist() == [labels[np.bincount(codes[-1], loop.weights()).argmax()]]


def test_random_predictions_follow_the_weights():
    frame = pd.DataFrame({"a": 0.0, "b": 1.0, "c": 0.5, "y": 0.25}, index=range(4000))
    model = dalgo.MultiplicativeWeights(0.002, prediction="randomized").fit(frame, "y")
    drawn, loop = model.table("predictions").to_pandas()["prediction"], Loop(3, 0.002)
    shares = np.mean([loop.update(np.array([1, 9, 1]) / 16) for _ in drawn], axis=0)
    assert drawn.value_counts(normalize=True)[[0.0, 1.0, 0.5]].tolist() == pytest.approx(shares, abs=0.025)
    assert model.report_.guarantee == "in expectation"


@pytest.mark.parametrize("rule", [*RULES, {"epsilon": 0.3, "prediction": "randomized"}])
def test_parts_saved_parts_and_streams_equal_one_fit(rule, tmp_path):
    frame = forecasts()
    whole = dalgo.MultiplicativeWeights(**rule).fit(frame, "y")
    dalgo.MultiplicativeWeights(**rule).partial_fit(frame[:110], "y").save(tmp_path / "m.dalgo")
    continued = dalgo.load(tmp_path / "m.dalgo").partial_fit(frame[110:])
    batches = (frame[start:stop] for start, stop in pairwise([0, 0, 1, 200, 200, 300]))
    streamed = dalgo.MultiplicativeWeights(**rule).fit(batches, "y", checks=["rounds = 300"])
    for model in (continued, streamed):
        assert_same(model, whole, 1e-9, ["weights", "metrics"])
    later = whole.table("predictions").filter("round > 110").to_pandas()
    assert_close(continued.table("predictions").to_pandas(), later, 1e-9)
    assert streamed.report_.training_rows == 300 and "predictions" not in streamed.table_names()


def test_the_default_epsilon_follows_all_the_rounds_so_far():
    frame = forecasts()
    whole = dalgo.MultiplicativeWeights().fit(frame, "y")
    parts = dalgo.MultiplicativeWeights().fit(frame[:40], "y").partial_fit(frame[40:])
    assert parts.epsilon_ == whole.epsilon_ == math.sqrt(math.log(5) / 300)
    assert_same(parts, whole, 1e-9, ["weights"])
    assert parts.report_.metrics["regret"] <= parts.report_.metrics["regret_bound"]


def test_rounds_are_played_in_the_order_given(tmp_path, on_cluster):
    frame = forecasts().assign(round=np.arange(300) // 7, step=-np.arange(300))
    fit = lambda rows: dalgo.MultiplicativeWeights().fit(rows, "y", order_by=["round", "step desc"])  # noqa: E731
    expected, shuffled = (
        fit(frame),
        dalgo.read(write_files(tmp_path, frame.sample(frac=1, random_state=0, ignore_index=True), [90])),
    )
    assert_same(expected, dalgo.MultiplicativeWeights().fit(forecasts(), "y"), 1e-12, ["weights", "metrics"])
    with on_cluster():
        there = fit(shuffled)
    assert_same(there, fit(shuffled), 0)
    assert_same(there, expected, 1e-12)
    assert not expected.partial_fit(frame[-1:]).report_.notes
    assert "sort before those of an earlier fit" in expected.partial_fit(frame[:5]).report_.notes[0]


@pytest.mark.parametrize("rule", [*RULES, {"epsilon": 0.05}, {"epsilon": 0.95}])
def test_bounds_hold_against_an_adversary(rule):
    """Each round, the heaviest experts are the wrong ones, until they have half of the weight."""
    loop, wrong = Loop(8, **rule), []
    for _ in range(300):
        order = np.argsort(-loop.weights(), kind="stable")
        wrong.append(
            np.isin(np.arange(8), order[: np.argmax(np.cumsum(loop.weights()[order]) > 0.5 + 1e-9) + 1])
        )
        loop.update(wrong[-1] * 1.0)
    losses = (
        dalgo.MultiplicativeWeights(loss_range=[-3, 7], **rule)
        .fit(np.array(wrong) * 10.0 - 3)
        .report_.metrics
    )
    votes = dalgo.MultiplicativeWeights(**rule).fit(np.array(wrong), np.zeros(300, bool)).report_.metrics
    assert votes["loss"] == 300 and losses["loss"] == pytest.approx(10 * votes["expected_loss"] - 900)
    assert 0 < losses["regret"] <= losses["regret_bound"] and votes["regret"] <= votes["regret_bound"]
    if rule == {"epsilon": 0.3}:
        assert losses["regret_bound"] == pytest.approx(
            10 * (0.3 * votes["best_expert_loss"] + math.log(8) / 0.3)
        )


def test_a_million_rounds_stay_finite_and_sharing_follows_a_change():
    losses = np.repeat([[0.0, 1.0], [1.0, 0.0]], [400_000, 600_000], axis=0)
    plain, shared = (dalgo.MultiplicativeWeights(0.5, share=share).fit(losses) for share in (0, 1e-6))
    assert plain.weights_.tolist() == [0, 1] and plain.report_.metrics["loss"] == pytest.approx(
        400_000, abs=3
    )
    assert shared.report_.metrics["loss"] < 25


@pytest.mark.parametrize(
    "params, change, message",
    [
        ({}, {"e1": 3.0}, "'e1' has a loss of [49], outside `loss_range`"),
        ({"loss": "log"}, {"e1": 0.0}, "'e1' has a loss of inf"),
        ({"loss": "log"}, {"y": 0.5}, "outcomes of 0 or 1"),
        ({}, {"e0": np.nan}, "'e0' has nulls"),
        ({}, {"e0": "x"}, "'e0' is text"),
        ({"prediction": "vote"}, {}, "needs the loss `zero_one`"),
        ({"rate": "anytime", "epsilon": 0.1}, {}, "takes no `epsilon`"),
        ({"loss_range": [1, 0]}, {}, "least, greatest"),
    ],
)
def test_mistakes_are_named(params, change, message):
    with pytest.raises(dalgo.DalgoError, match=message):
        dalgo.MultiplicativeWeights(**params).fit(forecasts(20).assign(**change), "y")


@pytest.mark.parametrize("rule", [{}, *RULES])
def test_tennis_bookmakers(known_data, rule):
    frame = pd.read_csv(known_data / "online/tennis1.txt", sep="\t", header=None).add_prefix("c")
    model = dalgo.MultiplicativeWeights(**rule).fit(
        frame, "c1", features=["c3", "c5", "c7", "c9"], order_by="c0"
    )
    assert model.table("weights").to_pandas()["loss"].round(3).tolist() == [
        1978.874,
        1972.008,
        1978.667,
        1972.55,
    ]
    assert model.report_.metrics["regret"] <= min(model.report_.metrics["regret_bound"], 2)


def test_a_portfolio_equals_a_plain_loop_and_keeps_its_bound(small_blocks):
    relatives = np.exp(np.random.default_rng(0).normal(size=(300, 4)) / 5)
    weights = held = np.full(4, 0.25)
    wealth, gross = [1.0], 0.0
    for x in relatives:
        wealth.append(wealth[-1] * (weights @ x) * (1 - 0.01 * abs(weights - held).sum()))
        gross, held = gross + math.log(weights @ x), weights * x / (weights @ x)
        weights = softmax(np.log(weights) + 0.5 * x / (weights @ x))
    model = dalgo.OnlinePortfolio(0.5, 0.01).fit(relatives[:100]).partial_fit(relatives[100:])
    np.testing.assert_allclose(model.table("history").to_pandas()["wealth"], wealth[101:], rtol=1e-9)
    np.testing.assert_allclose(model.weights_, weights, rtol=1e-9)
    best = -minimize(lambda logs: -np.log(relatives @ softmax(logs)).sum(), np.zeros(4)).fun
    assert 0 < best - gross <= model.report_.metrics["regret_bound"]
    with pytest.raises(dalgo.DataError, match="above 0"):
        model.partial_fit(relatives - 1)


@pytest.mark.parametrize(
    "name, known", [("nyse_o.csv.gz", [27.09, 14.5, 54.14]), ("djia.csv", [0.81, 0.76, 1.19])]
)
def test_known_wealth(known_data, name, known):
    metrics = dalgo.OnlinePortfolio(0.05).fit(pd.read_csv(known_data / "online" / name)).report_.metrics
    assert [round(metrics[each], 2) for each in ("wealth", "market_wealth", "best_stock_wealth")] == known


@given(
    st.sampled_from([1, 3, 30, 400]), st.integers(1, 12), st.sampled_from([1e-9, 1, 1e9]), st.integers(0, 99)
)
def test_a_games_bounds_are_earned_and_bracket_the_value(rows, columns, unit, seed):
    payoffs = np.random.default_rng(seed).integers(-9, 9, (rows, columns)) + 1000.0
    model = dalgo.ZeroSumGame().fit(payoffs * unit)
    lower, upper = (model.report_.metrics[name] / unit for name in ("lower_bound", "upper_bound"))
    value = 1 / -linprog(-np.ones(columns), payoffs, np.ones(rows)).fun
    assert lower - 1e-7 <= value <= upper + 1e-7 and upper - lower <= 1e-4 * np.ptp(payoffs) + 1e-9
    assert (model.row_strategy_ @ payoffs[model.rows_]).min() == pytest.approx(lower, 1e-12)
    assert (payoffs @ model.column_strategy_).max() == pytest.approx(upper, 1e-12)


@given(
    st.sampled_from(["packing", "covering"]),
    st.sampled_from([1, 8, 400]),
    st.integers(1, 10),
    st.integers(0, 99),
)
def test_a_program_is_feasible_and_brackets_the_optimum(kind, rows, columns, seed):
    generator, sign = np.random.default_rng(seed), 1 if kind == "packing" else -1
    matrix = np.exp(generator.normal(size=(rows, columns))) * (generator.random((rows, columns)) < 0.5)
    matrix[0], matrix[:, 0] = matrix[0] + 0.1, matrix[:, 0] + 0.1
    bounds, costs = np.exp(generator.normal(size=rows)), np.exp(generator.normal(size=columns))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equilibrium, "_LEAST_ADDED", 4)
        model = dalgo.LinearProgram(kind, costs).fit(matrix, bounds)
    metrics, optimum = model.report_.metrics, -sign * linprog(-sign * costs, sign * matrix, sign * bounds).fun
    assert metrics["lower_bound"] * (1 - 1e-8) <= optimum <= metrics["upper_bound"] * (1 + 1e-8)
    assert metrics["gap"] <= 1e-3 and costs @ model.solution_ == pytest.approx(metrics["objective"])
    assert (sign * (matrix @ model.solution_ / bounds - 1) <= 1e-12).all()
    assert (sign * (model.prices_ @ matrix[model.rows_] / costs - 1) >= -1e-12).all()
    dual = metrics["upper_bound" if kind == "packing" else "lower_bound"]
    assert model.prices_ @ bounds[model.rows_] == pytest.approx(dual)


def test_programs_and_games_say_what_is_wrong():
    for params, matrix, message in [
        ({}, [[1, 0]], "unbounded: no constraint limits 'x1'"),
        ({"kind": "covering"}, [[1, 1], [0, 0]], "infeasible"),
        ({}, [[1, -1]], "'x1' holds -1"),
        ({"objective": [1]}, [[1, 1]], "each of 2 variables"),
    ]:
        with pytest.raises(dalgo.DalgoError, match=message):
            dalgo.LinearProgram(**params).fit(matrix)
    payoffs = np.random.default_rng(0).random((300, 9))
    for model in (dalgo.ZeroSumGame(max_iter=2), dalgo.LinearProgram("covering", max_iter=2)):
        with pytest.warns(dalgo.DalgoWarning, match="wider than `tol`"):
            model.fit(payoffs)
