"""dalgo: data pipelines on Dask. Parquet in; checked tables and fitted models out."""

# Each name loads its module on first use, so that `import dalgo` and `dalgo --help` stay quick.
from typing import TYPE_CHECKING, Any
lazy from importlib.metadata import version as _version

from dalgo import algorithms
from dalgo.errors import CheckError as CheckError
from dalgo.errors import DalgoError as DalgoError
from dalgo.errors import DalgoWarning as DalgoWarning
from dalgo.errors import DataError as DataError
from dalgo.errors import NotFittedError as NotFittedError
from dalgo.errors import UsageError as UsageError
lazy from dalgo.algorithms.catalogue import load as load
lazy from dalgo.algorithms.custom import minimize as minimize
lazy from dalgo.engine.session import session as session
lazy from dalgo.pipeline.runner import run as run
lazy from dalgo.tables.table import Table as Table
lazy from dalgo.tables.table import read as read
lazy from dalgo.tables.table import table as table

if TYPE_CHECKING:
    from dalgo.algorithms import *  # noqa: F403

_ALGORITHMS = [name for name in dir(algorithms) if name[0].isupper()]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _version("dalgo")
    if name in _ALGORITHMS:
        return getattr(algorithms, name)
    raise AttributeError(f"module 'dalgo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_ALGORITHMS} - {"TYPE_CHECKING", "Any"})
