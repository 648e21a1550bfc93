import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression as TheirRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import dalgo
from dalgo import LogisticRegression
from tests.helpers import blobs, write_files


def objective(model, X, y, weights=1.0):
    chances = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    C = model.C if isinstance(model, LogisticRegression) else 1 / model.alpha
    return C * -(weights * np.log(chances)).sum() + np.square(model.coef_).sum() / 2


def theirs(C=1, **params):
    return TheirRegression(
        alpha=1 / C, **{"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 500} | params
    )


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("rows", [400, 50_000])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"C": 1e-3},
        {"C": 1e4},
        {"class_weight": "balanced"},
        {"class_weight": {0: 5.0}},
        {"fit_intercept": False},
    ],
    ids=str,
)
def test_it_reaches_scikit_learns_optimum_on_unscaled_features(classes, rows, params):
    X, y = blobs(rows, 4, classes + 1, apart=0.7)
    X, y = X * [1, 300, 0.01, 1] + [0, 1000, 0, 5], np.minimum(y, classes - 1)
    ours, expected = LogisticRegression(**params).fit(X, y), theirs(**params).fit(X, y)
    weights = compute_sample_weight(params.get("class_weight"), y)
    assert objective(ours, X, y, weights) == pytest.approx(objective(expected, X, y, weights), rel=1e-9)
    np.testing.assert_allclose(ours.predict_proba(X), expected.predict_proba(X), atol=2e-5)
    np.testing.assert_allclose(
        ours.decision_function(X), (X @ ours.coef_.T + ours.intercept_).squeeze(), atol=1e-9
    )
    assert ours.report_.metrics["converged"] and ours.report_.passes <= 25


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("rows", "tolerance"), [(2000, 1e-12), (300_000, 1e-5)])
def test_metrics_equal_scikit_learns(classes, rows, tolerance):
    X, y = blobs(rows, 2, classes, apart=1)
    X, weights = X.round(1 if rows < 10_000 else 9), np.random.default_rng(0).random(rows)
    model = LogisticRegression().fit(X, y, weights)
    found, chances = model.report_.metrics, model.predict_proba(X)
    area = metrics.roc_auc_score(
        y, chances[:, 1] if classes == 2 else chances, sample_weight=weights, multi_class="ovr"
    )
    assert found["roc_auc"] == pytest.approx(area, abs=tolerance)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, chances, sample_weight=weights))
    assert found["accuracy"] == pytest.approx(
        metrics.accuracy_score(y, model.predict(X), sample_weight=weights)
    )
    assert model.score(X[:500], y[:500]) == pytest.approx(
        metrics.accuracy_score(y[:500], model.predict(X[:500]))
    )


def test_the_table_gives_each_estimate_by_name_in_its_own_units():
    grid = pd.DataFrame(
        [(a, b, y) for a in range(100, 105) for b in range(4) for y in (False, True)], columns=["a", "b", "y"]
    )
    chance = scipy.special.expit(-200 + 2 * grid.a - 3 * grid.b)
    model = LogisticRegression(C=1e12).fit(
        grid.assign(w=np.where(grid.y, chance, 1 - chance)), "y", weight="w", scale="standard"
    )
    table = model.table("coefficients").to_pandas()
    assert dict(zip(table.term, table.estimate, strict=True)) == pytest.approx(
        {"intercept": -200, "a": 2, "b": -3}, rel=1e-4
    )


def test_scaling_equals_a_scaler_before_the_model():
    X, y = blobs(500, 3, 2, apart=1)
    X *= [1e-3, 1, 1e3]
    expected = make_pipeline(StandardScaler(), theirs(C=0.01)).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(
        LogisticRegression(C=0.01).fit(X, y, scale="standard").predict_proba(X), expected, atol=1e-6
    )


def test_one_class_a_file(tmp_path):
    X, y = blobs(60_000, 3, 3, apart=1)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=np.array(["cat", "ant", "bee"])[y]).sort_values("y")
    folder = write_files(
        tmp_path, frame.reset_index(drop=True), np.cumsum(frame.y.value_counts().sort_index())[:-1]
    )
    model = LogisticRegression().fit(dalgo.read(folder), "y")
    assert model.classes_.tolist() == ["ant", "bee", "cat"]
    np.testing.assert_allclose(model.coef_, theirs().fit(frame[list("abc")], frame.y).coef_, atol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-(2**63), 9007199254740993],
        ["", "[bold]"],
        [0.5, 1.5],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [Decimal("1.10"), Decimal("2.20")],
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    rows = dalgo.table({"x": [-2.0, -1, 1, 2], "y": pa.array(labels).take([0, 0, 1, 1])})
    LogisticRegression().fit(rows, "y").save(tmp_path / "m")
    scored = rows.predict(dalgo.load(tmp_path / "m")).to_arrow()
    assert scored["prediction"].equals(scored["y"])


def test_probability_is_of_the_positive_class_of_two_and_else_of_the_predicted():
    X, y = blobs(300, 2, 3, apart=1)
    rows = dalgo.table({"a": X[:, 0], "b": X[:, 1], "three": y, "two": np.where(y, "ham", "eggs")})

    def probability(target, **options):
        model = LogisticRegression().fit(rows, target, features=["a", "b"], **options)
        return rows.predict(model, probability="p").to_pandas().p, model

    np.testing.assert_allclose(
        probability("two")[0], theirs().fit(X, y > 0).predict_proba(X)[:, 1], atol=1e-6
    )
    np.testing.assert_allclose(probability("two", positive="eggs")[0], 1 - probability("two")[0], atol=1e-6)
    found, model = probability("three")
    np.testing.assert_allclose(found, model.predict_proba(X).max(axis=1))
    with pytest.raises(dalgo.UsageError, match="unknown `positive` class 'egg'. Did you mean 'eggs'"):
        probability("two", positive="egg")


@pytest.mark.parametrize("C", [1, 1e12])
@pytest.mark.parametrize("classes", [2, 3])
def test_separable_classes_give_a_finite_model(C, classes):
    X, y = blobs(40_000, 2, classes, apart=50)
    model = LogisticRegression(C=C).fit(X, y)
    assert np.isfinite(model.coef_).all() and model.report_.metrics["accuracy"] == 1


@pytest.mark.parametrize("levels", [300, 3000])
def test_rare_categories_and_a_rare_class(levels):
    generator = np.random.default_rng(0)
    codes = np.minimum(generator.zipf(1.2, 80_000), levels)
    y = generator.random(80_000) < scipy.special.expit(-4 + generator.normal(size=levels + 1)[codes])
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    X = OneHotEncoder().fit_transform(frame)
    expected = objective(theirs(solver="newton-cg", tol=1e-10).fit(X, y), X, y)
    assert objective(LogisticRegression().fit(frame, y), frame, y) == pytest.approx(expected, rel=1e-8)


def test_adult_scores_as_well_as_scikit_learn(known_data):
    table = dalgo.read(known_data / "tabular/adult.data.gz", header=False)
    frame = table.to_pandas()
    y = frame.pop("column_15").to_numpy()
    X = pd.get_dummies(frame, dtype=float)
    ours = LogisticRegression().fit(table, "column_15")
    assert objective(ours, frame, y) == pytest.approx(objective(theirs().fit(X, y), X, y), rel=1e-9)


def test_it_works_inside_scikit_learns_search():
    X, y = blobs(300, 2, 2, apart=1)
    searches = [
        GridSearchCV(model, grid, scoring="neg_log_loss").fit(X, y)
        for model, grid in [(LogisticRegression(), {"C": [1e-4, 1.0]}), (theirs(), {"alpha": [1e4, 1.0]})]
    ]
    np.testing.assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches), atol=1e-6)


def test_mistakes_are_named():
    X, y = blobs(2000)
    with pytest.raises(dalgo.DataError, match="at least two classes"):
        LogisticRegression().fit(X, y * 0)
    with pytest.raises(dalgo.DataError, match="more than 1,000 distinct values"):
        LogisticRegression().fit(X, X[:, 0])
    with pytest.raises(dalgo.UsageError, match="needs a `target`"):
        LogisticRegression().fit(X)
    with pytest.raises(dalgo.UsageError, match="each of 2,000 rows, found 5"):
        LogisticRegression().fit(X, y[:5])
    with pytest.warns(dalgo.DalgoWarning, match="raise `max_iter`"):
        assert LogisticRegression(max_iter=1).fit(X, y).report_.metrics["converged"] == 0


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", ["auto", "gd"])
@pytest.mark.parametrize(
    ("params", "ratio"), [({"penalty": "l1"}, 1), ({"penalty": "elasticnet"}, 0.5), ({"l1_ratio": 0.9}, 0.9)]
)
def test_l1_reaches_scikit_learns_optimum(classes, solver, params, ratio):
    X, y = blobs(400, 8, classes, apart=0.4)

    def penalised(model):
        return objective(model, X, y) + ratio * (np.abs(model.coef_).sum() - np.square(model.coef_).sum() / 2)

    ours = LogisticRegression(C=0.05, solver=solver, **params).fit(X, y)
    expected = theirs(C=0.05, l1_ratio=ratio, solver="saga", max_iter=10**5, tol=1e-9).fit(X, y)
    assert penalised(ours) == pytest.approx(penalised(expected), rel=1e-8)
    np.testing.assert_array_equal(ours.coef_ == 0, expected.coef_ == 0)


@pytest.mark.parametrize("levels", [100, 3000])
def test_l1_on_many_rows_and_categories_meets_the_conditions_of_optimality(levels):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": np.minimum(generator.zipf(1.2, 60_000), levels)})
    y = generator.random(len(frame)) < scipy.special.expit(generator.normal(size=levels + 1)[frame.shop])
    model = LogisticRegression(penalty="l1", tol=1e-7).fit(frame.astype(str), y)
    slopes = OneHotEncoder().fit_transform(frame.astype(str)).T @ (
        y - model.predict_proba(frame.astype(str))[:, 1]
    )
    assert np.abs(slopes).max() < 1.01 and (model.coef_ == 0).any()
    np.testing.assert_allclose(slopes[model.coef_[0] != 0], np.sign(model.coef_[model.coef_ != 0]), atol=0.01)


def test_standard_errors_equal_those_of_a_two_by_two_table():
    frame = pd.DataFrame({"smokes": [1, 1, 0, 0], "ill": [True, False, True, False], "n": [30, 70, 10, 90]})
    for params in ({"penalty": None}, {"C": np.inf}):
        table = LogisticRegression(**params).fit(frame, "ill", weight="n").table("coefficients").to_pandas()
        np.testing.assert_allclose(table.estimate, [np.log(10 / 90), np.log(30 * 90 / 70 / 10)], rtol=1e-5)
        np.testing.assert_allclose(
            table.std_error, np.sqrt([1 / 10 + 1 / 90, (1 / frame.n).sum()]), rtol=1e-5
        )
        np.testing.assert_allclose(table.p_value, scipy.special.erfc(abs(table.statistic) / np.sqrt(2)))


def test_multinomial_standard_errors_are_against_the_first_class():
    counts = np.array([[20.0, 30, 50], [40, 15, 25]])
    frame = pd.DataFrame(
        [(x + 100, y, counts[x, y]) for x in range(2) for y in range(3)], columns=["x", "y", "n"]
    )
    table = (
        LogisticRegression(penalty=None)
        .fit(frame.assign(twin=frame.x * 2), "y", weight="n")
        .table("coefficients")
        .to_pandas()
    )
    slopes = table[table.term == "x"][1:]
    np.testing.assert_allclose(
        slopes.estimate, np.diff(np.log(counts[:, 1:] / counts[:, :1]), axis=0)[0], rtol=1e-4
    )
    np.testing.assert_allclose(
        slopes.std_error, np.sqrt((1 / counts[:, 1:] + 1 / counts[:, :1]).sum(axis=0)), rtol=1e-4
    )
    assert table.std_error[table.term == "twin"].isna().all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", ["complete", "by a category", "by a tie"])
def test_separation_is_detected(kind, classes):
    X, y = blobs(3000, 2, classes, apart=50 if kind == "complete" else 0.5)
    frame = pd.DataFrame(X, columns=["a", "b"])
    rare = (y == 1) & (frame.index < 30)
    frame = frame.assign(
        **{"by a category": {"shop": np.where(rare, "odd", "usual")}, "by a tie": {"c": frame.a + rare}}.get(
            kind, {}
        )
    )
    with pytest.warns(
        dalgo.DalgoWarning,
        match={"by a category": "separated by shop=odd,", "by a tie": "separated by a, c,"}.get(
            kind, "separated"
        ),
    ):
        model = LogisticRegression(penalty=None).fit(frame, y)
    assert np.isfinite(model.coef_).all() and model.report_.guarantee == "none"


def test_a_far_outlier_is_not_separation():
    X, y = blobs(500, 1, 2, apart=1)
    X[y == 1] = np.where(
        np.arange((y == 1).sum())[:, None] == 0, 1e4 * np.sign(X[y == 1].mean() - X.mean()), X[y == 1]
    )
    assert LogisticRegression(penalty=None).fit(X, y).report_.guarantee == "certified"
