"""The lazy table that users hold. Steps are checked at once, and run only when rows are asked for."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dalgo.engine import collections
from dalgo.errors import UsageError
from dalgo.tables import frames
from dalgo.tables.blocks import Block, empty_block, to_table
from dalgo.tables.node import Node
from dalgo.tables.outputs.destination import Destination, require_replaceable
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.sources.memory import MemorySource
from dalgo.tables.sources.reading import open_source
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.sql.expression import Scope
from dalgo.tables.steps import columns, derive, score
from dalgo.tables.steps.filter import Filter
from dalgo.tables.types import type_name

Names = str | Iterable[str]


class Table:
    """Rows in a fixed order, of any number. Each step gives a new table. Start from `read` or `table`."""

    def __init__(self, node: Node, scope: Scope | None = None, inputs: frozenset[str] = frozenset()) -> None:
        self.node = node
        self.scope = scope or Scope()
        #: The files, folders and patterns that the table reads.
        self.inputs = inputs

    @property
    def schema(self) -> pa.Schema:
        return self.node.schema

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def __repr__(self) -> str:
        return "Table(" + ", ".join(f"{field.name}: {type_name(field.type)}" for field in self.schema) + ")"

    def with_node(self, node: Node) -> "Table":
        return Table(node, self.scope, self.inputs)

    def bind(self, params: Mapping[str, Any] | None = None, /, **more: Any) -> "Table":
        """Give values to the `$name` parameters of later expressions."""
        scope = replace(self.scope, params={**self.scope.params, **(params or {}), **more})
        return Table(self.node, scope, self.inputs)

    # Steps

    def select(self, *names: Names) -> "Table":
        """Keep these columns, in this order."""
        return self.with_node(columns.select(self.node, flatten(*names)))

    def drop(self, *names: Names) -> "Table":
        """Keep all columns but these."""
        return self.with_node(columns.drop(self.node, flatten(*names)))

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> "Table":
        """Rename columns, as `old="new"`."""
        return self.with_node(columns.rename(self.node, {**(names or {}), **more}))

    def cast(self, types: Mapping[str, str] | None = None, /, **more: str) -> "Table":
        """Change columns' types, as `zip="text"`. A value that does not fit is an error."""
        return self.with_node(derive.cast(self.node, {**(types or {}), **more}, self.scope))

    def filter(self, condition: str) -> "Table":
        """Keep the rows for which the SQL condition is true."""
        return self.with_node(Filter(self.node, condition, self.scope))

    def derive(self, expressions: Mapping[str, str] | None = None, /, **more: str) -> "Table":
        """Add or replace columns, as `late="delay > 15"`. Each SQL expression sees those before it."""
        return self.with_node(derive.derive(self.node, {**(expressions or {}), **more}, self.scope))

    def predict(self, model: score.Model, as_: str = "prediction", probability: str | None = None) -> "Table":
        """Add the model's prediction, and its probability if that is given a name. No row is dropped.

        The probability is that of the positive class of two, and otherwise of the predicted class.
        """
        return self.with_node(score.predict(self.node, model, as_, probability))

    def transform(self, model: score.Model, prefix: str = "") -> "Table":
        """Add the columns that the model transforms its features into."""
        return self.with_node(score.apply(self.node, model, "transform", prefix))

    # Results

    def count(self) -> int:
        """The number of rows."""
        return self.node.count()

    def head(self, rows: int = 10) -> pa.Table:
        """The first rows, reading no further than they need."""
        partitions = self.node.read(self.columns).map_streams(_first_rows, rows)
        blocks, start = [empty_block(self.schema)], 0
        while start < len(partitions) and sum(map(len, blocks)) < rows:
            blocks += partitions[start : 4 * start + 1].collect("head")
            start = 4 * start + 1
        return to_table(blocks)[:rows]

    def to_arrow(self) -> pa.Table:
        """All the rows, in memory."""
        rows = to_table(self.node.read(self.columns).collect())
        self.node.counted(len(rows))
        return rows

    def to_pandas(self) -> Any:
        """All the rows, in memory. Integers and booleans with nulls get pandas' nullable types."""
        return frames.to_pandas(self.to_arrow())

    def to_dask(self) -> Any:
        """A lazy Dask DataFrame. Integers and booleans get pandas' nullable types."""
        to_frame = frames.partition_to_pandas
        return collections.to_dataframe(
            self.node.read(self.columns), to_frame, to_frame([empty_block(self.schema)])
        )

    def write(
        self, path: str | os.PathLike[str], *, format: str | None = None, partition_by: Names = ()
    ) -> int:
        """Replace what is at `path`, all at once, and give the number of rows written.

        A path that ends in `.parquet` or `.csv` is one file; any other is a folder of Parquet files.
        """
        destination = Destination.at(path, format, flatten(partition_by))
        destination.require_fits(self.schema)
        require_replaceable(destination.path, destination.is_folder, self.inputs)
        with Publication() as publication:
            rows = destination.write(self.node, publication)
            publication.commit()
        return rows


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    types: Mapping[str, str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    columns: Sequence[str] | None = None,
    skip: int | None = None,
    nulls: Sequence[str] | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    timezone: str = "UTC",
) -> Table:
    """A table from a file, a folder or a pattern. The options are those of a pipeline's source.

    Later expressions are evaluated in `timezone`.
    """
    options = TextOptions(delimiter, decimal, header, columns, skip, nulls, encoding, date_format)
    return read_source(
        os.path.abspath(os.path.expanduser(path)), format, types or {}, options, Scope({}, timezone)
    )


def read_source(
    path: str,
    format: str | None,
    types: Mapping[str, str],
    options: TextOptions,
    scope: Scope,
    sampled: bool = False,
) -> Table:
    node, files = open_source(path, format, types, options, scope, sampled)
    return Table(node, scope, frozenset([path, *(file.path for file in files)]))


def table(data: Any, *, timezone: str = "UTC") -> Table:
    """A table over an Arrow table, a pandas or Dask DataFrame, an array, or a dict of columns."""
    return data if isinstance(data, Table) else Table(MemorySource(data), Scope({}, timezone))


def flatten(*names: Names) -> list[str]:
    """Names given one by one, or in lists."""
    flat = [
        name
        for each in names
        for name in (each if isinstance(each, Iterable) and not isinstance(each, str) else [each])
    ]
    for name in flat:
        if not isinstance(name, str):
            raise UsageError(f"expected a column's name, found {name!r}")
    return flat


def _first_rows(blocks: Iterable[Block], _: int, rows: int) -> Iterator[Block]:
    for block in blocks:
        yield block.take(
            pa.array(range(min(rows, len(block))), pa.int64())
        )  # a slice would keep the whole block
        rows -= len(block)
        if rows <= 0:
            return
