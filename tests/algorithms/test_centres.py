"""k-center and k-median."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

import dalgo
from dalgo import KCenter, KMeans, KMedian
from dalgo.algorithms.clustering import farthest
from tests.helpers import blobs

SCIPY = {"euclidean": "euclidean", "manhattan": "cityblock"}
METRICS = st.sampled_from(list(SCIPY))


def traversal(points, first, count, metric):
    picks = [first]
    while len(picks) <= count:
        nearest = cdist(points, picks, SCIPY[metric]).min(axis=1)
        picks.append(points[nearest.argmax()])
    return np.array(picks[:-1]), nearest.max()


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), METRICS, st.booleans())
def test_the_radius_is_within_twice_the_optimum_and_the_bound_below_it(seed, count, width, metric, at_random):
    points = np.random.default_rng(seed).normal(size=(11, width)) ** 3
    model = KCenter(count, init="random" if at_random else "central", metric=metric).fit(points)
    distances = cdist(points, points, SCIPY[metric])
    optimum = min(distances[list(each)].min(axis=0).max() for each in combinations(range(11), count))
    assert model.lower_bound_ * (1 - 1e-12) <= optimum <= model.radius_ * (1 + 1e-12)
    assert model.report_.metrics["radius"] == 2 * model.report_.metrics["lower_bound"]


@pytest.mark.parametrize("metric", SCIPY)
@pytest.mark.parametrize(("width", "is_grid"), [(2, False), (2, True), (12, False)])
def test_the_picks_are_those_of_the_plain_traversal(monkeypatch, request, metric, width, is_grid):
    monkeypatch.setattr(farthest, "_HARVEST_ROWS", 300)
    points = np.random.default_rng(0).uniform(0, 40, (2500, width))
    if is_grid:  # full of ties, which the earliest row wins
        points = points.round()
        request.getfixturevalue("small_blocks")
    model = KCenter(60, metric=metric).fit(points)
    first = points[cdist(points, [points.mean(axis=0)], SCIPY[metric]).argmin()]
    centres, radius = traversal(points, first, 60, metric)
    np.testing.assert_array_equal(model.cluster_centers_, centres)
    assert model.radius_ == pytest.approx(radius) == -model.score(points)
    np.testing.assert_allclose(model.transform(points), cdist(points, centres, SCIPY[metric]))
    assert model.report_.passes < 30


def test_many_centres_take_few_passes():
    points, _ = blobs(40_000, 16, 20, apart=1)
    model = KCenter(300, init="random").fit(points)
    assert model.report_.passes < 15
    assert model.radius_ == pytest.approx(cdist(points, model.cluster_centers_).min(axis=1).max())
    assert (
        KCenter(1, init="random", random_state=1).fit(points).cluster_centers_ != model.cluster_centers_[0]
    ).all()


@pytest.mark.parametrize("width", [2, 9])
def test_euclidean_centres_are_the_geometric_medians_of_their_clusters(small_blocks, width):
    points, _ = blobs(400, width, 3, apart=8)
    weights = np.random.default_rng(0).uniform(0.5, 3, 400)
    model = KMedian(3, tol=1e-16).fit(points, sample_weight=weights)
    for cluster, centre in enumerate(model.cluster_centers_):
        own = model.labels_ == cluster
        best = minimize(
            lambda at, own=own: cdist([at], points[own])[0] @ weights[own], points[own].mean(axis=0)
        )
        np.testing.assert_allclose(centre, best.x, atol=1e-4)
    assert model.cost_ == pytest.approx(cdist(points, model.cluster_centers_).min(axis=1) @ weights)


def test_a_centre_leaves_a_row_that_is_no_median_and_stays_on_one_that_is():
    points, weights = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0)], [5, 1, 1]
    stays = KMedian(1, init=[points[0]], tol=0).fit(points, sample_weight=weights)
    assert stays.cluster_centers_.tolist() == [[0, 0]]
    leaves = KMedian(1, init=[points[1]], tol=1e-20).fit(points, sample_weight=weights)
    np.testing.assert_allclose(leaves.cluster_centers_, [(0, 0)], atol=1e-8)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_manhattan_centres_are_medians_of_their_clusters(seed, count, width, is_whole):
    generator = np.random.default_rng(seed)
    points, weights = generator.standard_cauchy((150, width)) * 3, generator.integers(1, 4, 150)
    points = points.round() if is_whole else points
    model = KMedian(count, metric="manhattan", tol=0).fit(points, sample_weight=weights)
    distances = cdist(points, model.cluster_centers_, "cityblock")
    np.testing.assert_allclose(distances[np.arange(150), model.labels_], distances.min(axis=1))
    np.testing.assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_, weights))
    # A row that is as near to two centres may have counted for either.
    is_tied = count > 1 and np.isclose(*np.sort(distances, axis=1)[:, :2].T).any()
    for cluster, centre in enumerate([] if is_tied else model.cluster_centers_):
        own = points[model.labels_ == cluster].repeat(weights[model.labels_ == cluster], axis=0)
        assert np.abs(own - centre).sum() == pytest.approx(np.abs(own - np.median(own, axis=0)).sum())


@pytest.mark.parametrize("metric", SCIPY)
def test_outliers_that_move_k_means_leave_the_medians(metric):
    truth, generator = np.array([(0, 0), (20, 0), (0, 20)]), np.random.default_rng(0)
    points = truth.repeat(2000, axis=0) + generator.normal(size=(6000, 2))
    points[::200] = generator.normal(size=(30, 2)) * 600
    assert cdist(truth, KMedian(3, metric=metric).fit(points).cluster_centers_).min(axis=1).max() < 0.1
    assert cdist(truth, KMeans(3).fit(points).cluster_centers_).min(axis=1).max() > 5


@pytest.mark.filterwarnings("ignore:kmedian did not converge")
@pytest.mark.parametrize("metric", SCIPY)
def test_the_cost_never_rises_and_an_empty_cluster_is_reseeded(metric):
    points, _ = blobs(500, 3, 5, apart=2)
    start = np.vstack([points[:4], np.full(3, 1e3)])
    models = [
        KMedian(5, init=start, max_iter=steps, metric=metric, tol=0).fit(points) for steps in range(1, 9)
    ]
    assert (np.diff([each.cost_ for each in models]) < 0).all() and models[0].cluster_sizes_.all()


def test_manhattan_medians_take_categories_and_any_blocks(request):
    points, labels = blobs(900, 2, 3)
    frame = pd.DataFrame(points, columns=["a", "b"]).assign(kind=np.array(list("xyz"))[labels])
    model = KMedian(3, metric="manhattan").fit(frame)
    assert sorted(model.cluster_centers_[:, 2:].tolist()) == sorted(np.eye(3).tolist())
    request.getfixturevalue("small_blocks")
    np.testing.assert_array_equal(
        KMedian(3, metric="manhattan").fit(frame).cluster_centers_, model.cluster_centers_
    )


def test_too_many_medians_are_refused():
    with pytest.raises(dalgo.DataError, match="the limit for Manhattan distance is 100,000"):
        KMedian(400, metric="manhattan").fit(np.eye(400))
