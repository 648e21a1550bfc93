import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dalgo
from dalgo import SelfOrganizingMap
from dalgo.algorithms.clustering import shuffling
from dalgo.numerics.kohonen import train_online
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.tiles import as_tiles
from tests.helpers import blobs

SHEET = np.random.default_rng(0).uniform(size=(3000, 2)) * [3, 2] @ [(1, 0, 0.5), (0, 1, 0.5)]


def test_batch_epochs_are_means_over_shrinking_neighbourhoods():
    first = SelfOrganizingMap(4, 5, epochs=1, sigma=2.0, final_sigma=2.0).fit(SHEET)
    second = SelfOrganizingMap(4, 5, epochs=2, sigma=2.0, final_sigma=0.7).fit(SHEET)
    pulls = np.exp(-cdist(first.positions_, first.positions_[first.labels_], "sqeuclidean") / (2 * 0.7**2))
    np.testing.assert_allclose(second.cluster_centers_, pulls @ SHEET / pulls.sum(axis=1)[:, None])


def test_the_online_rule_equals_a_plain_loop():
    units, places = SHEET[:70].copy(), np.column_stack(np.divmod(np.arange(70.0), 10))
    rates, radii = np.geomspace(0.5, 0.01, 300), np.geomspace(3, 0.5, 300)
    tiles = as_tiles(Matrix.of(units.T), np.zeros(3), np.ones(3))
    train_online(tiles, places, SHEET[70:370], rates, radii)
    for point, rate, radius in zip(SHEET[70:370], rates, radii, strict=True):
        apart = np.square(places - places[cdist([point], units).argmin()]).sum(axis=1)
        units += rate * np.exp(-apart / (2 * radius**2))[:, None] * (point - units)
    np.testing.assert_allclose(np.hstack(tiles)[:3, :70].T, units)


@pytest.mark.parametrize("training", ["batch", "online"])
@pytest.mark.parametrize(("topology", "most"), [("rectangular", 8), ("hexagonal", 6)])
def test_it_lays_out_a_sheet_and_its_tables_and_errors_are_right(training, topology, most):
    points = SHEET[np.argsort(SHEET[:, 0])]  # the order of the rows must not bend the map
    model = SelfOrganizingMap(6, 9, topology, training).fit(points)
    codebook = model.table("codebook").to_pandas()
    distances, units = cdist(points, codebook.iloc[:, 3:]), model.cluster_centers_
    adjacent = (cdist(model.positions_, model.positions_) < 1.5) & ~np.eye(54, dtype=bool)
    best, second = np.argsort(distances, axis=1)[:, :2].T
    metrics = model.report_.metrics
    assert adjacent.sum(axis=1).max() == most and codebook.iloc[11, :3].tolist() == [11, 1, 2]
    assert (
        metrics["quantization_error"] == pytest.approx(distances.min(axis=1).mean()) == -model.score(points)
    )
    assert metrics["topographic_error"] == pytest.approx(np.mean(~adjacent[best, second]))
    assert metrics["quantization_error"] < 0.17 and metrics["topographic_error"] < 0.06
    np.testing.assert_array_equal(model.table("hits").to_pandas().hits, np.bincount(best, minlength=54))
    expected = (cdist(units, units) * adjacent).sum(axis=1) / adjacent.sum(axis=1)
    np.testing.assert_allclose(model.table("u_matrix").to_pandas().distance, expected)
    np.testing.assert_array_equal(model.transform(points), model.positions_[best])


@pytest.mark.parametrize("shape", [(1, 8), (8, 1)])
def test_a_line_of_units_puts_itself_in_order_from_random_rows(shape):
    steps = np.diff(SelfOrganizingMap(*shape, init="random").fit(SHEET[:, :1]).cluster_centers_[:, 0])
    assert (steps > 0).all() or (steps < 0).all()


def test_online_training_in_batches_does_not_depend_on_blocks_or_workers(monkeypatch, request, on_cluster):
    monkeypatch.setattr(shuffling, "_BATCH_BYTES", 2**15)
    points, model = SHEET[np.argsort(SHEET[:, 0])], SelfOrganizingMap(4, 5, training="online", epochs=2)
    expected = model.fit(points).cluster_centers_
    assert model.report_.metrics["topographic_error"] < 0.05
    assert (model.with_params({"learning_rate": 0.1}).fit(points).cluster_centers_ != expected).all()
    request.getfixturevalue("small_blocks")
    with on_cluster():
        np.testing.assert_allclose(model.fit(points).cluster_centers_, expected)


def test_early_epochs_on_a_sample_are_reported():
    model = SelfOrganizingMap(3, 3).fit(blobs(50_000, 2)[0])
    assert "The first 17 epochs of 20 ran on a sample" in str(model.report_) and model.report_.passes < 12


def test_mistakes_are_named():
    with pytest.raises(dalgo.UsageError, match="2 to 10,000 units, found 200 x 200"):
        SelfOrganizingMap(200, 200).fit(SHEET)
    with pytest.raises(dalgo.UsageError, match="`sigma` to be at least `final_sigma`"):
        SelfOrganizingMap(sigma=0.2).fit(SHEET)
