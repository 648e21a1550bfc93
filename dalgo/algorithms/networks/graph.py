"""A network as plain values: its variables, their parents and their tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dalgo.algorithms.networks.counting import MOST_STATES
from dalgo.errors import UsageError, counted, listing, unknown_name
from dalgo.numerics.arrays import Floats, Integers
from dalgo.numerics.randomness import row_uniforms
from dalgo.tables.blocks import Block

#: In one variable's table, and in any that inference makes.
MOST_CELLS = 2**24

_ROUNDING = 2e-3  # tables are often written to three places


class Network(NamedTuple):
    names: list[str]
    states: list[pa.Array]
    #: In the order of the variables.
    parents: list[tuple[int, ...]]
    #: With an axis for each parent, and then the variable's own.
    tables: list[Floats]

    @staticmethod
    def given(variables: Mapping[str, Mapping[str, Any]]) -> Network:
        """See `BayesianNetwork.from_tables`."""
        if not variables:
            raise UsageError("expected at least one variable")
        for name, entry in variables.items():
            if not isinstance(entry, Mapping) or {*entry} - {"parents"} != {"states", "probabilities"}:
                raise UsageError(f"expected {name!r} to have `states`, `probabilities` and perhaps `parents`")
        names = list(variables)
        states = {name: listed_states(name, entry["states"]) for name, entry in variables.items()}
        listed = {name: _parents_listed(name, entry) for name, entry in variables.items()}
        parents = parents_from([(parent, name) for name in names for parent in listed[name]], names)
        tables = []
        for name, own in listed.items():
            table = _checked_table(
                name, variables[name]["probabilities"], [states[each] for each in (*own, name)]
            )
            order = sorted(range(len(own)), key=lambda axis: names.index(own[axis]))
            tables.append(np.ascontiguousarray(table.transpose([*order, len(own)])))
        return Network(names, list(states.values()), parents, tables)

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [
            (self.names[each], name)
            for name, own in zip(self.names, self.parents, strict=True)
            for each in own
        ]

    @property
    def parameters(self) -> int:
        return sum(table.size - table.size // table.shape[-1] for table in self.tables)

    def place_of(self, name: str) -> int:
        if name not in self.names:
            raise unknown_name("variable", name, self.names)
        return self.names.index(name)

    def ancestry(self, variables: Sequence[int]) -> list[int]:
        """They and their ancestors. No other variable bears on their joint distribution."""
        found, waiting = {*variables}, [*variables]
        for variable in waiting:
            waiting += (parent for parent in self.parents[variable] if parent not in found)
            found.update(self.parents[variable])
        return sorted(found)

    def cells(self) -> list[list[Any]]:
        """For every entry of every table: the variable, its state, and its parents' as `a=x, b=y`."""
        texts = [[_text(state) for state in states.to_pylist()] for states in self.states]
        cells = [
            (name, state, ", ".join(given))
            for name, own, parents in zip(self.names, texts, self.parents, strict=True)
            for given in product(
                *([f"{self.names[each]}={text}" for text in texts[each]] for each in parents)
            )
            for state in own
        ]
        return list(map(list, zip(*cells, strict=True)))

    def sampled(self, keys: Sequence[int], rows: range) -> Iterator[Block]:
        """Blocks of `rows.step` rows. A row follows from its position and the variables' keys."""
        for start in rows or [0]:
            count, codes = min(rows.step, rows.stop - start), dict[int, Integers]()
            for variable in TopologicalSorter(dict(enumerate(self.parents))).static_order():
                table, draws = self.tables[variable], row_uniforms(keys[variable], start, count)
                lines = np.zeros(count, np.intp)
                for parent in self.parents[variable]:
                    lines = lines * len(self.states[parent]) + codes[parent]
                limits = np.cumsum(table.reshape(-1, table.shape[-1]).T, axis=0)
                codes[variable] = np.zeros(count, np.int16)
                for limit in limits[:-1] / limits[-1]:
                    codes[variable] += draws >= limit.take(lines)
            columns = [states.take(codes[variable]) for variable, states in enumerate(self.states)]
            yield pa.record_batch(columns, names=self.names)


def parents_from(edges: Sequence[Sequence[str]], names: list[str]) -> list[tuple[int, ...]]:
    places, found = {name: index for index, name in enumerate(names)}, {name: set[str]() for name in names}
    for parent, child in edges:
        for name in {parent, child} - places.keys():
            raise unknown_name("variable", name, names)
        found[child].add(parent)
    try:
        TopologicalSorter({name: sorted(parents) for name, parents in found.items()}).prepare()
    except CycleError as error:
        raise UsageError(
            f"the edges form a cycle: {' -> '.join(error.args[1])}", about=("params", "edges")
        ) from None
    return [tuple(sorted(places[parent] for parent in found[name])) for name in names]


def listed_states(name: str, values: Any) -> pa.Array:
    try:
        states = pa.array([] if isinstance(values, str) else list(values))
    except pa.ArrowException, TypeError, OverflowError:
        states = pa.array([])
    is_plain = (
        0 < len(states) <= MOST_STATES and not pa.types.is_nested(states.type) and not states.null_count
    )
    if not is_plain or len(states.unique()) < len(states):
        raise UsageError(
            f"expected the states of {name!r} to be 1 to {MOST_STATES:,} distinct values of one type",
            about=("params", "states"),
        )
    return states


def require_small(name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_CELLS or len(shape) > 32:
        raise UsageError(
            f"the table of {name!r} would have {math.prod(shape):,} entries and {len(shape) - 1} parents; "
            f"the limits are {MOST_CELLS:,} and 31"
        )


def _text(state: Any) -> str:
    return str(state).lower() if isinstance(state, bool) else str(state)


def _parents_listed(name: str, entry: Mapping[str, Any]) -> list[str]:
    parents = entry.get("parents") or []
    parents = [parents] if isinstance(parents, str) else list(parents)
    if len(set(parents)) < len(parents):
        raise UsageError(f"the parents of {name!r} are {listing(parents)}, which repeat")
    return parents


def _checked_table(name: str, given: Any, states: list[pa.Array]) -> Floats:
    shape = [len(each) for each in states]
    require_small(name, shape)
    if isinstance(given, Mapping):
        lines = {key if isinstance(key, tuple) else (key,): line for key, line in given.items()}
        default = lines.pop((...,), None)
        contexts = list(product(*(each.to_pylist() for each in states[:-1])))
        for key in lines.keys() - set(contexts):
            raise UsageError(
                f"the table of {name!r} has a line for {listing(key)}, which are not its parents' states"
            )
        for key in (key for key in contexts if key not in lines and default is None):
            raise UsageError(f"the table of {name!r} has no line for its parents' states {listing(key)}")
        given = [lines.get(key, default) for key in contexts]
    try:
        table = np.array(given, float)
    except TypeError, ValueError:
        table = np.empty(0)
    if list(table.shape) not in (shape, [math.prod(shape[:-1]), shape[-1]]):
        raise UsageError(
            f"expected the table of {name!r} to have {counted(math.prod(shape[:-1]), 'line')} of "
            f"{counted(shape[-1], 'number')}: a line for each of its parents' joint states"
        )
    for line in table.reshape(-1, shape[-1])[
        ~((table >= 0).all(-1) & (abs(table.sum(-1) - 1) <= _ROUNDING)).ravel()
    ]:
        raise UsageError(
            f"expected lines of probabilities that sum to 1 in the table of {name!r}, found {listing(line)}"
        )
    return (table / table.sum(axis=-1, keepdims=True)).reshape(shape)
