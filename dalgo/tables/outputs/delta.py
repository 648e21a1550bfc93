"""Writing a Delta table: Parquet files in staging, which one commit makes the table's."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import pyarrow as pa

from dalgo.errors import DataError, UsageError
from dalgo.tables import delta, hive, storage
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node
from dalgo.tables.outputs import parquet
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


def write_table(node: Node, location: str, partition_by: Sequence[str], publication: Publication) -> int:
    node = _AsStorable(node)
    staging, run = publication.staging_for(f"{location}/commit"), os.urandom(6).hex()
    parts = [part for part in parquet.write_parts(node, partition_by, staging) if part.rows]
    staged, files = [], []
    for folder, together in groupby(parts, key=lambda part: part.folder):
        values = dict(hive.key_and_value(name) for name in folder.split("/") if name)
        for key in (key for key, value in values.items() if value == ""):
            raise DataError(
                f"Delta would read the empty text in the partition column {key!r} as null; "
                "derive another value"
            )
        for number, part in enumerate(together):
            name = f"{folder}/part-{number:05}-{run}{parquet.PART_SUFFIX}".lstrip("/")
            staged.append(part.path)
            files.append(delta.NewFile(name, storage.size(part.path), part.rows, values))
    publication.add(
        DeltaCommit(staging, location, hive.encode_schema(node.schema), list(partition_by), staged, files)
    )
    return sum(part.rows for part in parts)


def _cast(schema: pa.Schema, block: Block) -> list[pa.Array]:
    try:
        return block.select(schema.names).cast(schema).columns
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Delta keeps times to the microsecond; round {', '.join(schema.names)} first: {error}"
        ) from None
