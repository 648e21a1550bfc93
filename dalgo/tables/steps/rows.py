"""`limit`, `union`, `explode` and `cache`: steps that choose, stack, repeat or keep rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.engine.session import current_session
from dalgo.engine.weighing import row_bytes
from dalgo.errors import DataError, UsageError
from dalgo.tables.blocks import Block, conform, only
from dalgo.tables.depth import upstream
from dalgo.tables.node import Node, RowForRow, require_columns
from dalgo.tables.sources.unify import unify
from dalgo.tables.sql.hints import Hint
from dalgo.tables.steps.sort import Sort
from dalgo.tables.types import is_list, type_name


class Limit(Node):
    def __init__(self, parent: Node, rows: int) -> None:
        if isinstance(rows, bool) or not isinstance(rows, int | np.integer) or rows < 0:
            raise UsageError(f"expected a whole number of rows >= 0, found {rows!r}")
        self.parent, self.schema, self.limit = parent, parent.schema, int(rows)
        self.worth_keeping = parent.worth_keeping

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        """Partitions are read a few at a time, and no further than the rows need."""
        blocks = (
            self.parent.read(columns, first=self.limit)
            if isinstance(self.parent, Sort)
            else self.parent.read(columns)
        )
        parts: list[Partitions[Block]] = []
        start, wanted = 0, self.limit
        while start < len(blocks) and (wanted > 0 or not parts):
            stop = 4 * start + 1
            held = blocks[start:stop].map_streams(_first_rows, [wanted] * (stop - start)).hold("limit")
            allowed = [wanted - before for before in accumulate(held.lengths or (), initial=0)]
            parts.append(held.map_streams(_first_rows, allowed))
            start, wanted = stop, allowed[-1]
        return Partitions.concatenate(parts)


class Union(Node):
    """Columns are matched by name, and one that a table lacks is null there."""

    def __init__(self, parents: Sequence[Node]) -> None:
        self.parents, self.worth_keeping = parents, any(parent.worth_keeping for parent in parents)
        # Splitting and uniting again and again would otherwise double the reads each time.
        earlier = [each for parent in parents for each in upstream(parent) if isinstance(each, Union)]
        self.worth_keeping |= len(set(earlier)) < len(earlier)
        try:
            self.schema = unify((f"table {index + 1}", parent.schema) for index, parent in enumerate(parents))
        except DataError as error:
            raise UsageError(f"{error.message}; cast one of them") from None

    def _count(self) -> int:
        return sum(parent.count() for parent in self.parents)

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        parts = []
        for parent in self.parents:
            types = dict(zip(parent.schema.names, parent.schema.types, strict=True))
            present = parent.needing(name for name in columns if name in types)
            usable = [hint for hint in hints if types.get(hint.column) == self.schema.field(hint.column).type]
            parts.append(parent.read(present, usable).map(_widened, only(self.schema, columns)))
        return Partitions.concatenate(parts)


class Explode(Node):
    def __init__(self, parent: Node, column: str, keep_empty: bool) -> None:
        require_columns(parent.schema, [column])
        index, found = parent.schema.get_field_index(column), parent.schema.field(column).type
        if not is_list(found):
            raise UsageError(
                f"expected a list to explode, but {column!r} is {type_name(found)}", about=(column,)
            )
        self.parent, self.column, self.keep_empty = parent, column, keep_empty
        self.schema = parent.schema.set(index, pa.field(column, found.value_type))
        self.worth_keeping = parent.worth_keeping

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        hints = [hint for hint in hints if hint.column != self.column]
        blocks = self.parent.read(self.parent.needing([*columns, self.column]), hints)
        return blocks.map_streams(_explode, self.column, self.keep_empty, list(columns))


class Kept(RowForRow):
    """The parent's rows, computed at the first read and kept for as long as this node is."""

    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        self.schema, self.worth_keeping = parent.schema, False
        self._held: tuple[Any, Partitions[Block]] | None = None

    def count(self) -> int:
        return sum(self._blocks().lengths or ()) if self.parent._rows is None else self.parent.count()

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        return self._blocks().map(_selected, list(columns))

    def _blocks(self) -> Partitions[Block]:
        where = current_session().where  # blocks on a cluster are of no use once it has gone
        if self._held is None or self._held[0] is not where:
            self._held = where, self.parent.read(self.schema.names).hold("keep")
            self.parent.counted(sum(self._held[1].lengths or ()))
        return self._held[1]


def _selected(block: Block, columns: list[str]) -> Block:
    return block.select(columns)


def _first_rows(blocks: Iterable[Block], index: int, allowed: Sequence[int]) -> Iterator[Block]:
    rows = max(allowed[index], 0)
    for block in blocks:
        yield block if rows >= len(block) else block.take(np.arange(rows))  # a slice would keep it all
        rows -= len(block)
        if rows <= 0:
            return


def _widened(block: Block, schema: pa.Schema) -> Block:
    columns, names = [], set(block.schema.names)
    for field in schema:
        try:
            present = field.name in names
            columns.append(
                conform(block.column(field.name), field.type) if present else pa.nulls(len(block), field.type)
            )
        except pa.ArrowInvalid as error:
            raise DataError(
                f"in a union, the column {field.name!r} does not fit {type_name(field.type)}: {error}"
            ) from None
    return pa.record_batch(columns, names=schema.names)


def _explode(
    blocks: Iterable[Block], _: int, column: str, keep_empty: bool, columns: list[str]
) -> Iterator[Block]:
    for block in blocks:
        lists = block.column(column)
        items = conform(lists.flatten(), lists.type.value_type)
        lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
        repeats = np.maximum(lengths, int(keep_empty))
        parents, is_item = np.repeat(np.arange(len(block)), repeats), np.repeat(lengths > 0, repeats)
        positions = np.cumsum(is_item) - 1
        step = sizing.block_rows(row_bytes(block) - row_bytes(lists) + 16)
        for start in range(0, max(len(parents), 1), step):
            part = slice(start, start + step)
            values = items.take(pa.array(positions[part], mask=~is_item[part]))
            yield pa.record_batch(
                [values if n == column else block.column(n).take(parents[part]) for n in columns],
                names=columns,
            )
