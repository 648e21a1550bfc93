import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as TheirKMeans

import dalgo
from dalgo import KMeans
from tests.helpers import blobs

EXERCISE = [(2, 10), (2, 5), (8, 4), (5, 8), (7, 5), (6, 4), (1, 2), (4, 9)]


def test_the_textbook_exercise():
    start = [(2, 10), (5, 8), (1, 2)]
    with pytest.warns(dalgo.DalgoWarning, match="did not converge"):
        one_round = KMeans(3, init=start, max_iter=1).fit(EXERCISE)
    np.testing.assert_allclose(one_round.cluster_centers_, [(2, 10), (6, 6), (1.5, 3.5)])
    final = KMeans(3, init=start).fit(EXERCISE)
    np.testing.assert_allclose(final.cluster_centers_, [(11 / 3, 9), (7, 13 / 3), (1.5, 3.5)])
    assert final.labels_.tolist() == [0, 2, 1, 0, 1, 1, 2, 0]


@pytest.mark.parametrize(
    ("rows", "width", "count", "apart"), [(3000, 2, 7, 3), (5000, 33, 20, 0.5), (2000, 5, 50, 0)]
)
@pytest.mark.parametrize("tol", [0, 1e-4])
@pytest.mark.parametrize("weighted", [False, True])
def test_from_the_same_centres_it_equals_scikit_learn(small_blocks, rows, width, count, apart, tol, weighted):
    points, _ = blobs(rows, width, count, apart=apart)
    weights = np.random.default_rng(0).uniform(0.5, 2, rows) if weighted else None
    ours = KMeans(count, init=points[:count], tol=tol * (not weighted)).fit(points, sample_weight=weights)
    theirs = TheirKMeans(count, init=points[:count], tol=tol * (not weighted)).fit(
        points, sample_weight=weights
    )
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.inertia_, ours.n_iter_) == (pytest.approx(theirs.inertia_, rel=1e-12), theirs.n_iter_)
    assert ours.score(points[:99]) == pytest.approx(theirs.score(points[:99]))


def test_an_empty_cluster_is_reseeded_as_scikit_learn_does(small_blocks):
    points, _ = blobs()
    start = np.vstack([points[:3], np.full(3, 1e3)])
    ours, theirs = KMeans(4, init=start).fit(points), TheirKMeans(4, init=start).fit(points)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert KMeans(5, init=np.zeros((5, 3))).fit(points).cluster_sizes_.all()


@pytest.mark.parametrize("name", ["s1.data", "unbalance.data", "birch1.data.gz"])
def test_the_default_start_matches_the_published_labels_for_ten_seeds(known_data, name):
    points = np.loadtxt(known_data / "clustering" / name)
    labels = np.loadtxt(known_data / "clustering" / name.replace("data", "labels0"))
    published = sum(
        points[labels == label].var(axis=0).sum() * (labels == label).sum() for label in set(labels)
    )
    for seed in range(10):
        centres = KMeans(len(set(labels)), random_state=seed).fit(points).cluster_centers_
        assert cdist(points, centres, "sqeuclidean").min(axis=1).sum() <= 1.01 * published


def test_the_default_start_beats_scikit_learns():
    points, _ = blobs(30_000, 16, 40, apart=1.5)
    ours = [KMeans(40, random_state=seed).fit(points).inertia_ for seed in range(3)]
    assert max(ours) < min(TheirKMeans(40, random_state=seed).fit(points).inertia_ for seed in range(3))


def test_small_distant_clusters_that_a_plain_sample_misses_are_found():
    points, _ = blobs(200_000, 2, 3)
    points[[10, 11, 150_000]] = [(1e4, 0), (1e4, 1), (0, -1e4)]
    assert KMeans(5).fit(points).cluster_sizes_[-2:].tolist() == [2, 1]


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_each_start_finds_separate_clusters_whatever_the_blocks(init, request):
    points, labels = blobs(6000, 4, 4, apart=20)
    model = KMeans(4, init=init).fit(points)
    assert len(set(zip(labels, model.labels_, strict=True))) == 4
    assert (np.diff(model.cluster_sizes_) <= 0).all()
    request.getfixturevalue("small_blocks")
    np.testing.assert_allclose(KMeans(4, init=init).fit(points).cluster_centers_, model.cluster_centers_)


def test_more_starts_never_do_worse():
    points, _ = blobs(1500, 2, 12, apart=20)
    inertias = [KMeans(12, init="random", n_init=tries).fit(points).inertia_ for tries in (1, 3, 12)]
    assert inertias == sorted(inertias, reverse=True) and inertias[0] > inertias[-1]


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
@pytest.mark.parametrize("copies", [2, 3000])
def test_too_few_distinct_rows_are_refused(init, copies):
    points = np.tile([(0.1, 0.2), (1.3, 1.7), (2.9, 0.3)], (copies, 1))
    with pytest.raises(dalgo.DataError, match="n_clusters is 5, but training has only 3 distinct rows"):
        KMeans(5, init=init).fit(points)
    assert KMeans(3, init=init).fit(points).inertia_ < 1e-20


@pytest.mark.parametrize(
    ("dtype", "shift", "unit"), [("f8", 1.7e9, 1), ("f4", 1e4, 1), ("f8", 0, 1e-180), ("f4", 0, 2.0**100)]
)
def test_shift_and_units_do_not_matter_without_scaling(dtype, shift, unit):
    generator = np.random.default_rng(0)
    labels = generator.choice(3, 900, p=[0.5, 0.3, 0.2])
    points = (labels[:, None] + generator.normal(0, 0.05, (900, 2)) + shift) * unit
    np.testing.assert_array_equal(KMeans(3).fit(points.astype(dtype)).labels_, labels)


def test_centres_are_in_the_original_units_and_distances_in_the_scaled_ones():
    points, _ = blobs()
    frame = pd.DataFrame(points * [1, 1000, 0.001] + 50, columns=["cluster", "size", "c"])
    model = KMeans(4).fit(frame, scale="standard")
    centres = model.table("centers").to_pandas().set_index("cluster_")
    np.testing.assert_allclose(centres, frame.groupby(model.labels_).mean())
    distances = cdist(frame / frame.std(ddof=0), centres / frame.std(ddof=0))
    np.testing.assert_allclose(model.transform(frame), distances, atol=1e-6)
    assert model.table("sizes").to_pandas()["size"].tolist() == np.bincount(model.labels_).tolist()
    assert model.inertia_ == pytest.approx(np.square(distances.min(axis=1)).sum())


def test_mistakes_are_named():
    with pytest.raises(dalgo.DataError, match="n_clusters is 9, but training has only 8 rows"):
        KMeans(9).fit(EXERCISE)
    with pytest.raises(dalgo.UsageError, match=r"3 centres \(n_clusters\) of 2 numbers"):
        KMeans(3, init=[(1, 2)]).fit(EXERCISE)
    with pytest.raises(dalgo.UsageError, match="gives no `probability`"):
        dalgo.table(np.array(EXERCISE)).predict(KMeans(2).fit(EXERCISE), probability="p")
