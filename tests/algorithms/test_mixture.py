import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as TheirMixture

import dalgo
from dalgo import GaussianMixture
from tests.helpers import blobs

KINDS = ["full", "tied", "diag", "spherical"]


def skewed(rows, width, clusters):
    points, _ = blobs(rows, width, clusters, apart=1.5)
    return points @ (np.eye(width) + np.random.default_rng(1).normal(size=(width, width)) / 3) + 50


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("width", "count"), [(1, 2), (3, 4), (13, 3)])
def test_from_the_same_start_it_equals_scikit_learn(kind, width, count):
    points = skewed(900, width, count)
    matrix = np.linalg.inv(np.atleast_2d(np.cov(points.T)))
    precisions = {"full": [matrix] * count, "tied": matrix, "diag": [matrix.diagonal()] * count}
    start = {
        "weights_init": np.arange(1, count + 1) / sum(range(count + 1)),
        "means_init": points[:count],
        "precisions_init": np.array(precisions.get(kind, [0.2] * count)),
    }
    ours, theirs = (
        each(count, covariance_type=kind, reg_covar=1e-6, **start).fit(points)
        for each in (GaussianMixture, TheirMixture)
    )
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)
    for name in ("weights", "means", "covariances", "precisions", "precisions_cholesky", "lower_bounds"):
        found, expected = getattr(ours, f"{name}_"), getattr(theirs, f"{name}_")
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9, err_msg=name, strict=True)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        found, expected = getattr(ours, method)(points[:200] + 1), getattr(theirs, method)(points[:200] + 1)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9, err_msg=method)
    metrics = ours.report_.metrics
    expected = [theirs.score(points), theirs.bic(points), theirs.aic(points)]
    assert [metrics["log_likelihood"], metrics["bic"], metrics["aic"]] == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reg_covar", ["auto", 2.0])
def test_the_log_likelihood_never_falls(kind, reg_covar):
    points = skewed(500, 3, 4)
    settings = {"reg_covar": reg_covar, "tol": 1e-5, "max_iter": 500, "init_params": "random_from_data"}
    model = GaussianMixture(4, covariance_type=kind, **settings).fit(points)
    history = model.table("history").to_pandas().log_likelihood.to_numpy()
    assert (np.diff(history) >= 0).all() and history[-1] == pytest.approx(model.score(points), abs=1e-7)
    assert (np.diff(model.weights_) <= 0).all()


@pytest.mark.parametrize("copies", [1, 20])
def test_it_recovers_the_labels_of_engytime(known_data, copies):
    points, labels = (np.loadtxt(known_data / f"clustering/engytime.{part}") for part in ("data", "labels0"))
    enlarged = np.tile(points, (copies, 1))
    enlarged += np.random.default_rng(0).normal(size=enlarged.shape) * 0.01 * (copies > 1)
    found = GaussianMixture(2, tol=1e-6).fit(enlarged).predict(points)
    assert max(np.mean(found + 1 == labels), np.mean(2 - found == labels)) > 0.96  # the clusters overlap
    assert adjusted_rand_score(labels, found) > adjusted_rand_score(
        labels, dalgo.KMeans(2).fit_predict(points)
    )


def test_densities_are_in_the_features_own_units_and_mark_anomalies():
    points = skewed(600, 2, 2) * [1e-6, 1e4]
    model = GaussianMixture(2).fit(points, scale="standard")
    points[7] += [2e-5, 0]
    parts = zip(model.weights_, model.means_ * [1e6, 1e-4], model.covariances_, strict=True)
    units = np.outer([1e6, 1e-4], [1e6, 1e-4])
    expected = sum(
        w * multivariate_normal(mean, spread * units).pdf(points * [1e6, 1e-4]) for w, mean, spread in parts
    )
    scored = dalgo.table(points).transform(model).predict(model, probability="p").to_pandas()
    np.testing.assert_allclose(scored.log_density, np.log(expected * 100))
    assert scored.log_density.argmin() == 7
    np.testing.assert_allclose(scored.p, scored[["membership_0", "membership_1"]].max(axis=1))
    assert np.isfinite(model.score_samples([[1e140, -1e140]])).all()
    covariances = model.table("covariances").to_pandas().set_index(["cluster", "term", "other"]).covariance
    assert covariances[1, "x0", "x1"] == model.covariances_[1, 0, 1]


def test_narrow_components_far_apart_keep_their_variances():
    points = np.random.default_rng(0).normal(size=(800, 2)) + np.repeat([0, 1e7], 400)[:, None]
    model = GaussianMixture(2).fit(points)
    np.testing.assert_allclose(model.covariances_[0], np.cov(points[:400].T, ddof=0), atol=1e-5)


def test_more_starts_never_do_worse():
    points, _ = blobs(600, 2, 8, apart=15)
    models = [
        GaussianMixture(8, init_params="random_from_data", n_init=tries).fit(points) for tries in (1, 6)
    ]
    assert models[0].score(points) < models[1].score(points)
    assert GaussianMixture(8, init_params="k-means++").fit(points).score(points) > models[0].score(points)


def test_mistakes_are_named():
    points = skewed(100, 2, 2)
    for params, message in [
        ({"means_init": [[1.0]]}, "`means_init` to be 2 x 2 numbers"),
        ({"weights_init": [0.5, 0.6]}, "total 1, found 1.1"),
        ({"precisions_init": [[[1, 2], [2, 1]]] * 2}, "symmetric and positive definite"),
    ]:
        with pytest.raises(dalgo.UsageError, match=message):
            GaussianMixture(2, **params).fit(points)
    with pytest.raises(dalgo.DataError, match="covariance is singular; raise `reg_covar`"):
        GaussianMixture(2, reg_covar=0).fit(points * [1, 0])
    with pytest.raises(dalgo.DataError, match="use `covariance_type: diag`"):
        GaussianMixture(40).fit(np.eye(501))
    with pytest.warns(dalgo.DalgoWarning, match="raise `max_iter`"):
        GaussianMixture(2, max_iter=1).fit(points)
