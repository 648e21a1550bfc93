"""For each algorithm: its data, settings that keep the run short, and a test of what it learned."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

import dalgo
from benchmarks.scale_data import (
    BASKETS,
    BUNDLE,
    COUNTS,
    FEATURES,
    GROUPS,
    POINTS,
    PRICES,
    RELATIVES,
    TRANSITIONS,
    Data,
)


@dataclass(frozen=True)
class Case:
    data: Data
    #: Of the model in a pipeline file, beside its `params`.
    keys: dict
    #: From the saved model and rows that it has not seen to a figure.
    quality: Callable
    quality_name: str
    params: dict = field(default_factory=dict)


def _predicted(model, rows):
    return dalgo.table(rows).predict(model).drop(rows.column_names).to_arrow().column(0).to_numpy()


def _accuracy(model, rows):
    return np.mean(_predicted(model, rows) == rows["y"].to_numpy())


def _r2(model, rows):
    amount = rows["amount"].to_numpy()
    return 1 - np.mean((_predicted(model, rows) - amount) ** 2) / amount.var()


def _purity(model, rows):
    """The share of rows that belong to the commonest true group of their cluster."""
    found, true = _predicted(model, rows), rows["group"].to_numpy()
    return sum(np.bincount(true[found == each]).max() for each in np.unique(found)) / len(true)


def _neighbours(model, rows):
    """The share of rows whose nearest neighbour, once transformed, is of their own group."""
    from scipy.spatial import KDTree

    placed = dalgo.table(rows).transform(model).drop(rows.column_names).to_pandas().to_numpy()
    true = rows["group"].to_numpy()
    return np.mean(true[KDTree(placed).query(placed, 2)[1][:, 1]] == true)


def _bundle_support(model, _):
    return next(
        row["support"] for row in model.table("itemsets").to_arrow().to_pylist() if row["items"] == BUNDLE
    )


def _regret_share(model, _):
    return model.report_.metrics["regret"] / model.report_.metrics["regret_bound"]


def _gap(model, _):
    return model.report_.metrics["gap"]


def _steps_right(model, _):
    return model.table("policy").to_arrow()["action"].to_numpy().mean()


def _classifier(data=POINTS, target="y", **params):
    return Case(data, {"features": FEATURES, "target": target}, _accuracy, "accuracy", params)


def _regressor(**params):
    return Case(POINTS, {"features": FEATURES, "target": "amount"}, _r2, "R²", params)


def _clusterer(**params):
    return Case(POINTS, {"features": FEATURES}, _purity, "purity", params)


def _reduction(data=POINTS, **params):
    return Case(data, {"features": FEATURES}, _neighbours, "neighbours alike", params)


def _nested(algorithm, **params):
    return {"algorithm": algorithm, "params": params}


_CLASSIFIERS = [_nested("decision_tree_classifier", max_depth=3), "gaussian_nb"]
_REGRESSIONS = [_nested("decision_tree_regressor", max_depth=3), "ridge"]
_BOOSTED = {"n_estimators": 3, "learning_rate": 0.7}

CASES = {
    "ada_boost_classifier": _classifier(n_estimators=3),
    "agglomerative_clustering": _clusterer(n_clusters=GROUPS),
    "apriori": Case(BASKETS, {"items": "items"}, _bundle_support, "bundle's support", {"min_support": 0.005}),
    "bagging_classifier": _classifier(estimator=_CLASSIFIERS[0], n_estimators=2),
    "bagging_regressor": _regressor(estimator="ridge", n_estimators=2),
    "bayesian_linear_regression": _regressor(),
    "bayesian_network": _classifier(COUNTS, structure="chow_liu"),
    "bernoulli_nb": _classifier(COUNTS),
    "best_of": Case(POINTS, {"features": FEATURES, "target": "y", "cv": 2}, _accuracy, "accuracy"),
    "categorical_nb": _classifier(COUNTS),
    "chain": _classifier(steps=[_nested("pca", n_components=16), "logistic_regression"]),
    "decision_tree_classifier": _classifier(max_depth=8),
    "decision_tree_regressor": _regressor(max_depth=8),
    "divisive_clustering": _clusterer(n_clusters=GROUPS),
    "elastic_net": _regressor(alpha=0.01),
    "gaussian_mixture": _clusterer(n_components=GROUPS, max_iter=2),
    "gaussian_nb": _classifier(),
    "gradient_boosting_classifier": _classifier(**_BOOSTED),
    "gradient_boosting_regressor": _regressor(**_BOOSTED),
    "id3": _classifier(COUNTS, max_depth=6),
    "kcenter": _clusterer(n_clusters=GROUPS),
    "kmeans": _clusterer(n_clusters=GROUPS, max_iter=3),
    "kmedian": _clusterer(n_clusters=GROUPS, max_iter=3),
    "lasso": _regressor(alpha=0.01),
    "linear_program": Case(RELATIVES, {"features": FEATURES, "target": "bound"}, _gap, "gap"),
    "linear_regression": _regressor(),
    "linear_svc": _classifier(),
    "locally_linear_embedding": _reduction(COUNTS, n_landmarks=500),
    "logistic_regression": _classifier(),
    "mlp_classifier": _classifier(hidden_layer_sizes=[16], max_iter=1),
    "mlp_regressor": _regressor(hidden_layer_sizes=[16], max_iter=1),
    "multinomial_nb": _classifier(COUNTS),
    "multiplicative_weights": Case(
        RELATIVES, {"features": FEATURES}, _regret_share, "regret / bound", {"loss_range": [0.9, 1.1]}
    ),
    "naive_bayes": _classifier(),
    "online_portfolio": Case(
        RELATIVES,
        {"features": FEATURES},
        lambda model, _: model.weights_[0],
        "best asset's weight",
    ),
    "pca": _reduction(n_components=GROUPS),
    "qiteration": Case(TRANSITIONS, {}, _steps_right, "best actions"),
    "random_forest_classifier": _classifier(n_estimators=3, max_depth=6),
    "random_forest_regressor": _regressor(n_estimators=3, max_depth=6),
    "ridge": _regressor(),
    "self_organizing_map": _clusterer(epochs=3),
    "self_training": _classifier(target="some_y", max_iter=1),
    "sgd_classifier": _classifier(max_iter=1),
    "sgd_regressor": _regressor(max_iter=1),
    "stacking_classifier": _classifier(estimators=_CLASSIFIERS, cv=2),
    "stacking_regressor": _regressor(estimators=_REGRESSIONS, cv=2),
    "svc": _classifier(n_components=64),
    "voting_classifier": _classifier(estimators=_CLASSIFIERS, voting="soft"),
    "voting_regressor": _regressor(estimators=_REGRESSIONS),
    "zero_sum_game": Case(RELATIVES, {"features": FEATURES}, _gap, "gap"),
}

#: These are also applied to every row, by this step.
APPLIED = {
    **dict.fromkeys(["ada_boost_classifier", "agglomerative_clustering", "apriori", "kmeans"], "predict"),
    **dict.fromkeys(
        ["bayesian_network", "gaussian_mixture", "qiteration", "sgd_classifier", "svc"], "predict"
    ),
    **dict.fromkeys(["locally_linear_embedding", "pca"], "transform"),
}

CENTRAL = {name: CASES[name] for name in ("kmeans", "sgd_classifier", "apriori", "multiplicative_weights")}
#: As they are run on more than the machine's memory, with no more than about as much again on disk.
LARGEST = CENTRAL | {
    "kmeans": _clusterer(n_clusters=GROUPS, max_iter=2),
    "sgd_classifier": replace(
        _classifier(PRICES, max_iter=1), keys={"features": {"except": []}, "target": "y"}
    ),
    "apriori": replace(CASES["apriori"], params={"min_support": 0.05}),
}
