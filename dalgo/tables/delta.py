"""Delta Lake's log, through the optional `deltalake` package. dalgo handles the data files itself."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
lazy from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from dalgo.errors import DataError, UsageError
from dalgo.tables import storage
from dalgo.tables.types import plain_type

LOG = "_delta_log"

_MARK = {"dalgo": "1"}  # in each commit: the writer, and its format version
_MANIFEST = "dalgo.manifest"
_READABLE_FEATURES = {
    "timestampNtz",
    "deletionVectors",
    "columnMapping",
    "vacuumProtocolCheck",
    "v2Checkpoint",
}


class Snapshot(NamedTuple):
    schema: pa.Schema
    paths: list[str]  # relative to the table, unless they are URLs
    sizes: list[int]
    partitions: dict[str, pa.Array]


class NewFile(NamedTuple):
    path: str  # relative to the table
    size: int
    rows: int
    partition: dict[str, str | None]


def is_table(location: str) -> bool:
    return bool(storage.children(f"{location}/{LOG}"))


def snapshot(location: str) -> Snapshot:
    with _library(location) as deltalake:
        table = deltalake.DeltaTable(location, storage_options=_options())
        features, metadata = set(table.protocol().reader_features or ()), table.metadata()
        lacking = sorted(features - _READABLE_FEATURES)
        if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
            lacking.append("column mapping")
        if "deletionVectors" in features and len(pa.table(table.deletion_vectors())):
            lacking.append("deletion vectors")
        if lacking:
            raise DataError(
                f"the Delta table {location} uses {' and '.join(lacking)}, which dalgo cannot read"
            )
        schema = pa.schema(
            [(field.name, plain_type(field.type)) for field in pa.schema(table.schema().to_arrow())]
        )
        files = pa.table(table.get_add_actions(flatten=True))
    if not len(files):
        return Snapshot(schema, [], [], {})
    partitions = {
        key: files[f"partition.{key}"].combine_chunks().cast(schema.field(key).type)
        for key in metadata.partition_columns
    }
    return Snapshot(
        schema,
        [unquote(path) for path in files["path"].to_pylist()],
        files["size_bytes"].to_pylist(),
        partitions,
    )


def is_ours(location: str) -> bool:
    with _library(location) as deltalake:
        return any(
            _MARK.keys() <= commit.keys()
            for commit in deltalake.DeltaTable(location, storage_options=_options()).history()
        )


def manifest(location: str) -> Any:
    """What dalgo's last commit carried, if anything."""
    with _library(location) as deltalake:
        table = deltalake.DeltaTable(location, storage_options=_options())
        for limit in (1, None):  # it is the very last, unless the table has been compacted or vacuumed
            for each in table.history(limit):
                if _MARK.keys() <= each.keys():
                    return json.loads(each.get(_MANIFEST, "null"))
    return None


def require_library() -> None:
    with _library(""):
        pass


def commit(
    location: str,
    schema: pa.Schema,
    partition_by: Sequence[str],
    files: Sequence[NewFile],
    removed: Sequence[str] | None,
    manifest: Any,
) -> None:
    """These files join the table, and `removed`, or else all the others, leave it for its history."""
    with _library(location) as deltalake:
        now = int(time.time() * 1000)
        actions = [
            AddAction(f.path, f.size, f.partition, now, True, json.dumps({"numRecords": f.rows}))
            for f in files
        ]
        fields, keys = deltalake.Schema.from_arrow(schema), list(partition_by)
        carried = {} if manifest is None else {_MANIFEST: json.dumps(manifest)}
        marked = deltalake.CommitProperties(custom_metadata=_MARK | carried)
        table = deltalake.DeltaTable(location, storage_options=_options()) if is_table(location) else None
        if table is not None and table.metadata().partition_columns == keys and table.schema() == fields:
            leaving = [RemoveAction(path, True, now) for path in removed or ()]
            mode = "overwrite" if removed is None else "append"
            table.create_write_transaction(
                [*actions, *leaving], mode, fields, partition_by=keys, commit_properties=marked
            )
            return
        if removed is not None:
            raise DataError(f"the columns of the Delta table {location} are not those of the new rows")
        create_table_with_add_actions(
            location,
            fields,
            actions,
            mode="error" if table is None else "overwrite",
            partition_by=keys,
            storage_options=_options(),
            commit_properties=marked,
        )


def storable(arrow: pa.DataType) -> pa.DataType | None:
    """The Delta type that holds every value of this one; None if there is none."""
    if pa.types.is_timestamp(arrow):
        return pa.timestamp("us", "UTC" if arrow.tz else None)
    if pa.types.is_unsigned_integer(arrow):
        return {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}[arrow.bit_width]
    if pa.types.is_nested(arrow):
        children = [arrow.field(index).type for index in range(arrow.num_fields)]
        return arrow if all(storable(child) == child for child in children) else None
    if pa.types.is_fixed_size_binary(arrow):
        return pa.binary()
    is_simple = pa.types.is_integer(arrow) or pa.types.is_floating(arrow) or pa.types.is_decimal128(arrow)
    return arrow if is_simple or arrow in (pa.string(), pa.binary(), pa.bool_(), pa.date32()) else None


def _options() -> Mapping[str, str]:
    """An endpoint that the user gave as http:// is meant that way."""
    return {"allow_http": "true"} if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://") else {}


@contextmanager
def _library(location: str) -> Iterator[Any]:
    try:
        import deltalake
    except ImportError:
        raise UsageError("Delta tables need the deltalake package; install dalgo[delta]") from None
    try:
        yield deltalake
    except deltalake.exceptions.DeltaError as error:
        raise DataError(f"cannot use the Delta table {location}: {error}") from None
