"""What the sweep runs: every algorithm and every step, each as a pipeline would write it, and its rival."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from benchmarks import patterns, unsupervised
from benchmarks import sweep_data as data
from benchmarks.models import load_points
from benchmarks.trees import lightgbm

EVERYWHERE = ("small", "small-wide", "tall", "wide")
SMALL, NOT_TALL, NOT_WIDE = EVERYWHERE[:2], ("small", "small-wide", "wide"), EVERYWHERE[:3]


class Rival(NamedTuple):
    name: str
    #: From the input's path to a model, which may have `predict` or `transform`.
    fit: Callable
    #: Where it finishes in a few seconds.
    shapes: tuple[str, ...] = EVERYWHERE


class Algorithm(NamedTuple):
    data: Callable
    params: dict = {}
    rival: Rival | None = None
    step: str | None = "predict"
    keys: dict = {"features": {"except": ["y"]}, "target": "y"}


class Step(NamedTuple):
    step: object
    #: The same for DuckDB.
    sql: str | None
    data: Callable = data.records


@cache
def _sklearn_classes():
    from sklearn.utils import all_estimators

    return dict(all_estimators())


def _sklearn(name, *arguments, **params):
    return _sklearn_classes()[name](*arguments, **params)


def _estimator(label, make, shapes=EVERYWHERE):
    return Rival(label, lambda path: make().fit(*load_points(path)), shapes)


def sklearn(name, shapes=EVERYWHERE, **params):
    return _estimator("scikit-learn", partial(_sklearn, name, **params), shapes)


def _job(label, contender, shapes=EVERYWHERE, **settings):
    """A rival from the other benchmarks."""

    @cache
    def job_on(path):
        with contender(path, **settings) as job:  # none of these has anything to close
            return job

    def fit(path):
        job_on(path)()

    return Rival(label, fit, shapes)


def _alike(kind, name, shapes=EVERYWHERE, **params):
    """Where scikit-learn has the same parameters."""
    return Algorithm(kind, params, sklearn(name, shapes, **params))


def _unlabelled(params, rival=None, step="predict"):
    return Algorithm(data.classes, params, rival, step, {"features": {"except": ["y"]}})


def _of_shares(params, rival=None):
    return Algorithm(data.shares, params, rival, None, {"features": {"except": []}})


def _self_training(path):
    import numpy as np

    points, labels = load_points(path)
    model = _sklearn("SelfTrainingClassifier", _sklearn("LogisticRegression"), max_iter=2)
    return model.fit(points, np.nan_to_num(labels, nan=-1).astype(int))


def _chain():
    return _sklearn("Pipeline", [("a", _sklearn("PCA", 3)), ("b", _sklearn("LogisticRegression"))])


def _best_of():
    candidates = {"m": [_sklearn("LogisticRegression"), _sklearn("GaussianNB")]}
    return _sklearn("GridSearchCV", _sklearn("Pipeline", [("m", candidates["m"][0])]), candidates)


def _trees(kind, role):
    """The trees and ensembles that classify, or those that regress."""
    tree, suffix = f"decision_tree_{role.lower()}", role.lower()
    line, their_line = (
        ("logistic_regression", "LogisticRegression")
        if role == "Classifier"
        else ("linear_regression", "LinearRegression")
    )
    shallow = {"algorithm": tree, "params": {"max_depth": 4}}
    their_shallow = partial(_sklearn, f"DecisionTree{role}", max_depth=4)

    def panel(name, **params):
        members = lambda: [("a", their_shallow()), ("b", _sklearn(their_line))]  # noqa: E731
        rival = _estimator("scikit-learn", lambda: _sklearn(name + role, members(), **params), SMALL)
        return Algorithm(kind, {"estimators": [shallow, line], **params}, rival)

    def lgbm(**params):
        return _estimator("LightGBM", partial(lightgbm, f"LGBM{role}", **params))

    few = {"n_estimators": 5}
    one_tree = lgbm(n_estimators=1, learning_rate=1, max_depth=8, num_leaves=256, min_child_samples=1)
    bagged = lambda: _sklearn(f"Bagging{role}", their_shallow(), **few)  # noqa: E731
    return {
        tree: Algorithm(kind, {"max_depth": 8}, one_tree),
        f"random_forest_{suffix}": _alike(kind, f"RandomForest{role}", SMALL, max_depth=8, **few),
        f"gradient_boosting_{suffix}": Algorithm(kind, few, lgbm(**few)),
        f"bagging_{suffix}": Algorithm(
            kind, few | {"estimator": shallow}, _estimator("scikit-learn", bagged, SMALL)
        ),
        f"voting_{suffix}": panel("Voting"),
        f"stacking_{suffix}": panel("Stacking", cv=2),
    }


_K, _TEN_STEPS = {"n_clusters": 8}, {"n_clusters": 8, "max_iter": 10}
_NETWORK = {"hidden_layer_sizes": [32], "max_iter": 2}
_LINKAGE = _job("fastcluster", unsupervised.fastcluster_fit, SMALL, method="ward")
_MEDIANS = partial(unsupervised.median_settings, count=8, iterations=10, metric="euclidean")
_LLE = {"n_neighbors": 12, "n_components": 2}

ALGORITHMS = {
    "linear_regression": _alike(data.numbers, "LinearRegression"),
    "ridge": _alike(data.numbers, "Ridge"),
    "lasso": _alike(data.numbers, "Lasso", alpha=0.01),
    "elastic_net": _alike(data.numbers, "ElasticNet", alpha=0.01),
    "bayesian_linear_regression": Algorithm(data.numbers, {}, sklearn("BayesianRidge")),
    "logistic_regression": _alike(data.classes, "LogisticRegression"),
    "linear_svc": _alike(data.classes, "LinearSVC", NOT_WIDE),
    "svc": Algorithm(data.classes, {"n_components": 100}, sklearn("SVC", SMALL)),
    "sgd_classifier": _alike(data.classes, "SGDClassifier", max_iter=3),
    "sgd_regressor": _alike(data.numbers, "SGDRegressor", max_iter=3),
    "mlp_classifier": _alike(data.classes, "MLPClassifier", NOT_TALL, **_NETWORK),
    "mlp_regressor": _alike(data.numbers, "MLPRegressor", NOT_TALL, **_NETWORK),
    "gaussian_nb": _alike(data.classes, "GaussianNB"),
    "naive_bayes": Algorithm(data.classes, {}, sklearn("GaussianNB")),
    "bernoulli_nb": _alike(data.counts, "BernoulliNB"),
    "multinomial_nb": _alike(data.counts, "MultinomialNB"),
    "categorical_nb": _alike(data.counts, "CategoricalNB"),
    "id3": Algorithm(data.counts, {"max_depth": 4}, sklearn("DecisionTreeClassifier", max_depth=4)),
    **_trees(data.classes, "Classifier"),
    **_trees(data.numbers, "Regressor"),
    "ada_boost_classifier": _alike(data.classes, "AdaBoostClassifier", SMALL, n_estimators=5),
    "best_of": Algorithm(data.classes, {}, _estimator("scikit-learn", _best_of, SMALL)),
    "chain": Algorithm(
        data.classes,
        {"steps": [{"algorithm": "pca", "params": {"n_components": 3}}, "logistic_regression"]},
        _estimator("scikit-learn", _chain),
    ),
    "self_training": Algorithm(data.some_labels, {"max_iter": 2}, Rival("scikit-learn", _self_training)),
    "kmeans": _unlabelled(_TEN_STEPS, sklearn("KMeans", **_TEN_STEPS)),
    "kmedian": _unlabelled(_TEN_STEPS, _job("NumPy", unsupervised.numpy_kmedian, params=_MEDIANS)),
    "kcenter": _unlabelled(_K, _job("NumPy", unsupervised.numpy_kcenter, count=8)),
    "gaussian_mixture": _unlabelled(
        {"n_components": 4, "max_iter": 3, "covariance_type": "diag"},
        sklearn("GaussianMixture", n_components=4, max_iter=3, covariance_type="diag"),
    ),
    "agglomerative_clustering": _unlabelled(_K | {"max_exact_rows": 5000}, _LINKAGE),
    "divisive_clustering": _unlabelled(_K),
    "self_organizing_map": _unlabelled({"epochs": 3}, _job("MiniSom", unsupervised.minisom_fit, SMALL)),
    "pca": _unlabelled({"n_components": 3}, sklearn("PCA", n_components=3), "transform"),
    "locally_linear_embedding": _unlabelled(
        _LLE | {"max_exact_rows": 2000, "n_landmarks": 2000},
        sklearn("LocallyLinearEmbedding", SMALL, **_LLE),
        "transform",
    )._replace(data=data.cloud),
    "apriori": Algorithm(
        data.baskets,
        {"min_support": 0.005},
        _job("pyfim", patterns.pyfim_itemsets, support=0.005, method="eclat"),
        keys={"items": "items"},
    ),
    "bayesian_network": Algorithm(data.counts, {"max_parents": 1, "alpha": 1.0}),
    "multiplicative_weights": _of_shares({}, _job("NumPy", patterns.numpy_experts)),
    "online_portfolio": _of_shares({}),
    "zero_sum_game": _of_shares({"tol": 0.01, "max_iter": 500}),
    "linear_program": _of_shares(
        {"tol": 0.01, "max_iter": 500}, _job("HiGHS", patterns.highs_packing, ("small",))
    ),
    "qiteration": Algorithm(data.transitions, keys={}),
}


STEPS = {
    "select": Step(["id", "x1"], "SELECT id, x1 FROM rows"),
    "drop": Step("name", "SELECT * EXCLUDE (name) FROM rows"),
    "rename": Step({"x1": "z"}, "SELECT * RENAME (x1 AS z) FROM rows"),
    "cast": Step({"id": "text"}, "SELECT * REPLACE (id::VARCHAR AS id) FROM rows"),
    "filter": Step("x1 > 1", "FROM rows WHERE x1 > 1"),
    "derive": Step({"z": "x0 * x1 + id"}, "SELECT *, x0 * x1 + id AS z FROM rows"),
    "fill": Step({"x0": 0}, "SELECT * REPLACE (coalesce(x0, 0) AS x0) FROM rows"),
    "explode": Step("id", "SELECT * REPLACE (unnest(id) AS id) FROM rows", data.lists),
    "sample": Step(0.1, "FROM rows USING SAMPLE 10% (bernoulli)"),
    "split": Step(
        {"fractions": {"a": 0.8, "b": 0.2}},
        "SELECT *, if(md5_number_upper(concat_ws('|', *COLUMNS(*))) % 5 < 4, 'a', 'b') AS split FROM rows",
    ),
    "union": Step(["records"], "FROM rows UNION ALL FROM rows"),
    "distinct": Step(["id"], "SELECT DISTINCT ON (id) * FROM rows"),
    "join": Step({"with": "lookup", "on": "id"}, "FROM rows JOIN lookup USING (id)"),
    "aggregate": Step(
        {"by": "id", "values": {"mean": "avg(x0)", "n": "count(*)"}},
        "SELECT id, avg(x0) AS mean, count(*) AS n FROM rows GROUP BY id ORDER BY id",
    ),
    "window": Step(
        {"by": "id", "order_by": "x1", "values": {"before": "lag(x0)"}},
        "SELECT *, lag(x0) OVER (PARTITION BY id ORDER BY x1) AS before FROM rows",
    ),
    "sort": Step("x1", "FROM rows ORDER BY x1"),
    "limit": Step(100, "FROM rows LIMIT 100"),
    "python": Step("copy:copy", "FROM rows"),
    "predict": Step("linear_regression", "SELECT *, x0 AS prediction FROM rows", data.numbers),
    "transform": Step("pca", "SELECT *, x0 AS a, x1 AS b, x2 AS c FROM rows", data.classes),
}
