"""DuckDB, confined to the blocks that it is handed: no files, no network, no threads of its own."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from dalgo.errors import DataError, UsageError
from dalgo.tables.blocks import Block, conform, empty_block
from dalgo.tables.types import plain_type

_CONFINED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}
_MISTAKES = (
    duckdb.BinderException,
    duckdb.ParserException,
    duckdb.CatalogException,
    duckdb.PermissionException,
)

_databases: dict[str, duckdb.DuckDBPyConnection] = {}
_lock = threading.Lock()


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def query(sql: str, tables: Mapping[str, Any], params: Mapping[str, Any], timezone: str = "UTC") -> Block:
    """The result of `sql` over the named Arrow data, as one block."""
    with cursor(timezone) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        result = connection.sql(sql, params=dict(params) or None).to_arrow_table()
    schema = pa.schema([(field.name, plain_type(field.type)) for field in result.schema])
    if not result.num_rows:
        return empty_block(schema)
    (batch,) = result.combine_chunks().to_batches()
    return pa.record_batch(list(map(conform, batch.columns, schema.types)), schema=schema)


def scalar(sql: str, /, **params: Any) -> Any:
    with cursor("UTC") as connection:
        return connection.sql(sql, params=params or None).fetchall()[0][0]


@contextmanager
def cursor(timezone: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection for one thread. DuckDB's errors leave it as dalgo's."""
    try:
        with _lock:
            if timezone not in _databases:
                _databases[timezone] = _open(timezone)
            connection = _databases[timezone].cursor()
        with connection:
            yield connection
    except _MISTAKES as error:
        raise UsageError(_cause(error)) from None
    except duckdb.Error as error:
        raise DataError(_cause(error)) from None


def _open(timezone: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=_CONFINED)
    database.execute("SET GLOBAL TimeZone = $1", [timezone])
    database.execute("SET lock_configuration = true")
    return database


def _cause(error: Exception) -> str:
    """The message without its category, the candidates and the echo of a query that the user never wrote."""
    text = re.split(r"\n\s*(?:Candidate|LINE \d)", str(error))[0]
    return " ".join(re.sub(r"^[A-Za-z ]+ Error: ", "", text).split())
