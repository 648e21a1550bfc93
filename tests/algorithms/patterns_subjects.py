import numpy as np
import pandas as pd

from tests.subjects import Subject


def baskets(rows):
    generator = np.random.default_rng(0)
    shares = np.array([0.7, 0.5, 0.4, 0.3, 0.05, 0.04, 0.03, 0.02])
    held = generator.random((rows, 8)) < shares
    held[:, 1:3] |= held[:, [4]] | held[:, [5]]
    names = np.array(["milk", "bread", "butter", "eggs", "jam", "honey", "tea", "yeast"])
    return pd.DataFrame({"items": [names[row].tolist() for row in held]})


def forecasts(rows):
    generator = np.random.default_rng(0)
    truth = generator.random(rows)
    guesses = np.clip(truth[:, None] + generator.normal(size=(rows, 3)) * [0.1, 0.2, 0.4], 0, 1)
    return pd.DataFrame(guesses, columns=list("abc")).assign(truth=truth, day=np.arange(rows) // 2)


def positive(rows):
    return pd.DataFrame(np.exp(np.random.default_rng(0).normal(size=(rows, 4)) / 20), columns=list("abcd"))


def weather(rows):
    generator = np.random.default_rng(0)
    season = generator.choice(["dry", "mild", "wet"], rows)
    rain = generator.random(rows) < np.where(season == "wet", 0.8, 0.2)
    delay = generator.binomial(2, np.where(rain, 0.7, 0.2))
    return pd.DataFrame({"season": season, "rain": rain, "delay": delay})


def transitions(rows):
    generator = np.random.default_rng(0)
    state, action = generator.integers(6, size=rows), generator.choice(["left", "right"], rows)
    after = np.clip(state + np.where((action == "right") ^ (generator.random(rows) < 0.1), 1, -1), 0, 5)
    reward = (after == 5) + generator.normal(size=rows) / 10
    return pd.DataFrame({"state": state, "action": action, "reward": reward, "next_state": after})


SUBJECTS = {
    "apriori": Subject({"min_support": 0.01}, baskets, {"items": "items"}),
    "multiplicative_weights": Subject({}, forecasts, {"target": "truth", "order_by": "day"}),
    "online_portfolio": Subject({"trading_cost": 0.001}, positive, {}, None),
    "zero_sum_game": Subject({}, positive, {}, None),
    "linear_program": Subject({"objective": [1.0, 1.05, 0.95]}, positive, {"target": "d"}, None),
    "bayesian_network": Subject({"alpha": 0.5}, weather, {"target": "rain"}),
    "qiteration": Subject({"discount": 0.8}, transitions, {}),
}
