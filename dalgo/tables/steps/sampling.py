"""`sample` and `split`: each row gets a number in (0, 1) that the same seed always gives it."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import isclose, sqrt

import pyarrow as pa

from dalgo.engine.partitions import Partitions
from dalgo.errors import UsageError
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node, RowForRow, require_columns, require_distinct, unused_name
from dalgo.tables.ordering import SortKey
from dalgo.tables.sql.database import identifier
from dalgo.tables.sql.expression import Scope
from dalgo.tables.sql.hints import Hint
from dalgo.tables.steps.columns import select
from dalgo.tables.steps.derive import derive
from dalgo.tables.steps.filter import Filter
from dalgo.tables.steps.window import Window
lazy from dalgo.numerics.randomness import draw_key, row_uniforms, stream  # other steps need no compiler


class _ByPosition(RowForRow):
    """Adds the number, from the row's position. With `enough`, it keeps just a few more rows than that."""

    def __init__(self, parent: Node, name: str, seed: int, enough: int | None = None) -> None:
        super().__init__(parent)
        self.name, self.seed, self.enough = name, seed, enough
        self.schema = parent.schema.append(pa.field(name, pa.float64()))

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        needed = self.parent.needing(name for name in columns if name != self.name)
        blocks = self.parent.read(needed)
        blocks = blocks.hold("sample") if self.parent.worth_keeping else blocks
        # Ten standard deviations to spare.
        below = (
            1.0
            if self.enough is None
            else (self.enough + 10 * sqrt(self.enough) + 50) / max(self.parent.count(), 1)
        )
        return blocks.numbered().map(_numbered, self.name, self.seed, below, list(columns))


def sample(
    parent: Node,
    fraction: float | None,
    rows: int | None,
    key: Sequence[str],
    stratify: Sequence[str],
    seed: int,
) -> Node:
    if (fraction is None) == (rows is None):
        raise UsageError("expected either `fraction` or `rows`")
    if fraction is not None and not 0 <= fraction <= 1:
        raise UsageError(
            f"expected a fraction from 0 to 1, found {fraction}; for a number of rows, give `rows`"
        )
    if rows is not None and (rows < 0 or key or stratify):
        raise UsageError("expected `rows` to be 0 or more, with no `key` or `stratify`", about=("rows",))
    _require_one_of(parent, key, stratify, seed)
    draw = unused_name("_draw", parent.schema)
    node = drawn_by_key(parent, key, draw, str(seed)) if key else _ByPosition(parent, draw, seed, rows)
    if rows is not None:
        node = Window(node, [], [SortKey(draw)], {draw: "row_number()"}, Scope())
    kept = Filter(
        _evened(node, stratify, draw), f"{draw} <= $most", Scope({"most": fraction if rows is None else rows})
    )
    return select(kept, parent.schema.names)


def split(
    parent: Node,
    fractions: Mapping[str, float],
    name: str,
    key: Sequence[str],
    stratify: Sequence[str],
    seed: int,
) -> Node:
    if len(fractions) < 2 or min(fractions.values()) <= 0 or not isclose(sum(fractions.values()), 1):
        raise UsageError(
            f"expected two or more fractions above 0 that add up to 1, found {dict(fractions)}",
            about=("fractions",),
        )
    require_distinct([*parent.schema.names, name])
    _require_one_of(parent, key, stratify, seed)
    draw = unused_name("_draw", parent.schema, pa.schema([(name, pa.null())]))
    node = drawn_by_key(parent, key or sorted(parent.schema.names), draw, str(seed))
    if not key:
        # Equal rows are told apart by counting them, or a table of few distinct rows would split badly.
        step_on = f"({draw} + (row_number() - 1) * 0.6180339887498949::DOUBLE) % 1"
        node = Window(node, [draw], [], {draw: step_on}, Scope())
    parts = list(enumerate(accumulate(fractions.values())))
    cases = " ".join(f"WHEN {draw} < {end!r}::DOUBLE THEN $part{index}" for index, end in parts[:-1])
    scope = Scope({f"part{index}": str(part) for index, part in enumerate(fractions)})
    labelled = derive(
        _evened(node, stratify, draw), {name: f"CASE {cases} ELSE $part{len(parts) - 1} END"}, scope
    )
    return select(labelled, [*parent.schema.names, name])


def _require_one_of(parent: Node, key: Sequence[str], stratify: Sequence[str], seed: int) -> None:
    require_columns(parent.schema, [*key, *stratify])
    if key and stratify:
        raise UsageError("give `key` or `stratify`, not both", about=("stratify",))
    if not isinstance(seed, int) or seed < 0:
        raise UsageError(f"expected a whole number >= 0 as the seed, found {seed!r}", about=("seed",))


def drawn_by_key(parent: Node, key: Sequence[str], name: str, seed: str) -> Node:
    """From MD5 of the values as text, which no library's version, row order or integer width changes."""
    texts = (f"coalesce(replace({identifier(column)}::VARCHAR, '|', '||'), '|null')" for column in key)
    digest = f"md5_number_upper(concat_ws('|,', '{seed}', {', '.join(texts)}))"
    return derive(parent, {name: f"(({digest} >> 12) + 0.5::DOUBLE) / {2**52}"}, Scope())


def _evened(node: Node, strata: Sequence[str], name: str) -> Node:
    """The numbers spread evenly within each stratum, so that any share of it is met to within a row."""
    if not strata:
        return node
    whole = "count(*) OVER (RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
    return Window(node, strata, [SortKey(name)], {name: f"(row_number() - 0.5::DOUBLE) / {whole}"}, Scope())


def _numbered(numbered: tuple[int, Block], name: str, seed: int, below: float, columns: list[str]) -> Block:
    first, block = numbered
    draws = row_uniforms(draw_key(stream(seed, "sample")), first, len(block))
    block = block.append_column(name, pa.array(draws)).select(columns)
    return block if below >= 1 else block.filter(pa.array(draws < below))
