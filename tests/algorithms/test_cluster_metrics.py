"""What all the clusterings share."""

import numpy as np
import pytest
from sklearn import metrics as theirs

import dalgo
from dalgo.algorithms.catalogue import find_algorithm
from tests.helpers import ROOT, blobs

COUNTS = {
    **dict.fromkeys(
        ["kmeans", "kcenter", "kmedian", "agglomerative_clustering", "divisive_clustering"], "n_clusters"
    ),
    "gaussian_mixture": "n_components",
}


def clusterer(name, count):
    if name == "self_organizing_map":
        return dalgo.SelfOrganizingMap(1, count, final_sigma=0.1)
    return find_algorithm(name)(**{COUNTS[name]: count})


def expected_metrics(points, labels):
    shares = np.bincount(labels) / len(labels)
    return {
        "silhouette": theirs.silhouette_score(points, labels),
        "davies_bouldin": theirs.davies_bouldin_score(points, labels),
        "calinski_harabasz": theirs.calinski_harabasz_score(points, labels),
        "smallest_cluster": shares.min(),
        "largest_cluster": shares.max(),
    }


def assert_metrics(model, expected, tolerance=1e-6):
    assert {name: model.report_.metrics[name] for name in expected} == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("name", [*COUNTS, "self_organizing_map"])
def test_the_metrics_equal_scikit_learns(name):
    points, _ = blobs(700, 3, 4, apart=2)
    points[0] += 30  # a cluster of one, for some
    model = clusterer(name, 5).fit(points[:400])
    assert_metrics(model, expected_metrics(points[:400], model.labels_))
    np.testing.assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_))
    held = clusterer(name, 5).fit(points[:400], holdout={"table": points[::2]})
    assert_metrics(held, expected_metrics(points[::2], held.predict(points[::2])))
    np.testing.assert_array_equal(held.cluster_sizes_, model.cluster_sizes_)


def test_the_sampled_silhouette_is_near_the_true_one_and_is_named():
    points, _ = blobs(5000, 4, 6, apart=2)
    weights = np.where(points[:, 0] > 0, 2, 1)
    model = dalgo.KMeans(6).fit(points, sample_weight=weights)
    expected = expected_metrics(points.repeat(weights, axis=0), model.labels_.repeat(weights))
    assert model.report_.metrics["silhouette"] == pytest.approx(expected.pop("silhouette"), abs=0.015)
    assert_metrics(model, expected)
    assert "silhouette is estimated from a sample" in str(model.report_)


def test_on_many_rows_centres_near_the_means_stand_in_for_them():
    points, _ = blobs(120_000, 3, 5, apart=1)
    model = dalgo.KMeans(5).fit(points)
    assert_metrics(model, {"davies_bouldin": theirs.davies_bouldin_score(points, model.labels_)}, 1e-4)
    assert_metrics(model, {"calinski_harabasz": theirs.calinski_harabasz_score(points, model.labels_)})


@pytest.mark.parametrize("name", COUNTS)
def test_tuning_finds_the_number_of_clusters(name):
    generator = np.random.default_rng(0)
    points = np.eye(4)[generator.integers(4, size=360)] * 12 + generator.normal(size=(360, 4))
    model = find_algorithm(name)().fit(points, tune={COUNTS[name]: [1, 3, 4, 6]}, cv=2)
    assert model.best_params_ == {COUNTS[name]: 4}


def test_checks_read_the_metrics_and_one_cluster_has_none():
    points, _ = blobs()
    dalgo.KMeans(4).fit(points, checks=["silhouette > 0.5", "smallest_cluster > 0.2", "davies_bouldin < 1"])
    with pytest.raises(dalgo.CheckError, match="silhouette is nan"):
        dalgo.KMeans(1).fit(points, checks="silhouette > -1")


@pytest.mark.parametrize("name", list(COUNTS)[1:])
@pytest.mark.parametrize("copies", [2, 8000])
def test_too_few_distinct_rows_are_refused(name, copies):
    points = np.tile([(0.1, 0.2), (1.3, 1.7), (2.9, 0.3)], (copies, 1))
    with pytest.raises(dalgo.DataError, match="is 5, but training has only 3 distinct rows"):
        clusterer(name, 5).fit(points)
    assert clusterer(name, 3).fit(points).cluster_sizes_.tolist() == [copies] * 3


@pytest.mark.parametrize("name", [*list(COUNTS)[1:], "self_organizing_map"])
@pytest.mark.parametrize(("dtype", "shift", "unit"), [("f8", 1.7e9, 1), ("f4", 1e4, 1), ("f8", 0, 1e-180)])
def test_shift_and_units_do_not_matter_without_scaling(name, dtype, shift, unit):
    generator = np.random.default_rng(0)
    labels = generator.choice(3, 300, p=[0.5, 0.3, 0.2])
    points = np.array([(0, 0), (1, 0.5), (3, 0)])[labels] + generator.normal(0, 0.05, (300, 2))
    model = clusterer(name, 3).fit(((points + shift) * unit).astype(dtype))
    np.testing.assert_array_equal(model.labels_, clusterer(name, 3).fit(points).labels_)
    assert theirs.adjusted_rand_score(labels, model.labels_) == 1


def test_k_means_saved_before_these_metrics_keeps_its_tables():
    model = dalgo.load(ROOT / "tests/fixtures/kmeans-v1.dalgo")
    assert model.table("sizes").columns == ["cluster", "size", "inertia"]
    assert model.table("centers").count() == 8 and "silhouette" not in model.report_.metrics
