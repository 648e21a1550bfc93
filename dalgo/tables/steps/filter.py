"""`filter`: the rows for which a condition is true."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine.partitions import Partitions
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node
from dalgo.tables.sql.expression import Expression, Scope, evaluate
from dalgo.tables.sql.hints import Hint, hints_from
from dalgo.tables.steps.comparisons import Comparison, all_hold, comparisons_in
from dalgo.tables.types import type_name


class Filter(Node):
    def __init__(self, parent: Node, text: str, scope: Scope) -> None:
        self.parent, self.schema = parent, parent.schema
        self.condition = condition(parent.schema, text, scope)
        self.worth_keeping = parent.worth_keeping or self.condition.is_volatile

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        needed = self.parent.needing([*columns, *self.condition.columns])
        blocks = self.parent.read(needed, [*hints, *hints_from(self.condition, self.schema)])
        return blocks.map(_keep, self.condition, comparisons_in(self.condition, self.schema), list(columns))


def condition(schema: pa.Schema, text: str, scope: Scope) -> Expression:
    expression = Expression.over(schema, text, scope)
    if (found := expression.type_in(schema)) != pa.bool_():
        raise expression.mistake(f"expected a condition that is true or false, found {type_name(found)}")
    return expression


def _keep(block: Block, condition: Expression, simply: list[Comparison] | None, columns: list[str]) -> Block:
    mask = all_hold(simply, block) if simply else evaluate([condition], block)[0]
    kept = block.select(columns)
    if mask.true_count == len(block):
        return kept
    rows = np.flatnonzero(mask.fill_null(False) if mask.null_count else mask)
    return pc.take(kept, rows, boundscheck=False)  # quicker than Arrow's own filter
