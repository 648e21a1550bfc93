"""Every algorithm. One more import here gives it YAML, saving, its docs and the contract tests."""

import os

from dalgo.algorithms.clustering.kmeans import KMeans as KMeans
from dalgo.algorithms.linear.logistic import LogisticRegression as LogisticRegression
from dalgo.errors import DataError, unknown_name
from dalgo.learning import saving
from dalgo.learning.estimator import Estimator
from dalgo.tables import storage

ALGORITHMS: dict[str, type[Estimator]] = {
    member.algorithm(): member
    for member in list(globals().values())
    if isinstance(member, type) and issubclass(member, Estimator) and member is not Estimator
}


def find_algorithm(name: str) -> type[Estimator]:
    if name not in ALGORITHMS:
        raise unknown_name("algorithm", name, ALGORITHMS)
    return ALGORITHMS[name]


def load(path: str | os.PathLike[str]) -> Estimator:
    """The model that `save` wrote, or that a pipeline published."""
    saved = saving.read(storage.locate(path))
    if saved.report.algorithm not in ALGORITHMS:
        raise DataError(
            f"{path} holds a {saved.report.algorithm!r} model, which this dalgo lacks; upgrade it"
        )
    return ALGORITHMS[saved.report.algorithm].restored(saved)
