"""`join`: a small right side goes to every task, and a large one meets the left in an exchange.

Either way rows come in the left side's order, then the right side's, with unmatched right rows last.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine import sizing
from dalgo.engine.exchange import BUCKETS, Exchange, grouped
from dalgo.engine.partitions import Partitions
from dalgo.engine.task import until_stopped
from dalgo.engine.weighing import row_bytes
from dalgo.errors import CheckError, DataError, UsageError, counted, listing, unknown_name
from dalgo.numerics.arrays import Array
from dalgo.tables import shuffle
from dalgo.tables.blocks import Block, batched, bounded, concatenate, conform, decoded, only, to_table
from dalgo.tables.node import Node, require_columns, require_distinct, unused_name
from dalgo.tables.sources.unify import common_type
from dalgo.tables.sql.database import identifier
from dalgo.tables.sql.expression import Scope
from dalgo.tables.sql.hints import Hint
from dalgo.tables.steps.aggregate import Aggregate
from dalgo.tables.steps.filter import Filter
from dalgo.tables.steps.lookup import Lookup
from dalgo.tables.steps.rows import Kept, Limit
from dalgo.tables.steps.staying import Staying
from dalgo.tables.types import type_name

KINDS = ("inner", "left", "right", "full", "semi", "anti")
EXPECTATIONS = ("many_to_one", "one_to_one", "one_to_many", "many_to_many")

LARGEST_BROADCAST = 64 * 2**20


@dataclass(frozen=True)
class _Plan:
    """Both sides arrive with their keys under the same working names, and in common types."""

    how: str
    keys: list[str]
    #: For each column of the result, its name on the left and on the right; None for a side that lacks it.
    origins: dict[str, tuple[str | None, str | None]]
    schema: pa.Schema

    def placed(self, place: str, columns: Sequence[str], on_right: str | None) -> _Plan:
        """For just these columns, and the place of each row."""
        origins = {name: self.origins[name] for name in columns} | {place: (place, on_right)}
        schema = only(self.schema, columns).append(pa.field(place, pa.int64()))
        return replace(self, origins=origins, schema=schema)


class Join(Node):
    def __init__(
        self, left: Node, right: Node, on: Mapping[str, str], how: str, expect: str | None, suffix: str | None
    ) -> None:
        if how not in KINDS:
            raise unknown_name("kind of join", how, KINDS)
        if expect not in (None, *EXPECTATIONS):
            raise unknown_name("`expect`", expect, EXPECTATIONS)
        if not on:
            raise UsageError("expected at least one key in `on`", about=("on",))
        require_columns(left.schema, on)
        require_columns(right.schema, on.values())
        # A side that must be unique is read twice: once to see that it is.
        self._unique = [side for side, word in enumerate((expect or "").split("_to_")) if word == "one"]
        self.left, self.right = (
            Kept(n) if side in self._unique and n.worth_keeping else n for side, n in enumerate((left, right))
        )
        self.on, self.how, self.expect, self.worth_keeping = dict(on), how, expect, True
        self.key_types = [_key_type(left.schema.field(a), right.schema.field(b)) for a, b in on.items()]

        added = (
            []
            if how in ("semi", "anti")
            else [name for name in right.schema.names if name not in on.values()]
        )
        clashes = [name for name in added if name in left.schema.names]
        if clashes and not suffix:
            raise UsageError(
                f"both sides have {listing(map(repr, clashes))}; give a `suffix` for the right side's, "
                "or drop or rename them"
            )
        renamed = [name + (suffix or "") if name in clashes else name for name in added]
        require_distinct([*left.schema.names, *renamed])
        self.added = dict(zip(renamed, added, strict=True))
        # A right row with no match gives its own key, so the column must hold either side's.
        merged = dict(zip(on, self.key_types, strict=True)) if how in ("right", "full") else {}
        self.schema = pa.schema(
            [(field.name, merged.get(field.name, field.type)) for field in left.schema]
            + [(new, right.schema.field(old).type) for new, old in self.added.items()]
        )

    def read(self, columns: Sequence[str], hints: Sequence[Hint] = ()) -> Partitions[Block]:
        self._check_expectation()
        keeps_right = self.how in ("right", "full")
        plan = self._plan(columns)
        left_hints = [] if keeps_right else [hint for hint in hints if hint.column not in self.added]
        left, right = self._side(plan, 0, left_hints), self._side(plan, 1, [])
        place = unused_name("_place", self.schema, self.right.schema)
        right = shuffle.with_places(right, place, len(left)) if keeps_right else right
        sent = shuffle.send_by_key(right, plan.keys, "join")
        if not keeps_right and sent.sizes.sum() <= LARGEST_BROADCAST:
            return left.map_beside(sent.read([range(BUCKETS)]), partial(_index, plan), partial(_probe, plan))

        if keeps_right:  # some rows of the result are no left row's, so whole rows travel
            met = shuffle.send_by_key(shuffle.with_places(left, place), plan.keys, "join")
            joined = _matched(plan.placed(place, columns, place), met, sent)
            return shuffle.in_order(joined, place, met.lengths + sent.lengths)
        rows = Staying(left, place, "join")
        added = [name for name in columns if name in self.added]
        return rows.rejoined(
            _matched(plan.placed(place, added, None), rows.sent([], plan.keys), sent), columns
        )

    def _plan(self, columns: Sequence[str]) -> _Plan:
        stem = unused_name("_key", self.schema, self.right.schema)
        keys = {name: f"{stem}{index}" for index, name in enumerate(self.on)}

        def origin(name: str) -> tuple[str | None, str | None]:
            if name in keys and self.how in ("right", "full"):
                return keys[name], keys[name]
            return (None, self.added[name]) if name in self.added else (name, None)

        return _Plan(
            self.how,
            list(keys.values()),
            {name: origin(name) for name in columns},
            only(self.schema, columns),
        )

    def _side(self, plan: _Plan, side: int, hints: Sequence[Hint]) -> Partitions[Block]:
        node, own_keys = self._sides[side]
        wanted = [name for pair in plan.origins.values() if (name := pair[side]) and name not in plan.keys]
        sources, types = (dict(zip(plan.keys, each, strict=True)) for each in (own_keys, self.key_types))
        return node.read(node.needing([*wanted, *own_keys]), hints).map(_with_keys, wanted, sources, types)

    @property
    def _sides(self) -> list[tuple[Node, list[str]]]:
        return [(self.left, list(self.on)), (self.right, list(self.on.values()))]

    def _check_expectation(self) -> None:
        for side in self._unique:
            node, keys = self._sides[side]
            count, examples = repeated_keys(node, keys, 3)
            if count:
                found = "; ".join(", ".join(f"{k}={row[k]!r}" for k in keys) for row in examples.to_pylist())
                raise CheckError(
                    f"the join expects {self.expect}, but its {('left', 'right')[side]} side repeats "
                    f"{counted(count, 'key')}, such as {found}",
                    about=(self.expect,),
                )
        self._unique = []


def repeated_keys(node: Node, keys: Sequence[str], examples: int) -> tuple[int, pa.Table]:
    """How many keys with no null in them stand in several rows; and the first few, with their counts."""
    rows = unused_name("rows", node.schema)
    known = " AND ".join(f"{identifier(key)} IS NOT NULL" for key in keys)
    counts = Aggregate(Filter(node, known, Scope()), list(dict.fromkeys(keys)), {rows: "count(*)"}, Scope())
    repeated = Kept(Filter(counts, f"{rows} > 1", Scope()))
    return repeated.count(), to_table(Limit(repeated, examples).read(repeated.schema.names).collect())


def _key_type(left: pa.Field, right: pa.Field) -> pa.DataType:
    common = common_type(left.type, right.type)
    if common is None or pa.types.is_nested(common):
        raise UsageError(
            f"cannot match the key {left.name!r} ({type_name(left.type)}) with {right.name!r} "
            f"({type_name(right.type)}); cast one of them",
            about=("on",),
        )
    return pa.string() if common == pa.null() else common


def _with_keys(
    block: Block, wanted: list[str], sources: Mapping[str, str], types: Mapping[str, pa.DataType]
) -> Block:
    columns = {name: block.column(name) for name in wanted}
    for name, source in sources.items():
        try:
            columns[name] = conform(block.column(source), types[name])
        except pa.ArrowInvalid as error:
            raise DataError(
                f"the key {source!r} does not fit {type_name(types[name])}, the other side's type: {error}"
            ) from None
    return pa.record_batch(columns)


def _matched(plan: _Plan, left: Exchange[Block], right: Exchange[Block]) -> Partitions[Block]:
    groups = grouped(left.sizes + right.sizes)
    joined = left.read(groups).map_beside(right.read(groups), partial(_index, plan), partial(_probe, plan))
    return joined.needing(shuffle.WHOLE_TASK_BYTES)


def _index(plan: _Plan, blocks: Iterable[Block]) -> tuple[Block, Lookup]:
    rows = shuffle.together(blocks)
    lookup = Lookup(rows.select(plan.keys).columns)
    # Text with few values is then taken, and later grouped, as small codes.
    columns = [c.dictionary_encode() if _repeats(c) else c for c in rows.columns]
    return pa.record_batch(columns, names=rows.schema.names), lookup


def _repeats(column: pa.Array) -> bool:
    return column.type == pa.string() and len(column[:4096].unique()) < 2048


def _probe(plan: _Plan, blocks: Iterable[Block], index: tuple[Block, Lookup]) -> Iterator[Block]:
    right, lookup = index
    matched = np.zeros(lookup.group_count + 1, bool)
    # Enough left rows at a time to repay hashing the right side's keys.
    for batch in batched(
        until_stopped(blocks), min(max(32 * lookup.hashed_values, 2**20), sizing.WHOLE_BYTES)
    ):
        left = concatenate(batch)
        groups = lookup.groups_of(left.select(plan.keys).columns)
        if plan.how in ("semi", "anti"):
            yield left.select(plan.schema.names).filter(pa.array((groups >= 0) == (plan.how == "semi")))
            continue
        if plan.how in ("right", "full"):
            matched[groups] = True
        step = sizing.block_rows(row_bytes(left) + row_bytes(right))
        for left_rows, right_rows in lookup.pairs(groups, plan.how in ("left", "full"), step):
            for start in range(0, max(len(right_rows), 1), 4 * step):
                part = slice(start, start + 4 * step)
                yield from bounded(
                    _paired(
                        plan, left, part if left_rows is None else left_rows[part], right, right_rows[part]
                    )
                )
    if plan.how in ("right", "full"):
        matched[-1] = False
        alone = right.filter(pa.array(~matched[lookup.groups]))
        columns = (decoded(alone.column(name)) if name else None for _, name in plan.origins.values())
        yield pa.record_batch(
            [
                pa.nulls(len(alone), t) if c is None else c
                for c, t in zip(columns, plan.schema.types, strict=True)
            ],
            schema=plan.schema,
        )


def _paired(plan: _Plan, left: Block, left_rows: Array | slice, right: Block, right_rows: Array) -> Block:
    positions = pa.array(right_rows, mask=right_rows < 0 if plan.how in ("left", "full") else None)
    columns = []
    for on_left, on_right in plan.origins.values():
        if on_left is None:
            columns.append(pc.take(right.column(on_right), positions, boundscheck=False))
        else:
            column = left.column(on_left)
            columns.append(column[left_rows] if isinstance(left_rows, slice) else column.take(left_rows))
    return pa.record_batch(columns, names=plan.schema.names)
