import numpy as np
import pytest
from sklearn import decomposition, linear_model, preprocessing
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.pipeline import make_pipeline

import dalgo
from dalgo import PCA, Chain
from dalgo.pipeline.examples import write_example
from tests.helpers import blobs


def test_pca_before_a_classifier_equals_scikit_learns_pipeline_and_is_saved_with_it(tmp_path):
    points, labels = blobs(600, 8, 3, apart=0.7)
    points, names = points * np.arange(1, 9), np.array(["x", "y", "z"])[labels]
    model = Chain([PCA(3, whiten=True), dalgo.LogisticRegression(tol=1e-9)]).fit(
        points, names, scale="standard"
    )
    model.save(tmp_path / "chain.dalgo")
    loaded = dalgo.load(tmp_path / "chain.dalgo")
    theirs = make_pipeline(
        preprocessing.StandardScaler(),
        decomposition.PCA(3, whiten=True),
        linear_model.LogisticRegression(tol=1e-9),
    ).fit(points, names)
    np.testing.assert_allclose(loaded.predict_proba(points + 1), theirs.predict_proba(points + 1), atol=1e-5)
    assert loaded.score(points[:99], names[:99]) == theirs.score(points[:99], names[:99])
    assert model.report_.metrics["accuracy"] == theirs.score(points, names)
    np.testing.assert_allclose(loaded.named_steps["pca"].components_, theirs[1].components_)
    np.testing.assert_allclose(
        loaded.table("variance").to_pandas().ratio, theirs[1].explained_variance_ratio_
    )


def test_tuning_reaches_a_step_before_a_regression():
    generator = np.random.default_rng(0)
    points = generator.normal(size=(300, 4)) * [8, 4, 2, 1]
    model = Chain(["pca", "linear_regression"]).fit(
        points, points[:, 2], tune={"pca__n_components": [1, 2, 3]}, cv=2
    )
    assert model.best_params_ == {"pca__n_components": 3} and model.report_.metrics["r2"] > 0.95


def test_two_transformers_before_a_clustering():
    points, labels = blobs(500, 6, 3)
    model = Chain([PCA(0.99), ("again", PCA(2)), dalgo.GaussianMixture(3)]).fit(points)
    reduced = model.named_steps["again"].transform(model.named_steps["pca"].transform(points))
    assert adjusted_rand_score(labels, model.predict(points)) == 1
    assert model.report_.metrics["silhouette"] == pytest.approx(silhouette_score(reduced, labels))
    np.testing.assert_allclose(model.transform(points), model.estimator_.transform(reduced))
    assert model.table("sizes").to_pandas()["size"].sum() == 500


def test_mistakes_are_named():
    points, labels = blobs(60)
    with pytest.raises(dalgo.UsageError, match="but logistic_regression has no `transform`"):
        Chain(["logistic_regression", "pca"]).fit(points, labels)
    with pytest.raises(dalgo.UsageError, match="at least two `steps`"):
        Chain(["pca"]).fit(points)
    with pytest.warns(dalgo.DalgoWarning, match="centres still moved"):
        Chain([dalgo.KMeans(9, init="random", max_iter=1), "logistic_regression"]).fit(points, labels)


def test_the_example_finds_the_kinds_of_customer_that_its_data_was_made_from(tmp_path):
    result = dalgo.run(write_example("segments", tmp_path))
    assert result.models["segments"].best_params_ == {"kmeans__n_clusters": 4}
    assert dalgo.read(tmp_path / "out/profiles.csv").count() == 4
