"""Forests, boosting, bagging, stacking and voting, against scikit-learn, LightGBM and their own theory."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import ensemble, linear_model, tree

import dalgo
from dalgo.numerics.reweighting import resampled
from dalgo.pipeline.examples import write_example
from tests.algorithms.test_trees import MIXED, coarse, mixed
from tests.helpers import write_text

ADULT = "age work weight school years marital job relation race sex gain loss hours country y".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def adult(known_data):
    parts = (
        pd.read_csv(
            known_data / f"tabular/{name}", names=ADULT, skipinitialspace=True, na_values="?", comment="|"
        )
        for name in ("adult.data.gz", "adult.test.gz")
    )
    return [part.assign(y=part.y.str.startswith(">")) for part in parts]


@pytest.fixture(scope="module")
def california(known_data):
    rows = pd.read_csv(known_data / "tabular/california_housing.csv").rename(
        columns={"median_house_value": "y"}
    )
    rows = rows.sample(frac=1, random_state=0)
    return rows[:16_000], rows[16_000:]


def test_a_tree_on_adult_beats_the_published_error_of_c45(adult):
    training, test = (each.dropna() for each in adult)
    assert 1 - dalgo.DecisionTreeClassifier(max_depth=8).fit(training, "y").score(test, "y") <= 0.1554


@pytest.mark.parametrize(("data", "kind"), [("adult", "Classifier"), ("california", "Regressor")])
def test_real_data_scores_as_in_the_best_libraries(data, kind, request):
    training, test = request.getfixturevalue(data)
    both = pd.concat([training, test]).drop(columns="y")
    coded = both.astype({name: "category" for name in both if both[name].dtype == "str"})
    for name, params, rival, table in [
        (
            "RandomForest",
            {"n_estimators": 20},
            getattr(ensemble, f"RandomForest{kind}")(20),
            pd.get_dummies(both),
        ),
        ("GradientBoosting", {}, getattr(lightgbm, f"LGBM{kind}")(verbose=-1, n_jobs=1), coded),
    ]:
        rival.set_params(random_state=0).fit(table[: len(training)], training.y)
        ours = getattr(dalgo, name + kind)(**params).fit(training, "y")
        assert ours.score(test, "y") >= rival.score(table[len(training) :], test.y) - 0.005


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_gradient_boosting_equals_lightgbm_where_bins_are_exact(classes):
    points, labels, amounts, _ = coarse(classes=classes or 2)
    kind, target = ("Classifier", labels) if classes else ("Regressor", amounts)
    shared = {"n_estimators": 8, "learning_rate": 0.3}
    ours = getattr(dalgo, f"GradientBoosting{kind}")(
        max_leaf_nodes=6, l2_regularization=0 if classes else 3, **shared
    )
    theirs = getattr(lightgbm, f"LGBM{kind}")(
        num_leaves=6, reg_lambda=0 if classes else 3, verbose=-1, n_jobs=1, **shared
    )
    method = "predict_proba" if classes else "predict"
    found, expected = (getattr(each.fit(points, target), method)(points) for each in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert (np.diff(ours.train_score_) < 0).all()


def test_early_stopping_keeps_the_best_round():
    points, _, amounts, _ = coarse(600)
    model = dalgo.GradientBoostingRegressor(500, learning_rate=0.5, n_iter_no_change=4, tol=0).fit(
        points, amounts
    )
    losses = model.table("rounds").to_pandas().validation_loss
    assert model.n_estimators_ == losses.argmin() + 1 == len(losses) - 4 < 50
    shorter = model.with_params({"n_estimators": model.n_estimators_}).fit(points, amounts)
    np.testing.assert_array_equal(shorter.predict(points), model.predict(points))
    with pytest.raises(dalgo.DataError, match="too few"):
        model.set_params(validation_fraction=1e-9).fit(points, amounts)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (
            dalgo.GradientBoostingClassifier(5, n_iter_no_change=2),
            {"subsample": 0.5, "cat_smooth": 0, "max_features": 1, "max_depth": 2, "tol": 1, "max_bins": 8}
            | {"class_weight": {0: 3}, "validation_fraction": 0.3, "min_impurity_decrease": 0.01},
        ),
        (
            dalgo.RandomForestClassifier(3),
            {"bootstrap": False, "max_samples": 100, "max_features": 0.7, "criterion": "entropy"}
            | {"ccp_alpha": 0.01, "random_state": 1, "class_weight": {0: 3}, "min_samples_leaf": 0.1},
        ),
        (dalgo.StackingClassifier(["id3"], cv=2), {"cv": 3, "passthrough": True, "final_estimator": "id3"}),
    ],
    ids=["boosting", "forest", "stack"],
)
def test_each_parameter_has_an_effect(model, changes):
    frame = mixed(700).dropna()
    plain, *changed = (
        model.with_params(dict(change)).fit(frame, "label", features=MIXED).predict_proba(frame)
        for change in [[], *([pair] for pair in changes.items())]
    )
    assert [name for name, each in zip(changes, changed, strict=True) if np.allclose(each, plain)] == []


def test_many_rounds_at_a_high_rate_stay_finite():
    points, labels, amounts, _ = coarse(300, 3)
    for model in (
        dalgo.AdaBoostClassifier(n_estimators=200, learning_rate=2.2),
        dalgo.AdaBoostClassifier(n_estimators=200, learning_rate=50),
        dalgo.GradientBoostingClassifier(200, learning_rate=10, max_leaf_nodes=4),
    ):
        assert np.isfinite(model.fit(points, labels).predict_proba(points)).all()
        assert np.isfinite(list(model.report_.metrics.values())).all()
    with pytest.raises(dalgo.DataError, match="without bound at a `learning_rate` of 10"):
        dalgo.GradientBoostingRegressor(200, learning_rate=10).fit(points, amounts)


@pytest.mark.parametrize(("classes", "rate"), [(2, 1.0), (3, 0.5)])
def test_adaboost_is_samme_and_keeps_its_bound(classes, rate):
    points, labels, _, weights = coarse(600, classes)
    ours, theirs = (
        library.AdaBoostClassifier(n_estimators=15, learning_rate=rate).fit(points, labels, weights)
        for library in (dalgo, ensemble)
    )
    for name in ("estimator_errors_", "estimator_weights_", "feature_importances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    np.testing.assert_array_equal(ours.predict(points), theirs.predict(points))
    metrics, errors = ours.report_.metrics, theirs.estimator_errors_
    assert metrics["training_error"] == pytest.approx(1 - theirs.score(points, labels, weights))
    assert metrics["training_error"] <= metrics["training_error_bound"]
    if classes == 2:
        assert metrics["training_error_bound"] == pytest.approx(np.prod(2 * np.sqrt(errors * (1 - errors))))


def test_adaboost_takes_any_learner_at_the_same_cost_each_round(small_blocks):
    points, labels, *_ = coarse(400)
    wrapped = dalgo.VotingClassifier([dalgo.DecisionTreeClassifier(max_depth=1)])
    models = [dalgo.AdaBoostClassifier(wrapped, rounds).fit(points, labels) for rounds in (1, 2, 5)]
    direct = dalgo.AdaBoostClassifier(n_estimators=5).fit(points, labels)
    np.testing.assert_allclose(
        models[-1].decision_function(points), direct.decision_function(points), atol=1e-9
    )
    one, two, five = (each.report_.passes for each in models)
    assert five - two == 3 * (two - one)


def test_adaboost_says_why_it_ends_early():
    points = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
    perfect = dalgo.AdaBoostClassifier().fit(points, [0, 0, 1, 1])
    assert len(perfect.estimators_) == 1 and "no mistake" in perfect.report_.notes[0]
    with pytest.raises(dalgo.DataError, match="no better than chance"):
        dalgo.AdaBoostClassifier().fit(points, [0, 1, 1, 0])


def test_draws_are_poisson_and_follow_the_position():
    draws = resampled(np.ones(200_000), 5, 0, 0.8, True)
    np.testing.assert_allclose(
        np.bincount(draws.astype(int))[:5] / 2e5, stats.poisson(0.8).pmf(range(5)), atol=3e-3
    )
    np.testing.assert_array_equal(resampled(np.full(50, 2.0), 5, 1000, 0.8, True), 2 * draws[1000:1050])


def test_bagging_lowers_the_variance():
    grid, samples = coarse(200, seed=99)[0], [coarse(300, seed=seed) for seed in range(8)]
    single, bagged = (
        np.var([model.fit(points, amounts).predict(grid) for points, _, amounts, _ in samples], axis=0).mean()
        for model in (dalgo.DecisionTreeRegressor(), dalgo.BaggingRegressor(n_estimators=25))
    )
    assert bagged < 0.5 * single


@pytest.mark.parametrize(
    "model", [dalgo.RandomForestRegressor(40), dalgo.BaggingClassifier("logistic_regression", 15)], ids=repr
)
def test_a_bag_is_the_mean_of_its_members_and_scores_out_of_bag_as_on_new_rows(model):
    points, labels, amounts, _ = coarse(6000)
    target, method = (labels, "predict_proba") if hasattr(model, "predict_proba") else (amounts, "predict")
    model.set_params(oob_score=True).fit(points[:3000], target[:3000])
    assert model.oob_score_ == pytest.approx(model.score(points[3000:], target[3000:]), abs=0.03)
    members = [getattr(each, method)(points[:50]) for each in model.estimators_]
    np.testing.assert_allclose(getattr(model, method)(points[:50]), np.mean(members, axis=0), atol=1e-12)
    assert np.std(members, axis=0).mean() > 0


@pytest.mark.parametrize("learner", ["decision_tree_regressor", "ridge"])
def test_members_that_draw_features_see_only_their_own(learner, tmp_path):
    frame, gaps = mixed(400), {"missing": "impute"} if learner == "ridge" else {}
    model = dalgo.BaggingRegressor(learner, 6, max_features=2, oob_score=True)
    model.fit(frame, "amount", features=MIXED[::-1], **gaps).save(tmp_path / "bag.dalgo")
    drawn = [list(each.feature_names_in_) for each in model.estimators_]
    assert (
        drawn == np.array(MIXED[::-1])[model.estimators_features_].tolist() and len(set(map(str, drawn))) > 1
    )
    members = [each.predict(frame[names]) for each, names in zip(model.estimators_, drawn, strict=True)]
    np.testing.assert_allclose(dalgo.load(tmp_path / "bag.dalgo").predict(frame), np.mean(members, axis=0))


def test_bags_of_very_few_rows_are_finite():
    points, amounts = np.array([[0.0], [1.0]]), np.array([10.0, 11.0])
    for model in (dalgo.RandomForestRegressor(40), dalgo.BaggingRegressor(dalgo.Ridge(), 20)):
        low, high = model.fit(points, amounts).predict(points)
        assert 10 <= low < high <= 11


def test_a_stack_gives_no_weight_to_a_learner_that_only_memorises():
    generator = np.random.default_rng(0)
    points = generator.normal(size=(3000, 12))
    amounts = points.sum(axis=1) + 4 * generator.normal(size=3000)
    model = dalgo.StackingRegressor([("memory", "decision_tree_regressor"), ("line", "linear_regression")])
    weights = model.fit(points, amounts).table("members").to_pandas().set_index("name").weight
    assert model.named_estimators_["memory"].score(points, amounts) == pytest.approx(1)
    assert abs(weights["memory"]) < 0.04 and weights["line"] == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("classes", [2, 3])
def test_stacks_and_votes_agree_with_scikit_learn(classes):
    points, labels, _, _ = coarse(3000, classes)
    ours = [("a", dalgo.DecisionTreeClassifier(max_depth=3)), ("b", dalgo.LogisticRegression(tol=1e-7))]
    theirs = [
        ("a", tree.DecisionTreeClassifier(max_depth=3)),
        ("b", linear_model.LogisticRegression(tol=1e-9)),
    ]
    for name, params, method, limit in [
        ("VotingClassifier", {}, "predict", 0),
        ("VotingClassifier", {"weights": [1, 2]}, "predict", 0),
        ("VotingClassifier", {"voting": "soft", "weights": [3, 1]}, "predict_proba", 1e-5),
        ("StackingClassifier", {}, "predict_proba", 0.02),  # the folds differ
    ]:
        found, expected = (
            getattr(getattr(library, name)(learners, **params).fit(points, labels), method)(points)
            for library, learners in ((dalgo, ours), (ensemble, theirs))
        )
        assert np.abs(found - expected).mean() <= limit


def test_a_stack_keeps_each_key_in_one_fold_even_inside_outer_folds():
    generator = np.random.default_rng(0)
    people = pd.DataFrame(
        {"id": range(200), "x": generator.normal(size=200), "y": generator.normal(size=200)}
    )
    model = dalgo.StackingRegressor(["decision_tree_regressor"], cv=3)
    model.fit(pd.concat([people] * 4), "y", features=["x"], cv={"folds": 3, "key": "id"})
    assert model.table("members").to_pandas().score[0] < 0


@pytest.mark.parametrize(
    ("algorithm", "params", "message"),
    [
        (
            "bagging_classifier",
            "estimator: {algorithm: id3, params: {max_dept: 2}}",
            "Did you mean 'max_depth'",
        ),
        ("bagging_classifier", "estimator: ridge", "expected a classifier in `estimator`"),
        ("random_forest_classifier", "bootstrap: false, oob_score: true", "`oob_score` needs rows"),
        ("voting_classifier", "weights: [1, 2, 3]", "expected 2 weights"),
        ("voting_classifier", "voting: soft, estimators: [voting_classifier]", "needs probabilities"),
        ("stacking_classifier", "final_estimator: kmeans", "expected a classifier in `final_estimator`"),
        (
            "stacking_classifier",
            "estimators: [{algorithm: random_forest_classifier, params: {max_features: 9}}]",
            "at most 1,",
        ),
    ],
)
def test_mistakes_in_nested_learners_are_found_at_their_line(algorithm, params, message, tmp_path):
    write_text(tmp_path / "rows.csv", "x,y\n1,a\n2,b\n")
    text = f"""
        sources: {{rows: rows.csv}}
        outputs: {{m: m.dalgo}}
        models:
          m:
            from: rows
            features: [x]
            target: y
            algorithm: {algorithm}
            params: {{{params}}}
    """
    with pytest.raises(dalgo.UsageError, match=f"p.yaml:9.*{message}"):
        dalgo.run(write_text(tmp_path / "p.yaml", text))


def test_the_example_ranks_the_ensembles_above_one_tree(tmp_path):
    dalgo.run(write_example("ensembles", tmp_path), params={"share": 0.05, "trees": 10, "rounds": 20})
    scores = pd.read_csv(tmp_path / "out/comparison.csv").set_index("model").roc_auc
    assert len(scores) == 4 and scores.idxmin() == "tree"
    assert list(dalgo.load(tmp_path / "out/stack.dalgo").named_estimators_) == [
        "boosting",
        "forest",
        "linear",
    ]


@pytest.mark.parametrize(
    ("kind", "learner"),
    [("Classifier", dalgo.LogisticRegression), ("Classifier", dalgo.LinearSVC), ("Regressor", dalgo.Ridge)],
)
@pytest.mark.parametrize("family", ["Voting", "Stacking", "Bagging"])
def test_a_wrapped_member_counts_as_the_model_inside(family, kind, learner):
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = X[:, 0] + np.random.default_rng(1).normal(size=400)
    y = y > 0 if kind == "Classifier" else y

    def outputs(member):
        settings = {
            "Voting": {"estimators": [("a", member), ("b", learner())]},
            "Stacking": {"estimators": [("a", member)], "final_estimator": member, "cv": 2},
            "Bagging": {"estimator": member, "n_estimators": 2},
        }
        model = getattr(dalgo, family + kind)(**settings[family]).fit(X, y)
        return getattr(model, "predict_proba", model.predict)(X).astype(float)

    np.testing.assert_allclose(outputs(dalgo.BestOf([learner()])), outputs(learner()), atol=1e-6)
