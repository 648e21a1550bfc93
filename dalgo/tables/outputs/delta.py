"""Writing a Delta table: Parquet files in staging, which one commit makes the table's."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from dalgo.errors import DataError, UsageError
from dalgo.tables import delta, hive, storage
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node
from dalgo.tables.outputs import parquet
from dalgo.tables.outputs.contents import Update
from dalgo.tables.outputs.publication import DeltaCommit, Publication
from dalgo.tables.sql.expression import require_distinguishable
from dalgo.tables.steps.derive import AddColumns
from dalgo.tables.types import type_name


class _AsStorable(AddColumns):
    def __init__(self, parent: Node) -> None:
        super().__init__(
            parent,
            {f.name: delta.storable(f.type) for f in parent.schema if delta.storable(f.type) != f.type},
        )

    def computation(self, names: list[str]) -> tuple[list[str], Callable[[Block], Sequence[pa.Array]]]:
        return names, partial(_cast, pa.schema([self.schema.field(name) for name in names]))


def require_writable(schema: pa.Schema) -> None:
    delta.require_library()
    require_distinguishable(schema.names)
    for field in schema:
        if delta.storable(field.type) is None:
            raise UsageError(
                f"Delta cannot hold the column {field.name!r} ({type_name(field.type)}); cast it"
            )


def commit_target(location: str) -> str:
    """Files are staged beside this, and so inside the table."""
    return f"{location}/commit"


def write_table(
    node: Node, location: str, partition_by: Sequence[str], publication: Publication, update: Update
) -> int:
    node = _AsStorable(node)
    staging = publication.staging_for(commit_target(location))
    parts = [part for part in parquet.write_parts(node, partition_by, staging) if part.rows]
    files = [
        delta.NewFile(name, storage.size(part.path), part.rows, _partition_values(part.folder))
        for name, part in parquet.named_parts(parts, update, f"-{os.urandom(6).hex()}").items()
    ]
    kept, new = (
        {name: update.before.parts[name] for name in update.kept},
        {f.path: str(f.size) for f in files},
    )
    publication.add(
        DeltaCommit(
            staging,
            location,
            hive.encode_schema(node.schema),
            list(partition_by),
            [part.path for part in parts],
            files,
            [name for name in update.before.parts if name not in kept] if kept else None,
            update.describe(kept | new, list(new)) if update.describe else None,
        )
    )
    return sum(part.rows for part in parts)


def _partition_values(folder: str) -> dict[str, str | None]:
    values = dict(hive.key_and_value(name) for name in folder.split("/") if name)
    for key in (key for key, value in values.items() if value == ""):
        raise DataError(
            f"Delta would read the empty text in the partition column {key!r} as null; derive another value"
        )
    return values


def _cast(schema: pa.Schema, block: Block) -> list[pa.Array]:
    try:
        return block.select(schema.names).cast(schema).columns
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Delta keeps times to the microsecond; round {', '.join(schema.names)} first: {error}"
        ) from None
