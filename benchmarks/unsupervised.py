"""Clustering beyond k-means, and reduction."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.datasets import Points, generated, point_batches
from benchmarks.harness import Workload
from benchmarks.models import ALL_BUT_Y, DENSE, NARROW, SMALL, WIDE, load_points
from benchmarks.sessions import dask_cluster, spark_session


@dataclass(frozen=True)
class SwissRoll:
    """`y` is the place along the roll."""

    rows: int

    def __call__(self, folder, scale):
        rows, generator = max(int(self.rows * scale), 1000), np.random.default_rng(0)
        along, height = 1.5 * np.pi * (1 + 2 * generator.random(rows)), 21 * generator.random(rows)
        columns = {"x0": along * np.cos(along), "x1": height, "x2": along * np.sin(along), "y": along}
        return generated(folder / f"swiss-roll-{rows}", [columns])


def _points(path):
    return np.vstack([points for points, _ in point_batches(path)])


# Quality, from what a contender returned


def _nearest(path, centres, metric="euclidean"):
    from scipy.spatial.distance import cdist

    centres = np.asarray(centres, float)
    for points, _ in point_batches(path):
        if metric == "euclidean":
            scores = (np.square(centres).sum(axis=1) - 2 * points @ centres.T).min(axis=1)
            yield np.sqrt(np.maximum(scores + np.square(points).sum(axis=1), 0))
        else:
            yield cdist(points[::10], centres, metric).min(axis=1)


def radius(path, centres):
    return max(each.max() for each in _nearest(path, centres))


def mean_distance(path, centres, metric="euclidean"):
    return np.concatenate(list(_nearest(path, centres, metric))).mean()


def log_likelihood(path, model):
    from scipy.special import logsumexp

    weights, means, covariances = model
    width = means.shape[1]
    factors = np.linalg.cholesky(
        covariances if covariances.ndim == 3 else covariances[:, None] * np.eye(width)
    )
    constants = (
        np.log(weights) - np.log(np.diagonal(factors, 0, 1, 2)).sum(axis=1) - width * np.log(2 * np.pi) / 2
    )
    logs = []
    for points, _ in point_batches(path):
        whitened = (points[::4] - means[:, None]) @ np.linalg.inv(factors).mT
        logs.append(logsumexp(constants[:, None] - np.square(whitened).sum(axis=2) / 2, axis=0))
    return np.concatenate(logs).mean()


def kept_variance(path, axes):
    scores = np.vstack([points @ np.asarray(axes, float).T for points, _ in point_batches(path)])
    return scores.var(axis=0).sum()


def total_height(_, heights):
    return np.sum(heights)


def unrolling(path, embedding):
    from scipy.stats import spearmanr

    along = np.concatenate([along for _, along in point_batches(path)])
    return abs(spearmanr(embedding[:, 0], along)[0])


# Contenders


def _mixture_settings(path, kind, count, iterations):
    """Defaults; or a fixed number of iterations from one start, the same work for all."""
    settings = {"n_components": count, "covariance_type": kind}
    if iterations is None:
        return settings
    means = next(point_batches(path))[0][:count]
    precisions = np.array([np.eye(means.shape[1])] * count) if kind == "full" else np.ones(means.shape)
    start = {"weights_init": np.full(count, 1 / count), "means_init": means, "precisions_init": precisions}
    return settings | start | {"max_iter": iterations, "tol": 0, "reg_covar": 1e-6}


def _answer(model):
    if hasattr(model, "covariances_"):
        return model.weights_, model.means_, model.covariances_
    return next(
        getattr(model, name)
        for name in ("distances_", "components_", "cluster_centers_")
        if hasattr(model, name)
    )


@contextmanager
def dalgo_fit(path, algorithm, params, where=nullcontext):
    import dalgo

    model = getattr(dalgo, algorithm)(**(params(path) if callable(params) else params))
    with where():
        yield lambda: (_answer(model.fit(dalgo.read(path), features=ALL_BUT_Y)), model.report_.passes)


@contextmanager
def sklearn_fit(path, algorithm, params):
    from sklearn.utils import all_estimators

    params = params(path) if callable(params) else params
    if "means_init" in params:  # or it would first run k-means, and discard the result
        params = params | {"init_params": "random_from_data"}
    model = dict(all_estimators())[algorithm](**params, random_state=0)
    yield lambda: (_answer(model.fit(load_points(path)[0])), None)


@contextmanager
def numpy_kcenter(path, count):
    """One matrix-vector product a centre, in BLAS."""

    def job():
        points = load_points(path)[0]
        norms = np.einsum("ij,ij->i", points, points)
        picks, nearest = [np.argmin(norms - 2 * (points @ points.mean(axis=0)))], np.inf
        while len(picks) < count:
            nearest = np.minimum(nearest, norms - 2 * (points @ points[picks[-1]]) + norms[picks[-1]])
            picks.append(np.argmax(nearest))
        return points[picks], None

    yield job


def median_settings(path, count, iterations, metric):
    start = 0.9 * next(point_batches(path))[0][:count]  # off the rows, where a plain Weiszfeld step is stuck
    return {"n_clusters": len(start), "init": start, "max_iter": iterations, "tol": 0, "metric": metric}


@contextmanager
def numpy_kmedian(path, params):
    """The same iterations: distances by BLAS or SciPy in chunks, then a Weiszfeld step or exact medians."""
    from scipy.sparse import csr_array
    from scipy.spatial.distance import cdist

    settings = params(path)

    def weiszfeld(chunks, centres):
        sums, pulls = np.zeros(centres.shape), np.zeros(len(centres))
        for chunk, norms in chunks:
            scores = chunk @ (-2 * centres.T) + np.square(centres).sum(axis=1)
            labels, rows = scores.argmin(axis=1), np.arange(len(chunk))
            weights = 1 / np.sqrt(np.maximum(scores[rows, labels] + norms, 1e-24))
            sums += (
                csr_array((weights, labels, np.arange(len(chunk) + 1)), (len(chunk), len(centres))).T @ chunk
            )
            pulls += np.bincount(labels, weights, len(centres))
        return np.where(pulls[:, None] > 0, sums / pulls[:, None], centres)

    def job():
        points, centres = load_points(path)[0], settings["init"]
        chunks = [
            (each, np.einsum("ij,ij->i", each, each))
            for each in np.array_split(points, len(points) // 16_384 + 1)
        ]
        for _ in range(settings["max_iter"]):
            if settings["metric"] == "euclidean":
                centres = weiszfeld(chunks, centres)
            else:
                labels = np.concatenate(
                    [cdist(chunk, centres, "cityblock").argmin(axis=1) for chunk, _ in chunks]
                )
                centres = np.array(
                    [np.median(points[labels == each], axis=0) for each in range(len(centres))]
                )
        return centres, None

    yield job


@contextmanager
def fastcluster_fit(path, method):
    import fastcluster

    build = fastcluster.linkage_vector if method in ("ward", "single") else fastcluster.linkage
    yield lambda: (build(load_points(path)[0], method)[:, 2], None)


@contextmanager
def minisom_fit(path):
    from minisom import MiniSom

    def job():
        points = load_points(path)[0]
        model = MiniSom(10, 10, points.shape[1], random_seed=0)
        model.random_weights_init(points)
        model.train(points, len(points), random_order=True)
        return model.get_weights().reshape(100, -1), None

    yield job


@contextmanager
def dalgo_lle(path):
    import dalgo

    def job():
        table = dalgo.read(path).drop("y")
        model = dalgo.LocallyLinearEmbedding(n_neighbors=12).fit(table)
        embedded = table.transform(model).select("component_0", "component_1").to_arrow()
        return np.column_stack(embedded.columns), model.report_.passes + 1

    yield job


@contextmanager
def sklearn_lle(path):
    from sklearn.manifold import LocallyLinearEmbedding

    model = LocallyLinearEmbedding(n_neighbors=12, n_jobs=-1, random_state=0)
    yield lambda: (model.fit_transform(load_points(path)[0]), None)


@contextmanager
def decoding_alone(path):
    """No model, so its quality is that of the first columns as axes."""
    import pyarrow.parquet as pq

    names = pq.read_schema(next(path.glob("*.parquet"))).names[:-1]

    def job():
        pq.read_table(path, columns=names)
        return np.eye(8, len(names)), None

    yield job


@contextmanager
def dask_ml_pca(path):
    import dask.dataframe as dd
    from dask_ml.decomposition import PCA

    def job():
        points = dd.read_parquet(path).drop(columns="y").to_dask_array().persist().compute_chunk_sizes()
        return PCA(8, svd_solver="full").fit(points).components_, None

    with dask_cluster():
        yield job


@contextmanager
def spark_pca(path):
    from pyspark.ml.feature import PCA, VectorAssembler

    def job():
        frame = spark.read.parquet(str(path)).drop("y")
        rows = VectorAssembler(inputCols=frame.columns, outputCol="features").transform(frame)
        return PCA(k=8, inputCol="features").fit(rows).pc.toArray().T, None

    with spark_session() as spark:
        yield job


def _dalgo(algorithm, params, **settings):
    return {"dalgo": partial(dalgo_fit, algorithm=algorithm, params=params, **settings)}


def _both(algorithm, params):
    return _dalgo(algorithm, params) | {
        "scikit-learn": partial(sklearn_fit, algorithm=algorithm, params=params)
    }


def _kcenter(title, data, count):
    contenders = _dalgo("KCenter", {"n_clusters": count}) | {"NumPy": partial(numpy_kcenter, count=count)}
    return Workload(f"k-center, k={count}; {title}", data, contenders, radius, "radius")


def _kmedian(title, data, count, iterations, metric):
    params = partial(median_settings, count=count, iterations=iterations, metric=metric)
    contenders = _dalgo("KMedian", params) | {"NumPy": partial(numpy_kmedian, params=params)}
    quality = partial(mean_distance, metric="cityblock" if metric == "manhattan" else metric)
    title = f"k-median, {metric.capitalize()}, k={count}, {iterations} iterations; {title}"
    return Workload(
        title, data, contenders, quality, "mean distance", once=("NumPy",) * (metric == "manhattan")
    )


def _mixture(title, data, kind, count, iterations=None, repeats=3):
    params = partial(_mixture_settings, kind=kind, count=count, iterations=iterations)
    title = f"Mixture, {kind}, k={count}, {f'{iterations} iterations' if iterations else 'defaults'}; {title}"
    return Workload(title, data, _both("GaussianMixture", params), log_likelihood, "log-likelihood", repeats)


def _tree(title, data, method):
    contenders = _dalgo("AgglomerativeClustering", {"linkage": method})
    contenders |= {"fastcluster": partial(fastcluster_fit, method=method)}
    return Workload(
        f"{method.capitalize()} linkage; {title}", data, contenders, total_height, "sum of heights"
    )


def _pca(title, data, count=8, repeats=3, **others):
    contenders = _both("PCA", {"n_components": count}) | others
    return Workload(
        f"PCA, {count} components; {title}", data, contenders, kept_variance, "variance kept", repeats
    )


def _alone(title, data, algorithm, **params):
    return Workload(title, data, _dalgo(algorithm, params), _no_quality, "")


def _growth(title, algorithm, **params):
    contenders = {
        name: partial(_on_one_of, index=index, algorithm=algorithm, params=params)
        for index, name in enumerate(["dalgo", "dalgo, ten times the rows"])
    }
    return Workload(f"{title}; 400k x 32", _two_sizes, contenders, _no_quality, "")


def _two_sizes(folder, scale):
    return TENTH(folder, scale), DENSE(folder, scale)


def _on_one_of(paths, index, **settings):
    return dalgo_fit(paths[index], **settings)


def _no_quality(path, answer):
    return 0.0


MILLION, TENTH = Points(1_000_000, 32), Points(400_000, 32)
SOM = {"training": "online", "epochs": 1, "final_sigma": 1 / 3}

WORKLOADS = {
    "kcenter": _kcenter("4M x 32", DENSE, 64),
    "kcenter-narrow": _kcenter("10M x 4", NARROW, 50),
    "kmedian": _kmedian("1M x 32", MILLION, 64, 20, "euclidean"),
    "kmedian-manhattan": _kmedian("1M x 32", MILLION, 64, 10, "manhattan"),
    "mixture": _mixture("1M x 32", MILLION, "full", 8, 5),
    "mixture-diag": _mixture("400k x 32", TENTH, "diag", 8, 5),
    "mixture-narrow": _mixture("1M x 4", Points(1_000_000, 4, 10, 4.0), "full", 10),
    "mixture-small": _mixture("2,000 x 8", SMALL, "full", 5, repeats=21),
    "ward": _tree("20,000 x 32", Points(20_000, 32, files=1), "ward"),
    "single": _tree("20,000 x 32", Points(20_000, 32, files=1), "single"),
    "average": _tree("5,000 x 32", Points(5_000, 32, files=1), "average"),
    "diana": _alone("DIANA; 5,000 x 32", Points(5_000, 32, files=1), "DivisiveClustering"),
    "som": Workload(
        "SOM 10 x 10, one online epoch; 250k x 32",
        Points(250_000, 32),
        _dalgo("SelfOrganizingMap", SOM)
        | {
            "dalgo, 20 batch epochs": _dalgo("SelfOrganizingMap", {"final_sigma": 1 / 3})["dalgo"],
            "MiniSom": minisom_fit,
        },
        mean_distance,
        "quantisation error",
    ),
    "pca": _pca("4M x 32", DENSE, 8, 5, **{"decoding alone": decoding_alone}),
    "pca-wide": _pca("200k x 500 float32", WIDE, 20),
    "pca-randomised": _pca("20,000 x 4,000", Points(20_000, 4000, 20, 0.3, files=4), 10),
    "pca-small": _pca("2,000 x 8", SMALL, 3, 21),
    "pca-cluster": Workload(
        "PCA, 8 components; 4M x 32; 2 workers",
        DENSE,
        _dalgo("PCA", {"n_components": 8}, where=dask_cluster) | {"dask-ml": dask_ml_pca, "Spark": spark_pca},
        kept_variance,
        "variance kept",
        once=("Spark",),
    ),
    "lle": Workload(
        "LLE, 12 neighbours; Swiss roll of 50,000",
        SwissRoll(50_000),
        {"dalgo": dalgo_lle, "scikit-learn": sklearn_lle},
        unrolling,
        "rank correlation with the roll",
    ),
    "lle-million": Workload(
        "LLE, every row placed; Swiss roll of 1M",
        SwissRoll(1_000_000),
        {"dalgo": dalgo_lle},
        unrolling,
        "rank correlation with the roll",
    ),
    "kcenter-growth": _growth("k-center, k=64", "KCenter", n_clusters=64),
    "kmedian-growth": _growth("k-median, k=64, defaults", "KMedian", n_clusters=64),
    "mixture-growth": _growth(
        "Mixture, diag, k=8, defaults", "GaussianMixture", n_components=8, covariance_type="diag"
    ),
    "ward-growth": _growth("Ward linkage on 1,000 micro-clusters", "AgglomerativeClustering"),
    "som-growth": _growth("SOM 10 x 10, batch", "SelfOrganizingMap"),
    "pca-growth": _growth("PCA, 8 components", "PCA", n_components=8),
}
