"""Fitting models: from Parquet on disk to centres or coefficients."""

import json
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import Points, point_batches
from benchmarks.harness import Workload
from benchmarks.sessions import dask_cluster, run_command, spark_session

DENSE = Points(4_000_000, 32)
ALL_BUT_Y = {"except": ["y"]}


def inertia(path, centres):
    centres, total, rows = np.asarray(centres, float), 0.0, 0
    for points, _ in point_batches(path):
        total += (np.square(centres).sum(axis=1) - 2 * points @ centres.T).min(axis=1).sum() + np.square(
            points
        ).sum()
        rows += len(points)
    return total / rows


def objective(path, model):
    """scikit-learn's, at C=1, for each row."""
    from scipy.special import logsumexp

    coefficients, intercepts = (np.asarray(part, float) for part in model)
    total, rows = np.square(coefficients).sum() / 2, 0
    for points, labels in point_batches(path):
        margins = points @ coefficients.T + intercepts
        margins = np.column_stack([0 * margins, margins]) if len(coefficients) == 1 else margins
        total += (logsumexp(margins, axis=1) - margins[np.arange(len(labels)), labels]).sum()
        rows += len(points)
    return total / rows


def _settings(path, count, iterations):
    """Defaults; or a fixed number of iterations from the first rows, the same work for all."""
    if iterations is None:
        return {"n_clusters": count}
    start = next(point_batches(path))[0][:count]
    return {"n_clusters": len(start), "init": start, "max_iter": iterations, "tol": 0}


def load_points(path, dtype=None):
    import polars as pl

    frame = pl.read_parquet(path / "*.parquet")
    features = frame.drop("y") if dtype is None else frame.drop("y").cast(dtype)
    return features.to_numpy(order="c"), frame["y"].to_numpy()


def _answer(model):
    return model.cluster_centers_ if hasattr(model, "cluster_centers_") else (model.coef_, model.intercept_)


@contextmanager
def dalgo_fit(path, count=None, iterations=None, where=nullcontext):
    import dalgo

    model = dalgo.KMeans(**_settings(path, count, iterations)) if count else dalgo.LogisticRegression()

    def job():
        model.fit(dalgo.read(path), None if count else "y", features=ALL_BUT_Y)
        return _answer(model), model.report_.passes

    with where():
        yield job


@contextmanager
def dalgo_command(path, count=None, limit=None):
    import dalgo

    model = (
        {"algorithm": "kmeans", "params": {"n_clusters": count}}
        if count
        else {"algorithm": "logistic_regression", "target": "y"}
    )
    pipeline = {
        "sources": {"rows": str(path)},
        "models": {"m": model | {"from": "rows", "features": ALL_BUT_Y}},
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pipeline.yaml")
        file.write_text(json.dumps(pipeline | {"outputs": {"m": "m.dalgo"}}))

        def job():
            printed, peak = run_command(
                "run", file, "--force", "--json", *(["--memory-limit", limit] if limit else [])
            )
            return (
                _answer(dalgo.load(file.with_name("m.dalgo"))),
                json.loads(printed)["nodes"]["m"]["passes"],
                peak,
            )

        yield job


@contextmanager
def sklearn_fit(path, count=None, iterations=None):
    from sklearn.cluster import KMeans
    from sklearn.linear_model import LogisticRegression

    model = KMeans(**_settings(path, count, iterations)) if count else LogisticRegression()
    yield lambda: (_answer(model.fit(*load_points(path))), None)


@contextmanager
def faiss_fit(path, count, iterations):
    import faiss
    import polars as pl

    start = _settings(path, count, iterations)["init"].astype(np.float32)

    def job():
        points, _ = load_points(path, pl.Float32)
        model = faiss.Kmeans(
            points.shape[1], len(start), niter=iterations, max_points_per_centroid=len(points)
        )
        model.train(points, init_centroids=start)
        return model.centroids, None

    yield job


@contextmanager
def dask_ml_fit(path, count=None, iterations=None):
    import dask
    import dask.dataframe as dd
    from dask_glm import algorithms
    from dask_ml.cluster import KMeans
    from dask_ml.linear_model import LogisticRegression
    from scipy.optimize import fmin_l_bfgs_b

    # dask-glm passes `iprint`, which SciPy no longer takes.
    algorithms.fmin_l_bfgs_b = lambda *args, iprint, **options: fmin_l_bfgs_b(*args, **options)

    def job():
        frame = dd.read_parquet(path)
        points, labels = dask.persist(frame.drop(columns="y").to_dask_array(), frame["y"].to_dask_array())
        points.compute_chunk_sizes()
        if count:
            return KMeans(**_settings(path, count, iterations)).fit(points).cluster_centers_, None
        # Its default solver, ADMM, is many times slower.
        model = LogisticRegression(solver="lbfgs").fit(points, labels.compute_chunk_sizes())
        return (model.coef_[None], [model.intercept_]), None

    with dask_cluster():
        yield job


@contextmanager
def spark_fit(path, count=None, iterations=None):
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler

    def job():
        frame = spark.read.parquet(str(path))
        assembler = VectorAssembler(inputCols=frame.drop("y").columns, outputCol="features")
        rows = assembler.transform(frame).select("features", "y")
        if count:  # it cannot be given centres
            return KMeans(k=count, maxIter=iterations, tol=0, initMode="random").fit(
                rows
            ).clusterCenters(), None
        model = LogisticRegression(labelCol="y", regParam=1 / frame.count(), standardization=False).fit(rows)
        return (model.coefficientMatrix.toArray(), model.interceptVector.toArray()), None

    with spark_session() as spark:
        yield job


def _fit(title, data, contenders, repeats=3, **settings):
    contenders = {name: partial(contender, **settings) for name, contender in contenders.items()}
    quality = (inertia, "inertia a row") if settings else (objective, "objective a row")
    return Workload(title, data, contenders, *quality, repeats)


LOCAL = {"dalgo": dalgo_fit, "scikit-learn": sklearn_fit}
CLUSTER = {"dalgo": partial(dalgo_fit, where=dask_cluster), "dask-ml": dask_ml_fit, "Spark": spark_fit}
BEYOND = {"dalgo": partial(dalgo_command, limit="1GB")}
NARROW, WIDE = Points(10_000_000, 4, 10, 4.0), Points(200_000, 500, 20, 0.3, dtype="float32")
SMALL, LARGE = Points(2000, 8, 5, 2.0, files=1), Points(16_000_000, 32, files=64)

WORKLOADS = {
    "kmeans-20": _fit(
        "k-means, k=64, 20 iterations; 4M x 32",
        DENSE,
        LOCAL | {"faiss": faiss_fit},
        5,
        count=64,
        iterations=20,
    ),
    "kmeans": _fit("k-means, k=64, defaults; 4M x 32", DENSE, LOCAL | {"dalgo run": dalgo_command}, count=64),
    "logistic": _fit("Logistic regression; 4M x 32", DENSE, LOCAL | {"dalgo run": dalgo_command}, 5),
    "kmeans-narrow": _fit("k-means, k=10; 10M x 4", NARROW, LOCAL, count=10),
    "kmeans-wide": _fit("k-means, k=20; 200k x 500 float32", WIDE, LOCAL, count=20),
    "kmeans-unclustered": _fit(
        "k-means, k=30, no clusters; 1M x 16, one row group", Points(10**6, 16, 1, files=1), LOCAL, count=30
    ),
    "kmeans-small": _fit("k-means, k=5; 2,000 x 8", SMALL, LOCAL, 21, count=5),
    "logistic-narrow": _fit("Logistic regression; 10M x 4", NARROW, LOCAL),
    "logistic-wide": _fit("Logistic regression; 200k x 500 float32", WIDE, LOCAL),
    "logistic-10": _fit("Logistic regression, 10 classes; 1M x 32", Points(10**6, 32, classes=10), LOCAL),
    "logistic-small": _fit("Logistic regression; 2,000 x 8", SMALL, LOCAL, 21),
    "kmeans-cluster": replace(
        _fit("k-means, k=64, 20 iterations; 4M x 32; 2 workers", DENSE, CLUSTER, count=64, iterations=20),
        once=("dask-ml", "Spark"),
    ),
    "logistic-cluster": _fit("Logistic regression; 4M x 32; 2 workers", DENSE, CLUSTER),
    "kmeans-beyond-memory": _fit(
        "k-means, k=64; 16M x 32 (4.1 GB), `--memory-limit 1GB`", LARGE, BEYOND, count=64
    ),
    "logistic-beyond-memory": _fit(
        "Logistic regression; 16M x 32 (4.1 GB), `--memory-limit 1GB`", LARGE, BEYOND
    ),
}
