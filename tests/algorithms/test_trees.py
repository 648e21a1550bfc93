"""Single trees, against scikit-learn's exact ones, brute force and published figures."""

import os
import signal
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import tree as exact

import dalgo
from dalgo.algorithms.trees import bins, passes, settings, training
from dalgo.engine import sizing, store
from dalgo.engine.observer import Observer
from dalgo.numerics.binning import BINS, bin_columns
from tests.helpers import assert_same, oracle, write_files

TENNIS = pd.DataFrame(
    map(
        str.split,
        [
            *("sunny hot high weak no", "sunny hot high strong no", "overcast hot high weak yes"),
            *("rain mild high weak yes", "rain cool normal weak yes", "rain cool normal strong no"),
            *("overcast cool normal strong yes", "sunny mild high weak no", "sunny cool normal weak yes"),
            *("rain mild normal weak yes", "sunny mild normal strong yes", "overcast mild high strong yes"),
            *("overcast hot normal weak yes", "rain mild high strong no"),
        ],
    ),
    columns=["outlook", "temperature", "humidity", "wind", "play"],
)


def coarse(rows=1500, classes=2, seed=0):
    generator = np.random.default_rng(seed)
    points = generator.integers(12, size=(rows, 4)).astype(float)
    amounts = np.sin(points[:, 0]) + points[:, 1] * points[:, 2] / 40 + generator.normal(size=rows) / 2
    return points, pd.qcut(amounts, classes, labels=False), amounts, generator.random(rows) + 0.1


def mixed(rows=3000, seed=0):
    """Numbers and text with nulls that matter, and awkward names."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": generator.normal(size=rows),
            "order": generator.integers(6, size=rows).astype(float),
            "a town": generator.choice([*"abcdefg", "o'c"], rows),
        }
    )
    frame = frame.mask(generator.random(frame.shape) < 0.1)
    amount = frame.x.fillna(2) + frame.order.fillna(0) % 2 + frame["a town"].isin([*"ace"])
    amount += generator.normal(size=rows)
    return frame.assign(amount=amount, label=pd.qcut(amount, 4, labels=False))


MIXED = ["x", "order", "a town"]


@pytest.fixture
def by_passes(monkeypatch, small_blocks):
    """From when it is called, small tables are treated as those too large for one task."""

    def start(task_bytes=20_000):
        monkeypatch.setattr(training, "FEW_BYTES", 0)
        monkeypatch.setattr(sizing, "WHOLE_BYTES", task_bytes)

    return start


def test_id3_on_play_tennis():
    model = dalgo.ID3().fit(TENNIS, "play")
    root = model.table("candidates").to_pandas().query("node == 0").set_index("feature")
    gains = {"outlook": 0.247, "temperature": 0.029, "humidity": 0.152, "wind": 0.048}
    assert root.gain.round(3).to_dict() == gains and root.chosen.idxmax() == "outlook"
    assert root.gain_ratio["outlook"] == pytest.approx(0.156, abs=1e-3)
    assert model.table("nodes").to_pandas().gain[0] == pytest.approx(0.24675, abs=1e-5)
    assert sorted(model.table("rules").to_pandas().rule) == [
        "outlook = 'overcast'",
        "outlook = 'rain' AND wind = 'strong'",
        "outlook = 'rain' AND wind = 'weak'",
        "outlook = 'sunny' AND humidity = 'high'",
        "outlook = 'sunny' AND humidity = 'normal'",
    ]
    assert "outlook = 'overcast': yes (100% of 4)" in model.export_text().splitlines()
    assert "outlook = 'rain': yes (60% of 5) ..." in model.export_text(1).splitlines()
    assert (model.get_depth(), model.get_n_leaves(), model.score(TENNIS, "play")) == (2, 5, 1)


def test_the_gain_ratio_is_not_taken_in_by_an_identifier():
    frame = pd.DataFrame({"id": [f"r{row}" for row in range(64)], "side": ["l", "r"] * 32})
    labels = np.arange(64) % 2 ^ (np.arange(64) == 0)
    models = (dalgo.ID3(criterion).fit(frame, labels) for criterion in ("information_gain", "gain_ratio"))
    assert [each.table("nodes").to_pandas().feature[0] for each in models] == ["id", "side"]


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 4},
        {},
        {"min_samples_leaf": 25},
        {"min_samples_split": 0.1},
        {"max_leaf_nodes": 13},
        {"min_impurity_decrease": 0.004},
        {"min_weight_fraction_leaf": 0.03},
        {"ccp_alpha": 0.005, "max_depth": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize(("criterion", "classes"), [("gini", 2), ("entropy", 5), ("squared_error", 2)])
def test_few_distinct_values_give_the_exact_tree(criterion, classes, limits):
    points, labels, amounts, weights = coarse(classes=classes)
    name = "DecisionTreeRegressor" if criterion == "squared_error" else "DecisionTreeClassifier"
    target = amounts if criterion == "squared_error" else labels
    ours, theirs = (
        getattr(library, name)(criterion=criterion, random_state=0, **limits).fit(points, target, weights)
        for library in (dalgo, exact)
    )
    tree = theirs.tree_
    impurity = (tree.impurity * tree.weighted_n_node_samples)[tree.children_left < 0].sum() / weights.sum()
    assert ours.report_.metrics["impurity"] == pytest.approx(impurity, abs=1e-9)
    assert (ours.tree_.feature[0], ours.tree_.threshold[0]) == (tree.feature[0], tree.threshold[0])
    assert not ours.report_.notes
    if limits:
        np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=5e-3)


def test_class_weights_are_those_of_scikit_learn():
    points, labels, *_ = coarse(classes=4)
    for setting in ("balanced", {False: 1, True: 5}):
        ours, theirs = (
            library.DecisionTreeClassifier(max_depth=3, class_weight=setting).fit(points, labels == 0)
            for library in (dalgo, exact)
        )
        np.testing.assert_allclose(ours.predict_proba(points), theirs.predict_proba(points), atol=1e-12)


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_a_stump_is_the_best_of_all_splits(seed, is_text, has_classes):
    generator = np.random.default_rng(seed)
    codes, target = generator.integers(6, size=40), generator.normal(size=40)
    target = np.append([0, 1], target[2:] > 0) if has_classes else target
    column = pd.Series(codes.astype(str) if is_text else codes).mask(codes == 0)
    sets = [set(each) for size in range(1, 6) for each in combinations(range(6), size)]
    sides = sets if is_text else [set(range(first, stop)) for first in (0, 1) for stop in range(7)]
    least = min(
        pd.Series(target).groupby(np.isin(codes, list(side))).transform("var", ddof=0).mean()
        for side in sides
    )
    tree = dalgo.DecisionTreeClassifier if has_classes else dalgo.DecisionTreeRegressor
    model = tree(max_depth=1).fit(column.to_frame("x"), target)
    assert model.report_.metrics["impurity"] == pytest.approx(least * (2 if has_classes else 1))


def test_a_split_that_gains_only_later_is_made():
    points, labels = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([0, 1, 1, 0])
    for model in (dalgo.DecisionTreeClassifier(), dalgo.DecisionTreeRegressor(), dalgo.ID3()):
        np.testing.assert_array_equal(model.fit(points, labels).predict(points), labels)


@pytest.mark.parametrize("model", [dalgo.DecisionTreeClassifier(max_leaf_nodes=150), dalgo.ID3(max_depth=3)])
def test_rules_are_sql_that_selects_each_leafs_rows(model):
    frame = mixed().assign(
        flag=lambda rows: (rows.amount.round() % 3 == 0).astype("boolean").mask(rows.x > 1)
    )
    frame["predicted"] = np.asarray(model.fit(frame, "label", features=[*MIXED, "flag"]).predict(frame))
    database, rules = oracle(), model.table("rules").to_pandas()
    database.execute("CREATE TABLE t AS FROM frame")
    for rule in rules.itertuples():
        found = database.sql(f"SELECT count(*), min(predicted), max(predicted) FROM t WHERE {rule.rule}")
        assert found.fetchall() == [(rule.weight, rule.prediction, rule.prediction)]
    assert rules.weight.sum() == len(frame)


def test_what_training_never_saw_follows_the_heavier_side():
    frame = pd.DataFrame({"text": [*"aabbbbbc"], "number": [9.0, 9, 1, 1, 1, 1, 1, 9]})
    labels, new = frame.text.to_numpy(), pd.DataFrame({"text": ["z", None], "number": [np.nan, np.nan]})
    for model in (dalgo.ID3(), dalgo.DecisionTreeClassifier()):
        assert list(model.fit(frame[["number"]], labels).predict(new)) == ["b", "b"]
        with pytest.warns(dalgo.DalgoWarning, match="training did not see.*1 row"):
            assert list(model.fit(frame[["text"]], labels).predict(new)) == ["b", "b"]


@given(
    st.lists(st.floats(-1e140, 1e140), max_size=254, unique=True), st.lists(st.floats(allow_infinity=False))
)
def test_binning_is_a_sorted_search(edges, others):
    padded = np.full((1, BINS), np.inf)
    padded[0, : len(edges)] = sorted(edges)
    values = np.array([[*edges, *np.nextafter(edges, np.inf), *others]])
    bin_columns(values, padded, np.arange(1), found := np.empty(values.shape, np.uint8))
    np.testing.assert_array_equal(found, np.where(np.isnan(values), 0, 1 + padded[0].searchsorted(values)))


def test_a_value_that_the_sample_misses_still_has_its_threshold(monkeypatch):
    monkeypatch.setattr(bins, "_SAMPLE_ROWS", 50)
    values = np.arange(5000.0) % 3
    values[[17, 4000]] = 0.25, 7
    model = dalgo.DecisionTreeRegressor().fit(values[:, None], values)
    assert sorted(model.tree_.threshold[model.tree_.feature == 0]) == [0.125, 0.625, 1.5, 4.5]


def test_bins_are_named_and_a_common_value_does_not_use_them_up():
    values = np.append(np.zeros(9000), np.arange(1, 1001))
    frame = pd.DataFrame({"x": values, "id": [f"n{row % 400}" for row in range(10_000)]})
    model = dalgo.DecisionTreeRegressor(max_bins=50).fit(frame[["x"]], values)
    assert 45 <= model.get_n_leaves() <= 50 and model.predict(frame)[0] == pytest.approx(0, abs=1e-9)
    assert "quantile bins in: x" in model.report_.notes[0]
    counts = np.random.default_rng(0).pareto(1, size=(10_000, 1)).round()
    assert 48 <= dalgo.DecisionTreeRegressor(max_bins=50).fit(counts, counts[:, 0]).get_n_leaves() <= 50
    pooled = dalgo.ID3().fit(frame[["id"]], np.arange(10_000) % 2)
    assert pooled.get_n_leaves() == 254 and "commonest 253 categories" in pooled.report_.notes[0]


@pytest.mark.parametrize("model", [dalgo.DecisionTreeRegressor(), dalgo.GradientBoostingRegressor(5)])
def test_the_units_of_the_target_and_of_the_weights_do_not_matter(model):
    points, _, amounts, weights = coarse(400)
    amounts = np.round(amounts * 1024) / 1024
    expected = model.fit(points, amounts, weights).predict(points)
    for shift, unit, heft in [(2.0**30, 1, 1), (0, 1e-200, 1e-30), (0, 1e120, 1e30)]:
        found = model.fit(points, (amounts + shift) * unit, weights * heft).predict(points)
        np.testing.assert_allclose(found / unit - shift, expected, atol=1e-6)
    assert set(model.fit(points, np.full(400, 0.1), weights).predict(points)) == {0.1}


GROWN = [
    (dalgo.DecisionTreeClassifier(), "label"),
    (dalgo.DecisionTreeRegressor(max_leaf_nodes=40, min_samples_leaf=3), "amount"),
    (dalgo.ID3(max_depth=6), "label"),
    (dalgo.RandomForestClassifier(9, max_depth=7), "label"),
    (dalgo.GradientBoostingClassifier(3, max_leaf_nodes=6, subsample=0.8, n_iter_no_change=2), "label"),
    (dalgo.AdaBoostClassifier(n_estimators=3), "label"),
]


@pytest.mark.parametrize(("model", "target"), GROWN, ids=lambda each: getattr(each, "algorithm", str)())
def test_passes_grow_the_trees_that_one_task_does(model, target, by_passes, monkeypatch):
    def fitted():
        return model.with_params({}).fit(mixed(1200), target, features=MIXED, holdout=0.2)

    in_one_task = fitted()
    by_passes()
    in_passes = fitted()
    assert in_passes.report_.passes > in_one_task.report_.passes + 3
    assert_same(in_passes, in_one_task, 0 if "Boost" not in type(model).__name__ else 1e-9)
    # With everything on disk, and no room for a second histogram.
    monkeypatch.setattr(store, "resident_bytes", lambda: float("inf"))
    monkeypatch.setattr(passes, "spare_bytes", lambda: 0)
    monkeypatch.setattr(passes, "_KEPT_BYTES", 0)
    assert_same(fitted(), in_passes, 0)


def test_a_rounds_trees_are_the_same_when_shared_among_tasks(by_passes, on_cluster, tmp_path):
    table = dalgo.read(write_files(tmp_path, mixed(600), [200, 400]))
    model = dalgo.GradientBoostingClassifier(2, max_leaf_nodes=4)
    by_passes(2_000)
    expected = model.with_params({}).fit(table, "label", features=MIXED)
    by_passes(10**6)
    with on_cluster():
        assert_same(model.fit(table, "label", features=MIXED), expected, 1e-12)
    assert model.report_.passes < expected.report_.passes


def test_branches_grown_on_a_cluster_have_the_same_bits(by_passes, on_cluster, tmp_path):
    by_passes()
    table = dalgo.read(write_files(tmp_path, mixed(600), [200, 400]))
    here = dalgo.DecisionTreeRegressor().fit(table, "amount", features=MIXED)
    with on_cluster():
        assert_same(dalgo.DecisionTreeRegressor().fit(table, "amount", features=MIXED), here, 0)


def test_boosting_survives_a_killed_worker(by_passes, cluster, tmp_path):
    class Killer(Observer):
        updates = 0

        def watch_pass(self, label, tasks):
            self.updates += label == "update"
            if self.updates == 3 and label == "update":
                holders = [
                    worker for worker, keys in session.client.has_what().items() if "update" in str(keys)
                ]
                os.kill(session.client.run(os.getpid)[holders[0]], signal.SIGKILL)
            return super().watch_pass(label, tasks)

    by_passes()
    model, killer = dalgo.GradientBoostingRegressor(4, max_leaf_nodes=3), Killer()
    table = dalgo.read(write_files(tmp_path, mixed(600), [200, 400]))
    expected = model.with_params({}).fit(table, "amount", features=MIXED)
    with dalgo.session(scheduler=cluster.scheduler_address, observer=killer) as session:
        assert_same(model.fit(table, "amount", features=MIXED), expected, 0)
        session.client.wait_for_workers(2, 60)
    assert killer.updates == 5


def test_what_cannot_fit_is_refused(monkeypatch):
    points, labels, *_ = coarse()
    with pytest.raises(dalgo.UsageError, match="`max_features` to be at most 4, .* found 5"):
        dalgo.DecisionTreeClassifier(max_features=5).fit(points, labels)
    wide = np.random.default_rng(0).normal(size=(900, 30))
    with pytest.raises(dalgo.DataError, match="histogram .* lower `max_bins`"):
        dalgo.DecisionTreeClassifier().fit(wide, np.arange(900))
    monkeypatch.setattr(settings, "_MODELS_IN_THE_LIMIT", 10**5)
    for model in (dalgo.DecisionTreeClassifier(), dalgo.RandomForestClassifier(max_depth=3)):
        with (
            dalgo.session(memory_limit="1GB"),
            pytest.raises(dalgo.DataError, match="more than .*`max_depth`"),
        ):
            model.fit(points, labels)
