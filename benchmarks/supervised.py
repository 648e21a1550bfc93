"""Regression, SGD, SVMs, networks and naive Bayes: from Parquet on disk to a model, or to predictions."""

import importlib
import json
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.datasets import Points, point_batches
from benchmarks.harness import Workload
from benchmarks.models import ALL_BUT_Y, DENSE, LARGE, NARROW, SMALL, WIDE, load_points
from benchmarks.sessions import dask_cluster, run_command, spark_session

_HOMES = {"SV": "svm", "MLP": "neural_network", "NB": "naive_bayes"}


@dataclass(frozen=True)
class Line(Points):
    """`y` is linear in the columns, plus noise."""

    noise: float = 1.0

    def _files(self, rows):
        generator = np.random.default_rng(1)
        slopes = generator.normal(size=self.width) / np.sqrt(self.width)
        for columns in super()._files(rows):
            line = sum(slope * columns[f"x{index}"] for index, slope in enumerate(slopes))
            yield columns | {"y": line + self.noise * generator.normal(size=rows)}


def theirs(name, params):
    home = next((module for part, module in _HOMES.items() if part in name), "linear_model")
    return getattr(importlib.import_module(f"sklearn.{home}"), name)(**params)


@contextmanager
def dalgo_fit(path, name, params, where=nullcontext, **options):
    import dalgo

    def job():
        model = getattr(dalgo, name)(**params).fit(dalgo.read(path), "y", **options)
        return model, model.report_.passes

    with where():
        yield job


@contextmanager
def dalgo_command(path, name, params):
    import dalgo

    model = {
        "from": "rows",
        "algorithm": getattr(dalgo, name).algorithm(),
        "params": params,
        "features": ALL_BUT_Y,
        "target": "y",
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pipeline.yaml")
        file.write_text(
            json.dumps({"sources": {"rows": str(path)}, "models": {"m": model}, "outputs": {"m": "m.dalgo"}})
        )

        def job():
            printed, peak = run_command("run", file, "--force", "--json", "--memory-limit", "1GB")
            return dalgo.load(file.with_name("m.dalgo")), json.loads(printed)["nodes"]["m"]["passes"], peak

        yield job


@contextmanager
def sklearn_fit(path, name, params):
    yield lambda: (theirs(name, params).fit(*load_points(path)), None)


@contextmanager
def sklearn_search(path, name, params, grid):
    from sklearn.model_selection import GridSearchCV

    yield lambda: (GridSearchCV(theirs(name, params), grid).fit(*load_points(path)).best_estimator_, None)


@contextmanager
def decoding(path, **_):
    yield lambda: (None, pq.read_table(path) and None)


@dataclass(frozen=True)
class Fitted:
    """A line that another library found."""

    coef_: np.ndarray
    intercept_: float

    def predict(self, points):
        return points @ self.coef_ + self.intercept_

    decision_function = predict


@contextmanager
def spark_fit(path, name, params):
    from pyspark.ml.classification import LinearSVC
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    def job():
        frame = spark.read.parquet(str(path))
        rows = (
            VectorAssembler(inputCols=frame.drop("y").columns, outputCol="features")
            .transform(frame)
            .select("features", "y")
        )
        learner = (
            LinearSVC(regParam=1 / frame.count(), standardization=False)
            if name == "LinearSVC"
            else LinearRegression()
        )
        model = learner.setLabelCol("y").fit(rows)
        return Fitted(model.coefficients.toArray(), model.intercept), None

    with spark_session() as spark:
        yield job


@contextmanager
def dask_ml_sgd(path, name, params):
    import dask
    import dask.dataframe as dd
    from dask_ml.wrappers import Incremental

    def job():
        # Persisted whole, or the one column of labels would be read in fewer chunks than the points.
        frame, model = dd.read_parquet(path).persist(), Incremental(theirs(name, params))
        points, labels = dask.persist(frame.drop(columns="y").to_dask_array(), frame["y"].to_dask_array())
        points, labels = points.compute_chunk_sizes(), labels.compute_chunk_sizes()
        for _ in range(params["max_iter"]):
            model.partial_fit(points, labels, classes=[0, 1])
        return model.estimator_, None

    with dask_cluster():
        yield job


@contextmanager
def dalgo_predict(path, name, params, rows):
    import dalgo

    model = getattr(dalgo, name)(**params).fit(dalgo.read(path).limit(rows), "y")
    yield lambda: (
        dalgo.read(path).predict(model).select("prediction").to_arrow()["prediction"].to_numpy(),
        1,
    )


@contextmanager
def sklearn_predict(path, name, params, rows):
    model = theirs(name, params).fit(*(each[:rows] for each in load_points(path)))
    yield lambda: (model.predict(load_points(path)[0]), None)


def mean_of(loss, penalty=lambda model: 0.0):
    def quality(path, model):
        total = rows = 0
        for points, truth in point_batches(path) if model is not None else ():
            total, rows = total + loss(model, points, truth).sum(), rows + len(truth)
        return (total + penalty(model)) / rows if rows else np.nan

    return quality


def signed(model, points, labels):
    return model.decision_function(points) * (2.0 * labels - 1)


def half_square(model):
    return np.square(model.coef_).sum() / 2


def error_on_new_rows(path, model):
    """Of as many rows again, from the same distribution."""
    rows = pq.read_table(path, columns=["y"]).num_rows
    _, new = Points(2 * rows, 32, files=2)._files(rows)
    labels = new.pop("y")
    return np.mean(model.predict(np.column_stack(list(new.values()))) != labels)


def prediction_error(path, predictions):
    return np.mean(np.square(predictions - pq.read_table(path, columns=["y"])["y"].to_numpy().astype(float)))


SQUARES = mean_of(lambda model, points, truth: np.square(model.predict(points) - truth)), "mean squared error"
LASSO = (
    lambda path, model: SQUARES[0](path, model) / 2 + model.alpha * np.abs(model.coef_).sum(),
    "objective",
)
HINGE = mean_of(lambda *given: np.maximum(1 - signed(*given), 0)), "mean hinge loss"
MARGIN = mean_of(lambda *given: np.maximum(1 - signed(*given), 0), half_square), "objective a row"
SQUARED_MARGIN = (
    mean_of(lambda *given: np.maximum(1 - signed(*given), 0) ** 2, half_square),
    "objective a row",
)
LOG_LOSS = (
    mean_of(
        lambda model, points, labels: -np.log(model.predict_proba(points)[np.arange(len(labels)), labels])
    ),
    "log loss",
)
LOCAL = {"dalgo": dalgo_fit, "scikit-learn": sklearn_fit}
ON_CLUSTER = {"dalgo": partial(dalgo_fit, where=dask_cluster)}
BEYOND = {"dalgo": dalgo_command}
EPOCHS = {"max_iter": 5, "tol": None}
NETWORK = {"hidden_layer_sizes": [64], "max_iter": 5}
GRID, THEIR_GRID = {"C": [0.01, 0.1, 1.0]}, {"alpha": [100, 10, 1]}
LINE, SOME, FEW = Line(4_000_000, 32), Points(250_000, 32, files=1), Points(20_000, 32, files=1)


def fit(title, data, name, quality, contenders=LOCAL, repeats=3, once=(), **params):
    contenders = {
        key: partial(each, **{"name": name, "params": params} | getattr(each, "keywords", {}))
        for key, each in contenders.items()
    }
    return Workload(title, data, contenders, *quality, repeats, once)


def predict(title, data, name, rows=100_000, **params):
    contenders = {
        "dalgo": partial(dalgo_predict, rows=rows),
        "scikit-learn": partial(sklearn_predict, rows=rows),
    }
    return fit(
        f"Predicting: {title}", data, name, (prediction_error, "mean squared error"), contenders, **params
    )


RIDGE = {"scikit-learn's ridge": partial(sklearn_fit, name="Ridge")}
WORKLOADS = {
    "least-squares": fit("Least squares; 4M x 32", LINE, "LinearRegression", SQUARES, LOCAL | RIDGE),
    "lasso": fit("Lasso; 4M x 32", LINE, "Lasso", LASSO, alpha=0.01),
    "sgd": fit("SGD, 5 epochs; 4M x 32", DENSE, "SGDClassifier", HINGE, **EPOCHS),
    "linear-svm": fit("Linear SVM; 4M x 32", DENSE, "LinearSVC", SQUARED_MARGIN),
    "naive-bayes": fit(
        "Gaussian naive Bayes; 4M x 32", DENSE, "GaussianNB", LOG_LOSS, LOCAL | {"decoding alone": decoding}
    ),
    "mlp": fit("MLP (64), 5 epochs; 250k x 32", SOME, "MLPClassifier", LOG_LOSS, **NETWORK),
    "rbf-svm": fit("RBF SVM; 20k x 32", FEW, "SVC", (error_on_new_rows, "error on new rows")),
    "tuning": fit(
        "Logistic regression, 3 values of C by 5 folds; 1M x 32",
        Points(10**6, 32),
        "LogisticRegression",
        LOG_LOSS,
        {"dalgo": partial(dalgo_fit, tune=GRID), "scikit-learn": partial(sklearn_search, grid=THEIR_GRID)},
    ),
    "least-squares-narrow": fit(
        "Least squares; 10M x 4", Line(10**7, 4, 10, 4.0), "LinearRegression", SQUARES
    ),
    "least-squares-wide": fit(
        "Least squares; 200k x 500 float32",
        Line(200_000, 500, 20, 0.3, dtype="float32"),
        "LinearRegression",
        SQUARES,
        LOCAL | RIDGE,
    ),
    "least-squares-small": fit(
        "Least squares; 2,000 x 8", Line(2000, 8, 5, 2.0, files=1), "LinearRegression", SQUARES, repeats=21
    ),
    "sgd-narrow": fit("SGD, 5 epochs; 10M x 4", NARROW, "SGDClassifier", HINGE, **EPOCHS),
    "sgd-wide": fit("SGD, 5 epochs; 200k x 500 float32", WIDE, "SGDClassifier", HINGE, **EPOCHS),
    "sgd-small": fit("SGD, defaults; 2,000 x 8", SMALL, "SGDClassifier", HINGE, repeats=21),
    "least-squares-cluster": fit(
        "Least squares; 4M x 32; 2 workers",
        LINE,
        "LinearRegression",
        SQUARES,
        ON_CLUSTER | {"Spark": spark_fit},
    ),
    "sgd-cluster": fit(
        "SGD, 5 epochs; 4M x 32; 2 workers",
        DENSE,
        "SGDClassifier",
        HINGE,
        ON_CLUSTER | {"dask-ml": dask_ml_sgd},
        **EPOCHS,
    ),
    "linear-svm-cluster": fit(
        "Linear SVM, hinge; 4M x 32; 2 workers",
        DENSE,
        "LinearSVC",
        MARGIN,
        ON_CLUSTER | {"Spark": spark_fit},
        once=("Spark",),
        loss="hinge",
    ),
    "sgd-beyond-memory": fit(
        "SGD, 5 epochs; 16M x 32 (4.1 GB), `--memory-limit 1GB`",
        LARGE,
        "SGDClassifier",
        HINGE,
        BEYOND,
        1,
        **EPOCHS,
    ),
    "predict-line": predict("least squares; 4M x 32", LINE, "LinearRegression"),
    "predict-naive-bayes": predict("Gaussian naive Bayes; 4M x 32", DENSE, "GaussianNB"),
    "predict-mlp": predict("MLP (64); 4M x 32", DENSE, "MLPClassifier", **NETWORK),
    "predict-rbf-svm": predict("RBF SVM fitted on 5,000; 20k x 32", FEW, "SVC", 5000),
}
