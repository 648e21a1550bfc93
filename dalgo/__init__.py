"""dalgo: data pipelines on Dask. Parquet in; checked tables and fitted models out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dalgo.algorithms import *  # noqa: F403
    from dalgo.algorithms.catalogue import load as load
    from dalgo.algorithms.custom import minimize as minimize
    from dalgo.engine.session import session as session
    from dalgo.errors import CheckError as CheckError
    from dalgo.errors import DalgoError as DalgoError
    from dalgo.errors import DalgoWarning as DalgoWarning
    from dalgo.errors import DataError as DataError
    from dalgo.errors import NotFittedError as NotFittedError
    from dalgo.errors import UsageError as UsageError
    from dalgo.pipeline.runner import run as run
    from dalgo.tables.table import Table as Table
    from dalgo.tables.table import read as read
    from dalgo.tables.table import table as table

# Each name loads its module on first use, so that `import dalgo` and `dalgo --help` stay quick.
_HOMES = {
    **dict.fromkeys(
        ["CheckError", "DalgoError", "DalgoWarning", "DataError", "NotFittedError", "UsageError"], "errors"
    ),
    **dict.fromkeys(["Table", "read", "table"], "tables.table"),
    "load": "algorithms.catalogue",
    "minimize": "algorithms.custom",
    "run": "pipeline.runner",
    "session": "engine.session",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dalgo")
    if name in _HOMES or name[:1].isupper():
        home = import_module(f"dalgo.{_HOMES.get(name, 'algorithms')}")
        if hasattr(home, name):
            return getattr(home, name)
    raise AttributeError(f"module 'dalgo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *dir(import_module("dalgo.algorithms"))])
