"""The lazy table that users hold. Steps are checked at once, and run only when rows are asked for."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dalgo.engine import collections
from dalgo.errors import UsageError
from dalgo.tables import frames, storage
from dalgo.tables.blocks import empty_block, to_table
from dalgo.tables.depth import within_depth
from dalgo.tables.node import Node, require_width
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.sources.memory import MemorySource
from dalgo.tables.sources.reading import open_source, source_files
from dalgo.tables.sources.text_options import TextOptions
from dalgo.tables.sql.expression import Scope
from dalgo.tables.steps import columns, derive, sampling, score
from dalgo.tables.steps.aggregate import Aggregate
from dalgo.tables.steps.fill import Fill
from dalgo.tables.steps.filter import Filter
from dalgo.tables.steps.join import Join
from dalgo.tables.steps.python import Python
from dalgo.tables.steps.rows import Explode, Kept, Limit, Union
from dalgo.tables.steps.sort import Sort, sort_keys
from dalgo.tables.steps.user_code import Imported
from dalgo.tables.steps.window import Distinct, Window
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

    def with_node(self, node: Node, *others: Table) -> Table:
        require_width(len(node.schema), "the table")
        return Table(within_depth(node), self.scope, self.inputs.union(*(other.inputs for other in others)))

    def bind(self, params: Mapping[str, Any] | None = None, /, **more: Any) -> Table:
        """Give values to the `$name` parameters of later expressions."""
        scope = replace(self.scope, params={**self.scope.params, **(params or {}), **more})
        return Table(self.node, scope, self.inputs)

    # Steps

    def select(self, *names: Names) -> Table:
        """Keep these columns, in this order."""
        return self.with_node(columns.select(self.node, flatten(*names)))

    def drop(self, *names: Names) -> Table:
        """Keep all columns but these."""
        return self.with_node(columns.drop(self.node, flatten(*names)))

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Table:
        """Rename columns, as `old="new"`."""
        return self.with_node(columns.rename(self.node, {**(names or {}), **more}))

    def cast(self, types: Mapping[str, str] | None = None, /, **more: str) -> Table:
        """Change columns' types, as `zip="text"`. A value that does not fit is an error."""
        return self.with_node(derive.cast(self.node, {**(types or {}), **more}, self.scope))

    def filter(self, condition: str) -> Table:
        """Keep the rows for which the SQL condition is true."""
        return self.with_node(Filter(self.node, condition, self.scope))

    def derive(self, expressions: Mapping[str, str] | None = None, /, **more: str) -> Table:
        """Add or replace columns, as `late="delay > 15"`. Each SQL expression sees those before it."""
        return self.with_node(derive.derive(self.node, {**(expressions or {}), **more}, self.scope))

    def fill(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> Table:
        """Put a value in place of each column's nulls, as `delay=0`."""
        return self.with_node(Fill(self.node, {**(values or {}), **more}))

    def explode(self, column: str, keep_empty: bool = True) -> Table:
        """A row for each item of a list column. An empty or null list gives a null, or else no row."""
        return self.with_node(Explode(self.node, column, keep_empty))

    def sample(
        self,
        fraction: float | None = None,
        *,
        rows: int | None = None,
        key: Names = (),
        stratify: Names = (),
        seed: int = 0,
    ) -> Table:
        """About that share of the rows, or exactly `rows` of them.

        With `key`, a share of the keys, each with all its rows. With `stratify`, that share of each group.
        """
        return self.with_node(
            sampling.sample(self.node, fraction, rows, flatten(key), flatten(stratify), seed)
        )

    def split(
        self,
        fractions: Mapping[str, float],
        *,
        as_: str = "split",
        key: Names = (),
        stratify: Names = (),
        seed: int = 0,
    ) -> Table:
        """Add a column that names each row's part, from fractions such as `{"train": 0.8, "test": 0.2}`.

        The part follows from the row's values, or its `key`, so it holds as rows come and go.
        With `stratify`, each group is split in those fractions to within a row.
        """
        return self.with_node(
            sampling.split(self.node, fractions, as_, flatten(key), flatten(stratify), seed)
        )

    def union(self, *others: Any) -> Table:
        """These rows and then the others', with columns matched by name."""
        tables = [
            table(each)
            for other in others
            for each in (other if isinstance(other, list | tuple) else [other])
        ]
        return self.with_node(Union([self.node, *(each.node for each in tables)]), *tables)

    def distinct(self, by: Names = (), *, order_by: Names = (), keep: str = "first") -> Table:
        """One row for each value of `by`, or of all the columns: the `first` or `last` under `order_by`."""
        return self.with_node(
            Distinct(self.node, flatten(by), sort_keys(self.schema, flatten(order_by)), keep)
        )

    def join(
        self,
        with_: Any,
        on: Names | Mapping[str, str],
        how: str = "inner",
        *,
        expect: str | None = None,
        suffix: str | None = None,
    ) -> Table:
        """Match rows on equal keys; `on` maps this table's names to the other's where they differ.

        `how` is inner, left, right, full, semi or anti. `expect`, such as `many_to_one`, is checked.
        A column on both sides is an error, unless `suffix` is given for the other table's.
        """
        other, keys = (
            table(with_),
            dict(on) if isinstance(on, Mapping) else {name: name for name in flatten(on)},
        )
        return self.with_node(Join(self.node, other.node, keys, how, expect, suffix), other)

    def aggregate(self, by: Names = (), values: Mapping[str, str] | None = None, **more: str) -> Table:
        """A row for each value of `by`, in its order, with SQL aggregates such as `n="count(*)"`."""
        return self.with_node(Aggregate(self.node, flatten(by), {**(values or {}), **more}, self.scope))

    def window(
        self, by: Names = (), order_by: Names = (), values: Mapping[str, str] | None = None, **more: str
    ) -> Table:
        """Add columns computed over each row's group, such as `previous="lag(x)"` or `share="x / sum(x)"`.

        With `order_by`, aggregates run from the group's start to the row and its ties.
        """
        order = sort_keys(self.schema, flatten(order_by))
        return self.with_node(Window(self.node, flatten(by), order, {**(values or {}), **more}, self.scope))

    def sort(self, *keys: Names) -> Table:
        """Order the rows, as `sort("a", "b desc")`. Ties keep their order, and nulls come last."""
        return self.with_node(Sort(self.node, sort_keys(self.schema, flatten(*keys))))

    def limit(self, rows: int) -> Table:
        """Keep the first rows."""
        return self.with_node(Limit(self.node, rows))

    def python(
        self,
        function: str | Callable[..., Any],
        *,
        columns: Mapping[str, str] | None = None,
        adds: Mapping[str, str] | None = None,
        batches: str = "pandas",
        params: Mapping[str, Any] | None = None,
    ) -> Table:
        """Replace each batch of rows, in `pandas` or `arrow` form, by `function(batch, **params)`.

        It returns this table's columns and those that it `adds`, or else just `columns`.
        Both map names to types.
        """
        function = Imported(function, Path.cwd()) if isinstance(function, str) else function
        return self.with_node(Python(self.node, function, columns, adds, batches, params or {}))

    def cache(self) -> Table:
        """The same rows, computed once and kept, in memory or on disk, while the result is in use."""
        return self.with_node(Kept(self.node))

    def predict(self, model: score.Model, as_: str = "prediction", probability: str | None = None) -> Table:
        """Add the model's prediction, and its probability if that is given a name. No row is dropped.

        The probability is that of the positive class of two, and otherwise of the predicted class.
        """
        return self.with_node(score.predict(self.node, model, as_, probability))

    def transform(self, model: score.Model, prefix: str = "") -> Table:
        """Add the columns that the model transforms its features into."""
        return self.with_node(score.apply(self.node, model, "transform", prefix))

    # Results

    def count(self) -> int:
        """The number of rows."""
        return self.node.count()

    def head(self, rows: int = 10) -> pa.Table:
        """The first rows, reading no further than they need."""
        return self.limit(rows).to_arrow()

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

        A path that ends in `.parquet` or `.csv` is one file; any other is a folder of Parquet files,
        or a Delta table with `format="delta"` or at a URL.
        """
        destination = Destination.at(storage.locate(path), format, flatten(partition_by))
        destination.require_fits(self.schema)
        destination.require_replaceable(self.inputs)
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
    """A table from a file, a folder, a pattern or a URL. The options are those of a pipeline's source.

    Later expressions are evaluated in `timezone`.
    """
    options = TextOptions(delimiter, decimal, header, columns, skip, nulls, encoding, date_format)
    location, scope = storage.locate(path), Scope({}, timezone)
    format, files = source_files(location, format)
    node = open_source(location, format, files, types or {}, options, scope)
    return Table(node, scope, frozenset([location, *(file.path for file in files)]))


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
