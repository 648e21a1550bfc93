"""What online models share: rounds in order, streams of batches, and a table of the rounds played."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.algorithms.experts.numbers import chosen_features, require_complete
from dalgo.algorithms.experts.trail import Mark, pieces, thinned
from dalgo.engine.partitions import Partitions, logged_passes
from dalgo.errors import DataError, UsageError, listing
from dalgo.learning.checks import MetricChecks
from dalgo.learning.inputs import Input
from dalgo.learning.model import Incremental
from dalgo.learning.options import FitOptions
from dalgo.learning.report import Outcome, Report
from dalgo.tables.blocks import Block, decoded, decoded_block, to_table
from dalgo.tables.ordering import SortKey
from dalgo.tables.sources.computed import computed_table
from dalgo.tables.sql.expression import Scope
from dalgo.tables.steps.sort import sort_keys
from dalgo.tables.table import Table, flatten

#: From the state before a block to the state after it, and to what makes its columns in the table of rounds.
Step = Callable[[Any, Block], tuple[Any, Callable[[], Sequence[Any]]]]


class _Played:
    features_: list[str]
    order_by_: list[str]
    #: The `order_by` columns of the latest round.
    latest_: pa.Table | None
    #: What a round leaves for the next. It starts with the number of rounds.
    state_: tuple[Any, ...]
    #: Of the table of rounds, unless the model has none.
    _rounds_schema: pa.Schema | None = None
    _per_row: Table
    #: Along the rounds of the last fit.
    _trail: Sequence[Mark] = ()


class OnlineModel(Incremental, _Played):
    #: The name of the table that has a row for each round of the last fit.
    rounds_table: ClassVar[str]

    # What an algorithm supplies

    def _begin(self, schema: pa.Schema, options: FitOptions) -> None:
        """Set the state before the first round."""
        raise NotImplementedError

    def _round_fields(self, schema: pa.Schema, options: FitOptions) -> dict[str, pa.DataType]:
        """Check the columns, and give those that its `Step` makes."""
        raise NotImplementedError

    def _play(self, rounds: Table, options: FitOptions) -> tuple[Outcome, Step, Callable[..., Any] | None]:
        """Bring the state up to date, and leave a `_trail`.

        To replay the rounds, it gives its step, and if states are prefix sums what one block adds.
        """
        raise NotImplementedError

    # Fitting

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """As for any model; `X` may also be an iterator of batches, or of pairs of a batch and its `y`."""
        if isinstance(X, Iterator):
            return self._stream(self.with_params({}), X, y, sample_weight, options)
        return super().fit(X, y, sample_weight, **options)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Play further rounds. The arguments are those of `fit`, and the columns are as before."""
        if isinstance(X, Iterator) and self.is_fitted:
            return self._stream(self._as_fitted(), X, y, sample_weight, options)
        return super().partial_fit(X, y, sample_weight, **options)

    def _stream(
        self, model: Self, batches: Iterator[Any], y: Any, weight: Any, options: dict[str, Any]
    ) -> Self:
        checks = flatten(options.pop("checks", ()))
        conditions = MetricChecks.over(model.metric_names(), checks, Scope())
        if not isinstance(y, str | None):
            raise UsageError(
                "with an iterator, name the target's column, or give pairs of a batch and its `y`"
            )
        rows, notes = 0, dict[str, None]()
        for each in batches:
            batch, target = each if isinstance(each, tuple) else (each, y)
            if not isinstance(batch, Sized) or len(batch):
                report = model.partial_fit(batch, target, weight, **options).report_
                rows, notes = rows + report.training_rows, notes | dict.fromkeys(report.notes)
        if not model.is_fitted:
            raise DataError("there are no rounds to learn from")
        model._report = replace(model.report_, training_rows=rows, notes=list(notes))
        model._rounds_schema, model._trail = None, ()  # the batches are gone
        vars(model).pop("_per_row", None)
        return self._become(model, conditions)

    def _plan(self, schema: pa.Schema, options: FitOptions) -> None:
        self.order_by_, self.latest_ = flatten(options.order_by or ()), None
        keys = [key.column for key in sort_keys(schema, self.order_by_)]
        self.features_ = chosen_features(schema, options, keys)
        self._begin(schema, options)
        self._plan_rounds(schema, options)

    def _plan_rounds(self, schema: pa.Schema, options: FitOptions) -> None:
        keys = {key.column: schema.field(key.column).type for key in sort_keys(schema, self.order_by_)}
        for name in (name for name, arrow in keys.items() if pa.types.is_nested(arrow)):
            raise UsageError(f"cannot order the rounds by {name!r}, which is not plain", about=("order_by",))
        own = {"round": pa.int64()} | self._round_fields(schema, options)
        self._rounds_schema = pa.schema(
            [*keys.items(), *((name + "_" * (name in keys), own[name]) for name in own)]
        )

    def _learn_more(self, rows: Input, options: FitOptions) -> Report:
        schema, order_by = rows.table.schema, flatten(options.order_by or self.order_by_)
        if order_by != self.order_by_:
            self.order_by_, self.latest_ = order_by, None
        if options.features is not None:
            found = chosen_features(schema, options, [key.column for key in sort_keys(schema, order_by)])
            if set(found) != set(self.features_):
                raise UsageError(
                    f"expected the features as before, {listing(self.features_)}; found {listing(found)}",
                    about=("features",),
                )
        options = self._as_before(options)
        self._plan_rounds(schema, options)
        return self._learn(rows, options)

    def _as_before(self, options: FitOptions) -> FitOptions:
        """With what the first fit was told and a later one need not repeat."""
        return options

    def _learn(self, rows: Input, options: FitOptions) -> Report:
        keys, before = sort_keys(rows.table.schema, self.order_by_), self.state_
        used = [*(key.column for key in keys), *self.features_, *filter(None, [options.target])]
        with logged_passes() as passes:
            rounds, notes = self._in_order(rows.table.select(dict.fromkeys(used)), keys)
            outcome, step, summary = self._play(rounds, options)
        count = self.state_[0] - before[0]
        rows.table.node.counted(count)
        if not self.state_[0]:
            raise DataError("there are no rounds to learn from")
        self._per_row = computed_table(
            self._rounds_schema, partial(_replay, rounds, before, step, summary, self._rounds_schema), count
        )
        return Report.of(
            self.algorithm(), outcome._replace(notes=(*notes, *outcome.notes)), count, len(passes)
        )

    def _in_order(self, rows: Table, keys: list[SortKey]) -> tuple[Table, list[str]]:
        """Rounds are mostly logged in order already, which their keys alone can show."""
        rows = rows.cache() if rows.node.worth_keeping else rows
        if not keys:
            return rows, []
        ends, is_sorted = _survey(rows, keys)
        if not is_sorted:
            rows = rows.sort(self.order_by_).cache()
            ends, _ = _survey(rows, keys)
        latest = [] if self.latest_ is None else [self.latest_]
        seam = pa.concat_tables([*latest, ends[:1]], promote_options="permissive")
        self.latest_ = ends.take([len(ends) - 1]) if len(ends) else self.latest_
        if _is_sorted(seam, keys):
            return rows, []
        return rows, ["Some rounds sort before those of an earlier fit, and were played after them."]

    # Results

    def table_names(self) -> list[str]:
        has_rounds = self._rounds_schema is not None
        return [name for name in super().table_names() if has_rounds or name != self.rounds_table]

    def _table(self, name: str) -> Table:
        return self._per_row if name == self.rounds_table else super()._table(name)


def play_in_turn(
    rounds: Table, step: Step, state: Any, mark: Callable[[Any], Mark]
) -> tuple[Any, list[Mark]]:
    """The last state, and the trail that leads to it."""
    blocks = rounds.node.read(rounds.columns)
    return blocks.fold(_marked_state, (state, [mark(state)]), step, mark, label="rounds")[-1]


def _marked_state(
    before: tuple[Any, list[Mark]], block: Block, step: Step, mark: Callable[[Any], Mark]
) -> tuple[Any, list[Mark]]:
    state, trail = before[0], before[1].copy()
    for piece in pieces(state[0] - int(trail[0][0]), len(block), block.num_columns):
        state = _next_state(state, block[piece], step)
        trail.append(mark(state))
    return state, thinned(trail)


def _next_state(state: Any, block: Block, step: Step) -> Any:
    return step(state, block)[0]


def _replay(
    rounds: Table, start: Any, step: Step, summary: Callable[..., Any] | None, schema: pa.Schema
) -> Partitions[Block]:
    blocks = rounds.node.read(rounds.columns)
    if summary is None:
        states = blocks.fold(_next_state, start, step, label="rounds")
        return blocks.map_streams(_replayed_in_turn, states, step, schema)
    return blocks.scan(summary, start)[0].map(_replayed_alone, step, schema)


def _replayed_alone(placed: tuple[Any, Block], step: Step, schema: pa.Schema) -> Block:
    return next(_replayed_in_turn([placed[1]], 0, [placed[0]], step, schema))


def _replayed_in_turn(
    blocks: Iterable[Block], index: int, states: list[Any], step: Step, schema: pa.Schema
) -> Iterator[Block]:
    state = states[index]
    for block in blocks:
        numbers = np.arange(len(block)) + (state[0] + 1)
        state, columns = step(state, block)
        own = [numbers, *columns()]
        keys = map(decoded, block.columns[: len(schema) - len(own)])
        yield pa.record_batch([*keys, *own], schema=schema)


def _survey(rows: Table, keys: list[SortKey]) -> tuple[pa.Table, bool]:
    """The keys at both ends of each block, and whether all the rows are in order."""
    blocks = rows.node.read(list(dict.fromkeys(key.column for key in keys)))
    ends, unsorted = blocks.reduce(_ends, keys, label="order")
    return to_table(ends), not unsorted and _is_sorted(to_table(ends), keys)


def _ends(block: Block, keys: list[SortKey]) -> tuple[list[Block], int]:
    require_complete(block, block.schema.names)
    block = decoded_block(block)
    return [block.take([0, len(block) - 1]) if len(block) else block], int(not _is_sorted(block, keys))


def _is_sorted(rows: Any, keys: list[SortKey]) -> bool:
    if len(rows) < 2:
        return True
    rising = pa.scalar(True)
    for key in reversed(keys):
        column = rows.column(key.column)
        earlier, later = (column[1:], column[:-1]) if key.descending else (column[:-1], column[1:])
        rising = pc.or_(pc.less(earlier, later), pc.and_(pc.equal(earlier, later), rising))
    return pc.all(rising).as_py()
