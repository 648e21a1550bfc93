"""How long a cluster is waited for. Each limit is a key of Dask's configuration."""

from typing import NamedTuple

import dask
from dask.utils import parse_timedelta

from dalgo.errors import UsageError


class Timeout(NamedTuple):
    name: str
    default: str

    @property
    def seconds(self) -> float:
        value = dask.config.get(f"dalgo.timeouts.{self.name}", self.default)
        try:
            seconds = float(parse_timedelta(value))
        except ValueError, KeyError, TypeError, IndexError, AttributeError:
            seconds = 0
        if not seconds > 0:
            raise UsageError(
                f"expected a time such as 30s or 10m for dalgo.timeouts.{self.name}, found {value!r}"
            )
        return seconds

    @property
    def advice(self) -> str:
        return f"To wait longer than {self.seconds:g} s, set DASK_DALGO__TIMEOUTS__{self.name.upper()}=10m"


#: For the first answer of a scheduler.
CONNECT = Timeout("connect", "5s")
#: For a worker, whenever the cluster has none.
WORKERS = Timeout("workers", "10s")
#: For a later answer. A scheduler is deaf while it takes in a large graph.
SILENCE = Timeout("silence", "60s")
#: For a cluster that dalgo started, which may be slow on a busy machine but is sure to come.
LOCAL_SECONDS = 60
