import re

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats
from sklearn import linear_model, metrics
from sklearn.preprocessing import OneHotEncoder

import dalgo
from dalgo import BayesianLinearRegression, ElasticNet, Lasso, LinearRegression, Ridge
from tests.helpers import write_files


def problem(rows=500, width=6, seed=0, mixing=0.5):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, width)) + mixing * generator.normal(size=(rows, 1))
    y = X[:, :3] @ [3, -2, 0.5] + 7 + generator.normal(size=rows)
    return X * np.geomspace(0.1, 100, width) + 5, y


def by_qr(X, y, weights=None):
    roots = np.sqrt(np.ones(len(y)) if weights is None else weights)
    q, r = scipy.linalg.qr(X * roots[:, None], mode="economic")
    estimates = scipy.linalg.solve_triangular(r, q.T @ (y * roots))
    variance = np.square((y - X @ estimates) * roots).sum() / (np.square(roots).sum() - X.shape[1])
    return estimates, np.sqrt(variance) * np.linalg.norm(scipy.linalg.inv(r), axis=1)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def coefficients(model):
    return model.table("coefficients").to_pandas().set_index("term")


@pytest.mark.parametrize("files", [1, 4])
@pytest.mark.parametrize(("name", "degree"), [("Longley", 0), ("Norris", 1), ("Pontius", 2), ("Wampler1", 5)])
def test_nists_certified_values_to_within_a_digit_of_lapack(
    known_data, tmp_path, name, degree, files, small_blocks
):
    text = (known_data / f"nist/{name}.dat").read_text()
    certified = np.array(re.findall(r"(?m)^\s+B\d+\s+(\S+)\s+(\S+)", text), float).T
    data = np.loadtxt(text.splitlines()[60:])
    X, y = data[:, 1:] ** np.arange(1, degree + 1) if degree else data[:, 1:], data[:, 0]
    folder = write_files(
        tmp_path,
        pd.DataFrame(X).add_prefix("x").assign(y=y),
        np.linspace(0, len(y), files + 1)[1:-1].astype(int),
    )
    found = coefficients(LinearRegression().fit(dalgo.read(folder), "y"))

    def digits(values, truth):
        return -np.log10(max(np.max(np.abs(values - truth) / np.where(truth != 0, np.abs(truth), 1)), 1e-15))

    # By luck in rounding, LAPACK's own digits vary by two with the order of the rows.
    orders = [np.roll(np.arange(len(y)), shift) for shift in range(len(y))]
    by_lapack = zip(*(by_qr(with_ones(X[order]), y[order]) for order in orders), strict=True)
    for ours, lapacks, truth in zip((found.estimate, found.std_error), by_lapack, certified, strict=True):
        assert digits(ours, truth) >= min(digits(each, truth) for each in lapacks) - 1


@pytest.mark.parametrize("rows", [200, 60_000])
@pytest.mark.parametrize("text", [False, True])
def test_an_ill_conditioned_design_is_solved_and_not_truncated(rows, text):
    x = np.linspace(3, 9, rows)
    X, shop = x[:, None] ** np.arange(1, 10), np.arange(rows) % 3
    y = np.sin(3 * x) + text * (shop == 0)
    frame = pd.DataFrame(X).add_prefix("x").assign(**{"shop": shop.astype(str)} if text else {})
    design = with_ones(np.column_stack([X, shop == 0, shop == 1]) if text else X)
    assert np.linalg.cond(design / np.linalg.norm(design, axis=0)) > 1e8
    model, expected = LinearRegression().fit(frame, y), by_qr(design, y)[0]
    np.testing.assert_allclose(
        [model.intercept_, *model.coef_[: len(expected) - 1]], expected, rtol=1e-5, atol=1e-7
    )


@pytest.mark.parametrize("rows", [40, 50_000])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_inference_and_metrics_equal_the_textbook(rows, fit_intercept):
    (X, y), weights = problem(rows), np.random.default_rng(1).integers(1, 4, rows).astype(float)
    model = LinearRegression(fit_intercept, confidence=0.9).fit(X, y, weights)
    estimates, errors = by_qr(with_ones(X) if fit_intercept else X, y, weights)
    t = scipy.stats.t(weights.sum() - len(estimates))
    expected = [
        estimates,
        errors,
        estimates / errors,
        2 * t.sf(abs(estimates / errors)),
        *(estimates + errors * each for each in t.interval(0.9)),
    ]
    np.testing.assert_allclose(
        coefficients(model)[1 - fit_intercept :].to_numpy().T, expected, rtol=1e-7, atol=1e-200
    )
    found, predicted = model.report_.metrics, model.predict(X)
    assert found["r2"] == pytest.approx(metrics.r2_score(y, predicted, sample_weight=weights))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(y, predicted, sample_weight=weights))
    assert found["sse"] == pytest.approx(weights @ (y - predicted) ** 2) == weights.sum() * found["rmse"] ** 2
    assert model.report_.passes == 2


@pytest.mark.parametrize("unit", [1, 1e-150, 1e100])
def test_the_table_gives_each_estimate_by_name(unit):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30_000, 2)) * unit, columns=["b", "a"])
    found = coefficients(
        LinearRegression().fit(frame.assign(y=100 * unit + 2 * frame.a - 3 * frame.b), "y", scale="standard")
    )
    assert found.estimate.to_dict() == pytest.approx(
        {"intercept": 100 * unit, "a": 2, "b": -3}, rel=1e-12, abs=0
    )


@pytest.mark.parametrize("rows", [50, 40_000])
def test_collinear_columns_are_named(rows):
    X, y = problem(rows, 3)
    frame = pd.DataFrame(X + np.array([1.7e9, 0, 0]), columns=list("abc"))
    frame = frame.assign(
        total=frame.a + frame.b, same=0.1, d=frame.c**2, shop=np.where(frame.c > 5, "big", "small")
    )
    model = LinearRegression().fit(frame, y)
    assert (
        "coefficient of 0: total, same." in model.report_.notes[0]
        and "against shop=small" in model.report_.notes[1]
    )
    assert coefficients(model).std_error.isna().sum() == 3
    np.testing.assert_allclose(
        model.predict(frame), LinearRegression().fit(frame.drop(columns=["total", "same"]), y).predict(frame)
    )


def test_fewer_rows_than_columns():
    X, y = problem(4, 9)
    model = LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.predict(X), y)
    assert "no standard errors" in model.report_.notes[-1]
    np.testing.assert_allclose(Ridge().fit(X, y).coef_, linear_model.Ridge().fit(X, y).coef_)


def objective(model, X, y):
    squares, slopes = np.square(y - model.predict(X)), model.coef_
    if type(model).__name__ == "Ridge":
        return squares.sum() + model.alpha * slopes @ slopes
    ratio = getattr(model, "l1_ratio", 1)
    return squares.mean() / 2 + model.alpha * (
        ratio * np.abs(slopes).sum() + (1 - ratio) * slopes @ slopes / 2
    )


@pytest.mark.parametrize("solver", [{}, {"solver": "gd"}, {"solver": "gd", "learning_rate": "1/L"}], ids=str)
@pytest.mark.parametrize(
    "params", [{"alpha": 0.3}, {"alpha": 30.0}, {"alpha": 1e-4}, {"fit_intercept": False}], ids=str
)
@pytest.mark.parametrize("ours", [Ridge, Lasso, ElasticNet])
def test_penalised_objectives_equal_scikit_learns(ours, params, solver):
    X, y = problem(300)
    X -= 5 * (not params.get("fit_intercept", True))
    theirs = getattr(linear_model, ours.__name__)(**params, tol=1e-13, max_iter=10**6).fit(X, y)
    model, least = ours(**params, **solver).fit(X, y), objective(theirs, X, y)
    assert objective(model, X, y) == pytest.approx(least, rel=1e-9)
    np.testing.assert_array_equal(model.coef_ == 0, theirs.coef_ == 0)
    assert model.report_.metrics["duality_gap"] < (0.1 if solver else 1e-8)


@pytest.mark.filterwarnings("ignore::dalgo.DalgoWarning")
@pytest.mark.parametrize("ours", [Ridge, Lasso, ElasticNet])
def test_the_duality_gap_bounds_what_is_left(ours):
    X, y = problem(mixing=3)
    least = objective(ours(alpha=0.2).fit(X, y), X, y)
    for steps in (1, 3, 10):
        model = ours(alpha=0.2, solver="gd", max_iter=steps).fit(X, y)
        assert 0 < 1 - least / objective(model, X, y) <= model.report_.metrics["duality_gap"]


def test_lasso_with_more_columns_than_rows_and_near_copies():
    X, y = problem(30, 80, mixing=10)
    assert Lasso(alpha=1e-3).fit(X, y, scale="standard").report_.metrics["duality_gap"] < 1e-6


def test_a_fixed_step_follows_the_textbook_and_a_long_one_is_an_error():
    X, y = problem(100, 3)
    X, theta, costs = X / 50, np.zeros(4), []
    for _ in range(20):
        costs.append(np.mean((with_ones(X) @ theta - y) ** 2) / 2)
        theta -= 0.1 * with_ones(X).T @ (with_ones(X) @ theta - y) / len(y)
    with pytest.warns(dalgo.DalgoWarning, match="raise `max_iter`"):
        model = LinearRegression(solver="gd", learning_rate=0.1, max_iter=20).fit(X, y)
    np.testing.assert_allclose([model.intercept_, *model.coef_], theta)
    np.testing.assert_allclose(model.table("history").to_pandas().cost[:-1], costs)
    with pytest.raises(dalgo.DataError, match="diverged with the step size 2.5"):
        LinearRegression(solver="gd", learning_rate=2.5).fit(X, y)
    with pytest.raises(dalgo.UsageError, match="is for `solver: gd`"):
        LinearRegression(learning_rate=0.1).fit(X, y)


@pytest.mark.parametrize("learning_rate", ["line_search", "1/L"])
def test_the_cost_never_rises(learning_rate):
    X, y = problem(mixing=2)
    model = LinearRegression(solver="gd", learning_rate=learning_rate).fit(X, y)
    assert np.diff(model.table("history").to_pandas().cost).max() <= 1e-12
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X, y).predict(X), atol=1e-4)


def test_a_users_own_loss(on_cluster, small_blocks):
    def poisson(point, X, y):
        rates = np.exp(X @ point)
        return (rates - y * (X @ point)).sum(), X.T @ (rates - y)

    generator = np.random.default_rng(0)
    X = generator.normal(size=(400, 3))
    y = generator.poisson(np.exp(X @ [1.5, -0.3, 0]))
    rows = dalgo.table(pd.DataFrame(X).add_prefix("x").assign(y=y))
    found = dalgo.minimize(poisson, rows, np.zeros(3), target="y")
    expected = linear_model.PoissonRegressor(alpha=0, fit_intercept=False, tol=1e-10).fit(X, y).coef_
    np.testing.assert_allclose(found.point, expected, atol=1e-6)
    assert found.converged and found.history.to_pandas().cost.iloc[-1] == found.cost
    with on_cluster():
        np.testing.assert_allclose(
            dalgo.minimize(poisson, rows, found.point + 1e-3, target="y", tol=1e-2).point, expected, atol=1e-4
        )
    with pytest.raises(dalgo.DataError, match="step size 50"):
        dalgo.minimize(poisson, X, np.zeros(3), target=y, learning_rate=50)
    with pytest.raises(dalgo.UsageError, match=r"gradient of shape \(3,\)"):
        dalgo.minimize(lambda point, X, y: (0.0, X), X, np.zeros(3))


@pytest.mark.parametrize(
    "ours", [LinearRegression(), Ridge(), Lasso(alpha=1e-4), ElasticNet(alpha=1e-4)], ids=str
)
@pytest.mark.parametrize("levels", [40, 2500])
def test_text_and_sparse_columns_reach_the_same_optimum(ours, levels):
    generator = np.random.default_rng(0)
    codes = generator.integers(levels, size=(10_000, 2)) % [levels, 7]
    y = generator.normal(size=levels)[codes].sum(axis=1) + generator.normal(size=len(codes))
    frame = pd.DataFrame(codes.astype(str), columns=["shop", "day"])
    X = OneHotEncoder().fit_transform(frame)
    params = {name: value for name, value in ours.get_params().items() if name == "alpha"}
    params |= {"max_iter": 10**5} if params else {}
    theirs = getattr(linear_model, type(ours).__name__)(**params, tol=1e-7).fit(X, y)
    for rows in (frame, X):
        np.testing.assert_allclose(ours.fit(rows, y).predict(rows), theirs.predict(X), atol=2e-3)
    np.testing.assert_allclose(ours.predict(X[:5].toarray()), ours.predict(X[:5]))


def test_wide_data_is_never_made_dense():
    """Dense, these rows would take 160 GB."""
    generator = np.random.default_rng(0)
    codes = generator.permutation(200_000) % 100_000
    y = generator.normal(size=100_000)[codes]
    sparse = scipy.sparse.csr_array((np.full(len(y), 2.0), (np.arange(len(y)), codes)))
    for X in (pd.DataFrame({"shop": codes.astype(str)}), sparse):
        assert Ridge(alpha=0.01).fit(X, y).report_.metrics["r2"] > 0.99
        for model in (
            dalgo.LogisticRegression(C=10),
            dalgo.LinearSVC(),
            dalgo.SGDClassifier(alpha=1e-7, max_iter=4, tol=None),
        ):
            assert model.fit(X, y > 0).report_.metrics["accuracy"] > 0.99


def test_the_posterior_equals_the_closed_form_in_any_batches(tmp_path):
    X, y = problem(60, 3)
    design, new = with_ones(X), with_ones(X[:7] * 3)
    covariance = np.linalg.inv(design.T @ design + np.diag([0, 2, 2, 2]))
    mean = covariance @ design.T @ y
    variance = (y @ y - mean @ design.T @ y) / (len(y) - 1)
    predictive = scipy.stats.t(
        len(y) - 1, new @ mean, np.sqrt(variance * (1 + (new @ covariance * new).sum(axis=1)))
    )

    BayesianLinearRegression(alpha=2).partial_fit(X[:3], y[:3]).save(tmp_path / "prior")
    stepwise = dalgo.load(tmp_path / "prior").partial_fit(X[3:4], y[3:4]).partial_fit(X[4:], y[4:])
    for model in (BayesianLinearRegression(alpha=2).fit(X, y), stepwise):
        np.testing.assert_allclose(
            coefficients(model)[["estimate", "std_error"]].T,
            [mean, np.sqrt(variance * covariance.diagonal())],
        )
        np.testing.assert_allclose(
            model.predict(new[:, 1:], return_std=True), [predictive.mean(), predictive.std()]
        )
        np.testing.assert_allclose(model.predict_interval(new[:, 1:]).T, predictive.interval(0.95))
        assert model.report_.metrics["observations"] == 60


def test_predictive_intervals_hold_their_share_of_new_rows():
    X, y = problem(20_000)
    rows = dalgo.table(pd.DataFrame(X).add_prefix("x").assign(y=y, shop=np.where(X[:, 0] > 5, "a", "b")))
    for known in (None, 1.0):
        model = BayesianLinearRegression(1e-6, known, confidence=0.8).fit(rows.limit(2000), "y")
        assert rows.transform(model).filter("y BETWEEN lower AND upper").count() / len(y) == pytest.approx(
            0.8, abs=0.02
        )


def test_california_is_predicted_as_well_as_by_scikit_learn(houses):
    training, test = houses
    X, new = (pd.get_dummies(each.drop(columns="value"), dtype=float) for each in houses)
    for ours, theirs in [
        (LinearRegression(), linear_model.LinearRegression()),
        (Lasso(100), linear_model.Lasso(100, max_iter=10**4)),
        (dalgo.SGDRegressor(), linear_model.Ridge()),
    ]:
        assert (
            ours.fit(training, "value", holdout={"table": test}).report_.metrics["r2"]
            >= theirs.fit(X, training.value).score(new, test.value) - 0.002
        )


def test_mistakes_are_named():
    X, y = problem(20)
    with pytest.raises(dalgo.UsageError, match="expected numbers as the target, but .* is text"):
        Ridge().fit(X, y.astype(str))
    with pytest.raises(dalgo.DataError, match="the target .* holds infinity"):
        Ridge().fit(X, y * np.inf)
    with pytest.raises(dalgo.DataError, match=r"'\(target\)' \(1 null\)"):
        Ridge().fit(X, np.append(y[1:], np.nan))
    assert Ridge().fit(X, np.append(y[1:], np.nan), missing="drop").report_.dropped_rows == 1
    with pytest.raises(dalgo.UsageError, match="kmeans takes no sparse input"):
        dalgo.KMeans().fit(scipy.sparse.csr_array(X))
    with pytest.raises(dalgo.DataError, match="sparse matrix holds NaN"):
        Ridge().fit(scipy.sparse.csr_array(X * np.nan), y)
    with pytest.raises(dalgo.UsageError, match="expected the 6 features"):
        Ridge().fit(scipy.sparse.csr_array(X), y).predict(X[:, :2])
