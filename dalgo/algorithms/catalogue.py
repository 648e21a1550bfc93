"""Finding an algorithm by its name in a pipeline or in a saved model."""

import os

from dalgo import algorithms
from dalgo.errors import DataError, UsageError, unknown_name
from dalgo.learning import saving
from dalgo.learning.model import Model, algorithm_name
from dalgo.learning.versions import Versions
from dalgo.tables import storage

#: From each name in a pipeline to that of its class.
ALGORITHMS = dict(sorted((algorithm_name(name), name) for name in dir(algorithms) if name[0].isupper()))


def find_algorithm(name: str) -> type[Model]:
    if name not in ALGORITHMS:
        raise unknown_name("algorithm", name, ALGORITHMS)
    return getattr(algorithms, ALGORITHMS[name])


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `save` wrote, or that a pipeline published. Of several versions, production's."""

    def restored(saved: saving.Saved) -> Model:
        if saved.report.algorithm not in ALGORITHMS:
            raise DataError(
                f"{path} holds a {saved.report.algorithm!r} model, which this dalgo lacks; upgrade it"
            )
        return find_algorithm(saved.report.algorithm).restored(saved)

    location = storage.locate(path)
    if not storage.is_file(location):
        versions = Versions.at(location)
        if versions.production is None:
            raise UsageError(f"there is no saved model at {location}")
        location = versions.file(versions.production)
    return saving.read(location, restored)
