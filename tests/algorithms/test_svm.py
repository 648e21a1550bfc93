import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import pairwise_kernels

import dalgo
from dalgo import SVC, LinearSVC
from tests.helpers import assert_same, blobs

POINTS = np.array([(2, 1), (2, -1), (5, 1), (1, 0), (0, 1), (-1, 0), (0, -1)], float)
SIDES = np.array([1, 1, 1, -1, -1, -1, -1])


def objective(model, X, y, power=1, weights=1.0):
    shortfalls = np.maximum(1 - np.where(y > 0, 1, -1) * model.decision_function(X), 0)
    return model.C * (weights * shortfalls**power).sum() + np.square(model.coef_).sum() / 2


@pytest.mark.parametrize("C", [10, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("make", [lambda C: LinearSVC(C, "hinge"), lambda C: SVC(C, "linear")])
def test_a_large_c_gives_the_hard_margin(make, C):
    model = make(C).fit(POINTS, SIDES)
    np.testing.assert_allclose([*model.coef_[0], *model.intercept_], [2, 0, -3], atol=1e-4)
    assert model.support_vectors_.tolist() == [[2, 1], [2, -1], [1, 0]] and model.support_.tolist() == [
        0,
        1,
        3,
    ]
    np.testing.assert_allclose(model.dual_coef_, [[1, 1, -2]], atol=1e-2)
    assert model.table("support_vectors").to_pandas()["class"].tolist() == [1, 1, -1]
    assert model.report_.metrics.get("margin", 0.5) == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize("apart", [0.5, 2, 6])
@pytest.mark.parametrize("C", [1e-3, 1, 100])
def test_hinge_reaches_libsvms_optimum_and_the_gap_is_honest(apart, C):
    X, y = blobs(300, 4, 2, apart=apart)
    weights = np.random.default_rng(0).random(len(y))
    least = objective(svm.SVC(C=C, kernel="linear", tol=1e-7).fit(X, y, weights), X, y, 1, weights)
    for tol in (1e-1, 1e-5):
        model = LinearSVC(C, "hinge", tol=tol).fit(X, y, weights)
        assert (
            1 - least / objective(model, X, y, 1, weights)
            <= model.report_.metrics["duality_gap"] + 1e-12
            <= tol
        )


@pytest.mark.parametrize("rows", [400, 50_000])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_it_reaches_liblinears_optimum_for_each_class(rows, loss):
    X, y = blobs(rows, 5, 3, apart=0.7)
    params = {"C": 50 / rows, "loss": loss, "fit_intercept": False}
    ours, theirs = LinearSVC(**params).fit(X, y), svm.LinearSVC(**params, tol=1e-6, max_iter=10**5).fit(X, y)

    def objectives(model):
        shortfalls = np.maximum(1 - np.where(y[:, None] == range(3), 1, -1) * model.decision_function(X), 0)
        return (
            model.C * (shortfalls ** (1 if loss == "hinge" else 2)).sum(axis=0)
            + np.square(model.coef_).sum(axis=1) / 2
        )

    np.testing.assert_allclose(objectives(ours), objectives(theirs), rtol=1e-5)


def test_there_are_no_probabilities_and_many_support_vectors_are_not_kept():
    X, y = blobs(30_000, 2, 2, apart=0.3)
    model = LinearSVC().fit(X, y)
    assert not hasattr(model, "predict_proba") and "log_loss" not in model.report_.metrics
    with pytest.raises(dalgo.UsageError, match="gives no `probability`"):
        dalgo.table(X).predict(model, probability="p")
    with pytest.raises(dalgo.DataError, match="support vectors, which it did not keep"):
        model.table("support_vectors")


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("scale", [None, "standard"])
def test_adult_is_certified_and_scores_as_well_as_scikit_learn(census, loss, scale):
    training, test = census
    X = pd.get_dummies(pd.concat(census).drop(columns="rich"), dtype=float)
    X = ((X - X.mean()) / X.std()).to_numpy()
    theirs = (
        svm.LinearSVC(dual=False, tol=1e-2)
        .fit(X[: len(training)], training.rich)
        .score(X[len(training) :], test.rich)
    )
    model = LinearSVC(loss=loss).fit(training, "rich", holdout={"table": test}, scale=scale)
    assert model.report_.metrics["accuracy"] >= theirs - 0.002 and model.report_.guarantee == "certified"


@pytest.mark.parametrize(
    "params",
    [
        {"gamma": 0.7},
        {"gamma": "auto", "C": 30},
        {"kernel": "poly", "gamma": 0.5, "coef0": 1.0},
        {"gamma": 2.0, "class_weight": "balanced"},
    ],
    ids=str,
)
def test_kernels_equal_libsvm(params, monkeypatch):
    monkeypatch.setattr("dalgo.numerics.smo._CACHE_BYTES", 20_000)
    X, y = make_moons((300, 150), noise=0.3, random_state=0)
    ours, theirs = SVC(**params, tol=1e-7).fit(X, y), svm.SVC(**params, tol=1e-7).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert ours.support_.tolist() == sorted(theirs.support_) and ours.report_.metrics["duality_gap"] < 1e-6
    options = {"gamma": ours.gamma_, "coef0": ours.coef0, "filter_params": True}
    by_hand = (
        ours.dual_coef_ @ pairwise_kernels(ours.support_vectors_, X, ours.kernel, **options) + ours.intercept_
    )
    np.testing.assert_allclose(by_hand[0], ours.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("params", [{}, {"kernel": "poly", "coef0": 1.0}], ids=str)
def test_beyond_the_exact_size_nystrom_is_as_accurate_and_is_stated(params):
    X, y = make_moons(6000, noise=0.25, random_state=0)
    y += X[:, 0] > 1.5
    exact, approximate = (
        SVC(**params, max_exact_rows=rows, n_components=60).fit(X, y, holdout=0.3).report_
        for rows in (6000, 1000)
    )
    assert approximate.metrics["accuracy"] == pytest.approx(exact.metrics["accuracy"], abs=0.005)
    assert (exact.guarantee, exact.notes, approximate.guarantee) == ("certified", [], "none")
    assert "Nystrom's method, on 60 landmarks" in approximate.notes[0]


def test_measuring_in_shares_counts_each_row_once(monkeypatch):
    from dalgo.algorithms.svm import kernel

    points, labels = make_moons(301, noise=0.4, random_state=0)
    whole = SVC().fit(points, labels, holdout=0.3)
    monkeypatch.setattr(kernel, "_MANY_KERNEL_VALUES", 0)
    assert_same(SVC().fit(points, labels, holdout=0.3), whole)
    assert SVC().fit(points[:5], labels[:5]).table("confusion").to_pandas().iloc[:, -1].sum() == 5


def test_mistakes_are_named():
    X, y = blobs(100, 2, 2, apart=1)
    with pytest.raises(dalgo.DataError, match="kernel overflows"):
        SVC(kernel="poly", gamma=1.0, degree=9).fit(X * 1e100, y)
    for model in (SVC(max_iter=2), LinearSVC(loss="hinge", max_iter=2)):
        with pytest.warns(dalgo.DalgoWarning, match="raise `max_iter`"):
            model.fit(X, y)
