"""Result tables that are computed only when they are read, and so may be of any length."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node
from dalgo.tables.sql.hints import Hint
from dalgo.tables.table import Table

Blocks = Callable[[], Partitions[Block]]


def computed_table(schema: pa.Schema, blocks: Blocks, rows: int | None = None) -> Table:
    """`blocks` is called at each read, and gives all the columns."""
    return Table(_Computed(schema, blocks, rows))


class _Computed(Node):
    worth_keeping = True

    def __init__(self, schema: pa.Schema, blocks: Blocks, rows: int | None) -> None:
        self.schema, self._blocks, self._rows = schema, blocks, rows

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        return self._blocks().map(_with_only, list(columns))


def _with_only(block: Block, columns: list[str]) -> Block:
    return block.select(columns)
