"""The passes over a network's training rows: the variables' states, and the counts of families."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.engine import sizing
from dalgo.engine.partitions import Partitions
from dalgo.errors import DataError, counted, listing
from dalgo.learning.columns import Coded
from dalgo.numerics.arrays import Array, Integers
from dalgo.numerics.contingency import Observations, Requests
from dalgo.numerics.counting import look_up
from dalgo.tables.blocks import Block
from dalgo.tables.node import Node
from dalgo.tables.types import type_name

MOST_STATES = 1_000

_COUNTERS_A_PASS = 2**21


class Known(NamedTuple):
    """A variable, and its states so far."""

    name: str
    states: pa.Array
    is_complete: bool


@dataclass(frozen=True)
class Counter:
    """Counts in the complete rows."""

    blocks: Partitions[Observations]
    states: list[pa.Array]
    rows: int
    dropped_rows: int

    @cached_property
    def sizes(self) -> Integers:
        return np.array([len(each) for each in self.states])

    def crossed(
        self, groups: Sequence[Sequence[int]], others: Array
    ) -> Iterator[tuple[range, Requests, Integers]]:
        """A pass for each run of the requests; mostly there is one."""
        sizes, whole = self.sizes, Requests.of(groups, others, self.sizes)
        runs = sizing.runs(np.diff(whole.starts).tolist(), _COUNTERS_A_PASS)
        for run in runs:
            part = slice(run.start, run.stop)
            requests = whole if len(runs) == 1 else Requests.of(groups[part], others[part], sizes)
            yield run, requests, self.blocks.reduce(Observations.count, sizes, requests, label="families")

    def tables(self, parents: Sequence[Sequence[int]]) -> list[Integers]:
        """For each variable, with an axis for each of its parents and then its own."""
        sizes = self.sizes
        return [
            requests.table(counts, index)[:, 1:].reshape(sizes[[*parents[child], child]])
            for run, requests, counts in self.crossed(parents, np.eye(len(parents), dtype=bool))
            for index, child in enumerate(run)
        ]


@contextmanager
def counter_of(node: Node, known: list[Known], drops: bool) -> Iterator[Counter]:
    """With `drops`, a row with a null is left out; otherwise it is an error."""
    names = [each.name for each in known]
    with ExitStack() as stack:
        labels = stack.enter_context(node.read(names).map(_Labels.of).cache("read"))
        found, nulls, dropped = labels.reduce(_Labels.summary, label="states")
        if dropped and not drops:
            gaps = (
                f"{name!r} has {counted(int(count), 'null')}"
                for name, count in zip(names, nulls, strict=True)
                if count
            )
            raise DataError(f"{listing(gaps)}; filter or fill them, or set `missing: drop`")
        states = [_joined(*each) for each in zip(known, found, strict=True)]
        with labels.map(_Labels.observations, states).cache("encode") as blocks:
            stack.close()
            yield Counter(blocks, states, sum(blocks.lengths or ()), dropped)


def as_states(values: pa.Array, states: pa.DataType, name: str) -> pa.Array:
    """In the states' type, where that loses nothing."""
    if values.type in (states, pa.null()):
        return values.cast(states)
    with suppress(pa.ArrowException):
        if pa.string() not in (values.type, states) and values.cast(states).cast(values.type).equals(values):
            return values.cast(states)
    found = listing(map(repr, values[:3].to_pylist()))
    raise DataError(f"the states of {name!r} are {type_name(states)}, but it holds {found}; cast it")


@dataclass(frozen=True)
class _Distinct:
    name: str
    values: pa.Array

    def __post_init__(self) -> None:
        if len(self.values) > MOST_STATES:
            raise DataError(
                f"the variable {self.name!r} has more than {MOST_STATES:,} states; "
                "leave it out of `features`, or derive ranges from it"
            )

    def __add__(self, other: _Distinct) -> _Distinct:
        if self.values.equals(other.values):
            return self
        return _Distinct(self.name, pa.concat_arrays([self.values, other.values]).unique())


@dataclass(frozen=True)
class _Labels:
    """A block's complete rows, in its own codes."""

    names: list[str]
    columns: list[Coded]
    nulls: Integers
    dropped: int

    @staticmethod
    def of(block: Block) -> _Labels:
        nulls = np.array([column.null_count for column in block.columns])
        complete = block.drop_null() if nulls.any() else block
        columns = [Coded.of(column) for column in complete.columns]
        return _Labels(block.schema.names, columns, nulls, len(block) - len(complete))

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    @property
    def nbytes(self) -> int:
        return sum(column.codes.nbytes for column in self.columns)

    def summary(self) -> tuple[tuple[_Distinct, ...], Integers, int]:
        def used(column: Coded) -> pa.Array:
            """A dictionary may hold values that no row here has."""
            counts = np.bincount(column.codes, minlength=len(column.dictionary))
            return column.dictionary if counts.all() else column.dictionary.filter(counts > 0)

        return (
            tuple(map(_Distinct, self.names, map(used, self.columns), strict=True)),
            self.nulls,
            self.dropped,
        )

    def observations(self, states: list[pa.Array]) -> Observations:
        codes = np.empty((len(states), len(self)), np.uint16)
        for line, column, known in zip(codes, self.columns, states, strict=True):
            look_up(column.positions_in(known).astype(np.uint16), column.codes, line)
        return Observations.of(codes, np.array([len(each) for each in states]))


def _joined(known: Known, found: _Distinct) -> pa.Array:
    values = as_states(found.values, known.states.type, known.name)
    both = pa.concat_arrays([known.states, values]).unique()
    if not known.is_complete:
        return _Distinct(known.name, both.sort()).values
    if len(both) > len(known.states):
        others = listing(map(repr, both[len(known.states) :].to_pylist()))
        raise DataError(f"the variable {known.name!r} holds {others}, which its `states` lack")
    return known.states
