"""Fits on tiny generated tables, whose only purpose is to leave the kernels compiled in the cache.

A kernel is compiled for the types that reach it, so each fit is made in float32 and in float64. An
algorithm that learns from features needs no entry here, unless a parameter leads to other kernels.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.algorithms.catalogue import find_algorithm
from dalgo.errors import DataError, UsageError
from dalgo.learning.estimator import Estimator
from dalgo.learning.inputs import as_input
from dalgo.learning.model import Model
from dalgo.learning.options import FitOptions
from dalgo.numerics.arrays import Floats
from dalgo.numerics.hashing import IntegerTable
from dalgo.numerics.ranges import ranks_among
from dalgo.tables.table import Table, table

_ROWS = 320  # a whole number of vectors, as most blocks are
_NUMBERS = ["a", "b", "c"]
_TARGETS: dict[str | None, list[str | None]] = {
    "classes": ["flag", "label"],
    "numbers": ["amount"],
    None: [None],
}
_SHORT = {"n_estimators": 3, "max_iter": 20}

#: The keys of each fit, for algorithms that do not take just any features.
_KEYS: dict[str, list[dict[str, Any]]] = {
    "apriori": [{"items": "basket"}],
    "bayesian_network": [{"features": ["colour", "flag"], "target": "label"}],
    "categorical_nb": [{"features": ["colour", "state"], "target": "label"}],
    "gaussian_nb": [{"features": _NUMBERS, "target": "label"}],
    "linear_program": [{"features": _NUMBERS, "target": "amount"}],
    "multiplicative_weights": [{"features": _NUMBERS, "target": "amount"}, {"features": _NUMBERS}],
    "online_portfolio": [{"features": _NUMBERS}],
    "qiteration": [{}],
    "zero_sum_game": [{"features": _NUMBERS}],
}

#: Each set of parameters to fit with, where the defaults are not enough.
_PARAMS: dict[str, list[dict[str, Any]]] = {
    "agglomerative_clustering": [{"linkage": each} for each in ("ward", "single", "average")],
    "apriori": [{"min_support": 0.02}],
    "decision_tree_classifier": [{"ccp_alpha": 0.01, "max_depth": 3}],
    "gaussian_mixture": [{"n_components": 2, "covariance_type": each} for each in ("full", "diag")],
    "kcenter": [{}, {"metric": "manhattan"}],
    "kmedian": [{}, {"metric": "manhattan"}],
    "locally_linear_embedding": [{"n_neighbors": _ROWS // 2}],  # enough to join the colours
    "logistic_regression": [{}, {"penalty": "l1"}],
    "self_organizing_map": [{}, {"training": "online"}],
    "svc": [{}, {"max_exact_rows": _ROWS // 3, "n_components": 20}],
}

#: On this many rows a tree is grown by passes, and scores are ranked in bins.
_MORE_ROWS = {"decision_tree_classifier": 600_000}


class Rehearsal(NamedTuple):
    model: Model
    rows: Table
    options: FitOptions


def rehearse(name: str) -> None:
    """Fit the algorithm, read its tables and apply it."""
    for model, rows, options in rehearsals(name):
        fitted = model.fitted_to(as_input(rows, options.target, None), options)
        for table_name in fitted.table_names():
            with suppress(DataError):  # this fit did not keep it
                fitted.table(table_name).head()
        for method in ("predict", "predict_with_probability", "transform"):
            with suppress(UsageError):  # it has no such method
                scorer = fitted.scorer(method, rows.schema)
                scorer.compute(rows.head(_ROWS).to_batches()[0])


def rehearse_steps() -> None:
    """The kernels of samples, and those that only large joins and sorts reach."""
    _generated(np.float64, _ROWS).sample(rows=10).count()
    keys = np.arange(3)
    IntegerTable(keys).numbers(keys)
    strings = np.arange(3, dtype=np.int32), np.zeros(2, np.uint8)
    ranks_among(strings, strings)


def rehearsals(name: str) -> Iterator[Rehearsal]:
    default = find_algorithm(name)()
    short = {key: value for key, value in _SHORT.items() if key in default.get_params(deep=False)}
    for dtype, count in product((np.float32, np.float64), sorted({_ROWS, _MORE_ROWS.get(name, _ROWS)})):
        rows = _generated(dtype, count)
        for params in _PARAMS.get(name, [{}]):
            model = default.with_params(short | params)
            for keys in _KEYS.get(name) or _usual_keys(model):
                yield Rehearsal(model, rows, FitOptions(**keys))


def _usual_keys(model: Model) -> Iterator[Mapping[str, Any]]:
    assert isinstance(model, Estimator), f"{model.algorithm()} needs an entry in _KEYS"
    for target in _TARGETS[model.traits.target]:
        yield {"features": _NUMBERS, "target": target}
        yield {"features": [*_NUMBERS, "colour"], "target": target, "holdout": 0.2}


def _generated(dtype: type, count: int) -> Table:
    """Numbers between 0 and 1, which also serve as counts, losses, returns and payoffs."""
    generator = np.random.default_rng(0)
    numbers: Floats = generator.uniform(0.1, 1, (3, count)).astype(dtype)
    amount = numbers.mean(axis=0)
    noisy = amount + generator.normal(0, 0.1, count)
    state, action, next_state = generator.integers(4, size=(3, count))
    columns = dict(zip(_NUMBERS, numbers, strict=True)) | {
        "amount": amount,
        "flag": noisy > 0.55,
        "label": np.digitize(noisy, [0.45, 0.65]),
        "colour": generator.choice(["red", "green", "blue"], count),
        "basket": pa.ListArray.from_arrays(np.arange(count + 1) * 4, generator.integers(8, size=4 * count)),
        "state": state,
        "action": action,
        "reward": amount,
        "next_state": next_state,
    }
    return table(pa.table(columns))
