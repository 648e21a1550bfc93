"""Writes that keep some of an output's rows: `replace_where`, and adding to it.

Old files that are not touched stay as they are. If the new rows bring other columns or partitions, all are
written again, so that they stay alike.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, UsageError
from dalgo.tables import delta, storage
from dalgo.tables.blocks import Block, decoded_block
from dalgo.tables.node import Node, RowForRow
from dalgo.tables.outputs.contents import Contents, Update
from dalgo.tables.outputs.destination import Destination
from dalgo.tables.outputs.publication import Publication
from dalgo.tables.sources.files import find_files
from dalgo.tables.sources.parquet import ParquetSource
from dalgo.tables.sources.unify import unify
from dalgo.tables.sql.expression import Expression, Scope, evaluate
from dalgo.tables.sql.hints import Hint, hints_from
from dalgo.tables.steps.filter import Filter, condition
from dalgo.tables.steps.rows import Union

#: From the output's parts, those that this write filled, and whether old rows are among them, to a manifest.
Describe = Callable[[Mapping[str, str], list[str], bool], Any]


def replaced(schema: pa.Schema, text: str, scope: Scope) -> Expression:
    within = condition(schema, text, scope)
    if within.is_volatile:
        raise UsageError(
            "`replace_where` must mean the same rows each time; use $start and $end in place of the clock"
        )
    return within


def replace_where(
    destination: Destination, node: Node, text: str, scope: Scope, publication: Publication
) -> int:
    """Stage the new rows in place of the old ones that meet the condition, and give their number.

    Only the files that may hold such a row are read. Their other rows are written again.
    """
    within, before = replaced(node.schema, text, scope), destination.contents()
    new = _Within(node, within)
    if not before.parts:
        return destination.write(new, publication, Update(before, ()))
    old = _Old(destination, node.schema)
    touched = old.holding(hints_from(within, old.schema) if old.is_alike else [])
    update = Update(before, old.holding([]) - touched)
    others = None
    if touched and not old.is_all_within(touched, within):
        others = Filter(old.rows_of(touched), f"({text}\n) IS NOT TRUE", scope)
    return _write(destination, others, old.widened(new), update, publication)


def add(
    destination: Destination,
    node: Node | None,
    before: Contents,
    kept: Collection[str],
    describe: Describe,
    publication: Publication,
) -> int:
    """Stage any new rows after those of the parts that are `kept`, and give their number."""
    others = None
    if kept or node is None:
        old = _Old(destination, node and node.schema)
        node = old.widened(node or ParquetSource([], old.schema, {}))
        if kept and not old.is_alike:
            others, kept = old.rows_of(kept), ()
    update = Update(before, kept, lambda parts, filled: describe(parts, filled, others is not None))
    return _write(destination, others, node, update, publication)


def _write(
    destination: Destination, old: Node | None, new: Node, update: Update, publication: Publication
) -> int:
    if old is None:
        return destination.write(new, publication, update)
    rows = destination.write(Union([old, new]), publication, update) - old.count()
    new.counted(rows)
    return rows


class _Old:
    """The rows that are there, beside new ones of this schema."""

    def __init__(self, destination: Destination, new: pa.Schema | None) -> None:
        location = storage.real(destination.location)
        if destination.format == "delta":
            self._source = ParquetSource.of_delta_table(location)
            new = new and pa.schema([(field.name, delta.storable(field.type)) for field in new])
        else:
            self._source = ParquetSource.of_files(find_files(location), {})
        self._names = [footer.file.path.removeprefix(f"{location}/") for footer in self._source.footers]
        self._new = new
        try:
            #: That of the old and the new rows together.
            self.schema = unify([("the output", self._source.schema), ("the new rows", new or pa.schema([]))])
        except DataError as error:
            raise DataError(f"{error.message}; cast it, or write to another path") from None
        self.is_alike = (
            self.schema == self._source.schema and tuple(self._source.constants) == destination.partition_by
        )

    def holding(self, hints: Sequence[Hint]) -> set[str]:
        """The parts that may hold a row that passes."""
        return {self._names[file] for file, _ in self._source.row_groups(hints)}

    def rows_of(self, parts: Collection[str]) -> Node:
        return _widened(self._only(parts), self.schema)

    def is_all_within(self, parts: Collection[str], within: Expression) -> bool:
        """Whether the parts' partition values alone show that all their rows meet the condition."""
        constants = self._only(parts).constants
        if not (self.is_alike and constants and set(within.columns) <= constants.keys()):
            return False
        return evaluate([within], pa.record_batch(constants))[0].true_count == len(parts)

    def widened(self, new: Node) -> Node:
        return new if self.schema == self._new else _widened(new, self.schema)

    def _only(self, parts: Collection[str]) -> ParquetSource:
        source, wanted = self._source, set(parts)
        files = [file for file, name in enumerate(self._names) if name in wanted]
        constants = {name: values.take(files) for name, values in source.constants.items()}
        return ParquetSource([source.footers[file] for file in files], source.schema, constants)


def _widened(node: Node, schema: pa.Schema) -> Node:
    return Union([ParquetSource([], schema, {}), node])


def _all_within(within: Expression, constants: Mapping[str, pa.Array]) -> bool:
    """Whether the files' partition values alone show that all their rows are replaced."""
    if not constants or not set(within.columns) <= constants.keys():
        return False
    keys = pa.record_batch(constants)
    return evaluate([within], keys)[0].true_count == len(keys)


class _Within(RowForRow):
    """The parent's rows, all of which must meet the condition."""

    def __init__(self, parent: Node, within: Expression) -> None:
        super().__init__(parent)
        self.schema, self.condition = parent.schema, within

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        needed = self.parent.needing([*columns, *self.condition.columns])
        return self.parent.read(needed).map(_require_within, self.condition, list(columns))


def _require_within(block: Block, within: Expression, columns: list[str]) -> Block:
    (verdicts,) = evaluate([within], block)
    if verdicts.true_count < len(block):
        first = int(np.argmin(np.asarray(verdicts.fill_null(False))))
        row = decoded_block(block[first : first + 1])
        values = [f"{name}={row.column(name)[0].as_py()}" for name in within.columns]
        values += [f"${name}={value}" for name, value in within.params.items()]
        raise DataError(
            f"a row lies outside `replace_where`, so a rerun would repeat it: {', '.join(values)}; "
            "filter it out",
            about=("replace_where",),
        )
    return block.select(columns)
