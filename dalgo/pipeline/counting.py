"""Counting a table's rows as they pass to its reader; counting afterwards would repeat its work."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from dalgo.engine.partitions import Partitions, unique_name
from dalgo.engine.task import tally
from dalgo.pipeline.results import PartitionRead
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node
from dalgo.tables.sql.hints import Hint


class Counted(Node):
    def __init__(self, parent: Node) -> None:
        self.parent, self.schema, self.name = parent, parent.schema, unique_name("table")
        self.worth_keeping = self.is_step = parent.worth_keeping
        #: Whether every read is to see all the rows. Otherwise one that can skip some goes uncounted.
        self.insists = parent.worth_keeping

    def _count(self) -> int:
        return self.parent.count()

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        if hints and not self.insists:
            return self.parent.read(columns, hints)
        blocks = self.parent.read(columns)
        return blocks.map_streams(_counting, self.name, len(blocks))

    def insist(self) -> None:
        """From now on, if the count is still to be found."""
        self.insists |= self._rows is None

    def settle(self, heard: Mapping[PartitionRead, int]) -> None:
        """Take the count from the tallies, if a reader went through every partition."""
        mine = {event: rows - 1 for event, rows in heard.items() if event.table == self.name}
        if {event.partitions for event in mine} == {len(mine)}:
            self.counted(sum(mine.values()))


def _counting(blocks: Iterable[Block], index: int, name: str, partitions: int) -> Iterator[Block]:
    rows = 0
    for block in blocks:
        rows += len(block)
        yield block
    tally(PartitionRead(name, index, partitions), rows + 1)
