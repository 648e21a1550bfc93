"""A node of a table's plan: a source, or a step over other nodes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.engine.weighing import fixed_bytes
from dalgo.errors import UsageError, unknown_name
from dalgo.tables.blocks import Block
from dalgo.tables.sql.hints import Hint

MOST_COLUMNS = 500_000


class Node(ABC):
    schema: pa.Schema
    _rows: int | None = None
    #: Whether a second read would cost much more than reading stored blocks, or give other rows.
    worth_keeping = False
    #: Whether it counts towards the limit on steps.
    is_step = True

    @abstractmethod
    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        """Blocks of just these columns, at least one, in this order.

        The caller will discard rows that fail a hint, so the node may leave any of them out.
        """

    def read_with_nan(self, columns: Sequence[str]) -> Partitions[Block]:
        """As `read`, for a caller that takes NaN as null itself, which spares a source looking for it."""
        return self.read(columns)

    def count(self) -> int:
        if self._rows is None:
            self._rows = self._count()
        return self._rows

    def counted(self, rows: int) -> None:
        """Remember the count from a pass that saw every row."""
        self._rows = rows

    def _count(self) -> int:
        return self.read(self.needing([])).reduce(len, label="count")

    def needing(self, columns: Iterable[str]) -> list[str]:
        """Those columns, each once; for none, the cheapest, since a block needs one to have a length."""
        return list(dict.fromkeys(columns)) or [
            min(self.schema, key=lambda f: fixed_bytes(f.type) or 99).name
        ]


class RowForRow(Node):
    """A step that gives one row for each of its parent's."""

    def __init__(self, parent: Node) -> None:
        self.parent, self.worth_keeping = parent, parent.worth_keeping

    def count(self) -> int:
        return self.parent.count()

    def counted(self, rows: int) -> None:
        self.parent.counted(rows)


def unused_name(stem: str, *schemas: pa.Schema) -> str:
    """For working columns: no column of the user's starts with it, in any case."""
    taken = {name.lower() for schema in schemas for name in schema.names}
    while any(name.startswith(stem) for name in taken):
        stem = "_" + stem
    return stem


def require_columns(schema: pa.Schema, columns: Iterable[str]) -> None:
    known = set(schema.names)
    for name in columns:
        if name not in known:
            raise unknown_name("column", name, schema.names)


def require_width(columns: int, holder: str) -> None:
    if columns > MOST_COLUMNS:
        raise UsageError(f"{holder} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")


def require_distinct(columns: Iterable[str]) -> None:
    seen = set()
    for name in columns:
        if name in seen:
            raise UsageError(f"two columns would be named {name!r}", about=(name,))
        seen.add(name)
