"""AGNES and DIANA."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn.metrics import adjusted_rand_score

import dalgo
from dalgo import AgglomerativeClustering, DivisiveClustering
from tests.helpers import blobs

LINKAGES = ["ward", "complete", "average", "single"]
SEEDS = st.integers(0, 10**6)


def tree(method, *args, **params):
    if method == "diana":
        return DivisiveClustering(*args, **params)
    return AgglomerativeClustering(*args, linkage=method, **params)


def plain_diana(points, weights):
    """The height at which each two rows are parted."""
    distances, heights, waiting = (
        cdist(points, points),
        np.zeros((len(points),) * 2),
        [list(range(len(points)))],
    )

    def mean_distance(row, group):
        others = [each for each in group if each != row]
        return np.average(distances[row, others], weights=weights[others]) if others else 0.0

    while waiting:
        old, new = waiting.pop(), []
        diameter = distances[np.ix_(old, old)].max()
        while len(old) > 1:
            gains = [mean_distance(row, old) - mean_distance(row, new) for row in old]
            if new and max(gains) <= 0:
                break
            new.append(old.pop(int(np.argmax(gains))))
        heights[np.ix_(old, new)] = heights[np.ix_(new, old)] = diameter
        waiting += [group for group in (old, new) if len(group) > 1]
    return heights


@given(SEEDS, st.integers(2, 200), st.integers(1, 6), st.sampled_from(LINKAGES))
def test_the_linkage_equals_scipys(seed, rows, width, method):
    points, _ = blobs(rows, width, seed=seed, apart=2)
    found = tree(method).fit(points).table("linkage").to_pandas().to_numpy()
    np.testing.assert_allclose(found, hierarchy.linkage(points, method), rtol=1e-9)


@given(SEEDS, st.integers(2, 30), st.integers(1, 4), st.booleans())
def test_diana_equals_a_plain_reference(seed, rows, width, is_weighted):
    points, _ = blobs(rows, width, seed=seed, apart=2)
    weights = np.random.default_rng(seed).uniform(0.2, 4, rows) if is_weighted else np.ones(rows)
    linkage = DivisiveClustering().fit(points, sample_weight=weights).linkage_matrix_
    assert hierarchy.is_valid_linkage(linkage)
    np.testing.assert_allclose(squareform(hierarchy.cophenet(linkage)), plain_diana(points, weights))


@pytest.mark.parametrize("method", [*LINKAGES, "diana"])
def test_cuts_are_scipys_and_new_rows_follow_their_nearest_leaf(method):
    points, _ = blobs(300, 3, 5, apart=2)
    model = tree(method, 6).fit(points)
    assert adjusted_rand_score(model.labels_, hierarchy.fcluster(model.linkage_matrix_, 6, "maxclust")) == 1
    assert (np.diff(model.cluster_sizes_) <= 0).all() and model.report_.metrics["exact"]
    np.testing.assert_array_equal(
        model.predict(points + 1), model.labels_[cdist(points + 1, points).argmin(axis=1)]
    )
    np.testing.assert_allclose(model.cluster_centers_[2], points[model.labels_ == 2].mean(axis=0))
    by_height = tree(method, distance_threshold=model.distances_[-5]).fit(points)
    np.testing.assert_array_equal(by_height.labels_, model.labels_)


@pytest.mark.parametrize("method", LINKAGES)
def test_weights_give_the_tree_of_repeated_rows(method):
    points, _ = blobs(80)
    times = np.random.default_rng(0).integers(4, size=80)
    weighted = tree(method, 5).fit(points, sample_weight=times)
    expected = hierarchy.linkage(points.repeat(times, axis=0), method)[:, 2]
    np.testing.assert_allclose(weighted.distances_, expected[expected > 1e-12])
    np.testing.assert_array_equal(
        weighted.labels_, tree(method, 5).fit(points.repeat(times, axis=0)).predict(points)
    )


@pytest.mark.parametrize("method", [*LINKAGES, "diana"])
def test_ties_and_equal_rows_give_a_valid_tree(method):
    points = np.random.default_rng(0).integers(5, size=(400, 2)) * 0.1
    model = tree(method, 25).fit(points)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_) and hierarchy.is_monotonic(model.linkage_matrix_)
    assert adjusted_rand_score(model.labels_, np.unique(points, axis=0, return_inverse=True)[1]) == 1


@pytest.mark.parametrize("copies", [1, 60])
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("chainlink", "single"),
        ("lsun", "single"),
        ("hepta", "complete"),
        ("unbalance", "average"),
        ("unbalance", "ward"),
    ],
)
def test_published_labels_are_recovered_exactly_and_through_micro_clusters(known_data, name, method, copies):
    points, labels = (np.loadtxt(known_data / f"clustering/{name}.{part}") for part in ("data", "labels0"))
    copies = min(copies, 30_000 // len(points))
    points, labels = np.tile(points, (copies, 1)), np.tile(labels, copies)
    points += np.random.default_rng(0).normal(size=points.shape) * points.std() * 0.002 * (copies > 1)
    model = tree(method, len(set(labels))).fit(points)
    assert adjusted_rand_score(labels, model.labels_) > 0.999
    assert copies == 1 or not model.report_.metrics["exact"]


@pytest.mark.parametrize("method", ["ward", "average", "diana"])
def test_micro_clusters_summarise_every_row_whatever_the_blocks(method, request):
    points, labels = blobs(4500, 8, 4)
    model = tree(method, 4, max_exact_rows=1000, n_micro_clusters=100).fit(points)
    leaves = model.table("leaves").to_pandas()
    assert adjusted_rand_score(labels, model.labels_) == 1 and leaves.weight.sum() == 4500
    np.testing.assert_allclose(
        np.average(leaves.iloc[:, 3:], axis=0, weights=leaves.weight), points.mean(axis=0)
    )
    assert "100 micro-clusters that summarise all 4,500 rows" in str(model.report_)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    if method != "diana":
        exact = tree(method, 4).fit(points)
        np.testing.assert_allclose(model.distances_[-3:], exact.distances_[-3:], rtol=0.01)
    request.getfixturevalue("small_blocks")
    np.testing.assert_allclose(model.with_params({}).fit(points).linkage_matrix_, model.linkage_matrix_)


def test_a_few_distant_rows_get_a_micro_cluster():
    points, _ = blobs(100_000, 2, 1)
    points[[5, 77_000]] = [(500, 0), (0, 900)]
    assert tree("single", 3, n_micro_clusters=50).fit(points).cluster_sizes_.tolist() == [99_998, 1, 1]


def test_mistakes_are_named():
    points, _ = blobs(7000, 1)
    with pytest.raises(dalgo.UsageError, match="`n_clusters` or `distance_threshold`, not both"):
        tree("ward", 3, distance_threshold=1.0).fit(points)
    with pytest.raises(dalgo.UsageError, match="only 10 leaves; raise `n_micro_clusters`"):
        tree("diana", 11, n_micro_clusters=10).fit(points)
    with (
        dalgo.session(memory_limit="600MB"),
        pytest.raises(dalgo.DataError, match="take 392 MB.*`max_exact_rows`"),
    ):
        tree("average", max_exact_rows=7000).fit(points)
