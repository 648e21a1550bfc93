import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import dalgo


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([0, 0.5, 0.98]), st.sampled_from([1e-12, 1, 1e12]))
def test_values_equal_the_linear_programs(seed, discount, unit):
    generator = np.random.default_rng(seed)
    log = pd.DataFrame(generator.integers([5, 3, 5], size=(80, 3)), columns=["state", "action", "next_state"])
    log = log.assign(reward=generator.normal(size=80), done=generator.random(80) < 0.1)
    groups = [group for _, group in log.groupby(["state", "action"])]
    chances = np.array([np.bincount(g["next_state"], ~g["done"], 5) / len(g) for g in groups])
    rewards, own = np.array([g["reward"].mean() for g in groups]), [g["state"].iloc[0] for g in groups]
    values = linprog(np.ones(5), discount * chances - np.eye(5)[own], -rewards, bounds=(None, None)).x
    model = dalgo.QIteration(discount, terminal="done").fit(log.assign(reward=log["reward"] * unit))
    found, policy = model.table("q_values").to_pandas(), model.table("policy").to_pandas()
    error = abs(found["value"] / unit - (rewards + discount * chances @ values)).max()
    assert error <= model.report_.metrics["error_bound"] / unit + 1e-9 < 1e-6
    assert policy["action"].tolist() == found["action"][found.groupby("state")["value"].idxmax()].tolist()


def test_labels_endings_and_unlogged_states():
    log = {"at'; --": ["a", "a", "b", "b"], "state": ["stay", "go", "go", "stay"], "reward": [1, 0, 9, 0]}
    log["next_state"] = ["a", "b", None, "elsewhere"]
    model = dalgo.QIteration(0.5, state="at'; --", action="state").fit(log)
    expected = {"state": ["a", "b"], "action": ["go", "go"], "value": [4.5, 9]}
    assert model.table("policy").to_arrow().to_pydict() == expected
    assert "1 step led to a state with no logged action" in model.report_.notes[0]
    with pytest.warns(dalgo.DalgoWarning, match=r"never logged has no action \(1 row\)"):
        assert model.predict({"at'; --": ["b", "c", None]}).tolist() == ["go", None, None]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"reward": [None, 1.0]}, "'reward' has nulls"),
        ({"action": [None, 1]}, "'action' has nulls"),
        ({"reward": [np.inf, 1.0]}, "holds infinity"),
        ({"next_state": ["0", "1"]}, "'next_state' to be integer"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(dalgo.DalgoError, match=message):
        dalgo.QIteration().fit(dict.fromkeys(["state", "action", "reward", "next_state"], (0, 1)) | change)
