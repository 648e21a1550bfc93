import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model, neural_network
from sklearn.datasets import make_moons

import dalgo
from dalgo import MLPClassifier, MLPRegressor, SGDClassifier, SGDRegressor
from dalgo.numerics import layers, minibatch
from dalgo.numerics.losses import LOG_LOSS, named_loss
from tests.helpers import assert_same, blobs, write_files

LOSSES = {
    "hinge": lambda m: np.maximum(1 - m, 0),
    "log_loss": lambda m: np.logaddexp(0, -m),
    "squared_hinge": lambda m: np.maximum(1 - m, 0) ** 2,
    "modified_huber": lambda m: np.where(m >= -1, np.maximum(1 - m, 0) ** 2, -4 * m),
    "perceptron": lambda m: np.maximum(-m, 0),
    "squared_error": lambda e: e**2 / 2,
    "huber": lambda e: np.where(abs(e) < 0.5, e**2 / 2, 0.5 * abs(e) - 0.125),
    "epsilon_insensitive": lambda e: np.maximum(abs(e) - 0.5, 0),
    "squared_epsilon_insensitive": lambda e: np.maximum(abs(e) - 0.5, 0) ** 2,
}
REGRESSIONS = list(LOSSES)[5:]


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_and_its_slope(name):
    generator = np.random.default_rng(0)
    margins, weights = generator.normal(size=(1, 200)) * 2, generator.random(200)
    truth = (
        generator.normal(size=200) if name in REGRESSIONS else generator.integers(2, size=200, dtype=np.int32)
    )

    def each(margins):
        return weights * LOSSES[name](
            margins[0] - truth if name in REGRESSIONS else margins[0] * (2 * truth - 1)
        )

    value, slopes = named_loss(name, 0.5).evaluate(margins, truth, weights)
    assert value == pytest.approx(each(margins).sum())
    np.testing.assert_allclose(slopes[0], (each(margins + 1e-6) - each(margins - 1e-6)) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("activation", [layers.IDENTITY, layers.RELU, layers.LOGISTIC, layers.TANH])
@pytest.mark.parametrize("units", [[1], [5, 3], [16, 19, 1]], ids=str)
def test_a_step_is_along_the_numerical_gradient(activation, units):
    generator, rows = np.random.default_rng(0), 13
    X = np.hstack([generator.normal(size=(rows, 8)), generator.random((rows, 3)) < 0.4]).astype(np.float32)
    y, weights = generator.integers(max(units[-1], 2), size=rows), generator.random(rows).astype(np.float32)
    layout = layers.Layout.of(8, 3, units)
    start = layout.pack(
        [generator.normal(size=(a + 1, b)) / 2 for a, b in zip([11, *units], units, strict=False)]
    )
    function = [lambda z: z, lambda z: np.maximum(z, 0), lambda z: 1 / (1 + np.exp(-z)), np.tanh][activation]

    def loss(matrices):
        signals = X.astype(float)
        for matrix in matrices:
            signals = function(margins := signals @ matrix[:-1] + matrix[-1])
        margins = margins if units[-1] > 1 else np.column_stack([0 * margins, margins])
        return weights @ (np.log(np.exp(margins).sum(axis=1)) - margins[np.arange(rows), y]) / rows

    examples = minibatch.Examples(
        X[:, :8].copy(), y.astype(np.float32), weights, scipy.sparse.csr_array(X[:, 8:])
    )
    rule = minibatch.Rule(1.0, 1.0, 0.0, 0.0, 0.0, 0.0, False)
    after, total, _ = minibatch.train(
        examples,
        (7, 0, rows, rows),
        layout,
        activation,
        LOG_LOSS,
        (0 * start, 0 * start),
        rule,
        minibatch.Progress.at(start),
    )
    matrices = layout.unpack(start)
    assert total / rows == pytest.approx(loss(matrices), rel=1e-5)
    for matrix, found in zip(matrices, layout.unpack(start - after.weights), strict=True):
        for place in np.ndindex(matrix.shape):
            matrix[place] += 1e-6
            above = loss(matrices)
            matrix[place] -= 1e-6
            assert found[place] == pytest.approx((above - loss(matrices)) / 1e-6, abs=1e-4)


def objective(model, X, y):
    margins = X @ model.coef_.ravel() + model.intercept_
    ratio = {"l1": 1, "l2": 0, "elasticnet": model.l1_ratio}[model.penalty]
    penalty = ratio * np.abs(model.coef_).sum() + (1 - ratio) * np.square(model.coef_).sum() / 2
    return (
        LOSSES[model.loss](margins - y if model.loss in REGRESSIONS else margins * (2 * y - 1)).mean()
        + model.alpha * penalty
    )


def problem(loss, rows=4000):
    X, y = blobs(rows, 6, 2, apart=0.6)
    return X, 20 * (
        X @ [1, -2, 0, 0, 0.5, 0] + y + np.random.default_rng(0).normal(size=rows)
    ) + 50 if loss in REGRESSIONS else y


@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("loss", [name for name in LOSSES if name != "perceptron"])
def test_the_objective_is_as_low_as_scikit_learns_after_long_training(loss, penalty):
    X, y = problem(loss)
    name, params = ("SGDRegressor", {"epsilon": 0.5}) if loss in REGRESSIONS else ("SGDClassifier", {})
    params |= {"loss": loss, "penalty": penalty, "alpha": 0.01}
    theirs = getattr(linear_model, name)(
        **params, learning_rate="adaptive", eta0=0.02, tol=1e-5, random_state=0
    ).fit(X, y)
    assert objective(getattr(dalgo, name)(**params).fit(X, y), X, y) <= objective(theirs, X, y) * 1.003


@pytest.mark.parametrize("learning_rate", ["invscaling", "constant", "optimal", "adaptive"])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
def test_every_schedule_and_optimizer_nears_the_optimum_on_unscaled_features(learning_rate, optimizer):
    X, y = problem("log_loss")
    X = X * [1, 1e4, 0.05, 1, 30, 1] + [1.7e9, 0, 0, 5, 0, 0]
    model = SGDClassifier("log_loss", learning_rate=learning_rate, optimizer=optimizer).fit(X, y)
    least = dalgo.LogisticRegression(C=1 / (1e-4 * len(y))).fit(X, y).report_.metrics["log_loss"]
    assert model.report_.metrics["log_loss"] == pytest.approx(least, rel=5e-3)


def test_l1_gives_exact_zeros():
    X, y = problem("squared_error")
    zeros = dalgo.Lasso(alpha=8.0).fit(X, y).coef_ == 0
    assert zeros.any() and (zeros == (SGDRegressor(penalty="l1", alpha=8.0).fit(X, y).coef_ == 0)).all()


@pytest.mark.parametrize(
    "model",
    [SGDClassifier("log_loss", max_iter=2, tol=None), MLPClassifier(16, max_iter=4, tol=None)],
    ids=["sgd", "mlp"],
)
def test_one_class_a_file_in_parallel_and_on_a_cluster(model, tmp_path, on_cluster):
    X, y = blobs(60_000, 3, 3, apart=1)
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        y=np.array(["cat", "ant", "bee"])[y], shop=(1 * (X[:, 0] > 0)).astype(str)
    )
    frame = frame.sort_values(["y", "a"]).reset_index(drop=True)
    rows = dalgo.read(write_files(tmp_path, frame, np.cumsum(frame.y.value_counts().sort_index())[:-1]))
    here = model.with_params({}).fit(rows, "y")
    assert (
        here.report_.metrics["log_loss"]
        < dalgo.LogisticRegression(C=1 / 6).fit(rows, "y").report_.metrics["log_loss"] * 1.05
    )
    with on_cluster():
        assert_same(model.fit(rows, "y"), here, 0)


def test_partial_fit_goes_on_through_a_saved_model(tmp_path):
    X, y = blobs(6000, 4, 3, apart=1)
    model = SGDClassifier("log_loss").partial_fit(X[y < 2][:50], y[y < 2][:50], classes=[0, 1, 2])
    for part in np.array_split(np.arange(len(y)), 12):
        model.save(tmp_path / "model")
        resumed = dalgo.load(tmp_path / "model").partial_fit(X[part], y[part])
        np.testing.assert_array_equal(resumed.coef_, model.partial_fit(X[part], y[part]).coef_)
    assert model.score(X, y) >= dalgo.LogisticRegression().fit(X, y).score(X, y) - 0.01
    assert len(model.table("history").to_arrow()) == 13
    with pytest.raises(dalgo.DataError, match="did not know of the labels 3"):
        model.partial_fit(X, y + 1)


def test_early_stopping_keeps_the_best_epoch():
    X, y = blobs(600, 30, 2, apart=0.1)
    params = {"hidden_layer_sizes": 64, "learning_rate_init": 0.01}
    early = MLPClassifier(**params, early_stopping=True, validation_fraction=0.3).fit(X, y, holdout=0.4)
    late = MLPClassifier(**params, tol=None, max_iter=early.n_iter_).fit(X, y, holdout=0.4)
    assert early.table("history").to_pandas().validation_cost.idxmin() + 1 < early.n_iter_ < 20
    assert early.report_.metrics["log_loss"] < late.report_.metrics["log_loss"]


@pytest.mark.parametrize(
    "params", [{}, {"activation": "tanh"}, {"activation": "sigmoid"}, {"solver": "sgd"}], ids=str
)
def test_a_network_learns_what_no_line_can_and_its_weights_say_so(params):
    X, y = make_moons(1500, noise=0.1, random_state=0)
    X = X * [1000, 0.01] + 5
    model = MLPClassifier((20, 10), learning_rate_init=0.02, **params).fit(X, y, holdout=0.3)
    assert model.report_.metrics["accuracy"] > 0.99
    if not params:
        signals = X
        for weights, biases in zip(model.coefs_, model.intercepts_, strict=True):
            signals = np.maximum(margins := signals @ weights + biases, 0)
        np.testing.assert_allclose(margins[:, 0], model.decision_function(X), atol=1e-6)


def test_weight_decay_shrinks_the_weights():
    X, y = problem("squared_error", 500)
    norms = [
        np.square(MLPRegressor(8, alpha=alpha, max_iter=30, tol=None).fit(X, y).coefs_[0]).sum()
        for alpha in (0, 10)
    ]
    assert norms[1] < norms[0] / 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("data", ["census", "houses"])
def test_real_data_scores_as_well_as_scikit_learn_does_once_scaled(request, data):
    (training, test), target = request.getfixturevalue(data), "rich" if data == "census" else "value"
    X = pd.get_dummies(pd.concat([training, test]).drop(columns=target), dtype=float)
    X, y = ((X - X.mean()) / X.std()).to_numpy(), np.append(training[target], test[target])
    y = y if data == "census" else (y - y.mean()) / y.std()
    kind = "Classifier" if data == "census" else "Regressor"
    for module, name, params in [
        (linear_model, "SGD", {}),
        (neural_network, "MLP", {"hidden_layer_sizes": 32, "max_iter": 8}),
    ]:
        theirs = getattr(module, name + kind)(**params, random_state=0).fit(
            X[: len(training)], y[: len(training)]
        )
        ours = getattr(dalgo, name + kind)(**params, **{"tol": None} if params else {}).fit(training, target)
        assert ours.score(test, target) >= theirs.score(X[len(training) :], y[len(training) :]) - 0.002


def test_divergence_names_the_step_size():
    with pytest.raises(dalgo.DataError, match="diverged in epoch 1 with the step size 40"):
        SGDRegressor(eta0=40.0).fit(*problem("squared_error"))
