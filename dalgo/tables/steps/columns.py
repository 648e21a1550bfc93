"""`select`, `drop` and `rename`: choosing and naming columns, at no cost."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.errors import UsageError
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node, RowForRow, require_columns, require_distinct
from dalgo.tables.sql.hints import Hint


class Project(RowForRow):
    def __init__(self, parent: Node, names: Sequence[str], origins: Sequence[str]) -> None:
        require_columns(parent.schema, origins)
        require_distinct(names)
        if not names:
            raise UsageError("a table needs at least one column, and this leaves none")
        super().__init__(parent)
        self.origins = dict(zip(names, origins, strict=True))
        self.schema = pa.schema(
            [parent.schema.field(old).with_name(new) for new, old in self.origins.items()]
        )

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        hints = [hint.renamed(self.origins[hint.column]) for hint in hints]
        return self._through(partial(self.parent.read, hints=hints), columns)

    def read_with_nan(self, columns: Sequence[str]) -> Partitions[Block]:
        return self._through(self.parent.read_with_nan, columns)

    def _through(
        self, read: Callable[[list[str]], Partitions[Block]], columns: Sequence[str]
    ) -> Partitions[Block]:
        origins = [self.origins[name] for name in columns]
        blocks = read(origins)
        return blocks if origins == list(columns) else blocks.map(_rename, list(columns))


def select(parent: Node, columns: Sequence[str]) -> Node:
    return Project(parent, columns, columns)


def drop(parent: Node, columns: Sequence[str]) -> Node:
    require_columns(parent.schema, columns)
    dropped = set(columns)
    return select(parent, [name for name in parent.schema.names if name not in dropped])


def rename(parent: Node, new_names: Mapping[str, str]) -> Node:
    require_columns(parent.schema, new_names)
    return Project(parent, [new_names.get(name, name) for name in parent.schema.names], parent.schema.names)


def _rename(block: Block, names: list[str]) -> Block:
    return block.rename_columns(names)
