import numpy as np
import pytest
import scipy.optimize
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from dalgo.numerics import compiler, products
from dalgo.numerics.distances import Earlier, assign, squared_distances
from dalgo.numerics.losses import log_loss, log_probabilities
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.moments import Moments
from dalgo.numerics.newton import Evaluation, minimise
from dalgo.numerics.randomness import row_uniforms

seeds = st.integers(0, 10**6)
rows_counts = st.sampled_from([0, 1, 7, 64, 65, 200, 5000])


def random_matrix(generator, rows, numeric, texts, dtype=np.float64, shift=0.0):
    values = (generator.normal(size=(numeric, rows)) + shift).astype(dtype)
    codes = generator.integers(3, size=(texts, rows)) + numeric + 3 * np.arange(texts)[:, None]
    codes[generator.random(codes.shape) < 0.1] = -1
    matrix = Matrix(values, codes.astype(np.int32), numeric + 3 * texts)
    indicators = (codes[:, :, None] == np.arange(numeric, matrix.width)).any(axis=0)
    return matrix, np.hstack([values.T, indicators]).astype(float)


@given(
    seeds,
    rows_counts,
    st.integers(1, 19),
    st.integers(0, 2),
    st.integers(1, 23),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([0, 1e4]),
)
def test_nearest_centres_and_sums_equal_brute_force(seed, rows, numeric, texts, count, dtype, shift):
    generator = np.random.default_rng(seed)
    matrix, dense = random_matrix(generator, rows, numeric, texts, dtype, shift)
    centres = generator.normal(size=(count, matrix.width)) + np.pad([shift] * numeric, (0, 3 * texts))
    scale, weights = generator.uniform(0.5, 2, matrix.width), generator.random(rows)
    distances = np.square((dense[:, None] - centres) * scale).sum(axis=2)
    labels = distances.argmin(axis=1)
    members = (labels == np.arange(count)[:, None]) * weights

    found = assign(matrix, centres, scale, weights)
    np.testing.assert_array_equal(found.labels, labels)
    np.testing.assert_allclose(found.distances, distances.min(axis=1), rtol=1e-12)
    np.testing.assert_allclose(found.weights, members.sum(axis=1))
    np.testing.assert_allclose(found.costs, members @ distances.min(axis=1))
    np.testing.assert_allclose(found.offsets, members @ (dense - centres[labels]), atol=1e-9)
    np.testing.assert_allclose(squared_distances(matrix, centres, scale), distances.T, rtol=1e-12)


@given(seeds, st.integers(1, 19), st.integers(0, 2), st.integers(1, 23), st.sampled_from([0, 0.003, 0.05, 1]))
def test_an_earlier_assignment_changes_no_bit_of_the_next(seed, numeric, texts, count, step):
    generator = np.random.default_rng(seed)
    matrix, _ = random_matrix(generator, 2500, numeric, texts)
    centres, scale, earlier = generator.normal(size=(count, matrix.width)), np.ones(matrix.width), None
    for _ in range(6):
        centres = centres + step * generator.normal(size=centres.shape) * (generator.random((count, 1)) < 0.5)
        found = assign(matrix, centres, scale, earlier=earlier)
        np.testing.assert_equal(found._replace(seconds=0), assign(matrix, centres, scale)._replace(seconds=0))
        earlier = Earlier.of(found, centres)


@pytest.mark.parametrize("outlier", [3.0, 1e9, 1e30, 1e100])
def test_ties_too_close_for_float32_are_decided_in_float64(outlier):
    generator = np.random.default_rng(0)
    centres = np.array([[0.0, 5], [1, 5], [outlier, -outlier]])
    points = np.column_stack([0.5 + generator.normal(size=999) * 1e-9, generator.normal(5, 0.1, 999)])
    points = np.vstack([points, centres[2]])
    found = assign(Matrix(points.T, np.empty((0, 1000), np.int32), 2), centres, np.ones(2))
    np.testing.assert_array_equal(found.labels, [*(points[:-1, 0] > 0.5), 2])


@given(seeds, rows_counts, st.integers(0, 9), st.integers(1, 2), st.integers(1, 4))
def test_products_equal_those_of_the_dense_design(seed, rows, numeric, texts, outputs):
    generator = np.random.default_rng(seed)
    matrix, dense = random_matrix(generator, rows, numeric, texts)
    frame = products.Frame(generator.normal(size=numeric), generator.uniform(0.5, 2, matrix.width))
    design = np.column_stack([(dense - np.pad(frame.shift, (0, 3 * texts))) * frame.scale, np.ones(rows)])
    coefficients = generator.normal(size=(outputs, matrix.width + 1))
    residuals, weights = generator.normal(size=(outputs, rows)), generator.random(rows)
    gram = design.T * weights @ design
    np.testing.assert_allclose(
        products.margins(matrix, frame, coefficients), coefficients @ design.T, atol=1e-10
    )
    np.testing.assert_allclose(products.pull_back(matrix, frame, residuals), residuals @ design, atol=1e-9)
    np.testing.assert_allclose(products.gram(matrix, frame, weights), gram, atol=1e-9)
    np.testing.assert_allclose(products.gram_diagonal(matrix, frame, weights), gram.diagonal(), atol=1e-9)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("size", [1e-3, 1, 30, 1e4])
def test_log_loss_equals_scipy(outputs, size):
    generator = np.random.default_rng(1)
    margins, weights = generator.normal(size=(outputs, 1500)) * size, generator.random(1500)
    labels = generator.integers(max(outputs, 2), size=1500, dtype=np.int32)
    logs = scipy.special.log_softmax(margins if outputs > 1 else np.vstack([0 * margins, margins]), axis=0)
    own = labels == np.arange(len(logs))[:, None]
    loss, residuals = log_loss(margins, labels, weights)
    assert loss == pytest.approx(-(logs * own * weights).sum(), rel=1e-13)
    np.testing.assert_allclose(residuals, ((np.exp(logs) - own) * weights)[-outputs:], atol=1e-15, rtol=1e-13)
    np.testing.assert_allclose(log_probabilities(margins), logs, atol=1e-15, rtol=1e-13)


def test_a_tiny_loss_keeps_its_digits():
    one = np.ones(1, np.int32), np.ones(1)
    assert log_loss(np.array([[60.0]]), *one)[0] == pytest.approx(np.exp(-60), rel=1e-14, abs=0)
    assert log_loss(np.array([[0], [60.0], [0]]), *one)[0] == pytest.approx(2 * np.exp(-60), rel=1e-14, abs=0)


@given(
    seeds,
    st.lists(st.integers(0, 300), max_size=5),
    st.sampled_from([1e-200, 1.0, 1e130]),
    st.sampled_from([0, 1e9]),
)
def test_moments_merge_to_those_of_the_whole(seed, cuts, unit, shift):
    generator = np.random.default_rng(seed)
    plain, weights = generator.normal(size=300), generator.integers(3, size=300).astype(float)
    plain[generator.random(300) < 0.1] = np.nan
    columns = np.stack([(plain + shift) * unit, np.full(300, 0.1 * unit)])
    parts = [
        Moments.of(*pair)
        for pair in zip(np.split(columns, sorted(cuts), 1), np.split(weights, sorted(cuts)), strict=True)
    ]
    whole, repeated = sum(parts[1:], parts[0]), np.repeat(plain, weights.astype(int))
    assert whole.mean[0] / unit - shift == pytest.approx(np.nanmean(repeated), abs=1e-6)
    assert whole.std[0] / unit == pytest.approx(np.nanstd(repeated), rel=1e-6)
    assert (whole.mean[1], whole.std[1]) == (0.1 * unit, 0)


def test_row_uniforms_are_uniform_and_follow_the_row():
    import scipy.stats

    whole = row_uniforms(5, 0, 100_000)
    np.testing.assert_array_equal(row_uniforms(5, 777, 10), whole[777:787])
    assert scipy.stats.kstest(whole, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(whole, row_uniforms(6, 0, 100_000))[0, 1]) < 0.02


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_solver_reaches_scipys_minimum_from_a_poor_curvature(diagonal):
    generator = np.random.default_rng(2)
    rows = generator.normal(size=(60, 8)) * np.logspace(-1, 1, 8)

    def objective(point, curvature):
        terms = np.exp(rows @ point)
        hessian = rows.T * terms @ rows
        return Evaluation(
            terms.sum(), rows.T @ terms, (hessian.diagonal() if diagonal else hessian) if curvature else None
        )

    found = minimise(
        objective, np.zeros(8), tol=1e-8, max_iter=200, curvature_cost=3, curvature=np.eye(8) * 100
    )
    expected = scipy.optimize.minimize(lambda x: objective(x, False)[:2], np.zeros(8), jac=True, tol=1e-12)
    assert found.converged
    np.testing.assert_allclose(found.point, expected.x, atol=1e-6)


def test_a_kernel_is_recompiled_when_a_module_that_it_imports_changes(tmp_path):
    (tmp_path / "caller.py").write_text("from dalgo.numerics.callee import f\n")
    prints = set()
    for text in ("f = 1\n", "f = 2\n"):
        (tmp_path / "callee.py").write_text(text)
        compiler._fingerprint.cache_clear()
        prints.add(compiler._fingerprint(tmp_path / "caller.py"))
    assert len(prints) == 2


def test_kernels_run_with_nowhere_to_cache_them(tmp_path):
    import os
    import subprocess
    import sys

    (tmp_path / "file").touch()
    code = "from dalgo.numerics.randomness import row_uniforms; print(row_uniforms(1, 0, 1)[0])"
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | {
        "XDG_CACHE_HOME": str(tmp_path / "file")
    }
    assert (
        float(subprocess.check_output([sys.executable, "-c", code], env=environment))
        == row_uniforms(1, 0, 1)[0]
    )
