"""DuckDB, confined to the blocks that it is handed: no files, no network, no threads of its own."""

import atexit
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import duckdb
import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.task import current_host, spare_bytes
from dalgo.engine.weighing import bytes_of
from dalgo.errors import DataError, UsageError
from dalgo.tables.blocks import Block, conform, empty_block
from dalgo.tables.types import plain_type

_CONFINED: dict[str, Any] = {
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
_LEAST_MEMORY = 192 * 2**20
_STREAMED_ROWS = 122_880

_databases: dict[str, duckdb.DuckDBPyConnection] = {}
_lock = threading.Lock()
_in_use: set[duckdb.DuckDBPyConnection] = set()


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def query(
    sql: str,
    tables: Mapping[str, Any],
    params: Mapping[str, Any],
    timezone: str = "UTC",
    *,
    keep_nan: bool = False,
) -> Block:
    """The result of `sql` over the named Arrow data, as one block."""
    with cursor(timezone) as connection:
        return _as_block(_relation(connection, sql, tables, params).to_arrow_table(), keep_nan)


def query_blocks(sql: str, rows: pa.Table, params: Mapping[str, Any], timezone: str) -> Iterator[Block]:
    """The result of `sql` over `_rows`, in at least one block. Large work gets a database that spills."""
    if bytes_of(rows) <= 2 * sizing.WHOLE_BYTES:
        yield query(sql, {"_rows": rows}, params, timezone)
        return
    allowance = int(min(max(_LEAST_MEMORY, spare_bytes() / 2), 2**40))
    with (
        tempfile.TemporaryDirectory(prefix="dalgo-", dir=current_host().spill_folder) as folder,
        _translating_errors(),
        _using(_open(timezone, memory_limit=f"{allowance}B", temp_directory=folder)) as connection,
    ):
        result = _relation(connection, sql, {"_rows": rows}, params).to_arrow_reader(_STREAMED_ROWS)
        yield _as_block(result.schema.empty_table(), keep_nan=False)
        for batch in result:
            yield _as_block(pa.table(batch), keep_nan=False)


def _relation(connection: Any, sql: str, tables: Mapping[str, Any], params: Mapping[str, Any]) -> Any:
    for name, table in tables.items():
        connection.register(name, table)
    return connection.sql(sql, params=dict(params) or None)


def _as_block(result: pa.Table, keep_nan: bool) -> Block:
    schema = pa.schema([(field.name, plain_type(field.type)) for field in result.schema])
    if not result.num_rows:
        return empty_block(schema)
    (batch,) = result.combine_chunks().to_batches()
    return (
        batch.cast(schema)
        if keep_nan
        else pa.record_batch(list(map(conform, batch.columns, schema.types, strict=True)), schema=schema)
    )


@lru_cache(maxsize=1024)
def scalar(sql: str, /, **params: str) -> Any:
    """For what DuckDB says of SQL itself, which never changes. The result is shared."""
    with cursor("UTC") as connection:
        return connection.execute(sql, params or None).fetchall()[0][0]


@contextmanager
def cursor(timezone: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection for one thread."""
    with _translating_errors():
        with _lock:
            if timezone not in _databases:
                _databases[timezone] = _open(timezone, temp_directory="")
            connection = _databases[timezone].cursor()
        with _using(connection):
            yield connection


@contextmanager
def _using(connection: duckdb.DuckDBPyConnection) -> Iterator[duckdb.DuckDBPyConnection]:
    with connection:
        _in_use.add(connection)
        try:
            yield connection
        finally:
            _in_use.discard(connection)


@atexit.register
def _interrupt_queries() -> None:
    """DuckDB's own handler, which runs after this one, would wait for those of abandoned tasks."""
    for connection in _in_use.copy():
        with suppress(duckdb.Error):  # it has just closed
            connection.interrupt()


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except _MISTAKES as error:
        raise UsageError(_cause(error)) from None
    except duckdb.OutOfMemoryException:
        raise DataError(
            "the rows of one key do not fit in memory; raise the memory limit, or group more finely"
        ) from None
    except duckdb.Error as error:
        raise DataError(_cause(error)) from None


def _open(timezone: str, **settings: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=settings | _CONFINED)
    database.execute("SET GLOBAL TimeZone = $1", [timezone])
    database.execute("SET enable_progress_bar = false")  # in a notebook, a long query would draw one
    database.execute("SET enable_external_access = false")  # after the spill folder, which it would forbid
    database.execute("SET lock_configuration = true")
    return database


def _cause(error: Exception) -> str:
    """The message without its category, the candidates and the echo of a query that the user never wrote."""
    text = re.split(r"\n\s*(?:Candidate|LINE \d)", str(error))[0]
    return " ".join(re.sub(r"^[A-Za-z ]+ Error: ", "", text).split())
