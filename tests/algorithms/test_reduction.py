"""PCA and locally linear embedding."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn import decomposition, manifold
from sklearn.datasets import make_swiss_roll

import dalgo
from dalgo import PCA, LocallyLinearEmbedding
from dalgo.algorithms.reduction import lle
from tests.helpers import blobs, write_files, write_text


def correlated(rows, width, seed=0, decay=0.7):
    generator = np.random.default_rng(seed)
    axes = np.linalg.qr(generator.normal(size=(width, width)))[0]
    return generator.normal(size=(rows, width)) * decay ** np.arange(width) @ axes


def assert_same_axes(found, expected, tolerance):
    signs = np.sign((found * expected).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(found, expected * signs, atol=tolerance)


@given(st.integers(0, 10**6), st.integers(3, 300), st.integers(1, 9), st.sampled_from([0, 1e8]))
def test_it_equals_an_svd_at_any_shift(seed, rows, width, shift):
    points = correlated(rows, width, seed) + shift
    count, exact = min(rows - 1, width), points - shift
    _, values, axes = np.linalg.svd(exact - exact.mean(axis=0), full_matrices=False)
    model = PCA(count).fit(points)
    np.testing.assert_allclose(model.singular_values_, values[:count], rtol=1e-7)
    assert_same_axes(model.components_, axes[:count], 1e-8)
    assert (model.components_.max(axis=1) == np.abs(model.components_).max(axis=1)).all()


@pytest.mark.parametrize("count", [None, 3, 0.9])
@pytest.mark.parametrize("whiten", [False, True])
def test_it_equals_scikit_learn(small_blocks, count, whiten):
    points = correlated(500, 7) + 3
    ours, theirs = PCA(count, whiten).fit(points), decomposition.PCA(count, whiten=whiten).fit(points)
    names = "components explained_variance explained_variance_ratio singular_values noise_variance mean"
    for name in [*names.split(), "n_components", "n_samples"]:
        np.testing.assert_allclose(getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), err_msg=name)
    scores = theirs.transform(points + 1)
    np.testing.assert_allclose(ours.transform(points + 1), scores, atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    errors = np.square(theirs.inverse_transform(scores) - points - 1).sum(axis=1)
    held = PCA(count, whiten).fit(points, holdout={"table": points + 1}).report_.metrics
    assert held["reconstruction_error"] == pytest.approx(errors.mean(), abs=1e-12)


def test_files_take_one_pass_and_tables_come_back_in_their_own_units(tmp_path):
    frame = pd.DataFrame(correlated(400, 3) * [1, 1e5, 1e-5] + [1e8, 0, 0], columns=list("abc"))
    table = dalgo.read(write_files(tmp_path, frame, [100, 250]))
    model = PCA().fit(table, scale="standard")
    assert model.report_.passes == 1
    exact = frame - [1e8, 0, 0]
    np.testing.assert_allclose(model.explained_variance_ratio_, np.linalg.eigvalsh(exact.corr())[::-1] / 3)
    restored = model.inverse_transform(table.transform(model).drop(list("abc"))).select(list("abc"))
    pd.testing.assert_frame_equal(restored.to_pandas(), frame, rtol=1e-9, atol=0)


def test_columns_in_very_different_units_keep_their_small_components():
    points = correlated(300, 4) * [1e-6, 1e6, 1, 1e-3]
    expected = np.linalg.svd((points - points.mean(axis=0))[:, [1, 2, 3, 0]], compute_uv=False)
    np.testing.assert_allclose(PCA().fit(points).singular_values_, expected, rtol=1e-8)


def test_directions_with_no_variance_are_named_and_whiten_to_zero():
    points = correlated(200, 2)
    model = PCA(whiten=True).fit(np.column_stack([points, points.sum(axis=1), np.full(200, 0.1)]))
    assert "do not vary along the last 2 components" in str(model.report_)
    assert not model.transform(np.ones((1, 4)))[0, 2:].any()


def test_the_randomised_solver_nears_the_exact_one_and_says_how_near():
    frame = (
        pd.DataFrame(correlated(600, 150, decay=0.98) + 1e8).add_prefix("x").assign(kind=list("abc") * 200)
    )
    exact, residuals = PCA(5).fit(frame), []
    for params in ({"iterated_power": 1, "n_oversamples": 0}, {"iterated_power": 1}, {"tol": 0.1}, {}):
        model = PCA(5, svd_solver="randomized", **params).fit(frame)
        residuals.append(model.report_.metrics["residual"])
    assert residuals == sorted(residuals, reverse=True) and "randomised solver" in str(model.report_)
    np.testing.assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=residuals[-1])
    np.testing.assert_allclose(model.components_, exact.components_, atol=2e-3)


def test_thousands_of_columns_of_low_rank():
    points = correlated(60, 4) @ np.random.default_rng(1).normal(size=(4, 3100))
    model, expected = PCA(3).fit(points), decomposition.PCA(3, svd_solver="full").fit(points)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-9)
    with pytest.raises(dalgo.UsageError, match="at most 3,000 columns, found 3,100"):
        PCA().fit(points)


def test_a_pipeline_learns_how_many_components_a_share_of_the_variance_takes(tmp_path):
    write_files(tmp_path / "rows", pd.DataFrame(correlated(200, 4, decay=0.2), columns=list("abcd")))
    text = """
        sources: {rows: rows}
        models: {axes: {from: rows, algorithm: pca, features: [a, b, c, d], params: {n_components: 0.99}}}
        tables: {reduced: {from: rows, steps: [{transform: {model: axes}}, {drop: [a, b, c, d]}]}}
        outputs: {reduced: reduced.parquet}
    """
    dalgo.run(write_text(tmp_path / "pipeline.yaml", text))
    assert dalgo.read(tmp_path / "reduced.parquet").columns == ["component_0", "component_1"]


def test_mistakes_in_pca_are_named():
    points = correlated(20, 3)
    with pytest.raises(dalgo.UsageError, match="n_components is 4, but there are only 3 columns"):
        PCA(4).fit(points)
    with pytest.raises(dalgo.UsageError, match="randomised solver needs `n_components` as a whole number"):
        PCA(0.5, svd_solver="randomized").fit(points)
    with pytest.raises(dalgo.DataError, match="no feature varies over the 1 training row"):
        PCA().fit(points[:1])
    with pytest.raises(dalgo.NotFittedError):
        PCA().inverse_transform(points)


@pytest.mark.parametrize(("rows", "width"), [(150, 3), (700, 3), (700, 12)])
def test_the_embedding_equals_scikit_learns(rows, width):
    points, _ = make_swiss_roll(rows + 50, noise=0.05, random_state=0)
    points = points @ np.linalg.qr(np.random.default_rng(0).normal(size=(width, 3)))[0].T
    points, new = points[:rows], points[rows:]
    ours = LocallyLinearEmbedding(10, 2, reg=0.01).fit(points)
    theirs = manifold.LocallyLinearEmbedding(n_neighbors=10, reg=0.01, eigen_solver="dense").fit(points)
    assert_same_axes(ours.embedding_.T, theirs.embedding_.T, 1e-6)
    assert_same_axes(ours.transform(new).T, theirs.transform(new).T, 1e-6)
    assert ours.reconstruction_error_ == pytest.approx(theirs.reconstruction_error_, rel=1e-5)
    assert ours.report_.metrics["trustworthiness"] == pytest.approx(
        manifold.trustworthiness(points, ours.embedding_)
    )


def test_landmarks_unroll_all_the_rows_of_a_swiss_roll():
    points, along = make_swiss_roll(20_000, random_state=0)
    model = LocallyLinearEmbedding(max_exact_rows=5000, n_landmarks=3000)
    assert abs(spearmanr(model.fit_transform(points)[:, 0], along)[0]) > 0.99
    assert "landmarks, sampled from 20,000 rows" in str(model.report_) and not model.report_.metrics["exact"]
    np.testing.assert_allclose(np.square(model.embedding_).sum(axis=0), 1, atol=0.05)


def test_rows_on_no_surface_get_fewer_landmarks(monkeypatch):
    monkeypatch.setattr(lle, "_BROADEST", 200)
    model = LocallyLinearEmbedding().fit(blobs(1500, 10, 1)[0])
    assert len(model.landmarks_) < 500 and "no surface of few dimensions" in str(model.report_)


def test_a_disconnected_graph_is_named():
    points = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([0, 100], [200, 100])[:, None]
    # A row between them has neighbours in both, but is nobody's own, so it ties nothing together.
    for rows in (points, np.vstack([points, [(50, 50)]])):
        with pytest.raises(dalgo.DataError, match="disconnected: 2 groups of rows.*raise `n_neighbors`"):
            LocallyLinearEmbedding().fit(rows)
    with pytest.raises(dalgo.DataError, match="n_neighbors is 12, but there are only 5 distinct rows"):
        LocallyLinearEmbedding().fit(np.tile(points[:5], (9, 1)))
